"""Faults of workers and of their clients. Each takes the rig and the running load."""

import json
import signal
from collections import Counter
from datetime import timedelta
from time import sleep

from faults.checker import read_topic
from support.servers import eventually

ROLES = ("source", "table", "admission", "graduation")


def kill_at(point):
    def kill(rig, load):
        rig.spring(point, "kill").process.wait(10)
        load.recover()  # By the other worker alone.
        rig.staff()

    return kill


def freeze_at(point):
    def freeze(rig, load):
        worker = rig.spring(point, "freeze")
        load.recover()
        load.served()  # What it was about to write has been changed since.
        worker.process.send_signal(signal.SIGCONT)
        sleep(1)
        load.recover()

    return freeze


def with_vectors(strike):
    def checked(rig, load):
        strike(rig, load)
        rows = [rig.redis.hget(key, "k0-0") for m in load.models for key in rig.redis.keys(f"*:{m.space}:rows")]
        assert len(rows) == len(load.models) and all(row.partition(b"\n")[2] for row in rows), "a row has no vector"

    return checked


def raise_in_agents(rig, load):
    for role in ROLES:
        rig.spring(f"{role}-before-write", "raise")
        load.recover()
        rig.staff()
    assert rig.logs().count("a role failed") >= len(ROLES)


def join_and_leave(rig, load):
    rig.staff(3)
    for worker in rig.workers[:2]:
        assert worker.stop() == 0
        load.recover()
    rig.staff()


def set_clocks(load):
    for model, hours in zip(load.models, (-24, 24, -1, 1, -24 * 365, 24 * 365), strict=True):
        model.skew = timedelta(hours=hours)


def send_poison(rig, load, count):
    put = {"type": "put", "space": load.models[0].space, "id": "poison", "source": "memory", "text": "x"}
    changes = ({"text": None}, {"type": "nonsense"}, {"version": -1}, {"pin": True}, {"space": ""})
    kinds = [
        b"",
        None,
        b"\xff\xfe\x00",
        b"[" * 5000,
        b'{"type": "put"',
        *(json.dumps(put | c).encode() for c in changes),
    ]
    for topic in ("memory", "requests"):
        load.poison += rig.send_raw(topic, [(b"%d" % n, kinds[n % len(kinds)]) for n in range(count // 2)])


def flood_with_poison(rig, load):
    send_poison(rig, load, 4000)
    load.recover()


def heat_one_space(rig, load):
    """Requests far past what a worker will hold. The quiet spaces must see no error."""
    texts = ({"type": "put", "space": "hot", "id": f"{n}", "source": "memory", "text": f"fact {n}"} for n in range(500))
    rig.client.publish_many(texts)
    errors = sum((driver.errors for driver in load.drivers), Counter())
    for wave in range(4):
        ids = [f"hot-{wave}-{n}" for n in range(1000)]
        ask = {"type": "request", "space": "hot", "query": "fact 7", "budget": 500, "deadline_ms": 2000}
        rig.send_raw("requests", [(b"hot", json.dumps(ask | {"id": id}).encode()) for id in ids])
        load.flood.update(ids)
        load.recover()
    missed = sum((driver.errors for driver in load.drivers), Counter()) - errors
    assert not missed, f"quiet spaces got {missed}"

    def codes():
        records = read_topic(rig.bootstrap, rig.topic("bundles"))
        found = [(json.loads(r.value).get("error") or {}).get("code") for r in records if r.key == b"hot"]
        return len(found) >= len(load.flood) and set(found)

    found = eventually(codes, "the hot space's answers")
    assert {None, "overloaded"} <= found <= {None, "overloaded", "deadline_exceeded"}, found


def subscribe_slowly(rig, load):
    model = load.models[0]
    with rig.client.verdicts(model.space, from_start=True) as verdicts:
        heard = {verdicts.get(30).id}
        sleep(5)
        load.recover()
        wanted = set(model.verdicts)
        while wanted - heard:
            verdict = verdicts.get(30)
            assert verdict, "the slow subscriber missed a verdict"
            heard.add(verdict.id)
