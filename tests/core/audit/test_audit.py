"""Replay, why, history and the funnel."""

from dataclasses import replace

import pytest

from forebay.client import connect
from forebay.core.audit.explain import explain
from forebay.core.audit.funnel import funnel
from forebay.core.audit.history import history
from forebay.core.audit.replay import replay
from forebay.core.audit.space_audit import SpaceAudit
from forebay.core.policy import parse_policy
from forebay.schemas.codes import Reason
from forebay.schemas.errors import Refused
from forebay.schemas.fields import micros
from support.core import DAY, World, ids, toolkit, when


@pytest.fixture
def world():
    world = World()
    world.put("small", "heron", score=1)
    world.put("large", "heron " * 80, score=0.9)
    world.put("gone", "heron, once", "file", score=1, expires_at=when(0))
    world.put("hidden", "heron", scope={"user": "bo"})
    world.answer("heron", 40, id="r")
    world.put("small", "egret", version=2)
    return world


def why(world, id):
    return explain(SpaceAudit(world.archive), toolkit().counters.get, *world.archive.answers()[0], id)


def test_why_tells_each_story_as_things_stood(world):
    explanation = why(world, None)
    assert explanation.reproduction == "identical"
    stories = {story.id: story.reason for story in explanation.stories}
    assert stories == {"small": None, "large": Reason.OVER_BUDGET, "gone": Reason.EXPIRED}
    for id in stories:
        alone = why(world, id)
        assert alone.reproduction == "identical" and alone.stories[0].signals
    with pytest.raises(Refused, match="saw no candidate"):
        why(world, "hidden")


def test_why_names_what_outbid_it_and_the_budget_that_lets_it_in(world):
    [story] = why(world, "large").stories
    world.put("small", "heron", score=1, version=3, time=when(1))
    enters = ["large" in ids(world.ask("heron", story.budget_needed - less)) for less in (0, 1)]
    assert story.outbid_by == ("small",) and enters == [True, False]


def test_replay_under_another_policy_shows_the_change(world):
    replayed = world.replay(parse_policy("[packing.caps]\nmemory = 0"))["r"]
    assert (replayed.result, replayed.change.left, replayed.change.tokens_after) == ("identical", ("small",), 0)
    assert not world.replay(world.policy)["r"].change.is_any


def test_replay_tells_a_difference_from_an_erasure_and_a_failure(world):
    [failed] = replay(replace(world.archive, policies={}), toolkit().counters.get, lambda *_: True)
    assert failed.result == "failed"
    first = world.log[0]
    world.log[0] = first.model_copy(update={"body": first.body.model_copy(update={"text": "Heron"})})
    assert world.replay()["r"].result == "different"
    world.send("erase", id="small")
    assert world.replay()["r"].result == "erased"


def test_history_lists_versions_withdrawals_and_bundles_and_nothing_erased(world):
    world.put("small", "late", time=when(0))
    world.put("newer", "stork", supersedes=["small"])
    world.send("revoke", id="small")
    told = history(SpaceAudit(world.archive), "small", 0)
    assert [(v.candidate.text, v.outcome) for v in told.versions] == [
        ("heron", "applied"),
        ("egret", "applied"),
        ("late", "outdated"),
    ]
    assert [h.what for h in told.happenings] == ["superseded", "revoked"]
    assert [(b.request, b.version) for b in told.bundles] == [("r", 1)]
    world.send("erase", id="small")
    told = history(SpaceAudit(world.archive), "small", 0)
    assert told.versions == () and told.happenings[-1].what == "erased"
    assert history(SpaceAudit(world.archive), "nobody", 0) is None


def test_the_funnel_counts_each_stage_once(world):
    for _ in range(2):
        world.send("feedback", request="r", used=["small", "large"], helpful=True)
    world.send("revoke", id="small")
    counted = funnel(world.archive, world.now).sources["memory"].model_dump()
    assert counted == {
        "remembered": 2,
        "shortlisted": 2,
        "admitted": 1,
        "used": 1,
        "helpful": 1,
        "stale": 1,
        "stale_share": 1,
    }


@pytest.mark.parametrize(
    ("successor", "then", "share"),
    [
        ({}, None, 1),
        ({"scope": {"user": "ann"}}, None, 1),
        ({"valid_from": when(60)}, None, 1),
        ({"scope": {"task": "u"}, "retain": True}, {"type": "end_task", "task": "u"}, 1),
        ({"scope": {"user": "bo"}}, None, 0),
        ({"valid_from": when(DAY)}, None, 0),
        ({"kind": "audit"}, None, 0),
        ({"expected_version": 7}, None, 0),
        ({}, {"type": "revoke", "id": "new"}, 0),
        ({"scope": {"task": "t"}}, None, 1),
        ({"scope": {"task": "t"}}, {"type": "end_task", "task": "t"}, 1),
        ({"scope": {"task": "t"}}, {"type": "revoke", "id": "new"}, 0),
        ({"scope": {"task": "u"}}, {"type": "end_task", "task": "u"}, 0),
        ({"scope": {"task": "u"}, "retain": True, "kind": "instruction"}, {"type": "end_task", "task": "u"}, 0),
    ],
)
def test_only_a_successor_that_took_effect_for_the_reader_makes_an_item_stale(successor, then, share):
    world = World()
    world.put("old", "heron")
    world.answer("", pin=["old"], scope={"user": "ann", "task": "t"})
    world.put("new", "basalt", "state", supersedes=["old"], **successor)
    if then:
        world.send(**then)
    total = funnel(world.archive, micros(when(100))).total
    assert (total.admitted, total.stale_share) == (1, share)


@pytest.mark.parametrize("withdrawal", ["revoked", "superseded there", "superseded here"])
def test_the_funnel_counts_shared_items(withdrawal):
    with connect(encoder="none") as client:
        for id in ("a", "b"):
            client.put("book", id=id, source="file", text=f"Page {id}.")
        client.grant("acme", ["book"])
        client.admit("acme", "", 200, pin=["@book/a", "@book/b"])
        total = client.funnel("acme")[0].total
        assert (total.remembered, total.admitted, total.stale_share) == (2, 2, 0)
        for id in ("a", "b"):
            if withdrawal == "revoked":
                client.revoke("book", id)
            else:
                space, old = ("book", id) if withdrawal == "superseded there" else ("acme", f"@book/{id}")
                client.put(space, id=f"new {id}", source="file", text=f"New page {id}.", supersedes=[old])
        assert client.funnel("acme")[0].total.stale_share == 1
        client.grant("acme", [])
        assert client.funnel("acme")[0].total.stale_share == 1


def test_the_funnel_leaves_out_error_bundles_and_what_can_never_enter():
    world = World()
    for id, fields in {"kept": {}, "expired": {"expires_at": when(1)}, "log": {"kind": "audit"}}.items():
        world.put(id, "heron", **fields)
    assert world.answer("heron", budget=1, pin=["kept"]).error and not world.answer("heron").error
    counted = funnel(world.archive, world.now)
    assert (counted.bundles, counted.total.remembered) == (1, 1)
