"""A restore, or a rebuild from a ledger that lost its end, does not bring erased people back."""

import json
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from faults.rig import Rig, Servers
from forebay.client import connect
from forebay.core.tables.store import HEADS
from forebay.operator import restore
from forebay.operator.servers import reach
from forebay.streams.redis_stores import RedisStore
from formats.stored import NEVER_SWEEP
from support.commands import forebay, put
from support.pipeline import WorkerProcess
from support.servers import address_of, eventually

EVERYTHING = {"ana", "digest", "bo", "cy", "moved"}
NOT_ERASED = {"bo", "cy"}


@dataclass
class Past:
    """A pipeline that was backed up, and then erased Ana. Its workers are stopped."""

    rig: Rig
    folder: Path
    receipt: str

    def copy(self, folder, *names):
        for name in names:
            shutil.copy(self.folder / name, folder)
        return folder / names[0]


@pytest.fixture(scope="module")
def past(kafka_server, redis_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("past")
    with Rig(Servers(kafka_server, redis_server), folder, partitions=1, **NEVER_SWEEP) as rig:
        rig.staff(1)
        client, url = rig.client, ("--url", rig.address)
        # Cy was erased before the backup and came back, so repeating that erasure would be a loss.
        client.erase("acme", scope={"user": "cy"})
        client.publish_many(put("acme", id, f"About {id}.", scope={"user": id}) for id in ("ana", "bo", "cy"))
        client.publish_many([put("acme", "digest", "A digest.", derived_from=["ana"]), put("acme", "moved", "Old.")])
        client.admit("acme", "", 100, scope={"user": "ana"}, pin=["ana"])
        assert forebay("backup", folder / "old.gz", *url).status == 0
        client.publish(put("acme", "moved", "Now hers.", version=2, scope={"user": "ana"}))
        refused = client.erase("acme", id="bo", within={"user": "ana"})
        assert client.wait("acme")[refused].status == "rejected"
        erased = forebay("erase", "--space", "acme", "--scope", "user=ana", "--json", *url)
        (folder / "receipts.txt").write_text(erased.out, "utf-16")
        (folder / "erasures.jsonl").write_text(forebay("erasures", *url).out)
        assert forebay("backup", folder / "new.gz", *url).status == 0
        rig.workers[0].stop()
        yield Past(rig, folder, erased.json[0]["receipt"])


def restored(address, *arguments):
    """The ids that Redis holds before any worker has run."""
    result = forebay("restore", *arguments, "--url", address, "--json")
    assert result.status == 0, result.err
    with reach(address) as servers:
        return set(RedisStore(servers.partitions[0]).scan("acme", HEADS)), result


@pytest.mark.parametrize("beside", ["new.gz", "erasures.jsonl"])
def test_erasures_are_found_beside_the_backup(past, settings, tmp_path, beside):
    ids, result = restored(address_of(settings), past.copy(tmp_path, "old.gz", beside))
    assert ids == NOT_ERASED
    assert [event["event_id"] for event in result.json[0]["erasures"]] == [past.receipt]


def test_a_saved_receipt_is_repeated_and_its_content_swept(past, settings, tmp_path):
    address, file = address_of(settings), past.copy(tmp_path, "old.gz")
    # A receipt names only the scope, and `moved` was not yet in it.
    assert restored(address, file, "--erasures", past.folder / "receipts.txt")[0] == NOT_ERASED | {"moved"}
    with WorkerProcess(address, tmp_path / "log", erasure_sweep_seconds=1), connect(address) as client:
        late = client.publish(put("acme", "late", "Sent before.", scope={"user": "ana"}, time="2020-01-01"))
        assert client.wait("acme")[late].warning.code == "erased"
        with reach(address) as servers:

            def is_swept():
                records = servers.ledger.surviving(0, servers.ledger.span(0)[1], lambda: None)
                return not any(b"About ana" in record.value or b"Sent before" in record.value for record in records)

            eventually(is_swept, "the sweep")


def test_a_mistaken_erasure_can_be_undone(past, settings, tmp_path):
    address, file = address_of(settings), past.copy(tmp_path, "old.gz", "new.gz")
    assert "no erasure was found" in forebay("restore", file, "--undo", "misspelt", "--url", address).err
    assert restored(address, file, "--undo", past.receipt)[0] == EVERYTHING
    # It stays undone when a later backup is restored beside a journal that still lists it.
    assert forebay("backup", tmp_path / "later.gz", "--url", address).status == 0
    past.copy(tmp_path, "erasures.jsonl")
    assert restored(address, tmp_path / "later.gz", "--force")[0] == EVERYTHING


def test_a_damaged_or_foreign_backup_does_not_stop_a_restore(past, settings, tmp_path):
    (tmp_path / "cut.gz").write_bytes((past.folder / "new.gz").read_bytes()[:-9])
    shutil.copy(Path(__file__).parents[2] / "formats/ad0a84e/backup.jsonl.gz", tmp_path)
    ids, result = restored(address_of(settings), past.copy(tmp_path, "old.gz"))
    assert ids == NOT_ERASED and "cut.gz is cut short" in result.err and len(result.json[0]["erasures"]) == 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ({"space": "acme", "receipt": "e1", "status": "applied", "count": 1}, "does not say what was erased"),
        (put("acme", "a", "Text."), "not a receipt"),
        ({"type": "erase", "space": "acme", "id": "a"}, "not a receipt"),
        ("Erased 3 candidates", "line 1"),
    ],
)
def test_a_journal_that_cannot_be_read_stops_the_restore(past, settings, tmp_path, line, cause):
    (tmp_path / "erasures.jsonl").write_text(line if isinstance(line, str) else json.dumps(line))
    refused = forebay("restore", past.copy(tmp_path, "old.gz"), "--url", address_of(settings))
    assert (refused.status, cause in refused.err) == (1, True)


