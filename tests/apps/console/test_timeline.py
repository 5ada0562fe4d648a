"""A task's timeline shows what its bundles reported."""

from playwright.sync_api import expect

from support.console import FACT, QUERY, visit


def test_each_step_has_its_tokens_and_each_break_its_cause(page, served, agent, space):
    def step(**fields):
        return agent.admit(space, QUERY, 2000, scope={"task": "t1"}, format="openai-chat", **fields)

    agent.put(space, id="db", source="memory", text=FACT)
    messages, bundles = [{"role": "system", "content": "Be brief."}], []
    for number, role in enumerate(("user", "assistant", "user")):
        messages.append({"role": role, "content": f"Turn {number}: {QUERY}"})
        agent.publish_messages(space, "t1", messages)
        bundles.append(step())
    step(continuity="off", id="trial")
    visit(page, served, "tasks", space=space)
    page.get_by_role("link", name="t1").click()
    expect(page.get_by_role("group", name="Steps")).to_contain_text("Steps3")
    agent.revoke(space, "db")
    bundles.append(step())
    assert bundles[2].continuity.reused > 0
    for number, bundle in enumerate(bundles, 1):
        reused = bundle.continuity.reused
        figures = page.get_by_role("row", name=f"Step {number}").locator(".number")
        expect(figures).to_have_text([str(bundle.tokens), str(reused), str(bundle.tokens - reused)])
    page.reload()
    expect(page.get_by_role("row", name="Step 4")).to_contain_text("break: withdrawn Something shown was revoked")
    expect(page.get_by_role("row", name="trial")).to_be_visible()
    columns = page.get_by_role("group", name="Tokens by source").get_by_role("link")
    heights = [sum(part.bounding_box()["height"] for part in column.locator("span").all()) for column in columns.all()]
    tallest = max(bundle.tokens for bundle in bundles)
    assert [round(height / max(heights) * tallest) for height in heights] == [bundle.tokens for bundle in bundles]
    columns.nth(2).click()
    expect(page.get_by_text(f"Step 3 of its task reuses {bundles[2].continuity.reused} tokens")).to_be_visible()
    expect(page.get_by_role("region", name="What the model saw")).to_contain_text(FACT)
    expect(page.get_by_text("This is not the bundle that was sent")).to_have_count(0)


def test_the_providers_cached_tokens_and_cost_stand_beside_forebays_count(page, served, agent, space):
    usages = [
        {"input_tokens": 400, "cached_tokens": 0, "cost": 0.01, "cost_without": 0.008},
        {"input_tokens": 600, "cached_tokens": 350},
        None,
    ]
    for usage in usages:
        step = agent.step(space, "t1", {"messages": [{"role": "user", "content": QUERY}]}, 2000)
        agent.feedback(space, step.bundle.request, usage=usage)
    agent.wait(space)
    visit(page, served, "tasks", space=space, task="t1")
    expect(page.get_by_role("group", name="Provider's cache")).to_contain_text("35%")
    expect(page.get_by_role("group", name="Cost")).to_contain_text("$0.0100stated or at list price, for 1 of 3 steps")
    expect(page.get_by_role("group", name="Without Forebay")).to_contain_text("$0.0080estimated: a loss of $0.0020")
    expect(page.get_by_role("row", name="Step 2").locator(".number")).to_contain_text(["600", "350"])
    expect(page.get_by_role("group", name="Would save")).to_have_count(0)
