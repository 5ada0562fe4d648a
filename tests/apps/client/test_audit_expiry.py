"""An audited space leaves memory by itself, and one thread sees to that."""

import threading

from forebay.client import connect
from forebay.client.transports import audit_cache
from support.servers import eventually


def test_the_thread_that_a_query_starts_lasts_until_the_cache_is_empty(monkeypatch):
    monkeypatch.setattr(audit_cache, "_IDLE_SECONDS", 1)
    with connect(encoder="none") as client:
        client.put("acme", id="db", source="memory", text="The event store runs on PostgreSQL.")
        for _ in range(2):
            before = set(threading.enumerate())
            assert client.candidates("acme").total == 1
            (expiry,) = (each for each in set(threading.enumerate()) - before if "audit" in each.name)
            eventually(lambda expiry=expiry: not expiry.is_alive(), "the thread to end")
            assert not client._backend._audits._kept.currsize
