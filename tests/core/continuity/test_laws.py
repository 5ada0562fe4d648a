"""The laws of admission hold at every step of a task, whatever the space holds and however it changes.

The oracle is a plain model of the space. It shares no code with the product.
"""

from random import Random

import pytest

from forebay.client import connect
from forebay.schemas.codes import BreakCause, ErrorCode
from support.core import DAY, random_candidate, sentence, when
from support.loops import extends
from support.provider_rules import check_request

SCOPE, NOW = {"task": "t", "user": "ann"}, when(DAY)
POLICIES = ["", 'conflicts = "resolve"', "[packing.caps]\nmemory = 0.2\nfile = 0"]
NAMES = [f"c{number}" for number in range(25)]


class Model:
    """The latest put of each id, and what changed since the last bundle. Every random scope matches `SCOPE`."""

    def __init__(self, client):
        self.client, self.puts, self.revoked, self.changes = client, {}, set(), []

    def put(self, version, put):
        self.client.put("s", version=version, **put)
        self.changes += [put, *([self.puts[put["id"]]] if put["id"] in self.puts else [])]
        self.puts[put["id"]] = put

    def revoke(self, id):
        """It is dated after every put, so it holds against later versions too."""
        self.client.revoke("s", id, time=when(1))
        self.revoked.add(id)
        self.changes += [self.puts[id]] if id in self.puts else []

    @property
    def visible(self):
        return {id: put for id, put in self.puts.items() if put.get("scope", {}).get("user") != "bo"}

    def stands(self, id):
        put = self.visible[id]
        return id not in self.revoked and put.get("kind") != "audit" and put.get("valid_from", NOW) <= NOW

    def is_valid(self, id):
        return self.stands(id) and "expires_at" not in self.puts[id]

    def superseders(self, id):
        others = (other for other, put in self.visible.items() if other != id and id in put.get("supersedes", ()))
        return set(filter(self.stands, others))

    def is_in_cycle(self, id):
        for other in (reached := list(self.superseders(id))):
            reached += self.superseders(other).difference(reached)
        return id in reached

    def mates(self, id):
        group = self.puts[id].get("group")
        mates = (other for other, put in self.visible.items() if group and put.get("group") == group)
        return {other for other in mates if self.puts[other].get("kind") != "audit"}

    def affected(self):
        """The ids that a change reaches through any chain of links."""

        def names(put):
            shared = [("group", put.get("group")), ("claim", put.get("claim", {}).get("key"))]
            ids = [put["id"], *put.get("requires", ()), *put.get("supersedes", ())]
            return {*ids, *(name for name in shared if name[1])}

        reached = set().union(*map(names, self.changes))
        while more := [own for own in map(names, self.puts.values()) if own & reached and not own <= reached]:
            reached.update(*more)
        return reached


def check_laws(model, bundle):
    items = {item.id: item for item in bundle.items}
    assert sum(bundle.shares.values()) == bundle.tokens <= bundle.budget and len(items) == len(bundle.items)
    assert len(items) + len(bundle.dropped) + sum(bundle.dropped_counts.values()) == len(model.visible)
    assert {*items, *(drop.id for drop in bundle.dropped)} <= model.visible.keys()
    for id, put in model.visible.items():
        is_past = "valid_until" in put or bool(model.superseders(id))
        assert id in items or not (put.get("pin") and model.is_valid(id) and not is_past)
        if item := items.get(id):
            assert model.is_valid(id) and {*put.get("requires", ()), *model.mates(id)} <= items.keys()
            if not model.is_in_cycle(id):
                assert (item.status == "historical") == is_past
                assert not model.superseders(id) or model.superseders(id) & items.keys()
            assert item.form == "full" or put.get("min_form") != "full"
            assert item.form != "excerpt" or put["source"] != "memory"


