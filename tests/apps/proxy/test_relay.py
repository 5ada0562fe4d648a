"""What passes through the proxy untouched, and where a caller's key may go."""

import asyncio
import gzip
import json
import logging
import threading

import cramjam
import httpx
import pytest
from aiohttp import web

from forebay.gateway.limits import Limits
from forebay.proxy.relay import events_in
from support.commands import refusing_address
from support.provider_rules import FORMATS
from support.proxy import log_part, proxying
from support.servers import eventually
from support.upstream import PATHS, running_upstream

HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello."}]}
FIRST = b': warm\r\n\r\ndata: {"choices": [{"index": 0, "delta": {"content": "Hi"}}]}\r\n\r\n'


def answers(upstream, make):
    async def handler(request, seen):
        return make()

    upstream.handler = handler


async def begin_stream(request):
    await (stream := web.StreamResponse(headers={"content-type": "text/event-stream"})).prepare(request)
    await stream.write(FIRST)
    return stream


@pytest.mark.parametrize("format", FORMATS)
def test_a_request_that_fits_arrives_byte_for_byte(proxy, upstream, space, format):
    key = "input" if format == "openai-responses" else "messages"
    raw = json.dumps({"model": "m", key: [{"role": "user", "content": "Héllo"}], "novel": 10**30}, indent=3).encode()
    headers = {"x-api-key": "k", "anthropic-beta": "b", "x-forebay-space": space, "content-type": "application/json"}
    response = proxy.http.post(f"{PATHS[format]}?beta=true", content=raw, headers=headers)
    [seen] = upstream.seen
    assert (seen.raw, seen.path) == (raw, f"{PATHS[format]}?beta=true")
    assert (seen.headers["x-api-key"], seen.headers["anthropic-beta"]) == ("k", "b")
    assert not [name for name in seen.headers if "forebay" in name.lower()]
    assert "x-forebay-warning" not in response.headers
    assert proxy.client.why(space, response.headers["x-forebay-request"]).bundle.tokens > 0


@pytest.mark.parametrize("kept", [{"previous_response_id": "resp_1"}, {"conversation": "c"}, {"input": [{"id": "m"}]}])
def test_history_that_the_provider_keeps_is_left_alone(proxy, upstream, space, kept):
    answers(upstream, lambda: web.json_response({}))
    body = {"model": "m", "input": "word " * 500, **kept}
    response = proxy.post(body, "openai-responses", space=space, budget=50)
    assert upstream.seen[0].body == body
    assert "provider keeps" in response.headers["x-forebay-warning"]


@pytest.mark.parametrize("path", ["/v1/files/a%2Fb?x=%20y", "/v1/messages/batches", "/v1/threads/t/messages"])
def test_other_routes_pass_through(proxy, upstream, path):
    packed = gzip.compress(b"the answer")
    answers(upstream, lambda: web.Response(body=packed, status=201, headers={"content-encoding": "gzip"}))
    response = proxy.http.post(path, content=(upload := bytes(range(256)) * 4000))
    assert (upstream.seen[0].path, upstream.seen[0].raw) == (path, upload)
    assert (response.status_code, response.content) == (201, b"the answer")
    assert proxy.http.get("/v1/models").status_code == 201
    assert "<html" in proxy.http.get("/").text


def test_the_upstreams_own_version_stands_for_v1(upstream):
    answers(upstream, lambda: web.json_response({}))
    with proxying(f"{upstream.url}/v1beta/openai/") as proxy:
        for path in ("/v1/chat/completions", "/chat/completions"):
            assert "x-forebay-task" in proxy.http.post(path, json=HELLO).headers
        assert proxy.http.get("/v1/%2e%2e/admin").status_code == 400
    assert [seen.path for seen in upstream.seen] == ["/v1beta/openai/chat/completions"] * 2


@pytest.mark.parametrize(
    ("base", "path", "called"),
    [
        ("/v1/account/gateway/anthropic", "/v1/messages", "/v1/account/gateway/anthropic/v1/messages"),
        ("/v1/account/gateway/openai", "/v1/chat/completions", "/v1/account/gateway/openai/chat/completions"),
        ("/api/v1/", "/v1/messages", "/api/v1/messages"),
    ],
)
def test_a_version_in_the_base_url_is_taken_as_each_sdk_takes_it(upstream, base, path, called):
    answers(upstream, lambda: web.json_response({}))
    with proxying(upstream.url + base) as proxy:
        proxy.http.post(path, json=HELLO)
    assert upstream.seen[0].path == called


def test_a_websocket_upgrade_gets_the_status_on_which_clients_fall_back(proxy, upstream):
    response = proxy.http.get("/v1/responses", headers={"connection": "Upgrade", "upgrade": "WebSocket"})
    assert (response.status_code, upstream.seen) == (426, [])


