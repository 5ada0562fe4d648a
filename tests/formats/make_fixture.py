"""Writes a ledger with every kind of record, and its tables: `PYTHONPATH=tests python tests/formats/make_fixture.py`.

Run it once when the ledger's format changes. It refuses to overwrite a fixture, since later releases must open it.
"""

import json
from base64 import b64encode
from pathlib import Path
from tempfile import TemporaryDirectory

from faults.checker import read_topic
from faults.rig import Rig, own_servers
from forebay.schemas.ledger import LEDGER_FORMAT
from forebay.streams.settings import Settings
from formats.stored import CROSSING
from support.commands import forebay
from support.servers import eventually

SPACE = "harbour"


def play(client):
    def put(id, text, source="memory", **fields):
        client.put(SPACE, id=id, source=source, text=text, **fields)

    put("tide", "High tide is at six.", vector=[0.5, -1.0, 0.25], encoder="own", forms={"summary": "Tide: six."})
    put("berth", "The ferry uses berth two.", scope={"user": "ann"})
    put("berth", "The ferry uses berth four.", scope={"user": "ann"}, version=2)
    put("crane", "The crane is safe to use.")
    put("pilot", "The pilot lives on Quay Street.")
    put("crew", "Bob is off on Sundays.", scope={"user": "bob"})
    put("plan", "The dredging starts in May.", "state", scope={"task": "survey"}, retain=True)
    put("scratch", "Count the buoys.", "state", scope={"task": "survey"})
    for id, text in {"depth": "The channel is nine metres deep.", "fuel": "Fuel is sold at pier one."}.items():
        put(id, text, "retrieval", scope={"task": "survey"}, retain=True)
    client.revoke(SPACE, "crane")
    client.erase(SPACE, id="pilot")
    client.erase(SPACE, scope={"user": "bob"})
    client.end_task(SPACE, "survey")
    client.review(SPACE, "fuel", "approve")
    client.watch(SPACE, "crane", 100, id="over").close()
    client.watch(SPACE, "tide", 100, id="standing", pin=["tide"], lease_seconds=86_400).get(30)
    client.admit(SPACE, "When is high tide?", 200, id="asked", pin=["tide"])
    client.feedback(SPACE, "asked", used=["tide"], helpful=True)
    client.wait(SPACE)
    client.put("charts", id="reef", source="file", text="The reef lies north of the harbour.")
    client.wait("charts")
    client.grant("voyage", ["charts"])
    for turns in (1, 3):
        client.step("voyage", "crossing", {"messages": CROSSING[:turns]}, 1000)


def dump_ledger(rig):
    for record in read_topic(rig.servers.kafka.address, rig.topic("ledger")):
        value = record.value and record.value.decode()
        yield {"partition": record.partition, "offset": record.offset, "key": record.key.decode(), "value": value}


def dump_tables(rig):
    """Keys are without the prefix. A value that is not UTF-8 is in base64."""
    for key in sorted(rig.redis.keys(f"{rig.prefix}:*")):
        line = {"key": key.decode().removeprefix(rig.prefix)}
        if rig.redis.type(key) == b"zset":
            yield line | {"scores": {name.decode(): n for name, n in rig.redis.zrange(key, 0, -1, withscores=True)}}
        elif rig.redis.type(key) == b"string":
            yield line | {"value": _text(rig.redis.get(key))}
        else:
            yield line | {"fields": {name.decode(): _text(value) for name, value in rig.redis.hgetall(key).items()}}


def _text(value):
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"base64": b64encode(value).decode()}


def record(rig):
    def await_kinds(*kinds):
        def found():
            return {json.loads(line["value"])["body"]["type"] for line in dump_ledger(rig) if line["value"]}

        eventually(lambda: set(kinds) <= found(), f"{kinds} in the ledger")

    # A first worker with a short replay window ages something out.
    rig.add_worker(replay_window_seconds=1, sweep_seconds=1)
    rig.staff(1)
    rig.client.put("aged", id="old", source="memory", text="A notice that has lapsed.", expires_at="2020-01-01T00:00Z")
    await_kinds("swept")
    rig.workers[0].stop()
    rig.staff(1)
    rig.send_raw("memory", [(SPACE.encode(), json.dumps({"type": "put", "space": SPACE, "event_id": "bad"}).encode())])
    play(rig.client)
    rig.client.put("reembedded", id="buoy", source="memory", text="The buoy is red.")
    rig.client.wait("reembedded")
    forebay(
        "reembed", "--url", rig.address, "--space", "reembedded", "--encoder", Settings.model_fields["encoder"].default
    )
    await_kinds("rejected", "markers", "scrubbed", "reembedded")
    eventually(lambda: not any(part.behind for part in rig.client.status().partitions), "the tables")
    rig.workers[0].stop()


def main():
    target = Path(__file__).with_name(str(LEDGER_FORMAT))
    if target.exists():
        raise SystemExit(f"{target} exists")
    with (
        TemporaryDirectory() as folder,
        own_servers(Path(folder)) as servers,
        Rig(servers, Path(folder), partitions=1, erasure_sweep_seconds=1, sweep_seconds=3600) as rig,
    ):
        record(rig)
        target.mkdir()
        for name, lines in {"ledger": dump_ledger(rig), "tables": dump_tables(rig)}.items():
            (target / f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


if __name__ == "__main__":
    main()
