"""Subscribers hear of every change to memory, and the example's mirror stays equal to the store."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path
from random import Random
from time import monotonic, sleep

import pytest

from forebay.core.tables.store import ROWS
from support.core import SPACE, World, random_event
from support.gateway import serving

MIRROR = Path(__file__).resolve().parents[3] / "examples" / "mirror.mjs"


def change_everything(client, space):
    """Gives the changes that a subscriber should hear of."""

    def put(id, text, source="memory", **fields):
        client.wait(space, [client.put(space, id=id, source=source, text=text, **fields)])

    def end(task):
        client.wait(space, [client.end_task(space, task)])

    put("tide", "High tide is at six.")
    put("child", "So sail at five.", derived_from=["tide"])
    put("berth", "Ana has berth four.", scope={"user": "ana"})
    put("page", "A document is no memory.", "retrieval")
    put("turn", "Nor is a turn.", "state", scope={"task": "t"})
    put("plan", "Dredge in May.", "state", scope={"task": "t"}, retain=True)
    end("t")
    put("plan", "A draft.", "state", scope={"task": "u"}, version=2)
    end("u")
    put("later", "Dredge in June.", "tool", scope={"task": "u"}, retain=True, supersedes=["plan"])
    client.review(space, "later", "reject")
    put("plan", "Dredge in July.", version=3)
    put("fuel", "Fuel is at pier one.\u2028“是”", scope={"user": "bo"})
    client.revoke(space, "tide")
    client.wait(space, [client.erase(space, scope={"user": "ana"})])
    return [
        *(("tide", "stored"), ("child", "stored"), ("berth", "stored"), ("plan", "stored")),
        *(("plan", "replaced"), ("plan", "stored"), ("plan", "disputed"), ("plan", "stored"), ("plan", "stored")),
        *(("fuel", "stored"), ("tide", "revoked"), ("child", "revoked"), ("berth", "erased")),
    ]


def test_each_change_comes_in_order_with_the_content_that_stands_now(client, space):
    expected = change_everything(client, space)
    with client.memory_changes(space, from_start=True) as changes, client.verdicts(space, from_start=True) as verdicts:
        heard = [changes.get(30) for _ in expected]
        assert {verdicts.get(30).id, verdicts.get(30).id} == {"turn", "plan"}
    assert [(change.id, change.change) for change in heard] == expected
    assert {change.id for change in heard if change.candidate} == {"plan", "fuel"}
    assert {change.candidate.text for change in heard if change.id == "plan"} == {"Dredge in July."}


def test_a_scoped_token_hears_only_of_its_own_memory_and_of_its_leaving():
    grants = {"root": {"role": "operator", "spaces": ["*"]}}
    grants["ana"] = {"role": "reader", "spaces": ["s"], "scope": {"user": "ana"}}
    with serving(grants=grants) as served, served.client("root") as root, served.client("ana") as ana:
        for space, id, user, version in [("s", "b", "bo", 1), ("t", "c", "ana", 1), ("s", "a", "ana", 1)]:
            root.put(space, id=id, source="memory", text="Tea.", scope={"user": user}, version=version)
        root.put("s", id="a", source="memory", text="Now Bo's.", scope={"user": "bo"}, version=2)
        with ana.memory_changes(from_start=True) as changes:
            heard = [changes.get(30), changes.get(30)]
    assert [(each.id, each.change, each.candidate) for each in heard] == [
        ("a", "stored", None),
        ("a", "replaced", None),
    ]


@pytest.mark.parametrize("seed", range(10))
def test_the_changes_alone_tell_which_ids_are_memory(seed):
    rng, world, mirror = Random(seed), World(), set()
    append = world.ledger.append

    def following(entries):
        write_batch = append(entries)
        for (_, _, id, _), change in write_batch.memory_changes.items():
            mirror.add(id) if change == "stored" else mirror.discard(id)
        return write_batch

    world.ledger.append = world.append = following
    for step in range(150):
        world.send(**random_event(rng, world.seconds))
        if step % 30 == 0:
            world.sweep(10)
        rows = (world.tables.row(id) for id in world.store.scan(SPACE, ROWS))
        standing = {
            row.candidate.id for row in rows if row.candidate.source == "memory" and not (row.revoked or row.disputed)
        }
        assert mirror == standing


@contextmanager
def mirroring(url, space, path):
    environment = {"PATH": os.environ["PATH"], "FOREBAY_TOKEN": "reader"}
    with subprocess.Popen(["node", MIRROR, url, space, path], env=environment) as process:
        try:
            yield
        finally:
            process.kill()


def assert_mirrors(client, space, path):
    stored = {
        each.candidate.id: each.candidate.text
        for each in client.candidates(space, source="memory").items
        if each.state == "current"
    }
    end, copy = monotonic() + 60, None
    while copy != stored and monotonic() < end:
        sleep(0.05)
        copy = path.exists() and {id: each["text"] for id, each in json.loads(path.read_bytes()).items()}
    assert copy == stored


@pytest.mark.parametrize("backend", ["local", "live"])
def test_the_node_mirror_stays_equal_to_the_store(backend, space, tmp_path, request):
    address = request.getfixturevalue("live_address") if backend == "live" else None
    grants = {role: {"role": role, "spaces": ["*"]} for role in ("reader", "operator")}
    with serving(address, grants) as served, served.client("operator") as client:
        client.wait(space, [client.put(space, id="first", source="memory", text="From before.")])
        with mirroring(served.url, space, path := tmp_path / "memory.json"):
            assert_mirrors(client, space, path)
            change_everything(client, space)
            assert_mirrors(client, space, path)
        client.revoke(space, "first")
        with mirroring(served.url, space, path):
            assert_mirrors(client, space, path)
            client.erase(space, all=True)
            assert_mirrors(client, space, path)
