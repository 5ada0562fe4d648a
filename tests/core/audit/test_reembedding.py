"""New vectors for stored versions: what they change, and that a sweep treats them as content."""

from types import SimpleNamespace

from forebay.core.audit.inventory import rows_to_embed
from forebay.core.audit.survey import Survey
from forebay.core.audit.sweep import plan_sweep
from forebay.core.tables.store import ROWS, UNSWEPT
from forebay.operator.repairs import new_vectors
from forebay.schemas.ledger import NO_SPACE, Reembedded
from forebay.streams.encoder import supplied_embedding
from support.core import SPACE, World, folded


def planned(world, name):
    encoder = SimpleNamespace(embed_candidate=lambda candidate: supplied_embedding([1, len(candidate.text)], name))
    entries = [new_vectors(SPACE, row, encoder) for row in rows_to_embed(Survey(SPACE, world.records), name)]
    return [entry.model_copy(update={"appended": world.now}) for entry in entries]


def sweep(world, cutoff=None):
    plan = plan_sweep(SPACE, world.records, world.now, cutoff)
    world.append([*plan.before, *plan.after])
    for offset in plan.tombstones:
        del world.log[offset]
    assert folded(world.records).scan(SPACE, ROWS) == world.store.scan(SPACE, ROWS)
    return [entry.embeddings[""].encoder for _, entry in world.records if isinstance(entry.body, Reembedded)]


def test_only_the_vectors_change_and_a_second_run_has_nothing_to_do():
    world = World()
    world.put("tide", "High tide is at six.")
    world.put("own", "Low tide is at noon.", vector=[1, 0], encoder="theirs")
    world.put("log", "Somebody looked.", kind="audit")
    world.put("plan", "Dredging starts in May.", "state", scope={"task": "t"}, retain=True)
    world.put("depth", "It is nine metres deep.", "retrieval", scope={"task": "t"}, retain=True)
    world.send("end_task", task="t")
    before = world.rows
    world.append(planned(world, "new"))
    assert planned(world, "new") == []
    assert {id: row.candidate for id, row in world.rows.items()} == {id: row.candidate for id, row in before.items()}
    world.send("review", id="depth", decision="approve")
    encoders = {id: row.embedding and row.embedding.encoder for id, row in world.rows.items()}
    assert encoders == {"tide": "new", "own": "theirs", "log": None, "plan": "new", "depth": "new"}


def test_a_tool_result_that_never_had_vectors_gets_none():
    world = World()
    world.put("result", "The pump is off.", "tool", kind="observation", scope={"task": "t"})
    assert "result" in world.rows and planned(world, "new") == []


def test_a_version_that_arrives_meanwhile_keeps_its_own_vectors():
    world = World()
    world.put("tide", "High tide is at six.")
    late = planned(world, "new")
    world.put("tide", "High tide is at seven.", vector=[1, 0], encoder="theirs")
    world.append(late)
    assert world.rows["tide"].embedding.encoder == "theirs"


def test_an_erasure_takes_the_new_vectors_even_if_they_arrive_after_its_sweep():
    world = World()
    world.put("pilot", "The pilot lives on Quay Street.")
    world.append(planned(world, "first"))
    late = planned(world, "second")
    world.send("erase", id="pilot")
    assert sweep(world) == []
    world.append(late)
    assert world.store.get(NO_SPACE, UNSWEPT, SPACE)
    assert sweep(world) == []


def test_replaced_vectors_stay_for_the_replay_window():
    world = World()
    world.put("tide", "High tide is at six.")
    for name in ("first", "second"):
        world.append(planned(world, name))
    assert sweep(world, cutoff=world.now) == ["first", "second"]
    assert sweep(world, cutoff=world.now + 1) == ["second"]
