"""Loads a fixture's ledger and tables into the test servers, and checks that its space is whole."""

import json
from base64 import b64decode
from pathlib import Path

from forebay.schemas.codes import ErrorCode
from forebay.streams.broker import Admin
from forebay.streams.settings import load_settings

SPACE = "harbour"
CROSSING = [
    {"role": "user", "content": "Where does the reef lie?"},
    {"role": "assistant", "content": "To the north."},
    {"role": "user", "content": "Then steer south."},
]
# The fixtures are old, and nothing in them may age out during a test.
NEVER_SWEEP = {"sweep_seconds": 1e10, "replay_window_seconds": 1e9, "erasure_sweep_seconds": 1e10}


def lines(folder, name):
    return [json.loads(line) for line in (Path(__file__).parent / f"{folder}/{name}.jsonl").read_text().splitlines()]


def _stored(value):
    return value if isinstance(value, str) else b64decode(value["base64"])


def load(rig, folder):
    with Admin(load_settings(rig.address, partitions=1)) as admin:
        topic_id = admin.create_missing()["ledger"][0]
    ledger = lines(folder, "ledger")
    places = rig.send_raw("ledger", [(r["key"].encode(), r["value"] and r["value"].encode()) for r in ledger])
    assert [offset for _, _, offset in places] == [record["offset"] for record in ledger]
    for table in lines(folder, "tables"):
        if "scores" in table:
            rig.redis.zadd(rig.prefix + table["key"], table["scores"])
        elif "value" in table:
            rig.redis.set(rig.prefix + table["key"], _stored(table["value"]))
        else:
            rig.redis.hset(rig.prefix + table["key"], mapping={k: _stored(v) for k, v in table["fields"].items()})
    # The tables name their topic, and this one is new.
    rig.redis.hset(f"{rig.prefix}:{{0}}:meta", "ledger", topic_id)


def assert_whole(client):
    def pin(id, **scope):
        return client.ask({"id": "probe", "space": SPACE, "query": "?", "budget": 200, "pin": [id], "scope": scope})

    assert "High tide is at six." in pin("tide").text
    assert "berth four" in pin("berth", user="ann").text
    assert "dredging" in pin("plan").text
    assert "pier one" in pin("fuel").text
    assert [held.candidate.id for held in client.reviews(SPACE)] == ["depth"]
    assert client.wait(SPACE, ["bad"])["bad"].error.code is ErrorCode.INVALID_RECORD
    # The revocation and both erasures still hold against puts from before them.
    for id, scope in {"crane": {}, "pilot": {}, "rota": {"user": "bob"}}.items():
        receipt = client.put(SPACE, id=id, source="memory", text="Late.", time="2020-01-01T00:00Z", scope=scope)
        assert client.wait(SPACE)[receipt].status == "outdated"
    for id in ("crane", "pilot", "crew", "scratch", "depth", "berth"):
        assert pin(id, user="bob", task="survey").error.code is ErrorCode.PIN_UNAVAILABLE
    assert [replayed.request for replayed in client.replay(SPACE, "asked")] == ["asked"]


def holds(new, old):
    """Whether `new` has every value of `old`. It may have more fields."""
    if isinstance(old, dict):
        return isinstance(new, dict) and all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return isinstance(new, list) and len(new) == len(old) and all(map(holds, new, old))
    return new == old
