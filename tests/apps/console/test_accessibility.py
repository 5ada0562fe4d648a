"""Every view has WCAG AA contrast in both themes, and fits a phone."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from support.console import FACT, QUERY, hold, visit

CONTRAST = {"runOnly": ["color-contrast", "link-in-text-block"]}


@pytest.mark.parametrize(("theme", "width"), [("light", 360), ("dark", 1280)])
def test_contrast_and_width(page, served, agent, space, theme, width):
    for source in ("memory", "retrieval", "file", "tool", "state"):
        agent.put(space, id=source * 8, source=source, text=f"{FACT} So says the {source}.")
    agent.put(space, id="old", source="memory", text="Old.", expires_at="2020-01-01")
    agent.admit(space, QUERY, 500, scope={"task": "long"}, pin=[source * 8 for source in ("memory", "file", "tool")])
    hold(agent, space, "held", "Be\u200b polite.", supersedes=["old"])
    page.emulate_media(color_scheme=theme)
    page.set_viewport_size({"width": width, "height": 800})
    views = {
        "bundles": ".seen mark",
        "playground": ".seen mark",
        "tasks": ".chart",
        "candidates": "td",
        "history": "pre",
        "reviews": "mark",
        "funnel": "td",
        "pipeline": ".tiles",
    }
    for view, drawn in views.items():
        visit(page, served, view, space=space, query=QUERY, task="long", candidate="memory" * 8)
        expect(page).to_have_title(f"{view.title()} · Forebay")
        expect(page.locator(drawn).first).to_be_visible()
        results = Axe().run(page, options=CONTRAST)
        assert not results.violations_count, results.generate_report()
        sideways = "all => all.filter(each => each.scrollWidth > each.clientWidth).map(each => each.className)"
        assert (view, page.locator("html, .scroll").evaluate_all(sideways)) == (view, [])
