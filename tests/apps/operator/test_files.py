"""The commands on a sqlite: file, and moving its ledger to and from a pipeline."""

import gzip
import json

import pytest

from forebay.client import connect
from forebay.core.answers import entry_of
from forebay.operator import restore
from forebay.operator.backup_file import Header, WaitingRecord, writing_backup
from forebay.schemas.bundle import Problem
from forebay.schemas.errors import SetupError
from forebay.schemas.ledger import Rejected
from forebay.streams import clock
from formats.make_fixture import SPACE, play
from formats.stored import NEVER_SWEEP, assert_whole
from support.commands import forebay, lines, put
from support.pipeline import WorkerProcess
from support.servers import address_of

GATE = "When does the gate open?"
SPACES = ["quay", "dock", "pier", "yard", "slip"]


@pytest.fixture(autouse=True)
def _in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FOREBAY_ENCODER", "none")


def on(url, *arguments, **options):
    result = forebay(*arguments, "--url", url, **options)
    assert result.status == 0, result.err
    return result


def busy_day(client, hour):
    for space in SPACES:
        client.put(space, id="gate", source="memory", text=f"The gate opens at {hour}.")
        client.wait(space)
    client.grant("dock", ["quay"])
    for space in SPACES:
        assert hour in client.admit(space, GATE, 200, id=hour).text


def seen(client):
    return {
        "exports": [list(client.export(space, with_erasures=True)) for space in (SPACE, *SPACES)],
        "reviews": client.reviews(),
        "letters": sorted(letter.event_id for letter in client.dead_letters()),
        "replay": [[each.result for each in client.replay(space)] for space in SPACES],
    }


def test_a_ledger_moves_to_a_pipeline_and_back(settings, tmp_path):
    first, live, second, third = "sqlite:///a.db", address_of(settings), "sqlite:///b.db", "sqlite:///c.db"
    with connect(first) as client:
        with client._backend.ledger.turn():  # A pipeline's source role appends this for a malformed record.
            refused = Rejected(error=Problem(code="invalid_record", message="bad"))
            client._backend.apply([entry_of(SPACE, "bad", clock.now(), refused)])
        play(client)
        busy_day(client, "five")
        client.put("slip", id="gate", source="memory", text="Mine now.", scope={"user": "a"})
        before = seen(client)
    on(first, "backup", "1.gz")
    on(live, "restore", "1.gz")
    with WorkerProcess(live, tmp_path / "log", **NEVER_SWEEP), connect(live) as client:
        assert seen(client) == before
        busy_day(client, "six")
        before = seen(client)
        on(live, "backup", "2.gz")
    on(second, "restore", "2.gz")
    on(second, "backup", "3.gz")
    on(third, "restore", "3.gz")
    for address in (second, third):
        with connect(address) as client:
            assert seen(client) == before
            assert_whole(client)
            busy_day(client, "seven")
            assert seen(client)["replay"] == [["identical"] * 3] * len(SPACES)


def test_a_restore_repeats_later_erasures_and_stops_other_processes(tmp_path, monkeypatch):
    url = "sqlite:///a.db"
    on(url, "publish", "-", stdin=lines(put("s", "a", "quince"), put("s", "b", "medlar")))
    on(url, "backup", "1.gz")
    on(url, "publish", "-", stdin=lines(put("s", "c", "damson")))
    assert "Kafka" not in on(url, "erase", "--space", "s", "--id", "a").err
    assert "holds data" in forebay("restore", "1.gz", "--url", url).err
    passes, read = [], restore.read_saved
    monkeypatch.setattr(restore, "read_saved", lambda path: passes.append(path) or read(path))
    with connect(url) as earlier:
        earlier.status()
        [restored] = on(url, "restore", "1.gz", "--force", "--json").json
        with pytest.raises(SetupError, match="restored"):
            earlier.admit("s", "damson", 100)
    assert ([event["id"] for event in restored["erasures"]], len(passes)) == (["a"], 2)
    stored = (tmp_path / "a.db").read_bytes()
    assert [word for word in (b"quince", b"medlar", b"damson") if word in stored] == [b"medlar"]


def test_a_restore_takes_waiting_events_and_a_failed_one_changes_nothing(tmp_path):
    with writing_backup(file := tmp_path / "1.gz", Header(time="2026-03-01", announced=(0,))) as write:
        for value in (json.dumps(put("s", "a", "quince", event_id="e")).encode(), b"{"):
            write(WaitingRecord(topic="memory", key=None, value=value))
    on(url := "sqlite:///a.db", "restore", file)
    on(url, "backup", file)
    file.write_bytes(gzip.compress(gzip.decompress(file.read_bytes()).replace(b"quince", b'\\",\\"x')))
    assert forebay("restore", file, "--force", "--url", url).status == 1
    assert "quince" in on(url, "export", "--space", "s").out
    assert "1 dead letter" in on(url, "status").out


def test_every_command_takes_the_address_or_says_why_not(tmp_path, monkeypatch):
    url, space = "sqlite:///a.db", ("--space", "s")
    assert "no store" in forebay("backup", "1.gz", "--url", url).err
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "gate.md").write_text("The gate opens at five.")
    assert "Created an empty store" in on(url, "sync", "docs", *space).err
    request = {"type": "request", "space": "s", "id": "r", "query": GATE, "budget": 200}
    assert "five" in on(url, "run", "-", "--encoder", "none", stdin=lines(request)).out
    assert "five" in on(url, "admit", GATE, *space, "--budget", "200").out
    assert "gate.md" in on(url, "why", "r").out
    assert [each["request"] for each in on(url, "tail", "--from-start", "--limit", "1", "--json").json] == ["r"]
    for command in ("replay --verify", "spaces", "review", "dead-letters", "purge"):
        on(url, *command.split())
    monkeypatch.delenv("FOREBAY_ENCODER")
    assert [on(url, "reembed", "--json").json[0]["embedded"] > 0 for _ in range(2)] == [True, False]
    on(url, "erase", *space, "--all", "--purge")
    assert (on(url, "erasures").json[0]["all"], b"opens at" in (tmp_path / "a.db").read_bytes()) == (True, False)
    assert "store itself" in forebay("backup", "a.db", "--url", url).err
    for command in (["worker"], ["rebuild"], ["reconsume", "memory", "--from-offset", "0"]):
        refused = forebay(*command, "--url", url)
        assert (refused.status > 0, "a sqlite: file" in refused.err) == (True, True)
