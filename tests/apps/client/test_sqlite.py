"""What only the store in a file promises. The contract tests run on it too."""

import os
import random
import sqlite3
import subprocess
import sys
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from forebay.client import Unavailable, connect
from forebay.client.transports import sqlite_file
from forebay.schemas.errors import SetupError
from forebay.streams import clock
from support.commands import forebay, lines, put
from support.servers import eventually

STORE, QUESTION = "The event store runs on PostgreSQL.", "Which database does the event store run on?"
DAY = 86_400_000_000


@pytest.fixture
def path(tmp_path):
    return tmp_path / "for ebay #1%20.db"


def opened(path, **settings):
    return connect(f"sqlite:///{path}", **{"encoder": "none", **settings})


def child(path, code):
    start = "import sys; from forebay.client import connect; client = connect(sys.argv[1], encoder='none')\n"
    return subprocess.Popen([sys.executable, "-c", start + code, f"sqlite:///{path}"], stdout=subprocess.PIPE)


def all_bytes(path):
    return b"".join(file.read_bytes() for file in path.parent.iterdir())


def stored_ids(client, space="s"):
    return {event["id"] for event in client.export(space) if event["type"] == "put"}


def admitted(client):
    return [item.id for item in client.admit("s", QUESTION, 200).items]


def test_everything_is_there_after_a_restart(path, tmp_path):
    (policy := tmp_path / "policy.toml").write_text('name = "other"')
    with opened(path, policies=[policy]) as client:
        client.put("s", id="db", source="memory", text=STORE)
        client.put("s", id="db", source="memory", text="Mine now.", scope={"user": "a"})
        client.wait("s")
        first = client.admit("s", QUESTION, 200)
        assert {file.stat().st_mode & 0o777 for file in tmp_path.glob("*.db*")} == {0o600}
    assert list(tmp_path.glob("*.db*")) == [path]
    with opened(path) as client:
        assert [each.result for each in client.replay("s")] == ["identical"]
        assert client.admit("s", QUESTION, 200).text == first.text
        assert [letter.error.code for letter in client.dead_letters("s")] == ["scope_change"]


def test_what_was_acknowledged_survives_a_kill(path):
    code = """
import os
for n in range(100_000):
    client.put("s", id=(id := f"{os.getpid()}-{n}"), source="memory", text=f"kept {id}.")
    if n % 5 == 4:
        client.erase("s", id=id)
    print(id, flush=True)
"""
    told = []
    with child(path, code) as one, child(path, code) as two:
        try:
            for writer, count in ((one, 14), (two, 29)):
                told += [writer.stdout.readline() for _ in range(count)]
                writer.kill()
                told += writer.stdout.readlines()
        finally:
            one.kill()
            two.kill()
    erased = {id for id in map(bytes.decode, map(bytes.strip, told)) if int(id.partition("-")[2]) % 5 == 4}
    assert [id for id in erased if f"kept {id}.".encode() in all_bytes(path)] == []
    with opened(path) as client:
        found = stored_ids(client)
    assert len(told) >= 43
    assert ({line.decode().strip() for line in told} - erased <= found, erased & found) == (True, set())


def test_an_erasure_leaves_no_byte(path):
    chance, ana = random.Random(1), {"user": "ana"}
    with opened(path, encoder=None) as client, opened(path) as other:
        for _ in range(150):
            owner, words = chance.choice([("ana", "quince "), ("bo", "medlar ")])
            text = words * chance.choice([1, 30, 900])
            other.put("s", id=f"n{chance.randrange(40)}{owner}", source="memory", text=text, scope={"user": owner})
        client.put("s", id="home", source="memory", text="Ana grows quince.", scope=ana, meta={"fruit": "quince"})
        client.put("s", id="child", source="memory", text="So quince is in season.", derived_from=["home"])
        client.admit(
            "s", "Who grows quince?", 200, scope=ana, candidates=[{"id": "i", "source": "tool", "text": "quince"}]
        )
        client.step("s", "chat", {"messages": [{"role": "user", "content": "I like quince."}]}, 500, scope=ana)
        other.put("s", id="home", source="memory", text="A refused quince.", scope={**ana, "agent": "a"})
        records = [entry for _, entry in client._backend.ledger.records("s")]
        vectors = [each.data for entry in records for each in entry.embeddings.values()]
        traces = [b"quince", *(b64encode(vector, b"-_")[:40] for vector in vectors)]
        assert len(traces) > 4
        assert all(trace in all_bytes(path) for trace in traces)

        client.erase("s", scope=ana)
        assert [trace for trace in traces if trace in all_bytes(path)] == []
        other.put("s", id="home", source="memory", text="A late quince.", scope=ana, time="2020-01-01")
        assert (b"quince" in all_bytes(path), b"medlar" in all_bytes(path)) == (False, True)


