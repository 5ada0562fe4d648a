"""Physical erasure and bounded growth, on real servers."""

import base64
import json
import shutil
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from redis import Redis

from faults.rig import Rig, Servers
from forebay.client import Unavailable, connect
from forebay.core.answers import entry_of
from forebay.schemas.events import Erase
from forebay.stack import RedisServer
from forebay.streams import clock
from forebay.streams.broker import Admin, KafkaSender
from forebay.streams.ledger import Ledger
from forebay.streams.redis_tables import FIRST_ANSWER_SECONDS, MANIFEST_SECONDS, Tables
from forebay.streams.settings import Settings
from forebay.streams.sweeper import rewrite_files
from forebay.streams.topics import Outgoing
from support.gateway import serving
from support.pipeline import WorkerProcess
from support.servers import address_of, eventually, settings_for

MARKER = "zebraquartz-7731"
VECTOR = [0.31, -0.77, 0.12, 0.55, -0.29, 0.91, -0.64, 0.08] * 4


def contents(redis, pattern="*"):
    readers = {b"hash": redis.hgetall, b"zset": lambda key: redis.zrange(key, 0, -1), b"none": lambda _: None}
    return b"".join(key + repr(readers[redis.type(key)](key)).encode() for key in redis.scan_iter(pattern))


def contents_of_files(server, scratch):
    """Redis compresses values in its files, so each one is loaded by another Redis and read from there."""
    found = b""
    for number, path in enumerate(path for path in server.directory.rglob("*") if path.suffix in (".rdb", ".aof")):
        found += path.read_bytes()
        if path.suffix == ".rdb":
            (folder := scratch / str(number)).mkdir(parents=True)
            shutil.copy(path, folder / "dump.rdb")
            with RedisServer(folder, extra=["--appendonly", "no"]) as reader:
                found += b"loaded:" + contents(Redis(port=reader.port))
    return found


