"""After one call has waited for a service in vain, the next ones do not wait, and all is well once it is back."""

import os
import signal
import socket
import threading
from contextlib import contextmanager, suppress

import pytest

from forebay.client import Unavailable, connect
from forebay.client.transports import breaker
from forebay.client.transports.breaker import Breaker
from forebay.stack import free_port
from support.gateway import serving
from support.servers import eventually

FAST = "calls fail at once"


class Service:
    """A service and a clock that are both moved by hand."""

    def __init__(self, monkeypatch):
        self.is_up, self.now, self.calls = False, 1000.0, 0
        monkeypatch.setattr(breaker, "monotonic", lambda: self.now)
        monkeypatch.setattr(breaker, "_PROBE_WAIT_SECONDS", 0)
        self.breaker = Breaker("it", 4, self.probe)

    def probe(self):
        if not self.is_up:
            raise Unavailable("unavailable", "no route")

    def call(self, seconds):
        """Gives the error's message, or None."""
        try:
            with self.breaker.guard():
                self.calls, self.now = self.calls + 1, self.now + seconds
                self.probe()
        except Unavailable as error:
            return error.message
        return None


@pytest.fixture
def service(monkeypatch):
    yield (service := Service(monkeypatch))
    service.breaker.reset()


def test_only_the_first_call_waits(service):
    assert service.call(30) == "no route"
    assert all(FAST in (message := service.call(30)) and "no route" in message for _ in range(20))
    assert service.calls == 1
    service.is_up = True
    eventually(lambda: service.call(0) is None, "the probe")


def test_quick_failures_and_short_outages_stop_no_call(service):
    assert [service.call(seconds) for seconds in [0.1] * 100 + [2, 1]] == ["no route"] * 102


def test_a_service_that_came_back_unseen_fails_no_call(service, monkeypatch):
    monkeypatch.setattr(breaker, "_PROBE_WAIT_SECONDS", 60)
    service.call(30)
    service.is_up = True
    assert service.call(0) is None


def test_a_call_that_is_still_stuck_counts(service):
    with service.breaker.guard():
        service.now += 25
        assert FAST in service.call(30)


@contextmanager
def frozen(process_id):
    os.kill(process_id, signal.SIGSTOP)
    try:
        # The signal takes effect later. On a busy machine, the process's other threads can still answer until then.
        os.waitpid(process_id, os.WUNTRACED)
        yield
    finally:
        os.kill(process_id, signal.SIGCONT)


def works(client, space):
    with suppress(Unavailable):
        return client.admit(space, "heron", 100).status == "ok"
    return False


def fails_slowly_then_fast(client, space):
    with pytest.raises(Unavailable) as first:
        client.admit(space, "heron", 100, deadline_ms=1000)
    assert FAST not in first.value.message
    with pytest.raises(Unavailable, match=FAST):
        client.admit(space, "heron", 100, deadline_ms=600_000)


def test_kafka_that_was_never_there():
    with connect(f"127.0.0.1:{free_port()}") as client:
        with pytest.raises(Unavailable, match=r"^Kafka at"):
            client.admit("s", "heron", 100)
        for call in (lambda: client.put("s", id="a", source="memory", text="x"), client.status, client.bundles):
            with pytest.raises(Unavailable, match=FAST):
                call()


@pytest.mark.parametrize("stopped", ["kafka", "worker"])
def test_a_pipeline_that_stops_and_comes_back(stopped, kafka_server, live_worker, space, monkeypatch):
    monkeypatch.setattr(f"forebay.client.transports.kafka._{stopped.upper()}_PATIENCE_SECONDS", 1)
    with connect(live_worker.address) as client:
        eventually(lambda: works(client, space), "the pipeline")
        with frozen(kafka_server.pid if stopped == "kafka" else live_worker.process.pid):
            fails_slowly_then_fast(client, space)
        eventually(lambda: works(client, space), "the pipeline to be used again")


def test_a_gateway_that_accepts_and_never_answers(space, monkeypatch):
    monkeypatch.setattr("forebay.client.transports.http_calls._PATIENCE_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as deaf, connect(f"http://127.0.0.1:{deaf.getsockname()[1]}") as client:
        fails_slowly_then_fast(client, space)


def test_one_slow_call_does_not_shut_off_a_gateway_that_is_well(space, monkeypatch):
    monkeypatch.setattr("forebay.client.transports.http_calls._PATIENCE_SECONDS", 1)
    monkeypatch.setattr(breaker, "_PROBE_WAIT_SECONDS", 60)
    released = threading.Event()
    with serving() as served, served.client() as client:
        with monkeypatch.context() as patch, pytest.raises(Unavailable, match="in time"):
            patch.setattr(served.backend, "ask", lambda _: released.wait(60))
            client.admit(space, "heron", 100, deadline_ms=1)
        released.set()
        assert works(client, space)
