"""`forebay export`."""

from typing import Annotated

from typer import Option

from forebay.cli.options import Space, Url, live_client
from forebay.terminal.output import counted, emit, progress, say, working


def command(
    space: Space,
    with_erasures: Annotated[
        bool, Option("--with-erasures", help="Include past erasures. Published, they erase in the target space too.")
    ] = False,
    url: Url = None,
    as_json: Annotated[bool, Option("--json", help="Changes nothing: an export is always JSON.")] = False,
) -> None:
    """Write a space to stdout, as events that `forebay publish` reads back."""
    count, shared = 0, list[str]()
    with live_client(url) as client, progress("events") as report:
        with working("reading the ledger"):
            events = client.export(space, with_erasures)
        for count, event in enumerate(events, 1):
            emit(event)
            report(count, None)
            shared = event["shared"] if event["type"] == "grant" else shared
    say(f"Exported {counted(count, 'event')}.")
    if shared:
        say(f"They include its grant of {', '.join(map(repr, shared))}, but not the content of those spaces.")