@pytest.fixture
def private_redis(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        yield server


def test_erased_content_is_nowhere(kafka_server, private_redis, tmp_path, forebay, everything_in):
    own, redis = settings_for(kafka_server, private_redis), Redis(port=private_redis.port)
    ana, text = {"user": "ana"}, f"The door code is {MARKER}. " + "It opens the door. " * 20
    with WorkerProcess(address_of(own), tmp_path / "worker.log") as worker, connect(worker.address) as client:
        secret = {"type": "put", "space": "acme", "id": "code", "event_id": "e1", "source": "memory", "scope": ana}
        client.publish(secret | {"text": f"Old: {text}"} | {"event_id": "e0"})
        client.publish(secret := secret | {"text": text, "vector": VECTOR, "encoder": "theirs", "version": 2})
        client.put("acme", id="digest", source="memory", text=f"Digest: {text}", derived_from=["code"])
        client.put("acme", id="held", source="tool", text=text, scope=ana | {"task": "t"}, retain=True)
        client.put("acme", id="kept", source="memory", text="The door is green.")
        client.end_task("acme", "t", meta=(meta := {"note": MARKER}))
        client.revoke("acme", "unknown", meta=meta)
        # The child derives from a version that the erasure below takes, of a parent that was erased before.
        client.erase("family", id="parent", meta=meta)
        client.put("family", id="parent", source="memory", text=text, scope=ana)
        client.put("family", id="child", source="memory", text="A child.", derived_from=["parent"])
        client.put("family", id="parent", source="memory", text="A parent.", expected_version=1)
        client.erase("family", scope=ana)
        # Tasks that end in a row, whose notes become memory.
        for task in map(str, range(100)):
            client.put(
                "acme", id=task, source="state", text=f"{MARKER} {task}", scope=ana | {"task": task}, retain=True
            )
            client.end_task("acme", task, meta=meta)
        watch = {"type": "watch", "space": "acme", "query": MARKER, "budget": 50, "scope": ana}
        client.publish_many([watch | {"id": "lapsing", "lease_seconds": 1}, watch | {"id": "standing"}])
        assert MARKER in client.admit("acme", f"Is the door code {MARKER}?", 900, scope=ana, id="before").text
        client.feedback("acme", "before", meta=meta)
        client.admit("other", "Is the door green?", 100, id="elsewhere")
        with KafkaSender(own) as sender, Admin(own) as admin:
            old = Erase(space="family", scope={"user": "bo"}, meta=meta)  # As format 1 stored it.
            sender.send([Ledger(admin).append(entry_of("family", "old", clock.now(), old))])
            bad = [secret | {"event_id": "e2", "scpoe": 1}, {"type": "put", "space": "other", "event_id": "e3"}]
            sender.send(Outgoing("memory", None, json.dumps(record).encode()) for record in bad)
        eventually(lambda: len(list(client.dead_letters())) == 2, "the dead letters")
        redis.save()

        def places(scratch):
            topics = everything_in(own)
            found = {name: b"".join((r.key or b"") + (r.value or b"") for r in topics[name]) for name in topics}
            found |= {"keys": contents(redis), "files": contents_of_files(private_redis, tmp_path / scratch)}
            return {name for name, data in found.items() if MARKER.encode() in data or vector in data}, found

        (stored,) = (json.loads(r.value) for r in everything_in(own, "ledger")["ledger"] if b'"theirs"' in r.value)
        vector = stored["embeddings"][""]["data"].encode()
        assert base64.urlsafe_b64decode(vector) in redis.hget(redis.keys("*acme:rows")[0], "code")
        holders, found = places("before")
        assert holders == {"memory", "tool", "state", "requests", "bundles", "dead-letter", "ledger", "keys", "files"}
        assert MARKER.encode() in found["files"].partition(b"loaded:")[2]

        status, (erased,), stderr = forebay(worker.address, "erase", "--space", "acme", "--scope", "user=ana")
        assert (status, erased["count"], erased["remains"]["is_from_broker"]) == (0, 103, True)
        hours = (datetime.fromisoformat(erased["remains"]["topics_until"]) - datetime.now(UTC)) / timedelta(hours=1)
        assert round(hours) == 25 and "Kafka still holds copies" in stderr
        holding = [key.partition(b"}:")[2] for key in redis.scan_iter() if MARKER.encode() in contents(redis, key)]
        assert holding == [b"0::rows"], "only the watches are left"
        assert "bundles" in places("erased")[0]
        # Each of these readers is new, as after a restart. The last was given no Redis.
        with serving(worker.address) as gateway:
            for address in (gateway.url, worker.address, worker.address.partition("?")[0]):
                with connect(address) as reader, reader.bundles("acme", from_start=True) as bundles:
                    past = next(bundle for bundle in bundles if bundle.request == "before")
                    assert past.items and past.warnings[0].startswith("withheld") and not past.text
                    assert [(letter.withheld, letter.text) for letter in reader.dead_letters("acme")] == [(True, None)]
        assert client.reviews("acme") == []
        client.publish(secret)  # A redelivery.
        assert [item.id for item in client.admit("acme", "What of the door?", 900, scope=ana).items] == ["kept"]

        status, (purged,), stderr = forebay(worker.address, "purge", "--yes")
        assert (status, purged["unswept"], "standing watch" in stderr) == (1, 1, True)
        client.wait("acme", [client.publish({"type": "unwatch", "space": "acme", "id": "standing"})])
        status, (purged,), stderr = forebay(worker.address, "purge", "--yes")
        assert (status, purged["unprocessed"], "Replay loses" in stderr) == (0, 0, True)
        assert places("after")[0] == set()
        assert [letter.event_id for letter in client.dead_letters()] == ["e3"]

        assert forebay(worker.address, "rebuild")[0] == 0
        assert MARKER.encode() not in contents(redis)
        assert client.admit("family", "", 100, pin=["child", "parent"]).items
        late = client.put("family", id="bo", source="memory", text="Late.", scope={"user": "bo"}, time="2020-01-01")
        assert client.wait("family")[late].warning.code == "erased"
        results = {each.request: each.result for each in client.replay() if each.request not in ("lapsing", "standing")}
        assert (results.pop("before"), set(results.values())) == ("erased", {"identical"})

        assert worker.stop() == 0
        client.put("acme", id="waiting", source="memory", text="Nobody has consumed this.")
        status, (purged,), _ = forebay(worker.address, "purge", "--yes")
        assert (status, purged["unprocessed"], len(everything_in(own, "memory")["memory"])) == (1, 1, 1)
    assert MARKER not in worker.log.read_text()


@pytest.mark.parametrize(("appends", "file"), [("yes", "append-only file"), ("no", "snapshot")])
def test_a_rewrite_that_redis_accepts_and_then_fails_is_an_error(tmp_path, appends, file):
    with RedisServer(tmp_path / "redis", extra=["--appendonly", appends]) as server:
        tables = Tables(Settings(redis_url=f"redis://{server.address}"))
        with closing(tables):
            tables.redis.save()
            rewrite_files(tables, lambda: None)
            # Redis writes a temporary file, and cannot rename it over a folder.
            target = server.directory / "dump.rdb"
            for base in server.directory.rglob("*.base.rdb"):
                target = base.with_name(f"appendonly.aof.{int(base.name.split('.')[2]) + 1}.base.rdb")
            target.unlink(missing_ok=True)
            target.mkdir()
            with pytest.raises(Unavailable, match=f"failed to rewrite its {file}"):
                rewrite_files(tables, lambda: None)


def test_redis_and_the_ledger_level_off_under_a_flow_of_tasks(kafka_server, private_redis, tmp_path, everything_in):
    own, redis = settings_for(kafka_server, private_redis), Redis(port=private_redis.port)
    quick = {"replay_window_seconds": 1, "sweep_seconds": 1, "erasure_sweep_seconds": 1}

    def sizes():
        """Ledger records that are not tombstoned, Redis fields, and entries of the ledger's index."""
        latest = {record.key: record.value for record in everything_in(own, "ledger")["ledger"]}
        hashes = [key for key in redis.scan_iter(_type="hash") if not key.endswith((b":meta", b":answers"))]
        # Like the answers, a reader's latest request is not swept. It must expire as soon as they do.
        expiring = [key for key in hashes if b":latest-request:" in key]
        assert all(0 < redis.ttl(key) <= FIRST_ANSWER_SECONDS for key in expiring)
        # A manifest's edits expire together with it.
        edits = [key for key in hashes if b":edits:" in key]
        assert all(0 < redis.ttl(key) <= MANIFEST_SECONDS for key in edits)
        hashes = [key for key in hashes if key not in expiring + edits]
        indexed = sum(redis.hlen(key) for key in hashes if key.endswith(b":ledger-index"))
        return [value for value in latest.values() if value], sum(map(redis.hlen, hashes)) - indexed, indexed

    with WorkerProcess(address_of(own), tmp_path / "worker.log", **quick) as worker, connect(worker.address) as client:
        client.put("acme", id="db", source="memory", text="The event store runs on PostgreSQL.")
        levels = []
        for wave in range(2):
            for task in (f"t{wave}-{n}" for n in range(5)):
                step = {"type": "put", "space": "acme", "source": "state", "text": "passing", "scope": {"task": task}}
                client.publish_many(step | {"id": f"{task}-{n}"} for n in range(40))
                client.put("acme", id="status", source="memory", text=f"passing, now at {task}")
                client.put("acme", id=f"{task}-offer", source="memory", text="passing", expires_at="2020-01-01")
                client.admit("acme", "passing", 100, scope={"task": task})
                client.end_task("acme", task)
            client.wait("acme")
            eventually(lambda: sum(b"passing" in value for value in sizes()[0]) == 1, "the sweeps", 120)
            records, fields, indexed = sizes()
            levels.append((len(records), fields, indexed))

        # A wave is over 400 records. What stays of it is a marker for each task, in the ledger and twice in Redis.
        assert levels[1][0] - levels[0][0] <= 5 + 4
        assert levels[1][1] - levels[0][1] <= 10 + 4
        eventually(lambda: sizes()[2] - levels[0][2] <= 5 + 4, "the index to lose the swept records")
        assert client.admit("acme", "Which database does the event store run on?", 100).items[0].id == "db"
        assert "t1-4" in client.admit("acme", "", 100, pin=["status"]).text


def test_a_subscriber_learns_of_an_erasure_from_kafka_alone(kafka_server, redis_server, tmp_path):
    with Rig(Servers(kafka_server, redis_server), tmp_path, partitions=1) as rig:
        rig.staff(1)
        for id, text in {"secret": MARKER, "plain": "The door is blue."}.items():
            rig.client.put("acme", id=id, source="memory", text=text)
            rig.client.admit("acme", "", 200, id=id, pin=[id], deadline_ms=30_000)
            rig.client.wait("acme", [rig.client.erase("acme", id="secret")] if id == "secret" else [])
        rig.workers[0].kill()
        with connect(rig.address.partition("?")[0]) as reader, reader.bundles("acme", from_start=True) as bundles:
            before, after = bundles.get(30), bundles.get(30)
    assert before.warnings[0].startswith("withheld") and MARKER not in before.model_dump_json()
    assert "The door is blue." in after.text
