"""However little room there is, the weaker side of a conflict is never shown without the strongest."""

import pytest

from forebay.client import connect

QUESTION = "What is Ana's membership tier?"
GOLD = {"text": "Ana's membership tier is gold.", "claim": {"key": "tier", "value": "gold"}, "time": "2026-01-01"}
SILVER = {"text": "Downgraded to silver, " + "after a review " * 8, "claim": {"key": "tier", "value": "silver"}}
STRONGER = {"newer": {"time": "2026-02-01"}, "of a higher authority": {"time": "2025-01-01", "authority": "live"}}


def shown(client, budget, **fields):
    return {item.id for item in client.admit("s", QUESTION, budget, **fields).items}


@pytest.mark.parametrize("ground", STRONGER)
@pytest.mark.parametrize("fields", [{}, {"format": "openai-chat"}, {"scope": {"task": "t"}, "continuity": "off"}])
@pytest.mark.parametrize("is_required", [False, True])
def test_the_weaker_claim_never_enters_alone(ground, fields, is_required):
    with connect(encoder="none") as client:
        client.put("s", id="gold", source="memory", **GOLD)
        client.put("s", id="silver", source="memory", **SILVER, **STRONGER[ground])
        if is_required:
            client.put("s", id="card", source="memory", text="Ana's membership tier card.", requires=["gold"])
        bundles = [shown(client, budget, **fields) for budget in range(10, 260, 7)]
    assert all("silver" in ids for ids in bundles if "gold" in ids)
    assert bundles[-1] >= {"gold", "silver"}


def test_a_pinned_claim_brings_its_rival_if_there_is_room():
    with connect(encoder="none") as client:
        client.put("s", id="gold", source="state", pin=True, **GOLD)
        client.put("s", id="silver", source="memory", authority="live", **SILVER)
        assert {item.id for item in client.admit("s", "Echo 7f3a-19", 200).items} == {"gold", "silver"}
        assert shown(client, 25) == {"gold"}