def test_the_next_process_finishes_an_erasure_that_was_cut_short(path):
    code = """
import os
client.put("s", id="a", source="memory", text="quince")
client._backend.ledger.file.wipe = lambda: os._exit(9)
client.erase("s", id="a")
"""
    with child(path, code) as killed:
        assert killed.wait() == 9
    assert b"quince" in all_bytes(path)
    with opened(path) as client:
        assert (admitted(client), b"quince" in all_bytes(path)) == ([], False)


def test_an_erasure_that_a_reader_holds_up_is_not_acknowledged(path, monkeypatch):
    monkeypatch.setattr(sqlite_file, "BUSY_SECONDS", 0.05)
    with opened(path) as client, closing(sqlite3.connect(path)) as reader:
        client.put("s", id="a", source="memory", text="quince")
        reader.executescript("BEGIN; SELECT * FROM ledger")
        with pytest.raises(Unavailable, match="another program is reading"):
            client.erase("s", id="a")
        reader.rollback()
        assert (admitted(client), b"quince" in all_bytes(path)) == ([], False)


def test_clients_see_each_others_writes_and_outputs(path):
    with opened(path) as one, opened(path) as two:
        bundles, changes, watch = two.bundles("s"), two.memory_changes("s"), two.watch("s", QUESTION, 200)
        assert not watch.get(30).items
        one.put("s", id="db", source="state", text=STORE, retain=True, scope={"task": "t"})
        one.end_task("s", "t")
        asked = one.admit("s", QUESTION, 200)
        assert [item.id for item in watch.get(30).items] == admitted(two) == ["db"]
        assert asked.text == next(bundle for bundle in bundles if bundle.request == asked.request).text
        assert changes.get(30).id == "db"
        watch.close()
        # The other client never sees this record, since it is swept first.
        one.put("s", id="brief", source="memory", text=STORE, derived_from=["db"])
        one.erase("s", id="db")
        assert (changes.get(30).change, admitted(two)) == ("erased", [])


def test_writers_at_the_same_time_agree(path):
    def work(name):
        with opened(path) as client:
            for n in range(12):
                client.put("s", id=f"{name}{n}", source="state", text=f"{name} {n}.", retain=True, scope={"task": name})
                client.admit("s", f"Fact {n}?", 100)
                client.erase("s", id=f"{name}{n}") if n % 4 == 3 else None
            client.end_task("s", name)
            return client

    with ThreadPoolExecutor() as pool:
        clients = [*pool.map(work, "abc"), opened(path)]
    for client in clients:
        client.status()
    assert len({repr(sorted(client._backend.ledger.store.scan("s", "rows").items())) for client in clients}) == 1
    assert len(stored_ids(clients[-1])) == 27
    assert {each.result for each in clients[-1].replay()} <= {"identical", "erased"}


def test_copying_the_open_file_loses_no_later_write(path):
    with opened(path) as client:
        client.put("s", id="a", source="memory", text="First.")
        path.read_bytes()
        with child(path, "client.put('s', id='b', source='memory', text='Second.'); client.close()") as other:
            assert other.wait() == 0
        client.put("s", id="c", source="memory", text="Third.")
        with child(path, "print(len(list(client.export('s'))))") as other:
            assert other.stdout.read() == b"3\n"