def check_continuity(model, last, bundle, has_caps):
    """A break needs a cause that the model confirms, and costs only the items that this cause reaches."""
    report, affected, before = bundle.continuity, model.affected(), {item.id: item for item in last.items}
    assert report.step == last.continuity.step + 1
    assert report.cause or extends(bundle, last)
    # Recalled data may claim a quarter of the window, and a label costs up to this much.
    wanted = (
        last.tokens + sum(len(model.puts[id]["text"]) + 40 for id in model.puts.keys() & affected) + bundle.budget / 4
    )
    is_full = has_caps or wanted > bundle.budget - bundle.margin
    has_tools = any(put["source"] == "tool" or put.get("kind") == "capability" for put in model.puts.values())
    has_cause = {
        None: True,
        BreakCause.WITHDRAWN: bool(affected & before.keys()),
        BreakCause.REPLACED: bool(affected & before.keys()),
        BreakCause.INSTRUCTIONS: any(put.get("pin") for put in [*model.changes, *model.puts.values()]) and affected,
        BreakCause.TOOLS: has_tools and affected,
        BreakCause.LATE: bool(affected),
        BreakCause.OVERFLOW: is_full,
    }
    assert has_cause.get(report.cause), f"nothing caused this break: {report.cause}"
    after = {item.id: item for item in bundle.items}
    lost = {id for id, item in before.items() if id not in after and id not in affected and item.section != "tools"}
    # A task that goes back to a turn which is no longer shown starts afresh.
    went_back = report.cause is BreakCause.WITHDRAWN and any(before[id].pinned for id in affected & before.keys())
    assert not lost or went_back or (is_full and report.cleared), (
        f"these left for no reason: {[model.puts[id] for id in lost]}, {report}"
    )


def play(seed, folder):
    rng, last, extended = Random(seed), None, 0
    format, budget = ["text", "openai-chat", "anthropic"][seed % 3], rng.choice([400, 900, 5000, 50_000])
    (policy := folder / "policy.toml").write_text(rules := POLICIES[seed // 3 % 3])
    with connect(encoder="none", policies=[policy]) as client:
        model = Model(client)
        for version in range(1, 21):
            for id in rng.sample(NAMES, rng.choice([0, 1, 3])):
                scope = rng.choice(
                    [{}, {}, {"scope": {"task": "t"}}, {"scope": {"task": "t"}}, {"scope": {"user": "bo"}}]
                )
                put = random_candidate(rng, id, NAMES) | scope
                model.put(version, put | ({"pin": False} if "requires" in put else {}))
            if rng.random() < 0.2:
                model.revoke(rng.choice(NAMES))
            asked = {"space": "s", "query": sentence(rng), "budget": budget, "scope": SCOPE, "at": NOW}
            bundle = client.ask({**asked, "id": f"r{version}", "format": format})
            if bundle.error:
                assert bundle.error.code in (ErrorCode.PIN_UNAVAILABLE, ErrorCode.PINS_EXCEED_BUDGET)
                continue
            check_laws(model, bundle)
            if format != "text":
                check_request(bundle, types=False, alternates=False)
            if last:
                check_continuity(model, last, bundle, "caps" in rules)
                extended += bool(last.items and not bundle.continuity.cause)
            last, model.changes = bundle, []
        assert {replayed.result for replayed in client.replay("s")} == {"identical"}
    return extended


@pytest.mark.parametrize("seeds", [range(start, start + 9) for start in (0, 9, 18)])
def test_every_step_is_legal_and_extends_the_last_unless_it_has_a_cause(seeds, tmp_path):
    assert sum(play(seed, tmp_path) for seed in seeds) > 4 * len(seeds)


@pytest.mark.parametrize("excuse", BreakCause)
def test_an_engine_that_forgets_its_window_fails_whatever_cause_it_gives(excuse, tmp_path, monkeypatch):
    def forget(window, previous, live):
        window.causes.add(excuse)
        return {}

    monkeypatch.setattr("forebay.core.admission.admit.carry_over", forget)
    with pytest.raises(AssertionError, match=r"nothing caused this break|left for no reason"):
        for seed in range(9):
            play(seed, tmp_path)


def test_a_gate_that_ignores_revocations_fails(tmp_path, monkeypatch):
    monkeypatch.setattr("forebay.core.admission.view.REVOKED", 0)
    with pytest.raises(AssertionError, match="is_valid"):
        for seed in range(9):
            play(seed, tmp_path)
