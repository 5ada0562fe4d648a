"""Each step of admission, by example."""

import re

import pytest

from forebay.schemas.codes import ErrorCode, Reason
from support.core import DAY, World, ids, reasons, when

TASK = {"task": "t"}
LONG = "heron " + "and so on " * 60


def forms(bundle):
    return {item.id: item.form for item in bundle.items}


def test_an_empty_bundle_is_ok():
    world = World()
    world.put("a", "The heron stands in the shallows.")
    bundle = world.ask("Translate good morning into French.")
    assert (bundle.status, bundle.text, bundle.tokens, reasons(bundle)) == ("ok", "", 0, {"a": Reason.IRRELEVANT})


def test_a_memory_steps_down_and_is_never_cut():
    world = World()
    world.put("a", LONG, score=1, forms={"summary": "heron " * 30, "anchor": "heron"})
    world.put("b", "basalt " + LONG, score=1)
    chosen = [forms(world.ask("heron", budget)) for budget in (5, 20, 100, 1000)]
    assert chosen == [{}, {"a": "anchor"}, {"a": "summary"}, {"a": "full", "b": "full"}]


def test_a_pin_is_whole_unless_it_allows_less_and_a_hidden_one_reads_as_unknown():
    world = World()
    world.put("a", LONG, "file", forms={"anchor": "heron"})
    unknown = world.ask("q", pin=["b"]).error
    world.put("b", "basalt", scope={"user": "bo"})
    assert unknown.code is ErrorCode.PIN_UNAVAILABLE and world.ask("q", pin=["b"]).error == unknown
    assert world.ask("q", 50, pin=["a"]).error.code is ErrorCode.PINS_EXCEED_BUDGET
    world.put("a", LONG, "file", forms={"anchor": "heron"}, min_form="anchor")
    assert forms(world.ask("q", 20, pin=["a"])) == {"a": "anchor"}


def test_the_newest_observation_is_pinned_with_its_call_and_comes_last():
    world = World()
    for number in range(3):
        world.put(f"call{number}", f"list({number})", "state", scope=TASK, group=f"g{number}")
        world.put(f"result{number}", "tundra", "tool", scope=TASK, group=f"g{number}", kind="observation")
    items = world.ask("unrelated", scope=TASK).items
    assert [item.id for item in items if item.pinned] == [item.id for item in items[-2:]] == ["call2", "result2"]


def test_history_is_short_marked_and_never_without_its_successor():
    world = World()
    world.put("old", "The heron nests in the quarry.", score=1, forms={"anchor": "Quarry nest."})
    world.put("new", "It moved to the lake. " * 10, supersedes=["old"])
    bundle = world.ask("heron nests")
    assert [(i.id, i.form, i.status) for i in bundle.items] == [
        ("old", "anchor", "historical"),
        ("new", "full", "current"),
    ]
    assert reasons(world.ask("heron nests", 30)) == {"old": Reason.SUPERSEDED, "new": Reason.OVER_BUDGET}
    world.send("revoke", id="new")
    assert forms(world.ask("heron nests")) == {"old": "full"}


def test_a_duplicate_enters_once_but_history_does_not_stand_in_for_the_present():
    world = World()
    world.put("past", LONG, score=1, valid_until=when(-DAY), forms={"anchor": "heron"})
    world.put("a", LONG, score=1)
    world.put("b", LONG + "\n", "retrieval", score=1, min_form="full")
    bundle = world.ask("heron")
    assert len(ids(bundle) - {"past"}) == 1 and Reason.REDUNDANT in reasons(bundle).values()


def test_an_unmarked_copy_does_not_hide_one_side_of_a_conflict():
    world = World()
    world.put("copy", "heron", score=1, importance=1)
    world.put("one", "heron", score=0.9, claim={"key": "bird", "value": 1})
    world.put("two", "egret", claim={"key": "bird", "value": 2})
    assert {item.id for item in world.ask("heron").items if item.conflict} == {"one", "two"}


@pytest.mark.parametrize(
    ("rival", "winner"), [({"authority": "user", "time": when(-DAY)}, "b"), ({}, "b"), ({"authority": "agent"}, "a")]
)
def test_conflicts_are_marked_or_resolved_by_authority_and_then_time(rival, winner):
    marked, resolved = World(), World('conflicts = "resolve"')
    for world in (marked, resolved):
        world.put("a", "The heron is grey.", score=1, claim={"key": "colour", "value": "grey"})
        world.put("b", "It is white.", claim={"key": "colour", "value": "white"}, **rival)
    bundle = marked.ask("heron")
    assert [item.conflict for item in bundle.items] == [True, True] and "conflict]" in bundle.text
    assert [(c.ids, c.winner) for c in bundle.conflicts] == [(("a", "b"), None)]
    bundle = resolved.ask("heron")
    assert ids(bundle) == {winner} == {bundle.conflicts[0].winner}
    assert list(reasons(bundle).values()) == [Reason.CONFLICT_LOST]


