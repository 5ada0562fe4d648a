"""`forebay mcp`."""

from typing import Annotated

import typer

from forebay.cli.options import Labels, Url, live_address, parse_scope
from forebay.schemas.errors import SetupError
from forebay.schemas.limits import MAX_BUDGET
from forebay.terminal.output import say


def command(
    space: Annotated[str, typer.Option(metavar="SPACE", help="The one space that the model works in.")],
    url: Url = None,
    scope: Labels = None,
    budget: Annotated[int, typer.Option(min=0, max=MAX_BUDGET, help="The most tokens in a bundle.")] = 2000,
    allow_memory: Annotated[
        bool, typer.Option("--allow-memory", help="Add `remember` and `forget`, which change memory at once.")
    ] = False,
) -> None:
    """Serve publish, admit, explain and end_task over MCP on stdio. With no pipeline to find, all runs in process."""
    labels = parse_scope(scope)

    from forebay.client import connect
    from forebay.integrations.mcp import McpSession, create_server

    try:
        address = live_address(url)
    except SetupError:
        address = None
        say("forebay: no pipeline was named or found, so all runs in this process and nothing outlives it")
    with connect(address) as client:
        mcp_session = McpSession(client, space, labels, budget)
        try:
            create_server(mcp_session, allow_memory).run("stdio")
        finally:
            mcp_session.leave()
