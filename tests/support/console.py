"""Steps that the console's tests share."""

from urllib.parse import urlencode

QUERY = "Which database does the event store run on?"
FACT = "The event store runs on the PostgreSQL database."


def visit(page, served, view, **parameters):
    page.goto(f"{served.url}/#{view}?{urlencode(parameters)}")


def hold(agent, space, id, text, **fields):
    agent.put(
        space, id=id, source="state", kind="instruction", text=text, retain=True, **{"scope": {"task": "t"}, **fields}
    )
    agent.wait(space, [agent.end_task(space, "t")])


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def rows(page):
    """The list of bundles."""
    return page.get_by_role("list", name="Bundles, newest first").get_by_role("link")
