"""A sweep that leaves out the bystanders makes the very same plan."""

from random import Random

import pytest

from forebay.core.audit.settled import bystanders
from forebay.core.audit.sweep import plan_sweep
from forebay.core.tables.store import HEADS, MARKS
from support.core import SECOND, SPACE, World, random_event

IDS = ["x", 'quo"te', "é\n", *(f"n{n}" for n in range(25)), *(f"{d}:part{n}" for d in "pqr" for n in (1, 2, 3))]


def scattered_event(rng, seconds, has_owners):
    """Over many ids, so that some are left alone."""
    event, names = random_event(rng, seconds), dict(zip("abcdefg", rng.sample(IDS, 7), strict=True))
    if rng.random() < 0.4:
        event = {"type": "put", "id": "a", "source": "memory", "text": f"plain {seconds}"}
        event["scope"] = rng.choice([{}, {}, {"user": "ann"}, {"user": ["ann", "bo"]}])
    event |= {
        key: [names[id] for id in event[key]] for key in ("derived_from", "supersedes", "requires") if key in event
    }
    event |= {"id": names[event["id"]]} if "id" in event else {}
    if event["type"] == "put" and ":part" in event["id"]:
        event["part"] = {"is_last": rng.random() < 0.4}
    if rng.random() < 0.1:
        event["event_id"] = rng.choice(["again", "anew"])
    return {key: value for key, value in event.items() if has_owners or key != "owner"}


@pytest.mark.parametrize("seed", range(6))
def test_the_plan_is_the_same_without_them(seed):
    rng, world, skipped = Random(seed), World(), 0
    for step in range(1, 101):
        world.append([world.prepare(**scattered_event(rng, world.seconds, seed % 4 == 0)), *world.rulings()])
        for cutoff in (None, world.now - 15 * SECOND) if step % 5 == 0 else ():
            tables = (world.store.scan(SPACE, table) for table in (HEADS, MARKS))
            idle, records = bystanders(world.ledger.encoded(SPACE), *tables, cutoff), world.records
            rest = [record for record in records if record[0] not in idle]
            assert plan_sweep(SPACE, rest, world.now, cutoff) == plan_sweep(SPACE, records, world.now, cutoff)
            skipped += len(idle)
        if step % 15 == 0:
            world.sweep(rng.choice([None, 15]))
    assert skipped or seed % 4 == 0
