"""A page that stays open loses what is erased, and keeps what the operator was doing."""

import re
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from support.console import FACT, QUERY, hold, rows, visit
from support.loops import Loop, log

ANA = {"user": "ana"}
SECRET = "Ana's door code is quince."


@pytest.mark.parametrize(
    ("view", "parameters"),
    [
        ("bundles", {}),
        ("candidates", {}),
        ("history", {"candidate": "code"}),
        ("tasks", {}),
        ("tasks", {"task": "open"}),
        ("playground", {"query": "What is Ana's door code?", "scope": "user=ana"}),
        ("reviews", {}),
        ("pipeline", {}),
    ],
)
def test_erased_text_leaves_an_open_page(page, served, agent, space, view, parameters):
    agent.put(space, id="code", source="memory", text=SECRET, scope=ANA)
    agent.admit(space, SECRET, 200, scope={**ANA, "task": "open"})
    hold(agent, space, "held", "Always bring Ana a quince.", scope={**ANA, "task": "t"})
    agent.wait(space, [agent.put(space, id="refused", source="memory", text=SECRET, scope=ANA, expected_version=7)])
    visit(page, served, view, space=space, **parameters)
    expect(page.get_by_role("main")).to_contain_text("quince")
    agent.wait(space, [agent.erase(space, scope=ANA)])
    expect(page.get_by_role("main")).not_to_contain_text("quince")


def test_an_open_dead_letter_stays_open_when_another_arrives(page, served, agent, space):
    def refuse(text):
        agent.wait(space, [agent.put(space, id="x", source="memory", text=text, expected_version=7)])

    refuse("The first.")
    visit(page, served, "pipeline", space=space)
    page.locator("summary").click()
    refuse("The second.")
    expect(page.locator("summary")).to_have_count(2)
    assert page.get_by_text("The first.").is_visible()


def test_leaving_bundles_while_it_loads_is_no_error(page, served, space):
    page.route("**/v1/requests*", lambda route: None)
    with page.expect_request("**/v1/requests*"):
        visit(page, served, "bundles", space=space)
    page.get_by_role("link", name="Candidates").click()
    expect(page.get_by_text("No candidate matches")).to_be_visible()


def test_asking_again_keeps_pins_and_inline_candidates_and_stays_out_of_history(page, served, agent, space):
    for text in ("The walrus is asleep.", "The walrus is awake."):
        agent.put(space, id="walrus", source="memory", text=text)
    agent.admit(space, QUERY, 300, id="real", pin=["walrus"], candidates=[{"id": "db", "source": "file", "text": FACT}])
    visit(page, served, "bundles", space=space)
    page.get_by_role("link", name="Ask again in the Playground").click()
    expect(page.get_by_text("with the 1 pin and 1 inline candidate of real")).to_be_visible()
    expect(page.get_by_role("heading", name="Request playground-")).to_be_visible()
    for text in ("The walrus is awake.", FACT):
        expect(page.get_by_role("region", name="What the model saw")).to_contain_text(text)
    visit(page, served, "history", space=space, candidate="walrus")
    expect(page.get_by_text("This leaves out 1 trial")).to_be_visible()
    expect(page.get_by_role("row", name="real")).to_contain_text("1, put 2 of 2")
    expect(page.get_by_role("group", name="Version 1, put 1 of 2")).to_contain_text("asleep")


def test_one_date_in_since_and_until_means_that_day(page, served, agent, space):
    agent.admit(space, QUERY, 100)
    [past] = agent.requests(space).items
    for precision in ("%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M:%S UTC"):
        time = past.time.strftime(precision)
        assert agent.requests(space, since=time, until=time).total == 1
    assert agent.requests(space, until=datetime(*past.time.timetuple()[:3], tzinfo=UTC)).total == 0
    visit(page, served, "bundles", space=space, since=past.time.date(), until=past.time.date())
    expect(rows(page)).to_have_count(1)


def test_a_steps_page_shows_what_it_cleared(page, served, agent, space):
    loop = Loop(agent, budget=1500, space=space).say("Build the shop.")
    steps = (loop.call(log(number, lines=20)).step().bundle for number in range(30))
    bundle = next(step for step in steps if step.continuity.cleared)
    visit(page, served, "bundles", space=space, request=bundle.request)
    expect(page.get_by_role("row").filter(has_text=re.compile("a marker stands|removed|shortened"))).to_have_count(
        len(bundle.continuity.cleared)
    )
    expect(page.get_by_text("It began with")).to_be_visible()
    expect(page.get_by_text("marker only").first).to_be_visible()