@pytest.mark.parametrize(
    ("encoding", "codec"), [("zstd", "zstd"), ("GZIP", "gzip"), ("br", "brotli"), ("deflate", "zlib")]
)
def test_a_compressed_body_is_fitted_like_a_plain_one(upstream, encoding, codec):
    def post(raw):
        packed = bytes(getattr(cramjam, codec).compress(raw, level=1))
        return proxy.http.post(PATHS["openai-chat"], content=packed, headers={"content-encoding": encoding})

    async def refuse(request, seen):
        return web.Response(status=400) if request.query else None

    turns = [{"role": ("user", "assistant")[number % 2], "content": log_part(number)} for number in range(9)]
    upstream.handler = refuse
    with proxying(upstream.url, budget=2000, limits=Limits(body_bytes=100_000)) as proxy:
        assert post(json.dumps({**HELLO, "messages": turns}).encode()).status_code == 200
        assert len(upstream.seen[0].raw) < 10_000
        assert "content-encoding" not in upstream.seen[0].headers
        assert post(b" " * 5_000_000).status_code == 413
        broken = proxy.http.post(f"{PATHS['openai-chat']}?x", content=b"{}", headers={"content-encoding": "other"})
        assert "Content-Encoding" in broken.headers["x-forebay-warning"]
        assert (upstream.seen[-1].raw, upstream.seen[-1].headers["content-encoding"]) == (b"{}", "other")


def test_a_request_with_too_many_messages_is_refused(proxy, upstream):
    response = proxy.post({**HELLO, "messages": HELLO["messages"] * 100_001})
    assert (response.status_code, upstream.seen) == (413, [])
    assert "100,000 messages" in response.text


def test_a_silent_stream_is_kept_alive(upstream):
    async def never_ends(request, seen):
        await begin_stream(request)
        await asyncio.Event().wait()

    upstream.handler = never_ends
    with (
        proxying(upstream.url, limits=Limits(keep_alive_seconds=0.01)) as proxy,
        proxy.http.stream("POST", PATHS["openai-chat"], json={**HELLO, "stream": True}) as response,
    ):
        lines = response.iter_lines()
        assert any("Hi" in line for line in lines)
        assert next(filter(None, lines)) == ": keep-alive"


@pytest.mark.parametrize("status", [400, 401, 429, 529])
def test_an_error_and_its_retry_headers_come_back_unchanged(proxy, upstream, space, status):
    headers = {"retry-after": "7", "x-should-retry": "true", "cache-control": "private", "request-id": "r1"}
    answers(upstream, lambda: web.Response(body=b'{"error":  "no"}', status=status, headers=headers))
    response = proxy.post({**HELLO, "stream": True}, space=space)
    assert (response.status_code, response.content, len(upstream.seen)) == (status, b'{"error":  "no"}', 1)
    assert headers.items() <= dict(response.headers).items()


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/audio/speech"])
def test_a_stream_is_relayed_as_it_arrives_and_a_disconnect_cancels_it(proxy, upstream, path):
    cancelled = threading.Event()

    async def never_ends(request, seen):
        await begin_stream(request)
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    upstream.handler, got = never_ends, b""
    with proxy.http.stream("POST", path, json={**HELLO, "stream": True}) as response:
        chunks = response.iter_bytes()
        while len(got) < len(FIRST):
            got += next(chunks)
        assert (got, cancelled.is_set()) == (FIRST, False)
    assert cancelled.wait(60)
    eventually(lambda: not proxy.service.gateway.calls.taken, "the call to end")


def test_a_stream_that_breaks_does_not_look_finished(proxy, upstream):
    async def breaks(request, seen):
        stream = await begin_stream(request)
        request.transport.close()
        return stream

    upstream.handler = breaks
    with pytest.raises(httpx.RemoteProtocolError):
        proxy.post({**HELLO, "stream": True})


@pytest.mark.parametrize("size", [1, 2, 3, 7, 1000])
def test_events_are_split_wherever_the_chunks_end(size):
    events = [b'data: {"a":\ndata: "\xc3\xa9"}\n\n', b": ping\r\n\r\n", b'event: x\rdata:{"b":1}\r\r', b"data: [DONE]"]

    async def chunks(raw):
        for start in range(0, len(raw), size):
            yield raw[start : start + size]

    async def read():
        return [pair async for pair in events_in(chunks(b"".join(events)))]

    assert asyncio.run(read()) == list(zip(events, [{"a": "é"}, None, {"b": 1}, None], strict=True))


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/files"])
def test_a_redirect_is_neither_followed_nor_passed_on(proxy, upstream, path):
    with running_upstream() as elsewhere:
        answers(upstream, lambda: web.Response(status=307, headers={"location": f"{elsewhere.url}{path}"}))
        response = proxy.http.post(path, json=HELLO, headers={"x-api-key": "k"}, follow_redirects=True)
        assert (response.status_code, elsewhere.seen) == (502, [])


def test_one_callers_cookie_is_not_sent_for_another(upstream):
    answers(upstream, lambda: web.json_response({}, headers={"set-cookie": "session=ana"}))
    with proxying(upstream.url.replace("127.0.0.1", "localhost")) as proxy:
        proxy.post(HELLO)
        proxy.http.cookies.clear()
        proxy.post(HELLO, key="key-2")
    assert "cookie" not in upstream.seen[1].headers


def test_a_key_reaches_neither_the_log_nor_the_ledger(upstream, caplog):
    caplog.set_level(logging.DEBUG, "forebay")
    with refusing_address() as closed:
        for address, status in ((upstream.url, 200), (f"http://{closed}", 502)):
            with proxying(address) as proxy:
                headers = {"authorization": "Bearer sk-hush", "x-api-key": "sk-hush"}
                response = proxy.http.post("/v1/chat/completions?key=sk-hush", json=HELLO, headers=headers)
                told = response.text + str(response.headers) + proxy.http.get("/metrics").text
            assert response.status_code == status
            assert "hush" not in told + str(proxy.backend.ledger.records("default"))
    assert caplog.records
    assert "hush" not in str([vars(record) for record in caplog.records])
