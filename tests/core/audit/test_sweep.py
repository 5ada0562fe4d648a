"""The sweep may stop anywhere, and what survives it must mean what the whole ledger meant."""

from random import Random

import pytest

from forebay.core.audit.export import export
from forebay.core.audit.survey import Survey
from forebay.core.audit.sweep import plan_sweep
from forebay.core.tables.fold import with_stand_ins
from forebay.core.tables.store import DUE, EARLIER, ENDED, FENCES, HEADS, REVIEWS, ROWS, UNSWEPT
from forebay.schemas.codec import to_data
from forebay.schemas.events import Put
from forebay.schemas.ledger import NO_SPACE, Answer, encode_entry
from support.core import DAY, SPACE, WORDS, World, folded, ids, random_event, when

SEEDS = range(30)


def meaning(store):
    names = [(SPACE, ROWS), (SPACE, REVIEWS), (SPACE, HEADS), (SPACE, ENDED), (SPACE, EARLIER), (NO_SPACE, DUE)]
    return {name: dict(store.scan(*name)) for name in names}


def everything_kept(world):
    tables = [
        part for table in world.store.tables.values() for key, raw in table.items() for part in (key.encode(), raw)
    ]
    return b"\n".join([*tables, *map(encode_entry, world.log.values())])


def live_through(seed, erasures=True, asks=False):
    """A random history with redeliveries, slow verdicts and sweeps, some cut short. It pauses after each sweep."""
    rng, world, sent = Random(seed), World(), []
    for step in range(1, 121):
        if sent and rng.random() < 0.1:
            world.append([rng.choice(sent[-10:]).model_copy(update={"appended": world.now})])
        slow = world.rulings() if rng.random() < 0.5 else []
        sent.append(world.prepare(**random_event(rng, world.seconds, erasures)))
        world.append([sent[-1], *slow])
        if asks and rng.random() < 0.15:
            world.answer(" ".join(WORDS[:3]), scope={"user": "ann", "task": f"t{world.seconds // 25}"})
        if step % 15 == 0:
            world.sweep(rng.choice([None, 15, 15]), rng.choice([None, rng.random()]))
            yield world
    world.settle()
    yield world


@pytest.mark.parametrize("seed", SEEDS)
def test_what_survives_folds_to_the_same_tables(seed):
    for world in live_through(seed):
        assert meaning(folded(world.records)) == meaning(world.store)
    assert len(world.log) < len(world.everything)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_sweep_that_skips_settled_erasures_removes_the_same_content(seed):
    def content(plan):
        return {at for at in plan.tombstones if isinstance(world.log[at].body, Put | Answer)}, bool(plan.after)

    for world in live_through(seed, asks=True):
        world.send(**random_event(Random(world.seconds), world.seconds))
        assert content(world.ledger.plan_sweep(SPACE, None)) == content(
            plan_sweep(SPACE, world.records, world.now, None)
        )


def test_a_sweep_reads_no_more_after_many_erasures(monkeypatch):
    world, read = World(), []
    monkeypatch.setattr(Survey, "_step", lambda *given, step=Survey._step: (read.append(given[1]), step(*given)))
    world.put("rules", "basalt", scope={"app": "shop"})
    counts = []
    for number in range(40):
        scope = {"app": "shop", "user": f"u{number}"}
        world.put(f"note{number}", "heron", scope=scope)
        world.answer("heron", scope=scope)
        world.send("erase", scope=scope)
        read.clear()
        world.sweep()
        counts.append(len(read))
    assert len(set(counts[3:])) == 1 and b"heron" not in everything_kept(world)
    assert max(map(len, world.store.scan(SPACE, FENCES).values())) < 100
    # An old erasure is still found when a record that it holds against comes late.
    world.put("late", "heron", scope={"app": "shop", "user": "u7"}, time=when(0))
    world.sweep()
    assert b"heron" not in everything_kept(world) and not world.store.get(NO_SPACE, UNSWEPT, SPACE)


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_a_sweep_may_stop_after_any_tombstone(seed):
    *_, world = live_through(seed)
    world.send("erase", scope={"user": "ann"})
    plan = world.sweep(5, stop_after=0)
    world.append(plan.before)
    for offset in plan.tombstones:
        del world.log[offset]
        assert meaning(folded(world.records)) == meaning(world.store)