@pytest.mark.parametrize("lost", ["ledger", "redis"])
def test_the_targets_erasures_outlast_an_interrupted_restore(past, settings, tmp_path, monkeypatch, lost):
    address, file = address_of(settings), past.copy(tmp_path, "old.gz")
    restored(address, past.folder / "new.gz")
    with reach(address) as servers:
        if lost == "ledger":
            restore._delete(servers.admin, "ledger", lambda: "ledger" in servers.admin.describe())
        else:
            servers.tables.redis.delete(*servers.tables.redis.keys(f"{settings.prefix}:*"))
    with monkeypatch.context() as patch:
        patch.setattr(restore.journal, "repeat", lambda _, erasures, undone=(): sys.exit(130) if erasures else [])
        assert forebay("restore", file, "--force", "--url", address).status == 130
    assert restored(address, file)[0] == NOT_ERASED


def test_a_rebuild_repeats_the_erasures_that_kafka_lost(past, settings, tmp_path):
    address = address_of(settings)
    assert restored(address, past.copy(tmp_path, "old.gz"))[0] == EVERYTHING
    with reach(address) as servers:
        # These are the tables of a ledger that went on to the erasure.
        redis, partition = servers.tables.redis, servers.partitions[0]
        for key in redis.keys(f"{past.rig.prefix}:*"):
            redis.copy(key, key.replace(past.rig.prefix.encode(), settings.prefix.encode()), replace=True)
        redis.hset(partition.meta, "ledger", servers.ledger.id)
        assert "Repeated 1 erasure" in forebay("rebuild", "--url", address).err
        assert set(RedisStore(partition).scan("acme", HEADS)) == NOT_ERASED


def test_a_restore_in_place_leaves_no_bundle_of_the_erased(past, tmp_path):
    assert restored(past.rig.address, past.copy(tmp_path, "old.gz"), "--force")[0] == NOT_ERASED
    with connect(past.rig.address) as client, client.bundles("acme", from_start=True) as bundles:
        assert bundles.get(1) is None
