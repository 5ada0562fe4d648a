"""`forebay candidates`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from forebay.cli.options import AnySpace, Json, Labels, Url, format_scope, live_client, parse_scope
from forebay.cli.paging import Cursor, Limit, Words, say_what_remains
from forebay.terminal.output import emit, moment, one_line, show, show_table, working

if TYPE_CHECKING:
    from forebay.schemas.listings import StoredCandidate


def command(
    words: Words = "",
    space: AnySpace = None,
    scope: Labels = None,
    id: Annotated[str | None, Option("--id", metavar="ID", help="Show this one candidate in full.")] = None,
    source: Annotated[str | None, Option("--source", metavar="SOURCE", help="Only this source.")] = None,
    state: Annotated[
        str | None, Option("--state", metavar="STATE", help="Only this state, such as current, held or discarded.")
    ] = None,
    limit: Limit = 50,
    cursor: Cursor = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """List or search the stored candidates, newest first, or show one."""
    if id is not None:
        with live_client(url) as client, working("reading the ledger"):
            stored = client.candidate(space, id)
        emit(stored) if as_json else _show_one(stored)
        return
    with live_client(url) as client, working("reading the ledger"):
        page = client.candidates(
            space, scope=parse_scope(scope), search=words, source=source, state=state, cursor=cursor, limit=limit
        )
    if as_json:
        for stored in page.items:
            emit(stored)
    elif page.items:
        show_table(["TIME", "SPACE", "ID", "SOURCE", "STATE", "SCOPE", "TEXT"], map(_row, page.items))
    say_what_remains(page)


def _row(stored: "StoredCandidate") -> list[str]:
    candidate = stored.candidate
    time, scope = moment(candidate.time) if candidate.time else "", format_scope(candidate.scope)
    return [time, stored.space, candidate.id, candidate.source, stored.state, scope, one_line(candidate.text, 60)]


def _show_one(stored: "StoredCandidate") -> None:
    from forebay.terminal.candidates import describe_candidate

    candidate = stored.candidate
    successor = f" by {stored.successor}" if stored.state == "superseded" else ""
    said = f", said {moment(candidate.time)}" if candidate.time else ""
    title = one_line(f"{candidate.id} v{candidate.version} in {stored.space}{said}: {stored.state}{successor}")
    show(describe_candidate(candidate, [title, f"  scope: {format_scope(candidate.scope)}"]))
