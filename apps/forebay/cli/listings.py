"""The commands that list spaces, candidates and past requests, in pages."""

from typing import Annotated

from typer import Argument, Option

from forebay.cli.options import (
    AnySpace,
    Json,
    Labels,
    Since,
    Until,
    Url,
    format_scope,
    live_client,
    parse_period,
    parse_scope,
)
from forebay.schemas.listings import CandidatePage, PastRequest, RequestPage, SpacePage, StoredCandidate
from forebay.terminal.output import emit, moment, one_line, say, show, show_table, working
from forebay.terminal.records import describe_candidate

Words = Annotated[str, Argument(metavar="WORDS", help="Only what holds all of these words.", show_default=False)]
Limit = Annotated[int, Option(min=1, max=1000, metavar="N", help="The page size.")]
Cursor = Annotated[str | None, Option("--cursor", metavar="CURSOR", help="Go on from an earlier page.")]


def say_what_remains(page: SpacePage | CandidatePage | RequestPage) -> None:
    if page.next:
        say(f"These are {len(page.items):,} of {page.total:,}. For the next page, add --cursor {page.next}")
    elif not page.items:
        say("Nothing matches.")


def spaces(words: Words = "", limit: Limit = 50, cursor: Cursor = None, url: Url = None, as_json: Json = False) -> None:
    """List the spaces that have held a candidate, in alphabetical order."""
    with live_client(url) as client:
        page = client.spaces(search=words, cursor=cursor, limit=limit)
    for name in page.items:
        emit({"space": name}) if as_json else show(one_line(name))
    say_what_remains(page)


def candidates(
    words: Words = "",
    space: AnySpace = None,
    scope: Labels = None,
    id: Annotated[str | None, Option("--id", metavar="ID", help="Show this one candidate in full.")] = None,
    source: Annotated[str | None, Option("--source", metavar="SOURCE", help="Only this source.")] = None,
    state: Annotated[
        str | None, Option("--state", metavar="STATE", help="Only this state, such as current, held or discarded.")
    ] = None,
    shared: Annotated[bool, Option("--shared", help="Also search the spaces that --space draws on.")] = False,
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
            space,
            scope=parse_scope(scope),
            search=words,
            source=source,
            state=state,
            shared=shared,
            cursor=cursor,
            limit=limit,
        )
    if as_json:
        for stored in page.items:
            emit(stored)
    elif page.items:
        show_table(["TIME", "SPACE", "ID", "SOURCE", "STATE", "SCOPE", "TEXT"], map(_candidate_row, page.items))
    say_what_remains(page)


def _candidate_row(stored: StoredCandidate) -> list[str]:
    candidate = stored.candidate
    time, scope = moment(candidate.time) if candidate.time else "", format_scope(candidate.scope)
    return [time, stored.space, candidate.id, candidate.source, stored.state, scope, one_line(candidate.text, 60)]


def _show_one(stored: StoredCandidate) -> None:
    candidate = stored.candidate
    successor = f" by {stored.successor}" if stored.state == "superseded" else ""
    said = f", said {moment(candidate.time)}" if candidate.time else ""
    title = one_line(f"{candidate.id} v{candidate.version} in {stored.space}{said}: {stored.state}{successor}")
    show(describe_candidate(candidate, [title, f"  scope: {format_scope(candidate.scope)}"]))


def requests(
    words: Words = "",
    space: AnySpace = None,
    scope: Labels = None,
    task: Annotated[str | None, Option("--task", metavar="TASK", help="Only requests of this task.")] = None,
    request: Annotated[str | None, Option(metavar="ID", help="Only the answers to this request id.")] = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 50,
    cursor: Cursor = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Find past requests, newest first. `forebay why REQUEST --answer ANSWER` explains one."""
    start, end = parse_period(since, until)
    with live_client(url) as client, working("reading the ledger"):
        page = client.requests(
            space,
            scope=parse_scope(scope),
            task=task,
            request=request,
            since=start,
            until=end,
            search=words,
            cursor=cursor,
            limit=limit,
        )
    if as_json:
        for past in page.items:
            emit(past)
    elif page.items:
        show_table(["TIME", "SPACE", "REQUEST", "ANSWER", "SCOPE", "TOKENS", "QUERY"], map(_request_row, page.items))
    say_what_remains(page)


def _request_row(past: PastRequest) -> list[str]:
    size = past.error.code if past.error else f"{past.tokens:,}/{past.budget:,}"
    query = "(erased)" if past.erased else one_line(past.query, 60)
    return [moment(past.time), past.space, past.request, past.answer, format_scope(past.scope), size, query]