@pytest.mark.parametrize("seed", SEEDS[:10])
def test_surviving_answers_replay_unless_an_erasure_took_what_they_saw(seed):
    *_, world = live_through(seed, erasures=seed % 2, asks=True)
    world.sweep(40)
    whole = Survey(SPACE, world.everything)
    for request, replayed in world.replay().items():
        answer = next(e.body for e in world.log.values() if isinstance(e.body, Answer) and e.body.request.id == request)
        gone = [at for at in whole.won - world.log.keys() if at < answer.position <= whole.left.get(at, 2**63)]
        assert replayed.result == "identical" or (replayed.result == "erased" and (gone or answer.erased))


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_erased_content_is_nowhere_and_does_not_come_back(seed):
    *_, world = live_through(seed)
    world.put("mine", "MARKER one", scope={"user": "zed"}, vector=[0.5, -1], encoder="MARKER", time=when(DAY))
    world.put("mine", "two", scope={"user": "zed"}, version=2, forms={"anchor": "MARKER"}, meta={"k": "MARKER"})
    world.put("held", "MARKER", "tool", scope={"user": "zed", "task": "z"}, retain=True)
    world.put("grandchild", "MARKER three", derived_from=["child"])
    world.put("child", "MARKER four", derived_from=["mine"])
    world.send("end_task", task="z")
    inline = [{"id": "inline", "source": "file", "text": "MARKER", "scope": {"user": "zed"}}]
    world.answer("anything", candidates=inline)
    world.send("feedback", request=world.answer("MARKER", scope={"user": "zed"}).request, meta={"k": "MARKER"})
    puts = [entry for entry in world.log.values() if isinstance(entry.body, Put) and b"MARKER" in encode_entry(entry)]

    assert world.send("erase", scope={"user": "zed"}).count == 4
    assert not any(b"MARKER" in raw for table in world.store.tables.values() for raw in table.values())
    assert b"MARKER" not in b"".join(encode_entry(entry) for _, entry in world.archive.records)
    for _ in range(2):
        assert world.store.get(NO_SPACE, UNSWEPT, SPACE)
        world.sweep()
        assert b"MARKER" not in everything_kept(world) and not world.store.get(NO_SPACE, UNSWEPT, SPACE)
        world.seconds += DAY
        world.sweep(10)
        world.append(puts)
        assert not {"mine", "child", "grandchild", "held"} & folded(world.records).scan(SPACE, HEADS).keys()


@pytest.mark.parametrize("how", ["erase", "revoke"])
def test_a_child_outlives_a_swept_version_of_a_parent_that_was_withdrawn_before(how):
    world = World()
    world.send(how, id="parent")
    world.put("parent", "heron", scope={"user": "ann"})
    world.put("child", "basalt", derived_from=["parent"])
    world.put("parent", "quince", version=2)
    world.send("erase", scope={"user": "ann"})
    for _ in range(2):
        world.sweep()
    assert world.rows.keys() == {"parent", "child"} and not world.rows["child"].revoked
    assert meaning(folded(world.records)) == meaning(world.store)


@pytest.mark.parametrize("target", [{"id": "a"}, {"scope": {"user": "ann"}}, {"all": True}])
def test_no_events_meta_outlives_an_erasure(target):
    world, meta = World(), {"meta": {"note": "MARKER"}}
    world.put("a", "heron", "tool", scope={"user": "ann", "task": "t"}, retain=True, **meta)
    request = world.answer("", pin=["a"], scope={"user": "ann", "task": "t"}).request
    for id in (request, "aged-out"):
        world.send("feedback", request=id, **meta)
    world.send("end_task", task="t", **meta)
    world.send("review", id="a", decision="approve", **meta)
    world.send("revoke", id="a", **meta)
    world.send("unwatch", id="w", **meta)
    world.send("erase", **target, **meta)
    world.sweep()
    assert b"MARKER" not in everything_kept(world)


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_the_meta_that_format_1_kept_goes_and_its_events_still_count(seed, monkeypatch):
    def prepare_with_meta(world, type, prepare=World.prepare, **fields):
        entry = prepare(world, type, **fields)
        meta = {} if type == "put" else {"note": "MARKER"}
        return entry.model_copy(update={"body": entry.body.model_copy(update={"meta": meta})})

    monkeypatch.setattr(World, "prepare", prepare_with_meta)
    for world in live_through(seed):
        assert meaning(folded(with_stand_ins(world.records))) == meaning(world.store)
    world.send("erase", id="a")
    world.sweep()
    assert b"MARKER" not in everything_kept(world)
    assert meaning(folded(world.archive.records)) == meaning(world.store)


