"""Origins, tokens, limits and logs."""

import logging
import threading

import orjson
import pytest

from forebay.client import Refused, Unavailable
from forebay.gateway.limits import Limits
from forebay.schemas.limits import MIB
from support.gateway import bearer, serving
from support.servers import eventually

TWO = {name: {"role": "operator", "spaces": ["*"]} for name in ("first", "second")}


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "127.0.0.1.rebound.example"},
        {"Host": "rebound.example@localhost"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_without_tokens_foreign_pages_are_refused(served, space, headers):
    put = {"type": "put", "space": space, "id": "a", "source": "memory", "text": "A."}
    assert served.http.post("/v1/events", json=put, headers=headers).status_code == 403
    assert served.http.get("/v1/funnel", headers=headers).status_code == 403
    assert served.get("/v1/funnel", space=space).json() == []


@pytest.mark.parametrize("host", ["localhost:8080", "[::1]:8080", "127.0.0.1"])
def test_its_own_pages_are_served(served, host):
    assert served.http.get("/v1/status", headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200


def test_every_route_but_health_needs_a_token(guarded):
    for path, methods in guarded.get("/openapi.json").json()["paths"].items():
        for method in methods:
            for headers in ({}, bearer("roo"), {"Authorization": "Basic root"}, {"Authorization": b"Bearer \xff"}):
                status = guarded.http.request(method, path, headers=headers).status_code
                assert status == (200 if path == "/health" else 401), path
    with guarded.client("wrong") as client, pytest.raises(Refused, match="does not know that token"):
        client.status()


def test_bodies_are_limited_even_in_chunks():
    with serving(limits=Limits(body_bytes=1000)) as served:
        assert served.http.post("/v1/events", content=b" " * 1001).status_code == 413
        assert served.http.post("/v1/admit", content=iter([b" " * 600] * 2)).status_code == 413
        assert served.http.post("/v1/events", content=iter([b"[", b" " * 998, b"]"])).status_code == 200


def test_records_of_4_mib_pass_however_many(ana, space):
    put = {"type": "put", "space": space, "id": "0", "source": "memory", "text": "A.", "meta": {"pad": ""}}
    put["meta"]["pad"] = "x" * (4 * MIB - len(orjson.dumps(put)))
    ana.publish_many({**put, "id": str(number)} for number in range(5))
    assert [outcome.status for outcome in ana.wait(space).values()] == ["applied"] * 5
    ana.wait(space, [ana.erase(space, scope={"user": "ana"})])


def test_each_token_has_its_own_rate():
    with serving(grants={**TWO, "first": {**TWO["first"], "rate": 0.001}}) as served:
        assert served.get("/v1/status", "first").status_code == 200
        refused = served.get("/v1/status", "first")
        assert refused.status_code == 429 and int(refused.headers["Retry-After"]) > 1
        assert served.get("/v1/status", "second").status_code == 200
        with served.client("first") as client, pytest.raises(Unavailable, match="calls a second"):
            client.status()


def test_the_client_waits_out_a_rate_limit():
    with serving(limits=Limits(rate=1)) as served, served.client() as client:
        assert [client.status().dead_letters for _ in range(3)] == [0, 0, 0]


def test_streams_are_bounded_and_freed():
    limits = Limits(streams_per_token=1, keep_alive_seconds=0.01)
    with serving(grants=TWO, limits=limits) as served:
        with served.http.stream("GET", "/v1/bundles", headers=bearer("first")) as stream:
            lines = (line for line in stream.iter_lines() if line)
            assert [next(lines), next(lines)] == [": alive"] * 2
            assert served.get("/v1/verdicts", "first").status_code == 429
            assert "forebay_gateway_streams 1.0" in served.get("/metrics", "second").text
        eventually(lambda: served.gateway.streams.taken == 0, "the stream to be freed")


def test_one_tokens_waits_hold_up_nobody_else():
    with serving(grants=TWO, limits=Limits(calls_per_token=1)) as served:
        wait = threading.Thread(target=served.post, args=["/v1/confirm", {"space": "s", "after": ["e"]}, "first"])
        wait.start()
        eventually(lambda: served.gateway.calls.taken == 1, "the call to begin")
        assert served.get("/v1/status", "first").status_code == 429
        served.post("/v1/events", {"type": "unwatch", "space": "s", "id": "w", "event_id": "e"}, "second")
        wait.join()


def test_a_failure_logs_its_place_and_no_text(guarded, space, caplog, monkeypatch):
    words = "private words"

    def fail(request):
        raise KeyError(request.query)

    monkeypatch.setattr(guarded.backend, "ask", fail)
    caplog.set_level(logging.DEBUG, "forebay.gateway")
    failed = guarded.post("/v1/admit", {"space": space, "query": words, "budget": 1}, "root")
    guarded.get(f"/{words}", words, space=words)
    guarded.get("/v1/history", "root", candidate=words)
    assert (failed.status_code, failed.json()["error"]["code"]) == (500, "internal")
    logged = str([vars(record) for record in caplog.records if not record.name.startswith("http")])
    assert "KeyError" in logged and "/v1/history" in logged
    assert "private" not in logged + failed.text + guarded.get("/metrics", "viewer").text


def test_health_follows_the_pipeline(monkeypatch):
    def unreachable():
        raise Unavailable("unavailable", "no broker at kafka.internal")

    with serving() as served:
        monkeypatch.setattr(served.backend, "status", unreachable)
        assert (health := served.get("/health")).status_code == 503 and "kafka.internal" not in health.text
        assert "kafka.internal" in served.get("/v1/status").text
        monkeypatch.undo()
        eventually(lambda: served.get("/health").status_code == 200, "health")
