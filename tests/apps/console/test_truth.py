"""What the console says is so, also when something is left out, undone or stalled."""

import threading

from playwright.sync_api import expect

from forebay.client import Unavailable
from forebay.core.letters import dead_letter
from forebay.schemas.bundle import Problem
from forebay.schemas.codes import ErrorCode
from support.console import FACT, QUERY, rows, visit


def test_a_small_budget_is_not_called_restraint_and_any_candidate_can_be_asked_about(page, served, agent, space):
    for number in range(40):
        agent.put(space, id=f"m{number:02}", source="memory", text=f"{FACT} That holds for shard {number}.")
    agent.put(space, id="bos", source="memory", text=FACT, scope={"user": "bo"})
    bundle = agent.admit(space, QUERY, 10)
    unlisted = min({f"m{number:02}" for number in range(40)} - {drop.id for drop in bundle.dropped})
    visit(page, served, "bundles", space=space)
    expect(rows(page).first).to_contain_text("relevant, none entered")
    expect(page.get_by_text("did not fit in 10 tokens")).to_be_visible()
    for id, told in ((unlisted, "Left out as"), ("bos", "It needs user=bo, and the request had no user label")):
        page.get_by_label("Ask about any candidate").fill(id)
        page.keyboard.press("Enter")
        expect(page.get_by_text(told)).to_be_visible()
    page.reload()
    expect(page.get_by_text("it was out of scope")).to_be_visible()


def test_an_older_bundle_of_a_watch_keeps_its_own_reasons(page, served, agent, space):
    agent.put(space, id="db", source="memory", text=FACT)
    with agent.watch(space, QUERY, 200) as watch:
        assert watch.get(30).items
        agent.revoke(space, "db")
        assert watch.get(30).watch.left == ("db",)
    visit(page, served, "bundles", space=space)
    expect(page.locator("summary", has_text="revoked")).to_be_visible()
    rows(page).filter(has_text="watch 1").click()
    page.locator("summary", has_text="admitted").click()
    expect(page.get_by_text("Admitted in the full form")).to_be_visible()


def test_a_tool_is_charged_to_the_tools(page, served, agent, space):
    agent.put(space, id="db", source="memory", text=FACT)
    before = agent.admit(space, QUERY, 4000, format="anthropic", pin=["db"])
    tool = {"name": "sql", "description": "Runs a query on the event store. " * 70, "input_schema": {"type": "object"}}
    agent.publish_messages(space, None, [tool])
    (stored,) = agent.candidates(space, source="tool").items
    after = agent.admit(space, QUERY, 4000, format="anthropic", pin=["db", stored.candidate.id])
    visit(page, served, "bundles", space=space)
    expect(page.get_by_role("article").locator(".legend")).to_contain_text(f"tools {after.tokens - before.tokens:,}")


def test_an_erasure_reaches_a_bundle_that_is_open(page, served, agent, space):
    agent.put(space, id="db", source="memory", text=FACT)
    agent.admit(space, QUERY, 200)
    visit(page, served, "bundles", space=space)
    expect(page.get_by_role("region", name="What the model saw")).to_contain_text(FACT)
    agent.wait(space, [agent.erase(space, id="db")])
    page.locator("summary", has_text="admitted").click()
    expect(page.get_by_text("content was erased since")).to_be_visible()
    assert FACT not in page.content()


def test_a_request_that_fails_before_admission_is_told(page, served, agent, space):
    visit(page, served, "bundles", space=space)
    expect(page.get_by_text("live", exact=True)).to_be_visible()
    agent.ask({"space": space, "id": "r", "query": "?", "budget": 9, "policy": "none"})
    expect(page.get_by_role("alert")).to_contain_text("unknown policy")


def test_history_after_the_successor_is_revoked(page, served, agent, space):
    agent.put(space, id="old", source="memory", text="Email.")
    agent.put(space, id="old", version=2, source="memory", text="Email, please.")
    agent.put(space, id="new", source="memory", text="SMS.", supersedes=["old"])
    agent.wait(space, [agent.revoke(space, "new")])
    visit(page, served, "history", space=space, candidate="old")
    expect(page.get_by_role("group", name="Version 2")).to_contain_text("current")
    expect(page.get_by_role("group", name="Version 1")).to_contain_text("replaced")
    expect(page.get_by_text("not in force")).to_be_visible()
    expect(page.get_by_text("superseded", exact=True)).to_have_count(0)


def test_dead_letters_follow_their_tile_and_a_filter_keeps_those_without_a_space(page, served, space):
    visit(page, served, "pipeline", space=space)
    expect(page.get_by_text("None in this space")).to_be_visible()
    expect(page.get_by_role("group", name="Dead letters")).to_be_visible()
    for of in (None, "elsewhere"):
        problem = Problem(code=ErrorCode.INVALID_RECORD, message=f"not JSON, in {of}")
        served.backend.ledger.add_letter(dead_letter(b"{", None, of, "e", problem, 0))
    expect(page.locator("summary", has_text="not JSON")).to_contain_text(["no readable space"])
    expect(page.get_by_text("The filter hides")).to_be_visible()


def test_a_silent_worker_or_gateway_ends_live(page, served, space, monkeypatch):
    def silent(*_):
        raise Unavailable(ErrorCode.UNAVAILABLE, "no answer")

    live = page.get_by_text("live", exact=True)
    visit(page, served, "bundles", space=space)
    expect(live).to_be_visible()
    with monkeypatch.context() as patched:
        patched.setattr(served.backend, "confirm", silent)
        expect(page.get_by_text("The admission worker does not answer.")).to_be_visible()
        expect(live).to_have_count(0)
    expect(live).to_be_visible()
    page.route("**/v1/heartbeat*", lambda route: None)  # As with a frozen gateway, the call neither ends nor fails.
    expect(page.get_by_text("The gateway does not answer.")).to_be_visible()
    expect(live).to_have_count(0)


def test_an_old_result_is_marked_while_the_next_is_awaited(page, served, space, monkeypatch):
    visit(page, served, "playground", space=space, query=QUERY)
    expect(page.get_by_text("of 512 tokens")).to_be_visible()
    resumed, ask = threading.Event(), served.backend.ask
    monkeypatch.setattr(served.backend, "ask", lambda request: resumed.wait(60) and ask(request))
    page.get_by_role("slider").press("ArrowRight")
    expect(page.get_by_text("What follows is the earlier result")).to_be_visible()
    resumed.set()
    expect(page.get_by_text("of 609 tokens")).to_be_visible()
    expect(page.get_by_text("What follows is the earlier result")).to_have_count(0)