@pytest.mark.parametrize("ending", ["lapsed before", "lapsed after", "renewed", "unwatched"])
def test_a_watchs_query_goes_once_the_watch_is_over(ending):
    world = World()
    watch = {"id": "w", "query": "MARKER", "budget": 9, "lease_seconds": 20, "scope": {"user": "ann"}, "time": when(0)}
    world.send("watch", **watch)
    world.seconds += 60 if ending == "lapsed before" else 0
    world.send("erase", scope={"user": "ann"})
    if ending != "lapsed before":
        world.sweep()
        assert world.store.get(NO_SPACE, UNSWEPT, SPACE), "the standing watch still holds erased content"
        if ending == "unwatched":
            world.send("unwatch", id="w")
        else:
            world.send("watch", **watch) if ending == "renewed" else None
            world.seconds += 60
    world.sweep()
    assert b"MARKER" not in everything_kept(world) and not world.store.get(NO_SPACE, UNSWEPT, SPACE)


def test_a_request_made_after_an_erasure_is_not_erased():
    world = World()
    world.put("a", "heron")
    world.send("erase", id="a")
    world.answer("heron", candidates=[{"id": "a", "source": "file", "text": "heron again"}])
    assert [replayed.result for replayed in world.replay().values()] == ["identical"]


def test_a_producers_event_id_cannot_make_a_verdict_look_like_a_repeat():
    world = World()
    world.put("a", "heron", "state", scope={"task": "t"}, retain=True, event_id="due-1")
    world.send("end_task", task="t")
    world.sweep()
    assert meaning(folded(world.records)) == meaning(world.store)


def test_a_task_end_that_failed_stays_failed_though_a_second_worker_ended_it():
    world = World()
    world.send("end_task", task="t", after=["slow"])
    failure = world.rulings(is_overdue=True)
    world.put("a", "heron", event_id="slow", settle=False)
    world.append([*failure, *world.rulings()])
    world.seconds += DAY
    world.sweep(10)
    assert meaning(folded(world.records)) == meaning(world.store)


def test_current_memory_never_ages_out_nor_what_binds_it():
    world = World()
    world.put("source", "basalt", "tool", scope={"task": "t", "user": "ann"})
    world.put("lesson", "heron", derived_from=["source"])
    world.put("old", "quince")
    world.put("new", "quince again", supersedes=["old"], expires_at=when(60))
    world.put("passing", "tundra", expires_at=when(60))
    world.send("end_task", task="t")
    for _ in range(3):
        world.seconds += 1000 * DAY
        world.sweep(DAY)
    assert world.rows.keys() == {"lesson", "old", "new"}
    assert ids(world.ask("heron", pin=["lesson"])) >= {"lesson"}
    world.send("erase", scope={"user": "ann"})
    assert "lesson" not in world.rows


def test_the_ledger_and_tables_level_off_but_for_the_marker_of_each_tasks_end():
    world, sizes = World(), []
    for number in range(60):
        scope = {"task": f"t{number}"}
        world.put(f"goal{number}", "heron", "state", scope=scope, kind="goal")
        for version in (1, 2):
            world.put(f"seen{number}", "basalt", "tool", scope=scope, version=version, derived_from=[f"goal{number}"])
        world.put("profile", f"quince {number}")
        world.put(f"cache{number}", "tundra", "retrieval", expires_at=when(world.seconds + 5))
        world.send("watch", id=f"w{number}", query="heron", budget=9, lease_seconds=5)
        world.send("feedback", request=world.answer("heron", scope=scope).request)
        world.send("end_task", **scope)
        if number % 5 == 4:
            world.sweep(40)
            sizes.append((len(world.log) - number, sum(map(len, world.store.tables.values())) - 2 * number))
    assert len(set(sizes[5:])) == 1


@pytest.mark.parametrize("seed", SEEDS[:10])
def test_an_export_published_elsewhere_gives_the_same_bundles(seed):
    *_, world = live_through(seed)
    copy = World()
    copy.seconds = world.seconds + 20
    for event in export(world.archive, with_erasures=False):
        assert copy.send(**to_data(event)).status != "rejected"
    for user in ("ann", "bo"):
        asked = {"scope": {"user": user, "task": [f"t{n}" for n in range(9)]}, "at": when(world.seconds)}
        here, there = (each.ask(" ".join(WORDS[:3]), **asked) for each in (world, copy))
        assert here.model_copy(update={"position": there.position}) == there
    assert copy.store.scan(SPACE, REVIEWS).keys() == world.store.scan(SPACE, REVIEWS).keys()
