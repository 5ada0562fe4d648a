"""The laws of admission hold at every step of a task, whatever the space holds and however it changes."""

from random import Random

import pytest

from forebay.client import connect
from forebay.core.admission.admit import gate
from forebay.schemas.codec import check
from forebay.schemas.codes import ErrorCode
from support.core import DAY, random_candidate, sentence, when
from support.loops import extends
from support.provider_rules import check_request

SCOPE = {"task": "t", "user": "ann"}
POLICIES = ["", 'conflicts = "resolve"', "[packing.caps]\nmemory = 0.2\nfile = 0"]


def check_laws(index, bundle):
    request = check({"type": "request", "space": "s", "id": "r", "budget": 1, "scope": SCOPE, "at": when(DAY)})
    view, items = gate(index, request, []), {item.id: item for item in bundle.items}
    assert sum(bundle.shares.values()) == bundle.tokens <= bundle.budget and len(items) == len(bundle.items)
    assert len(items) + len(bundle.dropped) + sum(bundle.dropped_counts.values()) == view.visible.sum()
    assert all(view.ids[slot] in items for slot in view.linked("pin") if view.is_current(slot))
    for id, item in items.items():
        candidate, successor = view.candidate(slot := view.find(id)), view.successor(view.find(id))
        assert not view.invalid[slot] and set(candidate.requires) <= items.keys()
        assert candidate.group is None or all(view.ids[mate] in items for mate in view.group(candidate.group))
        assert (item.status == "historical") == view.is_historical(slot)
        assert successor is None or view.ids[successor] in items
        assert item.form == "full" or candidate.min_form != "full"
        assert item.form != "excerpt" or candidate.source != "memory"


@pytest.mark.parametrize("seed", range(18))
def test_every_step_is_legal_and_extends_the_last_unless_it_says_why(seed, tmp_path):
    rng, names, last, steps = Random(seed), [f"c{number}" for number in range(25)], None, 0
    format, budget = ["text", "openai-chat", "anthropic"][seed % 3], rng.choice([400, 900, 5000])
    (policy := tmp_path / "policy.toml").write_text(POLICIES[seed // 3 % 3])
    with connect(encoder="none", policies=[policy]) as client:
        for version in range(1, 16):
            for id in rng.sample(names, 3):
                candidate = random_candidate(rng, id, names) | rng.choice([{}, {"scope": {"task": "t"}}])
                client.put("s", version=version, **candidate | ({"pin": False} if "requires" in candidate else {}))
            if rng.random() < 0.2:
                client.revoke("s", rng.choice(names), time=when(-3 * DAY))
            asked = {"space": "s", "query": sentence(rng), "budget": budget, "scope": SCOPE, "at": when(DAY)}
            bundle = client.ask({**asked, "id": f"r{version}", "format": format})
            if bundle.error:
                assert bundle.error.code in (ErrorCode.PIN_UNAVAILABLE, ErrorCode.PINS_EXCEED_BUDGET)
                continue
            check_laws(client._backend.ledger.index("s"), bundle)
            if format != "text":
                check_request(bundle, types=False, alternates=False)
            assert last is None or bundle.continuity.cause or extends(bundle, last)
            last, steps = bundle, steps + 1
        assert steps and {replayed.result for replayed in client.replay("s")} == {"identical"}
