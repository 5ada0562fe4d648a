"""`forebay grant`."""

from typing import Annotated

from typer import Argument, BadParameter, Option

from forebay.cli.applying import applied
from forebay.cli.options import Json, Space, Url, live_address, live_client
from forebay.terminal.output import emit, one_line, say, show


def command(
    space: Space,
    shared: Annotated[list[str] | None, Argument(metavar="[SHARED]...", help="The shared spaces.")] = None,
    none: Annotated[bool, Option("--none", help="Withdraw the grant.")] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Set the shared spaces that a space draws on. The list replaces the one that it had."""
    names = shared or []
    if bool(names) == none:
        raise BadParameter("name the shared spaces, or give --none")
    with live_client(live_address(url)) as client:
        outcome = applied(client, space, receipt := client.grant(space, names))
    if outcome.warning:
        say(f"warning: {outcome.warning.code}: {outcome.warning.message}")
    if as_json:
        emit({"space": space, "shared": names, "receipt": receipt, "status": outcome.status})
    else:
        show(f"{one_line(space)} draws on {', '.join(map(one_line, names)) or 'no shared space'}.")
