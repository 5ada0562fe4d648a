"""Chains, cycles, stars and huge groups: four times the size may take about four times the calls, not sixteen."""

from cProfile import Profile

import pytest

from forebay.schemas.codes import ErrorCode
from support.core import DAY, World, ids

SMALL, LARGE = 100, 400
SHAPES = {
    "chain": lambda n, size: [n - 1] if n else [],
    "reversed chain": lambda n, size: [n + 1] if n + 1 < size else [],
    "broken chain": lambda n, size: [n + 1],
    "cycle": lambda n, size: [(n + 1) % size],
    "star": lambda n, size: [0] if n else list(range(1, size)),
}


def calls(work, *arguments):
    profile = Profile()
    profile.runcall(work, *arguments)
    return sum(entry.callcount for entry in profile.getstats())


def linked(link, shape, size, **fields):
    world = World()
    links = [{link: [f"n{other}" for other in SHAPES[shape](n, size)]} if shape else {link: "all"} for n in range(size)]
    common = {"source": "state", "scope": {"task": "t"}, **fields}
    return world, [world.prepare("put", id=f"n{n}", text=f"heron {n}", **common, **links[n]) for n in range(size)]


def check_bundles(link, shape, size, free, pinned):
    """Little work proves nothing unless it gave the right answer. `pinned` is the bundle that had to hold n0."""
    everything, newest = {f"n{n}" for n in range(size)}, f"n{size - 1}"
    assert free.status == "ok" and len(free.items) + len(free.dropped) + sum(free.dropped_counts.values()) == size
    if link == "supersedes":
        current = "n0" if shape in ("reversed chain", "broken chain") else newest
        assert [item.id for item in free.items if item.status == "current"] == [current]
        assert ids(pinned) == (everything if shape == "chain" else {"n0", current})
    elif shape == "broken chain":
        assert not free.items and pinned.error.code is ErrorCode.PIN_UNAVAILABLE
    elif shape == "chain":  # The allowance of links runs out, so only a start of the chain is certain to enter.
        for bundle in (free, pinned):
            assert len(bundle.items) >= 4 and ids(bundle) == {f"n{n}" for n in range(len(bundle.items))}
    else:
        assert ids(free) == ids(pinned) == everything


@pytest.mark.parametrize(
    ("link", "shape"), [*((link, s) for link in ("supersedes", "requires") for s in SHAPES), ("group", None)]
)
def test_admission(link, shape, monkeypatch):
    monkeypatch.setattr("forebay.core.admission.units._ORDINARY_UNIT", 4)
    monkeypatch.setattr("forebay.core.admission.units._MOST_LINKS", 100)  # Fixed allowances, scaled to these sizes.

    def work(size):
        world, puts = linked(link, shape, size, kind="plan")  # Standing state: every row contends.
        world.append(puts)
        bundles = []
        count = calls(bundles.extend, (world.ask("heron", 10**6, scope={"task": "t"}, pin=pin) for pin in ([], ["n0"])))
        check_bundles(link, shape, size, *bundles)
        return count

    assert work(LARGE) < 6 * work(SMALL)


@pytest.mark.parametrize("shape", SHAPES)
def test_fold_graduation_and_sweep(shape):
    def life(world, puts):
        world.append(puts)
        world.send("end_task", task="t")
        world.append([world.prepare("revoke", id=put.body.id) for put in puts])
        world.send("erase", id="n2")
        world.seconds += DAY
        world.sweep(10)
        world.sweep(10)

    def work(size):
        return calls(life, *linked("derived_from", shape, size, retain=True, consent=False))

    assert work(LARGE) < 5 * work(SMALL)


def test_a_chain_longer_than_the_recursion_limit():
    world = World()
    links = [dict.fromkeys(("supersedes", "derived_from"), (f"n{n - 1}",)) for n in range(2000)]
    world.append(
        [world.prepare("put", id=f"n{n}", source="memory", text="x" if n else "heron", **links[n]) for n in range(2000)]
    )
    assert "n1999" in {item.id for item in world.ask("heron", 100).items}
    assert world.send("revoke", id="n0").count == 2000
