"""Every back end works after a fork, and a reply that is not the one asked for is never returned."""

import subprocess
import sys
from pathlib import Path

import pytest

from forebay.client import Unavailable, connect
from support.gateway import serving


def prefork(*arguments):
    script = Path(__file__).with_name("prefork.py")
    done = subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr


def test_in_process(space):
    prefork(space)


def test_over_http(space):
    with serving() as served:
        prefork(space, served.url)


def test_over_kafka(space, live_address):
    prefork(space, live_address)


@pytest.mark.parametrize("change", [{"space": "other"}, {"request": "other"}])
def test_another_requests_bundle_is_refused(change, monkeypatch):
    with serving() as served, served.client() as client:
        ask = served.backend.ask
        monkeypatch.setattr(served.backend, "ask", lambda request: ask(request).model_copy(update=change))
        with pytest.raises(Unavailable, match="another request") as raised:
            client.admit("mine", "heron", 100)
        assert "other'" not in raised.value.message


def test_a_retry_with_its_event_id_still_gets_the_first_answer():
    with connect(encoder="none") as client:
        assert client.admit("s", "heron", 100, event_id="once") == client.admit("s", "heron", 100, event_id="once")


def test_any_route_refuses_the_reply_to_another_call(monkeypatch):
    with serving() as served, served.client() as client:
        first = client._backend._calls.open("v1/status", 60)
        monkeypatch.setattr("httpx.Client.send", lambda *_, **__: first)
        with pytest.raises(Unavailable, match="another call"):
            client.status()
