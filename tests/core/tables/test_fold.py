"""The tables do not depend on the order of puts, on repeats, or on how the ledger is cut into batches."""

from random import Random

import pytest

from forebay.core.tables.fold import fold
from forebay.core.tables.records import outcome_of
from forebay.core.tables.store import RECEIPTS, ROWS, MemoryStore
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import InvalidRecord
from support.core import DAY, SPACE, World, folded, random_event, when


def content(world):
    return {id: (row.candidate, row.revoked) for id, row in world.rows.items()}


@pytest.mark.parametrize("seed", range(40))
def test_repeated_and_reordered_puts_and_revokes_give_the_same_table(seed):
    rng, events = Random(seed), []
    for number in range(25):
        event = {"id": rng.choice("abcd"), "time": when(-rng.randint(0, 4)), "event_id": f"x{number}"}
        put = {"type": "put", "source": "memory", "text": rng.choice("xyz"), "version": rng.randint(1, 2)}
        events.append(event | (put if rng.random() < 0.85 else {"type": "revoke"}))
    tables = []
    for _ in range(4):
        again = [event | rng.choice([{}, {"event_id": None}]) for event in rng.choices(events, k=10)]
        world = World()
        for event in rng.sample(events + again, 35):
            world.send(**event)
        tables.append(content(world))
    assert tables[0] and all(table == tables[0] for table in tables)


@pytest.mark.parametrize("how", ["revoke", "erase"])
@pytest.mark.parametrize("seed", range(10))
def test_descendants_go_in_any_order_of_arrival(seed, how):
    parents = {"a": [], "b": ["a"], "c": ["b", "d"], "d": ["c"], "other": ["unknown"]}
    events = [{"type": "put", "id": id, "source": "memory", "text": id, "derived_from": parents[id]} for id in parents]
    world = World()
    for event in Random(seed).sample([*events, {"type": how, "id": "a"}], 6):
        world.send(time=when(0), **event)
    assert [id for id, row in world.rows.items() if not row.revoked] == ["other"]
    assert len(world.rows) == (5 if how == "revoke" else 1)


@pytest.mark.parametrize("seed", range(20))
def test_batches_of_any_size_give_the_same_tables(seed):
    rng, world = Random(seed), World()
    for second in range(100):
        world.send(settle=rng.random() < 0.5, **random_event(rng, second))
    store, left = MemoryStore(), world.everything
    while left:
        size = rng.randint(1, 30)
        store.save(fold(store, left[:size]))
        left = left[size:]
    for other in (store, folded(world.everything)):
        assert (other.tables, other.positions) == (world.store.tables, world.store.positions)


def test_the_first_copy_of_an_event_wins():
    world = World()
    for text in ("first", "second"):
        world.put("a", text, event_id="once")
    assert world.rows["a"].candidate.text == "first"


def test_an_id_moves_to_another_scope_only_with_a_higher_version():
    world = World()
    world.put("a", "private", scope={"user": "ann"})
    assert world.put("a", "public").error.code is ErrorCode.SCOPE_CHANGE
    assert world.put("a", "respelt", scope={"user": ["ann"]}).status == "applied"
    assert world.put("a", "public", version=2).status == "applied"


@pytest.mark.parametrize(
    "event",
    [
        {"type": "revoke", "id": "a"},
        {"type": "erase", "id": "a"},
        {"type": "erase", "all": True},
        {"type": "erase", "scope": {"user": "ann"}},
    ],
)
def test_a_withdrawal_holds_against_puts_up_to_its_time(event):
    world = World()
    world.send(time=when(0), **event)
    statuses = [world.put("a", "heron", scope={"user": "ann"}, time=when(second)).status for second in (-1, 0, 1)]
    assert statuses == ["outdated", "outdated", "applied"] and not world.rows["a"].revoked


def test_an_erasure_takes_what_is_earlier_in_the_ledger_whatever_its_time():
    world = World()
    world.put("a", "heron", time=when(DAY))
    assert world.send("erase", id="a", time=when(-DAY)).count == 1 and not world.rows


