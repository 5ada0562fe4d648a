"""An explanation of a step tells what it cleared, and why its prompt cache broke."""

import pytest

from forebay.client import connect
from support.loops import Loop, log, shown


@pytest.fixture
def loop():
    with connect(encoder="none") as client:
        yield Loop(client, budget=1500).say("Build the shop.")


def until_cleared(loop):
    for number in range(30):
        if (bundle := loop.call(log(number, lines=20)).step().bundle).continuity.cleared:
            return bundle
    raise AssertionError("nothing was cleared")


def test_a_cleared_result_is_told_as_a_marker_with_the_budget_for_its_text(loop):
    bundle = until_cleared(loop)
    explanation = loop.client.why("s", bundle.request)
    stories = {story.id: story for story in explanation.stories}
    assert set(bundle.continuity.cleared) <= stories.keys() and explanation.broken_by in bundle.continuity.cleared
    marker = next(story for story in stories.values() if story.is_marker)
    assert marker.text[:40] not in shown(bundle) and "Cleared" in marker.summary
    assert loop.client.why("s", bundle.request, marker.id).stories[0].budget_needed > loop.budget


def test_a_break_names_the_withdrawn_item_and_an_erasure_invents_none(loop):
    client = loop.client
    for id in ("branch", "owner"):
        client.put("s", id=id, source="memory", text=f"To build the shop, ask about the {id}.", importance=1)
    loop.step()
    extended = loop.call("Done.").step().bundle
    client.revoke("s", "owner")
    broken = loop.call("Done again.").step().bundle
    assert (broken.continuity.cause, client.why("s", broken.request).broken_by) == ("withdrawn", "owner")
    client.erase("s", id="branch")
    explanation = client.why("s", extended.request)
    assert (explanation.reproduction, explanation.broken_by) == ("erased", None)
    assert explanation.bundle.continuity == extended.continuity and extended.continuity.cause is None
