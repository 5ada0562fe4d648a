"""Failing open, strict and shadow modes, context-length errors, usage, and the command's options."""

import json
import threading

import httpx
import pytest
from aiohttp import web

from forebay.client.connecting import open_backend
from forebay.core.formats import overflow_in
from forebay.proxy.budgets import lower_budget
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Unavailable
from support.commands import forebay, started
from support.provider_replies import Use
from support.provider_rules import FORMATS
from support.proxy import Agent, log_part, proxying
from support.servers import eventually


def long_chat(rounds=6):
    messages = [{"role": "user", "content": "Read the log."}]
    for number in range(rounds):
        messages += [{"role": "assistant", "content": log_part(number)}, {"role": "user", "content": "Go on."}]
    return {"model": "m", "messages": messages}


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("fault", ["unavailable", "internal", "deadline_exceeded"])
def test_when_forebay_fails_an_original_that_fits_goes_through_unless_strict(upstream, fault, strict):
    backend, released = open_backend(encoder="none"), threading.Event()

    def ask(request):
        if fault == "deadline_exceeded":
            released.wait(60)
        raise RuntimeError("private words") if fault == "internal" else Unavailable(ErrorCode.UNAVAILABLE, "it is down")

    backend.ask = ask
    timeout = 0.05 if fault == "deadline_exceeded" else 60
    with proxying(upstream.url, backend=backend, budget=4000, strict=strict, timeout=timeout) as proxy:
        response = proxy.post(long_chat(2))
        released.set()
        assert proxy.metric("failures_total", code=fault) == 1
    assert fault in response.headers["x-forebay-warning"]
    assert "private" not in response.text + str(response.headers)
    assert response.status_code >= 500 if strict else response.status_code == 200
    assert [seen.body for seen in upstream.seen] == ([] if strict else [long_chat(2)])


@pytest.mark.parametrize("raw", [b"", b"{", b"[]", b'{"messages": 3}', b'{"messages": [3]}', b"\xff\x00"])
def test_the_upstream_judges_a_body_that_forebay_cannot_read(proxy, upstream, raw):
    async def refuse(request, seen):
        return web.Response(status=422)

    upstream.handler = refuse
    response = proxy.http.post("/v1/chat/completions", content=raw)
    assert (response.status_code, upstream.seen[0].raw) == (422, raw)
    assert "invalid_record" in response.headers["x-forebay-warning"]


def test_shadow_changes_nothing_and_reports_the_saving(upstream):
    with proxying(upstream.url, budget=2000, shadow=True) as proxy:
        proxy.post(long_chat())
    assert upstream.seen[0].body == long_chat()
    [past] = proxy.client.requests("default").items
    whole = proxy.client.step("default", "whole", long_chat(), 100_000).bundle.tokens
    assert past.tokens <= 2000 < past.usage.original_tokens == proxy.metric("tokens_total", kind="original")
    assert past.usage.original_tokens == pytest.approx(whole, rel=0.02)


@pytest.mark.parametrize(
    "wording", ["prompt is too long: {} tokens > 6000 maximum", "Input is too long for the model."]
)
def test_after_a_context_length_error_less_is_admitted_until_it_fits(proxy, upstream, space, wording):
    async def refuse_if_long(request, seen):
        error = {"message": wording.format(len(seen.raw))}
        return web.json_response({"error": error}, status=400) if len(seen.raw) > 6000 else None

    upstream.handler = refuse_if_long
    proxy.post(long_chat(12), space=space).raise_for_status()
    upstream.seen.clear()
    proxy.post(long_chat(12), space=space).raise_for_status()
    assert len(upstream.seen) == 1


def test_a_lower_budget_that_did_not_help_is_not_kept(proxy, upstream, space):
    async def refuse(request, seen):
        return web.json_response({"error": {"code": "context_length_exceeded"}}, status=400)

    upstream.handler = refuse
    assert proxy.post(long_chat(), space=space).status_code == 400
    assert len(upstream.seen) <= 7
    upstream.handler = None
    proxy.post(long_chat(), space=space)
    assert b"secret0r30x" in upstream.seen[-1].raw


def test_a_context_length_error_inside_a_stream_is_retried_too(proxy, upstream, space):
    async def refuse_first(request, seen):
        events = [
            {"type": "response.created", "sequence_number": 0, "response": {"id": "r", "output": []}},
            {"type": "error", "sequence_number": 1, "error": {"code": "context_length_exceeded"}},
        ]
        text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
        return web.Response(text=text, content_type="text/event-stream") if len(upstream.seen) == 1 else None

    upstream.handler, agent = refuse_first, Agent(proxy.url, "openai-responses", stream=True, space=space)
    agent.messages = long_chat()["messages"]
    assert agent.call() == ("Done.", [])
    assert len(upstream.seen[1].raw) < 0.7 * len(upstream.seen[0].raw)


@pytest.mark.parametrize(
    ("error", "budget"),
    [
        ("This model's maximum context length is 8000 tokens. However, your messages resulted in 16000 tokens.", 425),
        ("input length and `max_tokens` exceed context limit: 100000 + 150000 > 200000", 425),
        ('{"type":"exceed_context_size_error","n_prompt_tokens":4096,"n_ctx":2048}', 425),
        ("Your input exceeds the context window of this model.", 600),
        ("This model's maximum context length is 400 tokens. Your prompt contains at least 401 input tokens.", 340),
    ],
)
def test_the_lower_budget_follows_the_providers_figures(error, budget):
    assert lower_budget(overflow_in(error.encode()), 1000, ratio=1) == budget


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_the_providers_usage_is_recorded_with_its_price(proxy, upstream, space, format, stream):
    upstream.script([Use("read")], ["Done."])
    agent = Agent(proxy.url, format, stream, space=space)
    agent.say("Read the log.")
    agent.call()
    usage = eventually(lambda: proxy.client.requests(space).items[0].usage, "the usage")
    assert usage.input_tokens > usage.cached_tokens > usage.output_tokens == 10
    fresh, cached, output = (1, 0.1, 5) if format == "anthropic" else (2.5, 1.25, 10)
    dollars = (usage.input_tokens - usage.cached_tokens) * fresh + usage.cached_tokens * cached + 10 * output
    assert usage.cost == pytest.approx(dollars / 1e6)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--upstream", "api.example"], "http or https URL"),
        (["--upstream", "http://user:hush@127.0.0.1"], "takes no key"),
        (["--strict", "--shadow"], "does not go with"),
        (["--policy", "none-such"], "none-such"),
        (["--host", "0.0.0.0"], "needs --tokens"),
    ],
)
def test_a_bad_option_stops_the_command(upstream, options, words):
    result = forebay("proxy", "--port", 0, "--upstream", upstream.url, *options)
    assert result.status != 0
    assert words in " ".join(result.err.replace("│", " ").split())
    assert "hush" not in result.err


def test_the_command_serves_until_it_is_stopped(upstream, monkeypatch):
    monkeypatch.setenv("FOREBAY_ENCODER", "none")
    with started("proxy", "--upstream", upstream.url, "--port", 0, "--budget", 2000) as child:
        base = next(line for line in child.stderr if line.startswith("OPENAI_BASE_URL=")).strip().partition("=")[2]
        response = httpx.post(f"{base}/chat/completions", json=long_chat(), timeout=120, trust_env=False)
        assert 0 < int(response.headers["x-forebay-tokens"]) <= 2000
        child.terminate()
        assert "Traceback" not in child.stderr.read()