def test_within_refuses_alike_what_is_unknown_and_what_is_anothers():
    world = World()
    world.put("a", "heron", scope={"user": "ann"})
    refusals = [world.send(how, id=id, within={"user": "bo"}).error for how in ("revoke", "erase") for id in "ab"]
    assert len(set(refusals)) == 1 and refusals[0].code is ErrorCode.FORBIDDEN and not world.rows["a"].revoked


@pytest.mark.parametrize(
    "event",
    [
        {"type": "put", "id": "shared", "source": "memory", "text": "mine", "scope": {"user": "ann"}},
        {"type": "put", "id": "new", "source": "memory", "text": "mine", "supersedes": ["shared"]},
        {"type": "revoke", "id": "shared"},
        {"type": "erase", "id": "shared"},
        {"type": "erase", "scope": {"user": "ann"}},
        {"type": "end_task", "task": "t", "scope": {"user": "ann"}},
    ],
)
def test_an_owner_changes_nothing_that_is_shared_when_the_event_is_applied(event):
    for users, status in ((["ann"], "applied"), (["ann", "bo"], "rejected")):
        world = World()
        world.put("shared", "heron", "state", scope={"user": users, "task": "t"}, version=0)
        before = content(world)
        assert world.send(**event, owner={"user": "ann"}).status == status
        assert (content(world) == before) == (status == "rejected")


def test_an_owners_end_never_takes_what_is_shared_later():
    world = World()
    world.send("end_task", task="t", scope={"user": "ann"}, owner={"user": "ann"}, settle=False)
    for id in ("racing", "late"):
        world.put(id, "heron", "state", scope={"user": ["ann", "bo"], "task": "t"})
    world.put("own", "heron", "state", scope={"user": "ann", "task": "t"})
    assert world.rows.keys() == {"racing", "late"}


def test_of_two_writers_that_expect_one_version_the_second_is_refused():
    world = World()
    assert world.put("plan", "none yet", expected_version=1).error.code is ErrorCode.VERSION_CONFLICT
    for expected in range(3):
        assert world.put("plan", "ours", expected_version=expected).status == "applied"
        assert f"is at version {expected + 1}" in world.put("plan", "theirs", expected_version=expected).error.message
    world.seconds += DAY
    world.sweep(10)
    assert [entry.body.version for entry in world.log.values() if entry.body.type == "put"] == [3]
    assert folded(world.records).scan(SPACE, ROWS) == world.store.scan(SPACE, ROWS)
    with pytest.raises(InvalidRecord, match="higher than `expected_version`"):
        world.put("plan", "ours", expected_version=3, version=3)


def test_a_write_that_changes_nothing_says_why():
    world = World()
    world.put("a", "heron", version=2)
    world.put("gone", "heron", event_id="once")
    world.send("revoke", id="revoked")
    world.send("erase", id="gone")
    world.send("end_task", task="t")
    outcomes = [
        ("outdated", world.put("a", "basalt")),
        ("outdated", world.send("revoke", id="a", time=when(0))),
        ("revoked", world.put("revoked", "heron", time=when(0))),
        ("erased", world.put("gone", "heron", time=when(0))),
        ("erased", world.put("gone", "heron", event_id="once")),
        ("erased", world.put("child", "heron", derived_from=["gone"])),
        ("task_ended", world.put("late", "heron", "state", scope={"task": "t"})),
    ]
    assert [(o.warning.code, o.error, o.had_no_effect) for _, o in outcomes] == [(c, None, True) for c, _ in outcomes]
    kept = world.put("kept", "quince", "state", scope={"task": "t"}, retain=True)
    assert (kept.warning.code, kept.decision, kept.had_no_effect) == ("task_ended", "graduated", False)
    assert world.put("a", "heron").warning is None
    world.sweep()
    assert outcome_of(folded(world.records).get(SPACE, RECEIPTS, "once")).warning.code == "erased"
