"""An in-process client's memory is bounded, however many tasks it has seen, and nothing current is lost to that."""

import gc
import tracemalloc

import pytest

from forebay.client import Client, Refused, connect
from forebay.client.transports.local import LocalBackend
from forebay.streams import clock
from forebay.streams.settings import load_settings

MINUTE = 60_000_000


def run_task(client, space, number):
    """About 1 KB of text, in words that no other task uses."""
    scope = {"task": f"t{number}"}
    for turn in range(2):
        text = " ".join(f"w{number}x{turn}x{word}" for word in range(50))
        client.put(space, id=f"t{number}-{turn}", source="state", kind="message", text=text, scope=scope)
    client.admit(space, "heron", 1000, id=f"r{number}", scope=scope)
    return client.end_task(space, f"t{number}")


class Life:
    """A client with small limits, whose clock can jump."""

    def __init__(self, monkeypatch):
        self.ahead, real = 0, clock.now
        monkeypatch.setattr(clock, "now", lambda: real() + self.ahead)
        monkeypatch.setattr("forebay.client.receipts.monotonic", lambda: clock.now() / 1e6)
        monkeypatch.setattr("forebay.client.transports.local_ledger.ENDED_TASKS_KEPT", 10)
        settings = load_settings(encoder="none", local_history_bytes=60_000)
        self.client = Client(backend := LocalBackend(settings))
        self.ledger = backend.ledger

    def size(self):
        ledger = self.ledger
        parts = [*ledger.log.values(), *ledger.store.tables.values(), ledger.store.positions, ledger._indexes]
        return sum(map(len, parts)) + sum(index.nbytes for index in ledger._indexes.values()) // 1000


@pytest.fixture
def life(monkeypatch):
    return Life(monkeypatch)


def test_an_ended_task_costs_little_more_than_its_records():
    with connect(encoder="none") as client:
        run_task(client, "s", 0)
        tracemalloc.start()
        for number in range(1, 21):
            run_task(client, "s", number)
        gc.collect()
        snapshot = tracemalloc.take_snapshot()
        tracemalloc.stop()
    # The words' stems and the latest bundles are in caches of a fixed size.
    stored = snapshot.filter_traces([tracemalloc.Filter(True, f"*/{name}") for name in ("tables/*", "*ledger.py")])
    assert 2000 < sum(trace.size for trace in stored.traces) / 20 < 10_000


@pytest.mark.parametrize("space_of", [lambda number: "s", str], ids=["one space", "a space a task"])
def test_what_is_kept_stops_growing(life, space_of):
    life.client.put("s", id="db", source="memory", text="The heron lives by the lake.")
    sizes = []
    for number in range(180):
        life.ahead += 5 * MINUTE
        run_task(life.client, space_of(number), number)
        sizes.append(life.size())
    assert max(sizes[120:]) <= 1.1 * max(sizes[:100])

    assert [item.id for item in life.client.admit("s", "Where does the heron live?", 100).items] == ["db"]
    assert life.client.why(space_of(179), "r179").request == "r179"
    assert {replayed.result for replayed in life.client.replay()} == {"identical"}
    with pytest.raises(Refused, match="replay window"):
        life.client.why(space_of(0), "r0")


def test_receipts_graduates_and_erasures_outlast_the_history(life):
    client = life.client
    client.put("quiet", id="note", source="state", text="The heron fishes at dawn.", scope={"task": "t"}, retain=True)
    receipts = [client.put("quiet", id="old", source="memory", text="heron"), client.end_task("quiet", "t")]
    client.erase("s", id="secret")
    for number in range(60):
        run_task(client, "s", number)
    assert {outcome.status for outcome in client.wait("quiet", receipts, timeout=0).values()} == {"applied"}
    for number in range(60, 120):
        life.ahead += 5 * MINUTE
        run_task(client, "s", number)
    assert {event["id"] for event in client.export("quiet") if event["type"] == "put"} == {"note", "old"}
    client.put("s", id="secret", source="memory", text="heron", time="2020-01-01")
    assert not client.admit("s", "heron", 100).items


def test_a_bulk_load_cuts_no_history(life):
    life.client.admit("s", "heron", 100, id="first")
    memories = ({"type": "put", "space": "s", "id": n, "source": "memory", "text": "lake " * 400} for n in range(200))
    life.client.publish_many(memories)
    assert life.client.why("s", "first").request == "first"