def test_a_cap_leaves_room_for_other_sources():
    world = World("[packing.caps]\nmemory = 0.1")
    for number in range(10):
        world.put(f"m{number}", f"heron {number}", score=1)
    world.put("f", LONG, "file", score=1)
    bundle = world.ask("heron", 400)
    assert "f" in ids(bundle) and len(bundle.items) > 1 and set(reasons(bundle).values()) == {Reason.SOURCE_CAP}


@pytest.mark.parametrize("fault", [{"expires_at": when(-1)}, {"kind": "audit"}, {"valid_from": when(DAY)}])
def test_what_cannot_enter_does_not_crowd_out_what_can(fault):
    world = World()
    for number in range(200):
        world.put(f"stale{number}", "Heron colony count.", **fault)
    world.put("fresh", "The heron colony count rose to forty pairs after the spring survey of the northern lake.")
    bundle = world.ask("heron colony count")
    assert ids(bundle) == {"fresh"} and len(bundle.dropped) + sum(bundle.dropped_counts.values()) == 200


@pytest.mark.parametrize("budget", [80, 2000])
@pytest.mark.parametrize(
    ("query", "passage"),
    [
        ("Why did the quince import stop?", "quince import stopped: disk full"),
        ("Which shard failed its checksum?", "shard 7 failed checksum"),  # Each word is common; together they are not.
        ("What about order9912345?", "order9912345 was refunded"),
        ("数据库迁移怎么了", "数据库迁移失败"),
    ],
)
def test_an_excerpt_is_the_relevant_passage_of_a_mebibyte_verbatim(query, passage, budget):
    usual = {0: "shard moved", 100: "ping failed", 200: "checksum ok"}
    lines = [f"İ worker sent order99{n % 999} to the queue, {usual.get(n % 300, 'all well')}" for n in range(24_000)]
    lines[20_050] = passage
    world, text = World(), "\n".join(lines)
    world.put("log", text, "tool", scope=TASK, kind="observation")
    bundle = world.ask(query, budget, scope=TASK)
    label, _, shown = bundle.text.partition("\n")
    assert len(text) > 2**20 and forms(bundle) == {"log": "excerpt"} and "excerpt" in label
    stretches = re.split(r"\n?\[…(?:cut, handle \w{8}…)?\]\n?", shown)
    assert passage in shown and len(stretches) > 1 and all(stretch in text for stretch in stretches)
    assert budget < 2000 or (shown.startswith(lines[0]) and shown.endswith(lines[-1]))


def test_validity_is_judged_at_the_requests_time_to_the_instant():
    world = World()
    world.put("a", "heron", score=1, valid_from=when(10), valid_until=when(20), expires_at=when(30))
    bundles = [world.ask("heron", at=when(second)) for second in (9, 10, 20, 21, 30)]
    seen = [bundle.items[0].status if bundle.items else reasons(bundle)["a"] for bundle in bundles]
    assert seen == ["not_yet_valid", "current", "current", "historical", "expired"]


def test_the_stable_part_is_a_prefix_whatever_is_asked():
    world = World()
    world.put("rule", "Never drop a table.", "state", pin=True, kind="constraint")
    prefix = world.ask("nothing").text
    for word in ("heron", "basalt"):
        world.put(word, word, score=1, time=when(-DAY))
        assert (text := world.ask(word).text).startswith(prefix) and word in text


def test_a_tasks_own_state_does_not_crowd_out_memory():
    world, query = World(), "Add an index on the orders table"
    world.put("lesson", "Creating an index without CONCURRENTLY once locked production.")
    world.put("lunch", "Lunch is at noon.")
    (alone,) = world.ask(query, scope=TASK).items
    world.put("plan", "Plan: add an index on the orders table.", source="state", kind="plan", scope=TASK)
    world.put("seen", "The orders table has no index.", source="tool", kind="observation", scope=TASK)
    assert [item for item in world.ask(query, scope=TASK).items if item.source == "memory"] == [alone]


def test_a_far_weaker_match_stays_out_of_a_small_space_unless_it_is_important():
    world, query = World(), "When does the nightly orders backup run on the replica?"
    world.put("best", "The nightly orders backup runs at three on the replica.")
    world.put("weak", "The backup singer was ill.")
    assert ids(world.ask(query)) == {"best"}
    world.put("weak", "The backup singer was ill.", importance=1, version=2)
    assert ids(world.ask(query)) == {"best", "weak"}


def test_what_supersedes_a_pin_enters_in_its_place():
    world = World()
    world.put("old", "Answer in French.", source="state", kind="instruction", pin=True)
    world.put("new", "Answer in German.", source="state", kind="instruction", supersedes=["old"])
    bundle = world.ask("What is two and two?")
    assert (ids(bundle), reasons(bundle)) == ({"new"}, {"old": Reason.SUPERSEDED})
