"""One worker: its health, its log, what it sheds, and how it ends."""

import json

import pytest

from faults.kafka_faults import limit_dead_letters, write_newer_format
from faults.rig import Rig, Servers
from forebay.agents.health import EXIT_STUCK, WorkerHealth
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import ForebayError
from forebay.stack import RedisServer
from support.servers import eventually


def test_a_worker_that_serves_but_is_far_behind_is_lagging():
    assert WorkerHealth(problem="starting").state == "alive"
    assert WorkerHealth(problem=None, lag={"source": 10}).state == "ready"
    assert WorkerHealth(problem=None, lag={"source": 50_000}).state == "lagging"


def test_a_worker_is_alive_then_ready_then_lagging_and_exits_when_stuck(deploy):
    rig = deploy(stuck_seconds=8)
    worker = rig.add_worker()
    eventually(lambda: worker.get("/alive")[0] == 200, "the health port")
    assert (worker.health()["state"], worker.get("/ready")[0]) == ("alive", 503)
    rig.staff(1)
    assert worker.health()["state"] == "ready"
    rig.arm("one-record", "hang")
    put = json.dumps({"type": "put", "space": "s", "id": "a", "source": "memory", "text": "x" * 100}).encode()
    rig.send_raw("memory", [(b"s", put)] * 16_000)
    eventually(lambda: worker.health()["state"] == "lagging", "the lag to show")
    assert worker.process.wait(90) == EXIT_STUCK
    assert "the source role has work and makes no progress" in rig.logs()


def test_exceptions_overload_and_a_newer_ledger(deploy):
    rig = deploy(max_waiting=10, log_level="debug")
    rig.staff(1)
    client, text = rig.client, "the heron's address"

    rig.arm("one-record", "raise")
    receipt = client.put("s", id="a", source="memory", text=text)
    assert client.wait("s")[receipt].error.code is ErrorCode.INTERNAL
    assert [text in letter.text for letter in client.dead_letters("s")] == [True]
    rig.arm("one-request", "raise")
    with pytest.raises(ForebayError, match="log has the place"):
        client.admit("s", text, 100)
    rig.arm("source-before-write", "raise")
    client.put("s", id="a", source="memory", text=text)
    assert text in client.admit("s", "heron", 100, pin=["a"]).text
    assert rig.logs().count('"error":"RuntimeError"') == 3
    assert "heron" not in rig.logs()

    waiting = {"type": "request", "id": "r", "space": "hot", "query": "x", "budget": 9, "after": ["never"]}
    rig.send_raw("requests", [(b"hot", json.dumps(waiting | {"deadline_ms": 60_000}).encode())] * 10)
    assert client.ask({"id": "shed", "space": "hot", "query": "x", "budget": 9}).error.code is ErrorCode.OVERLOADED
    assert client.admit("s", "heron", 100, pin=["a"]).items

    words = write_newer_format(rig)
    assert rig.workers[0].process.wait(60) == 1
    assert words in rig.logs()


def evict_keys(rig, is_wrong):
    rig.redis.config_set("maxmemory-policy", "allkeys-lru" if is_wrong else "noeviction")


def test_a_running_worker_waits_for_a_wrong_server_setting_to_be_corrected(kafka_server, tmp_path):
    with RedisServer(tmp_path / "redis") as redis, Rig(Servers(kafka_server, redis), tmp_path) as rig:
        rig.staff(1)
        (worker,) = rig.workers
        for change, words in ((limit_dead_letters, "max.message.bytes=64"), (evict_keys, "maxmemory-policy")):
            change(rig, is_wrong=True)
            rig.arm("source-before-write", "raise")
            receipt = rig.client.put("s", id=words, source="memory", text="The heron lives by the lake.")
            eventually(lambda words=words: words in (worker.health()["problem"] or ""), "the worker to name the cause")
            assert worker.get("/ready")[0] == 503
            change(rig, is_wrong=False)
            rig.staff(1)
            assert rig.workers == [worker]
            assert rig.client.wait("s")[receipt].status == "applied"