@pytest.mark.parametrize("is_replaced", [False, True])
def test_no_write_is_acknowledged_once_the_file_has_gone(path, is_replaced):
    with opened(path) as client:
        client.put("s", id="a", source="memory", text="First.")
        path.rename(moved := path.with_name("moved.db"))
        if is_replaced:
            path.write_text("Another program's.")
        for _ in range(2):
            with pytest.raises(SetupError, match="moved, replaced or deleted"):
                client.put("s", id="b", source="memory", text="Second.")
    if is_replaced:
        assert path.read_text() == "Another program's."
    else:
        with opened(moved) as client:
            assert stored_ids(client) == {"a"}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_shares_the_file_and_outlasts_its_parents_client(path):
    client, (closed, tell) = opened(path), os.pipe()
    client.put("s", id="a", source="memory", text="First.")
    if not (pid := os.fork()):
        try:
            client.put("s", id="b", source="memory", text="Second.")
            os.read(closed, 1)
            client.put("s", id="db", source="memory", text=STORE)
        finally:
            os._exit(0)
    try:
        client.wait("s")
        eventually(lambda: "b" in stored_ids(client), "the child's first write")
        client.close()
        with opened(path) as other:
            other.put("s", id="c", source="memory", text="Third.")
    finally:
        os.write(tell, b"x")
        os.waitpid(pid, 0)
    with client:
        assert stored_ids(client) == {"a", "b", "c", "db"}


def test_a_write_that_the_disk_refuses_is_not_remembered(path):
    with opened(path) as client:
        client.put("s", id="a", source="memory", text="First.")
        file = client._backend.ledger.file
        file.run("PRAGMA max_page_count = 30")
        with pytest.raises(Unavailable, match="full"):
            client.publish_many([put("s", "db", STORE), put("s", "big", "word " * 100_000)])
        assert (admitted(client), stored_ids(client)) == ([], {"a"})


def test_the_file_stops_growing(path, monkeypatch):
    now, sizes = [clock.now()], []
    monkeypatch.setattr(clock, "now", lambda: now[0])
    for day in range(36):
        now[0] += DAY
        with opened(path) as client:
            client.put("s", id="db", source="memory", text=f"{STORE} Day {day}. " * 100)
            assert admitted(client) or client.admit("s", QUESTION * 50, 5000).items
            client.put("s", id="db", source="memory", text="Refused. " * 500, scope={"user": "a"})
        sizes.append(path.stat().st_size)
    assert sizes[3] < max(sizes[24:]) <= 1.1 * max(sizes[:16])


def foreign(path):
    path.unlink()
    with closing(sqlite3.connect(path)) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE ledger (a)")


def newer(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_text("My diary.\n" * 99), "not a Forebay store"),
        (lambda path: path.write_text("x"), "not a Forebay store"),
        (foreign, "not a Forebay store"),
        (newer, "upgrade Forebay"),
        (lambda path: os.truncate(path, 9000), "damaged"),
        (lambda path: os.truncate(path, path.stat().st_size - 100), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:8192].ljust(path.stat().st_size, b"\0")), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"Postgre", b"Pastgre")), "damaged"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused_and_not_changed(path, spoil, cause):
    with opened(path) as client:
        client.put("s", id="db", source="memory", text=STORE)
    spoil(path)
    before = all_bytes(path)
    result = forebay("run", "-", "--url", f"sqlite:///{path}", "--encoder", "none", stdin=lines(put("s", "a", "New.")))
    assert (result.status, cause in result.err, all_bytes(path) == before) == (1, True, True)


@pytest.mark.parametrize(
    "address",
    ["sqlite://a.db", "sqlite:///", "sqlite:///:memory:", "sqlite:///a.db?mode=ro", "sqlite:///no/a.db", "sqlite:///."],
)
def test_a_bad_address_creates_nothing(address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SetupError):
        connect(address)
    assert not list(tmp_path.iterdir())
