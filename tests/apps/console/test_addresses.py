"""Everything in the console has a link, and Back returns to it."""

from playwright.sync_api import expect

from support.console import FACT, QUERY, rows, visit


def test_a_link_opens_an_older_answer_of_a_reused_id(page, served, agent, space):
    agent.put(space, id="db", source="memory", text=FACT)
    agent.admit(space, QUERY, 200, id="r")
    agent.admit(space, "Who feeds the cat?", 0, id="r")
    visit(page, served, "bundles", space=space)
    rows(page).filter(has_text=QUERY).click()
    page.reload()
    article = page.get_by_role("article")
    expect(article.get_by_text(QUERY)).to_be_visible()
    article.locator("summary", has_text="admitted").click()
    expect(article.get_by_text("Admitted in the full form")).to_be_visible()
    rows(page).first.click()
    expect(article.get_by_text("Who feeds the cat?")).to_be_visible()
    page.go_back()
    expect(article.get_by_text(QUERY)).to_be_visible()


def test_bundles_are_newest_first_paged_and_searched(page, served, agent, space):
    for number in range(53):
        agent.admit(space, f"Question number {number}.", 10, scope={"user": f"u{number % 2}"})
    visit(page, served, "bundles", space=space)
    expect(rows(page).first).to_contain_text("number 52.")
    agent.admit(space, "The very latest.", 10)
    expect(rows(page).first).to_contain_text("The very latest.")
    expect(page.get_by_text("50 of 54")).to_be_visible()
    page.get_by_role("link", name="Older").click()
    expect(rows(page)).to_contain_text([f"number {number}." for number in (3, 2, 1, 0)])
    expect(page.get_by_text("live", exact=True)).to_have_count(0)
    page.get_by_text("More filters").click()
    page.get_by_label("Scope").fill("user=u1 ")
    page.get_by_label("Question or request id").fill("NUMBER 51. ")
    page.keyboard.press("Enter")
    page.reload()
    expect(rows(page)).to_contain_text(["number 51."])
    expect(page.get_by_text("1 of 1")).to_be_visible()


def test_candidates_are_searched_and_back_keeps_the_search(page, served, agent, space):
    agent.publish_many(
        {"type": "put", "space": space, "id": f"n{n}", "source": "memory", "text": "Tea."} for n in range(60)
    )
    agent.wait(space, [agent.put(space, id="db", source="memory", text=FACT)])
    visit(page, served, "candidates")
    page.get_by_label("Filter by space").fill(f"{space} ")
    page.keyboard.press("Enter")
    expect(page.get_by_text("50 of 61")).to_be_visible()
    page.get_by_label("Text or id").fill("postgresql")
    page.keyboard.press("Enter")
    expect(page.get_by_text("1 of 1")).to_be_visible()
    page.get_by_role("link", name="db", exact=True).click()
    expect(page.get_by_role("group", name="Version 1")).to_contain_text("current")
    page.go_back()
    expect(page.get_by_label("Text or id")).to_have_value("postgresql")
    expect(page.get_by_role("row", name="db")).to_contain_text(FACT)


def test_the_playground_keeps_its_question_and_reads_scopes_as_printed(page, served, agent, space):
    agent.put(space, id="anas", source="memory", text=FACT, scope={"user": "ana", "task": "t1"})
    agent.wait(space)
    visit(page, served, "playground", space=space)
    page.get_by_label("Query").fill(QUERY)
    page.get_by_label("Scope").fill("user=ana, user=bo task=t1")
    page.keyboard.press("Enter")
    expect(page.get_by_text("user=ana|bo task=t1")).to_be_visible()
    page.locator("summary", has_text="anas").click()
    page.get_by_role("link", name="History of this candidate").click()
    expect(page.get_by_role("heading", name="History")).to_be_visible()
    page.go_back()
    expect(page.get_by_label("Query")).to_have_value(QUERY)
    expect(page.get_by_role("region", name="What the model saw")).to_contain_text(FACT)
    (asked,) = agent.requests(space).items
    assert asked.scope == {"user": ("ana", "bo"), "task": "t1"} and asked.continuity is None
