"""The console offers a token only what it may open, and keeps nothing after it."""

import pytest
from playwright.sync_api import expect

from forebay.gateway.tokens import Keyring
from support.console import FACT, QUERY, rows, sign_in, visit
from support.gateway import serving

GRANTS = {
    "root": {"role": "operator", "spaces": ["*"]},
    "ana": {"role": "reader", "spaces": ["acme"], "scope": {"user": "ana"}},
}


@pytest.fixture
def guarded():
    with serving(grants=GRANTS) as gateway, gateway.client("root") as root:
        root.put("secret-project", id="plan", source="memory", text="A plan.")
        root.put("acme", id="db", source="memory", text=FACT, scope={"user": "ana"})
        root.admit("acme", QUERY, 200, scope={"user": "ana"})
        root.admit("acme", "Bo's question.", 200, scope={"user": "bo"})
        yield gateway


def test_the_next_user_is_offered_only_their_own(page, guarded):
    visit(page, guarded, "candidates", space="secret-project")
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("does not know that token")
    sign_in(page, "root")
    expect(page.get_by_text("A plan.")).to_be_visible()
    page.get_by_label("Filter by space").focus()
    expect(page.locator("#spaces option")).to_have_text(["acme", "secret-project"])
    page.get_by_role("button", name="Sign out").click()
    assert "secret-project" not in page.content() + page.url
    page.reload()
    sign_in(page, "ana")
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(
        ["Bundles", "Tasks", "Candidates", "Playground"]
    )
    expect(rows(page)).to_contain_text([QUERY])
    expect(page.get_by_role("region", name="What the model saw")).to_contain_text(FACT)
    assert "Bo's question." not in page.content()
    visit(page, guarded, "reviews")
    expect(page.get_by_role("alert")).to_contain_text("may not open Reviews")


def test_a_link_with_a_token_signs_in_and_loses_the_token(page, guarded):
    visit(page, guarded, "candidates", space="secret-project", token="root")
    expect(page.get_by_text("A plan.")).to_be_visible()
    assert page.url.endswith("#candidates?space=secret-project")


def test_a_rotated_token_is_signed_out(page, guarded):
    visit(page, guarded, "candidates")
    sign_in(page, "root")
    expect(page.get_by_text("A plan.")).to_be_visible()
    guarded.gateway.keyring = Keyring([])
    expect(page.get_by_label("Token")).to_be_visible()
    assert "A plan." not in page.content()
