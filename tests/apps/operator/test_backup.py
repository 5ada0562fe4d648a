"""A backup, and a restore after the servers have been lost."""

import gzip
import json
import shutil
import sys
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest

from faults.rig import Rig, Servers
from forebay.client import connect
from forebay.operator import restore
from forebay.operator.backup_file import Header, LedgerRecord, writing_backup
from forebay.stack import KafkaServer, RedisServer
from forebay.streams.broker import Admin, read_topic
from formats.make_fixture import SPACE, play
from formats.stored import NEVER_SWEEP, assert_whole
from support.commands import forebay, put
from support.pipeline import WorkerProcess
from support.servers import address_of, eventually

ERASED = (b"Quay Street", b"off on Sundays")


def seen_by_an_operator(client):
    return {
        "exports": [list(client.export(space, with_erasures=True)) for space in (SPACE, "quay")],
        "history": [client.history(SPACE, id) for id in ("berth", "plan", "fuel")],
        "why": client.why("quay", "early"),
        "reviews": client.reviews(),
        "replay": list(client.replay("quay")),
    }


def test_a_pipeline_is_restored_after_its_servers_are_lost(settings, tmp_path, monkeypatch):
    file, lost = tmp_path / "backup.gz", tmp_path / "lost"
    with ExitStack() as stack:
        servers = Servers(KafkaServer(lost / "kafka"), RedisServer(lost / "redis"))
        for server in (servers.kafka, servers.redis):
            stack.callback(server.kill)
            server.start()
        rig = stack.enter_context(Rig(servers, lost, partitions=3, **NEVER_SWEEP))
        rig.staff(1)
        bad = [{"type": "put", "space": space, "event_id": "bad"} for space in (SPACE, "quay")]
        rig.send_raw("memory", [(None, json.dumps(record).encode()) for record in bad])
        rig.client.put("quay", id="gate", source="memory", text="The gate opens at five.")
        rig.client.admit("quay", "When does the gate open?", 200, id="early")
        rig.client.put("quay", id="gate", source="memory", text="The gate opens at seven.")
        play(rig.client)
        assert forebay("backup", file, "--url", rig.address).status == 0
        assert "stop the workers" in forebay("restore", file, "--url", rig.address, "--force").err
        before = seen_by_an_operator(rig.client)
        rig.workers[0].stop()
        servers.redis.kill()
        # An event that Kafka has accepted and no worker has seen, with no id or time of its own.
        rig.send_raw("memory", [(None, json.dumps(put("late", "note", "Sent while the workers were down.")).encode())])
        sent_by = datetime.now(UTC)
        backed_up = forebay("backup", file, "--url", rig.address, "--json")
    shutil.rmtree(lost)
    assert (backed_up.json[0]["waiting_events"], backed_up.json[0]["dead_letters"]) == (1, 2)
    assert "erased from now on stays in it" in backed_up.err
    assert [words for words in ERASED if words in gzip.decompress(file.read_bytes())] == []
    assert file.stat().st_mode & 0o077 == 0

    # The new servers have another prefix and another partition count. The first try is interrupted.
    address = address_of(settings)
    with monkeypatch.context() as patch:
        patch.setattr(restore, "_skip_announced_verdicts", lambda *_: sys.exit(130))
        assert forebay("restore", file, "--url", address).status == 130
    assert "has not finished" in forebay("backup", tmp_path / "half.gz", "--url", address).err
    with ExitStack() as stack:
        worker = WorkerProcess(address, tmp_path / "log", **NEVER_SWEEP).launch()
        stack.callback(worker.kill)
        eventually(lambda: "restore" in worker.log.read_text(), "the worker to wait")
        worker.kill()
        restored = forebay("restore", file, "--url", address, "--json")
        assert restored.json == [backed_up.json[0] | {"erasures": [], "unread": []}]
        assert "holds data" in forebay("restore", file, "--url", address).err
        worker.start()
        client = stack.enter_context(connect(address))
        assert seen_by_an_operator(client) == before
        assert [replayed.result for replayed in before["replay"]] == ["identical"]
        assert_whole(client)
        assert {letter.space for letter in client.dead_letters()} == {SPACE, "quay"}
        [late] = eventually(lambda: client.candidates("late").items, "the waiting event")
        assert late.candidate.time <= sent_by
        # Nothing from before the backup is announced again.
        announced = read_topic(stack.enter_context(Admin(settings)), "graduation")
        assert {record.key for record in announced} <= {b"late"}


def test_a_restore_does_not_overwrite_tables_that_outlived_kafka(settings, tmp_path):
    with writing_backup(file := tmp_path / "backup.gz", Header(time="2026-03-01", announced=(0,))):
        pass
    address = address_of(settings)
    assert forebay("restore", file, "--url", address).status == 0
    with Admin(settings) as admin:
        restore._delete(admin, "ledger", lambda: "ledger" in admin.describe())
    assert "may be newer" in forebay("restore", file, "--url", address).err
    assert forebay("restore", file, "--url", address, "--force").status == 0


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda lines: gzip.compress(b"".join(lines))[:-9], "cut short"),
        (lambda lines: gzip.compress(b"".join(lines))[:-8] + b"12345678", "damaged"),
        (lambda lines: gzip.compress(b"".join(lines[:-1])), "cut short"),
        (lambda lines: gzip.compress(b"".join([lines[0], *lines[2:]])), "added or removed"),
        (lambda lines: gzip.compress(b"".join([lines[0], lines[2], lines[1], lines[3]])), "out of order"),
        (lambda lines: gzip.compress(b"".join(lines).replace(b'"format":1', b'"format":99')), "newer release"),
        (lambda _: gzip.compress(json.dumps(put("a", "b", "c")).encode()), "not a backup"),
        (lambda _: b"", "not a backup"),
        (b"".join, "not a gzipped file"),
    ],
)
def test_a_damaged_backup_is_refused(tmp_path, damage, cause):
    with writing_backup(file := tmp_path / "backup.gz", Header(time="2026-03-01", announced=(0,))) as write:
        for offset in (3, 8):
            write(LedgerRecord(partition=0, offset=offset, key="k", value="{}"))
    assert forebay("restore", file, "--check", "--json").json[0]["ledger_records"] == 2
    file.write_bytes(damage(gzip.decompress(file.read_bytes()).splitlines(keepends=True)))
    refused = forebay("restore", file, "--check")
    assert (refused.status, cause in refused.err) == (1, True)


def test_a_failed_backup_leaves_the_last_one(tmp_path):
    (file := tmp_path / "backup.gz").write_bytes(b"the last one")
    with pytest.raises(KeyboardInterrupt), writing_backup(file, Header(time="2026-03-01", announced=(0,))):
        raise KeyboardInterrupt
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"the last one"]
