"""Compares what clients were told with Redis, the output topics and the bundles. It imports nothing of Forebay."""

import json
import re
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, field

from kafka import KafkaConsumer, TopicPartition

from faults.model import Held


@dataclass
class Findings:
    lost: set = field(default_factory=set)
    twice: set = field(default_factory=set)
    wrong: set = field(default_factory=set)


def fault_in(bundle, model, user, pins):
    """What is wrong with a bundle that was asked for after all of the model's events, if anything."""

    def is_allowed(id):
        return (held := model.seen(id)[2]) and not held.revoked and held.user == user

    name, code = f"{model.space} {bundle['request']}", bundle["error"] and bundle["error"]["code"]
    if bundle["space"] != model.space:
        return f"{name}: is of the space {bundle['space']}"
    if code != (None if all(map(is_allowed, pins)) else "pin_unavailable"):
        return f"{name}: pinning {pins[:3]} gave {code or 'a bundle'}"
    items = {item["id"] for item in bundle["items"]}
    if barred := [id for id in items if not is_allowed(id)]:
        return f"{name}: holds {barred[:3]}, which are withdrawn or another's"
    if hidden := [d["id"] for d in bundle["dropped"] if not (held := model.seen(d["id"])[2]) or held.user != user]:
        return f"{name}: names {hidden[:3]}, which are erased or another's"
    shown = set(re.findall(r"([\w-]+) ([\w-]+) (\d+)(?:>|&gt;)", bundle["text"]))
    if shown != {(space, id, str(held.version)) for space, id, held in map(model.seen, items)}:
        return f"{name}: its text is not that of its items' latest versions"
    return f"{name}: lacks a pin" if not code and set(pins) - items else None


def read_topic(address, topic):
    with closing(KafkaConsumer(bootstrap_servers=address, enable_auto_commit=False)) as consumer:
        places = [TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)]
        consumer.assign(places)
        consumer.seek_to_beginning()
        ends = consumer.end_offsets(places)
        while any(consumer.position(place) < end for place, end in ends.items()):
            for records in consumer.poll(200, 5000).values():
                yield from records


class Checker:
    """It reads the output topics once, when it is made."""

    def __init__(self, address, redis, prefix, partitions):
        self._address, self._redis, self._prefix, self._partitions = address, redis, prefix, partitions
        self._verdicts = defaultdict(set)
        for verdict in (record for record in self._read("graduation") if record["type"] == "verdict"):
            self._verdicts[verdict["space"], verdict["id"]].add((verdict["verdict_id"], verdict["decision"]))
        self._letters = {tuple(letter["origin"].values()) for letter in self._read("dead-letter")}

    def check(self, load, findings):
        for model in [*load.models, *(model.shared for model in load.models)]:
            self._check_tables(model, findings)
            self._check_verdicts(model, findings)
        findings.lost |= {f"no dead letter for {place}" for place in load.poison if place not in self._letters}
        findings.wrong |= {fault for asker in (load, *load.drivers) for fault in asker.wrong}
        if load.flood:
            answered = {bundle["request"] for bundle in self._read("bundles")}
            findings.wrong |= {f"{id} got no answer" for id in load.flood - answered}

    def _check_tables(self, model, findings):
        receipts, rows = self._table(model.space, "receipts"), self._table(model.space, "rows")
        missing = {id for id in model.acknowledged if receipts.get(id, ["none"])[0] not in ("applied", "outdated")}
        findings.lost |= {f"{model.space} {id}: its receipt is {receipts.get(id)}" for id in missing}
        for id in rows.keys() | model.states.keys():
            found = _held(rows[id]) if id in rows else None
            if found != model.now(id):
                # With every receipt there, an earlier state can only come from an earlier write that came again.
                is_old = not missing and found in model.states.get(id, ())
                fault = f"{model.space} {id}: is {found}, not {model.now(id)}"
                (findings.twice if is_old else findings.lost).add(fault)

    def _check_verdicts(self, model, findings):
        for id in model.verdicts.keys() | {id for space, id in self._verdicts if space == model.space}:
            found = sorted(decision for _, decision in self._verdicts.get((model.space, id), ()))
            if found != [model.verdicts.get(id)]:
                (findings.twice if len(found) > 1 else findings.lost).add(f"{model.space} {id}: verdicts {found}")

    def _table(self, space, name):
        keys = [f"{self._prefix}:{{{number}}}:{len(space)}:{space}:{name}" for number in range(self._partitions)]
        stored = {id.decode(): raw for key in keys for id, raw in self._redis.hgetall(key).items()}
        return {id: json.loads(raw.partition(b"\n")[0]) for id, raw in stored.items()}  # A vector may follow.

    def _read(self, topic):
        return (json.loads(record.value) for record in read_topic(self._address, f"{self._prefix}.{topic}"))


def _held(row):
    data, _, _, revoked, *_ = row
    return Held(data["text"], data["source"], data["scope"]["user"], data.get("version", 1), revoked)
