"""`connect("http://…")` does what any other client does, in front of either back end."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry import trace

from forebay.client import InvalidRecord, Refused, SetupError, Unavailable, connect
from forebay.streams.broker import read_topic
from support.gateway import serving
from support.servers import eventually

ODD = "../a b/%2F?&#=+\x00\n\u2028é😀"


@pytest.fixture(scope="module", params=["in-process", "live"])
def front(request):
    address = request.getfixturevalue("live_address") if request.param == "live" else None
    with serving(address) as served:
        yield served


def test_every_call_with_names_of_any_characters(front, space, tmp_path):
    space += ODD
    (policy := tmp_path / "policy.toml").write_text("conflicts = 'resolve'")
    with front.client() as client, client.verdicts(space) as verdicts, client.graduates(space) as graduates:
        client.put(space, id=ODD, source="state", kind="instruction", text=ODD, retain=True, scope={"task": ODD})
        with client.bundles(space) as bundles:
            bundle = client.admit(space, ODD, 200, id=ODD, pin=[ODD], scope={"task": ODD})
            assert ODD in bundle.text and bundles.get(30) == bundle
        assert client.why(space, ODD, ODD).stories[0].admitted
        client.end_task(space, ODD)
        assert [held.candidate.text for held in client.reviews(space)] == [ODD]
        client.review(space, ODD, "approve")
        assert [verdicts.get(30).decision, verdicts.get(30).decision] == ["held", "graduated"]
        assert graduates.get(30).candidate.text == ODD
        assert client.history(space, ODD).bundles[0].request == ODD
        assert client.funnel(space)[0].total.admitted == 1
        (replayed,) = client.replay(space, ODD, since="2020-01-01", policy=policy)
        assert replayed.result == "identical" and not replayed.change.is_any
        assert client.tune(space, policy=policy).result == "too_little_evidence"
        assert [event["type"] for event in client.export(space)] == ["put", "end_task"]
        client.put(space, id=ODD, source="memory", text="Moved.", scope={"user": "other"})
        with pytest.raises(Refused) as refused:
            client.admit(space, "?", 200)
        assert refused.value.code == "dependency_rejected"
        eventually(
            lambda: [letter.error.code for letter in client.dead_letters(space)] == ["scope_change"], "the dead letter"
        )
        eventually(lambda: client.status().dead_letters > 0, "its count")
    assert front.get("/health").status_code == 200


def test_a_watch(front, space):
    with front.client() as client:
        with client.watch(space, "?", 200) as watch:
            assert watch.get(30).items == ()
            client.put(space, id="rule", source="state", text="Be brief.", pin=True)
            assert watch.get(30).watch.entered == ("rule",)
        eventually(lambda: front.gateway.streams.taken == 0, "the stream to be freed")


def test_errors_keep_their_types(front, space):
    with front.client() as client:
        for kind, code, call in [
            (Refused, "unknown_policy", lambda: client.admit(space, "?", 1, policy="none")),
            (Refused, "unknown_policy", lambda: client.watch(space, "?", 1, policy="none")),
            (Refused, "not_found", lambda: client.history(space, "\ud800")),
            (Refused, "not_found", lambda: client.export(f"{space}-none")),
            (InvalidRecord, "invalid_record", lambda: client.history(space, "")),
            (Unavailable, "deadline_exceeded", lambda: client.admit(space, "?", 1, after=["e"], deadline_ms=50)),
        ]:
            with pytest.raises(kind) as caught:
                call()
            assert caught.value.code == code


def test_a_stream_reports_that_its_gateway_stopped():
    with serving() as served:
        client = served.client()
        bundles = client.bundles()
    with client, pytest.raises(Unavailable, match="stopping"):
        bundles.get(30)


def test_the_token_comes_from_the_environment_and_skips_its_proxy(guarded, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}"
        for name, value in {"FOREBAY_TOKEN": "root", "http_proxy": address, "no_proxy": ""}.items():
            monkeypatch.setenv(name, value)
        with connect(guarded.url) as client:
            assert client.funnel("none") == []
        with connect(address) as client, pytest.raises(Unavailable, match="cannot reach the gateway"):
            client.status()


@pytest.mark.parametrize("status", [200, 502])
def test_another_server_is_not_taken_for_a_gateway(status):
    class Page(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"<html>")

    with HTTPServer(("127.0.0.1", 0), Page) as server, connect(f"http://127.0.0.1:{server.server_port}") as client:
        for call in (lambda: client.revoke("s", "a"), lambda: client.admit("s", "?", 1)):
            threading.Thread(target=server.handle_request, daemon=True).start()
            with pytest.raises(Unavailable, match="not as a gateway does"):
                call()


@pytest.mark.parametrize("address", ["http://", "http://localhost:port", "http://me:secret@localhost"])
def test_a_bad_address(address):
    with pytest.raises(SetupError, match="address reads") as caught:
        connect(address)
    assert "secret" not in str(caught.value)


def test_the_callers_trace_reaches_kafka(live_address, space):
    span = trace.NonRecordingSpan(trace.SpanContext(0xABC, 0xDEF, is_remote=False))
    with serving(live_address) as served, served.client() as client:
        with trace.use_span(span):
            client.put(space, id="a", source="memory", text="A.")
        (record,) = (
            each for each in read_topic(served.backend._connection().admin, "memory") if each.key == space.encode()
        )
    assert dict(record.headers)["traceparent"].startswith(f"00-{0xABC:032x}-".encode())
