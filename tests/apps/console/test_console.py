"""The console in real Chromium."""

import re

from playwright.sync_api import expect

from forebay.integrations.notes import Note, Notebook
from forebay.schemas.reports import PartitionStatus, PipelineStatus, RoleStatus
from support.console import hold, visit

MARKUP = '<img src=x onerror="document.title=1"><b>&amp;</b>'


def test_a_bundle_arrives_live_and_tells_each_fate(page, served, agent, space):
    visit(page, served, "bundles", space=space)
    expect(page.get_by_text("No bundles yet")).to_be_visible()
    expect(page.get_by_text("live", exact=True)).to_be_visible()
    agent.put(space, id="rule", source="state", text="Never drop a table.", pin=True)
    agent.put(space, id="gone", source="memory", text="The old password hint.", expires_at="2020-01-01")
    bundle = agent.admit(space, "Migrate the orders.", 100)
    assert page.get_by_role("region", name="What the model saw").text_content() == bundle.text
    expect(page.get_by_role("article").get_by_text("Migrate the orders.")).to_be_visible()
    bar = page.get_by_role("img", name=f"Tokens: pinned {bundle.tokens}")
    filled = bar.locator("span").bounding_box()["width"] / bar.bounding_box()["width"]
    assert round(filled * 100) == bundle.tokens
    page.locator("summary", has_text="expired").click()
    expect(page.get_by_text("Left out as expired.")).to_be_visible()
    page.get_by_role("link", name="History of this candidate").click()
    expect(page.get_by_role("group", name="Version 1").get_by_text("The old password hint.")).to_be_visible()


def test_the_keyboard_walks_messages_errors_and_empty_bundles(page, served, agent, space):
    agent.admit(space, "Nothing is stored yet.", 100, id="first")
    agent.ask({"space": space, "id": "second", "query": "?", "budget": 9, "pin": ["none"]})
    agent.publish_messages(space, "t", [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi."}])
    agent.admit(space, "Hi.", 500, id="third", scope={"task": "t"}, format="anthropic")
    visit(page, served, "bundles", space=space)
    expect(page.get_by_role("region", name="What the model saw")).to_have_text(re.compile("systemBe brief.userHi."))
    for key in ("Tab", "Enter", "Tab", "Tab", "Tab", "Tab", "ArrowDown"):
        page.keyboard.press(key)
    expect(page.get_by_role("alert")).to_contain_text("pin unavailable")
    page.keyboard.press("End")
    expect(page.get_by_text("Nothing entered, so")).to_be_visible()


def test_the_slider_asks_again(page, served, agent, space):
    agent.put(space, id="rule", source="state", text="Never drop a table.", pin=True, scope={"user": "ana"})
    visit(page, served, "playground", space=space)
    page.get_by_label("Query").fill("Migrate the orders.")
    page.get_by_label("Scope").fill("ana")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("label=value")
    page.get_by_label("Scope").fill("user=ana")
    page.keyboard.press("Enter")
    expect(page.get_by_text("of 512 tokens")).to_be_visible()
    page.get_by_role("slider").press("ArrowRight")
    expect(page.get_by_text("of 609 tokens")).to_be_visible()
    page.get_by_role("slider").press("Home")
    expect(page.get_by_role("alert")).to_contain_text("pins exceed budget")


def test_approving_and_rejecting(page, served, agent, space):
    hold(agent, space, "good", "Take a snapshot first.")
    hold(agent, space, "bad", "Skip the tests.")
    visit(page, served, "reviews", space=space)
    for id, button, result in (("good", "Approve", "Approved"), ("bad", "Reject", "Rejected")):
        page.get_by_role("article", name=id).get_by_role("button", name=button).press("Enter")
        expect(page.get_by_role("article", name=id)).to_contain_text(result)
    assert [agent.history(space, id).verdicts[-1].decision for id in ("good", "bad")] == ["graduated", "discarded"]
    page.get_by_role("button", name="Refresh").click()
    expect(page.get_by_text("Nothing awaits a review")).to_be_visible()


def test_the_stale_rate_and_lag(page, served, agent, space, monkeypatch):
    for id in "abcd":
        agent.put(space, id=id, source="memory", text=f"Fact {id}.")
    agent.admit(space, "?", 200, pin=list("abcd"))
    agent.wait(space, [agent.revoke(space, "a")])
    visit(page, served, "funnel", space=space)
    expect(page.get_by_role("group", name="Stale rate")).to_contain_text("25%")
    roles = {"source": RoleStatus(lag=1200, workers=0), "table": RoleStatus(lag=34, workers=1)}
    status = PipelineStatus(roles=roles, partitions=[PartitionStatus(partition=0, ready=False, behind=5)])
    monkeypatch.setattr(served.backend, "status", lambda: status)
    page.get_by_role("link", name="Pipeline").click()
    expect(page.get_by_role("group", name="Lag")).to_contain_text("1,234")
    expect(page.get_by_role("row", name="source")).to_contain_text("no worker")


def test_stored_text_stays_text_in_every_view(page, served, agent, space):
    space += MARKUP
    agent.put(space, id=MARKUP, source="memory", text=MARKUP, producer=MARKUP, scope={MARKUP: MARKUP})
    agent.admit(space, MARKUP, 200, id=MARKUP, pin=[MARKUP], scope={MARKUP: MARKUP})
    agent.wait(space, [agent.put(space, id=MARKUP, source="memory", text=MARKUP)])
    hold(agent, space, "held", MARKUP)
    views = {
        "bundles": ".seen",
        "history": "pre",
        "reviews": "pre",
        "funnel": "td a",
        "pipeline": "dd",
        "candidates": ".preview",
    }
    agent.admit(space, MARKUP, 200, scope={"task": MARKUP, MARKUP: MARKUP}, pin=[MARKUP])
    for view, place in (views | {"tasks": ".preview"}).items():
        visit(page, served, view, space=space, candidate=MARKUP, task=MARKUP)
        expect(page).to_have_title(f"{view.title()} · Forebay")
        expect(page.locator(f"main {place}", has_text=MARKUP).first).to_contain_text(MARKUP)
        assert page.locator("main img, main b").count() == 0
    assert "default-src 'none'" in served.get("/").headers["Content-Security-Policy"]


def test_themes_and_a_narrow_window(page, served):
    def is_dark():
        return (
            int(re.findall(r"\d+", page.locator("body").evaluate("b => getComputedStyle(b).backgroundColor"))[0]) < 99
        )

    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 390, "height": 800})
    visit(page, served, "playground")
    assert is_dark()
    page.get_by_role("button", name="Light").click()
    page.reload()
    expect(page.get_by_role("button", name="Dark")).to_be_visible()
    assert not is_dark() and page.locator("html").evaluate("root => root.scrollWidth") == 390


def test_an_operator_can_revoke_a_note(page, served, agent, space):
    Notebook(agent, space, {"user": "ana"}).remember(Note("The staging host is heron-4."))
    visit(page, served, "candidates", space=space, source="memory")
    page.get_by_role("link", name="note-").click()
    page.get_by_role("button", name="Revoke this memory").click()
    expect(page.get_by_role("button", name="Revoke this memory")).to_have_count(0)
    assert agent.candidates(space, state="current").total == 0
