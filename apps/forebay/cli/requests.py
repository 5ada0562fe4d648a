"""`forebay requests`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from forebay.cli.options import AnySpace, Json, Labels, Url, format_scope, live_client, parse_scope
from forebay.cli.paging import Cursor, Limit, Words, say_what_remains
from forebay.terminal.output import emit, moment, one_line, show_table, working

if TYPE_CHECKING:
    from forebay.schemas.listings import PastRequest


def command(
    words: Words = "",
    space: AnySpace = None,
    scope: Labels = None,
    task: Annotated[str | None, Option("--task", metavar="TASK", help="Only requests of this task.")] = None,
    request: Annotated[str | None, Option(metavar="ID", help="Only the answers to this request id.")] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="Only requests answered at or after this.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Only requests answered at or before this.")] = None,
    limit: Limit = 50,
    cursor: Cursor = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Find past requests, newest first. `forebay why REQUEST --answer ANSWER` explains one."""
    with live_client(url) as client, working("reading the ledger"):
        page = client.requests(
            space,
            scope=parse_scope(scope),
            task=task,
            request=request,
            since=since,
            until=until,
            search=words,
            cursor=cursor,
            limit=limit,
        )
    if as_json:
        for past in page.items:
            emit(past)
    elif page.items:
        show_table(["TIME", "SPACE", "REQUEST", "ANSWER", "SCOPE", "TOKENS", "QUERY"], map(_row, page.items))
    say_what_remains(page)


def _row(past: "PastRequest") -> list[str]:
    size = past.error.code if past.error else f"{past.tokens:,}/{past.budget:,}"
    query = "(erased)" if past.erased else one_line(past.query, 60)
    return [moment(past.time), past.space, past.request, past.answer, format_scope(past.scope), size, query]
