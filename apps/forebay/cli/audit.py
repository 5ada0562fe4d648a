"""The commands that list what is stored, and explain what the pipeline did."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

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
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Refused
from forebay.schemas.listings import CandidatePage, PastRequest, RequestPage, SpacePage, StoredCandidate
from forebay.schemas.reports import Change, Explanation, Happening, Replayed, Stages, Story, Version
from forebay.terminal.output import FAILED, counted, emit, moment, one_line, progress, say, show, show_table, working
from forebay.terminal.records import describe_candidate

_STAGES = ("remembered", "shortlisted", "admitted", "used", "helpful")
_MEANINGS = {
    "different": "DIFFERENT from the bundle that was sent",
    "erased": "cannot be reproduced: content was erased",
    "aged_out": "cannot be reproduced: content has aged out",
    "failed": "could not be asked again",
}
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


def why(
    request: Annotated[str, Argument(metavar="REQUEST", help="The id of a past request or watch.")],
    candidate: Annotated[str | None, Argument(metavar="CANDIDATE", help="Any candidate's id.")] = None,
    space: AnySpace = None,
    answer: Annotated[
        str | None, Option(metavar="ID", help="Which answer, from `forebay requests`. By default, the latest.")
    ] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Tell what became of a request's candidates. Name one for its signals, what outbid it, and the budget it needs."""
    with live_client(url) as client, working("reading the ledger"):
        explanation = client.why(space, request, candidate, answer)
    if as_json:
        emit(explanation)
        return
    _show_request(explanation)
    if candidate is not None:
        _show_story(explanation.stories[0])
    elif explanation.stories:
        rows = [(s.id, s.source, f"{s.score:.3f}", _fate(s)) for s in explanation.stories]
        show_table(["CANDIDATE", "SOURCE", "SCORE", "RESULT"], rows)
    else:
        show("Its bundle lists no candidate.")


def _show_request(told: Explanation) -> None:
    show(one_line(f"Request {told.request} in {told.space}, at {moment(told.at)}"))
    show(f"  answer  {one_line(told.answer or '')}")
    show(f"  query   {one_line(told.query, 200)}")
    show(f"  scope   {format_scope(told.scope)}")
    show(f"  tokens  {told.tokens:,} of {told.budget:,}")
    show(f"  policy  {one_line(told.policy.name)}, version {told.policy.version}, floor {told.floor:g}")
    if told.error:
        show(f"  error   {told.error.code}: {one_line(told.error.message)}")
    if told.reproduction != "identical":
        show(f"The bundle cannot be reproduced ({told.reproduction}); what follows is from what remains.")
    show()


def _fate(story: Story) -> str:
    return f"admitted ({story.form})" if story.admitted else story.reason or "not admitted"


def _show_story(story: Story) -> None:
    show(one_line(f"{story.id} ({story.source}, score {story.score:.3f})"))
    show(one_line(story.summary))
    if story.outbid_by:
        show(f"Outbid by: {one_line(', '.join(story.outbid_by))}")
    weighed = sorted(story.signals.items(), key=lambda pair: -abs(pair[1].contribution))
    if rows := [(name, f"{s.value:.3f}", f"{s.contribution:+.3f}") for name, s in weighed if round(s.contribution, 3)]:
        show()
        show_table(["SIGNAL", "VALUE", "LOG-ODDS"], rows)
    if story.adjustments:
        show()
        show_table(["THEN ADJUSTED BY", "TO"], [(cause, f"{score:.3f}") for cause, score in story.adjustments])


def history(
    candidate: Annotated[str, Argument(metavar="CANDIDATE", help="Its id.")],
    space: AnySpace = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """List a candidate's versions, what withdrew it, its verdicts and the bundles that carried it, oldest first."""
    with live_client(url) as client, working("reading the ledger"):
        life = client.history(space, candidate)
    if as_json:
        emit(life)
        return
    rows = [
        *(
            (v.appended, "put", f"v{v.candidate.version} {_standing(v)}: {one_line(v.candidate.text, 80)}")
            for v in life.versions
        ),
        *((h.time, h.what, _cause(h)) for h in life.happenings),
        *((v.time, v.decision, f"v{v.version} of task {v.task}: {v.reason}") for v in life.verdicts),
        *(
            (b.time, "admitted", f"v{b.version} {b.form}, {b.status}, to {b.request}, scope {format_scope(b.scope)}")
            for b in life.bundles
        ),
    ]
    totals = f"{counted(len(life.versions), 'version')}, carried by {counted(len(life.bundles), 'bundle')}"
    show(one_line(f"{life.id} in {life.space}: {totals}") + "\n")
    show_table(["TIME", "EVENT", "DETAIL"], [(moment(time), *rest) for time, *rest in sorted(rows, key=lambda r: r[0])])


def _standing(version: Version) -> str:
    return f"{version.outcome}, now {version.state}" if version.state else version.outcome


def _cause(happening: Happening) -> str:
    return (f"by {happening.by}" if happening.by else "") + ("" if happening.in_force else " (not in force now)")


def funnel(
    space: AnySpace = None,
    top: Annotated[int, Option(min=0, metavar="N", help="How many candidates to list; --json has them all.")] = 10,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Count what was remembered, shortlisted, admitted, used and helpful, by source and by candidate.

    STALE is the share of admissions whose item was later superseded or revoked.
    """
    with live_client(url) as client, working("reading the ledger"):
        funnels = client.funnel(space)
    if not funnels and space is not None:
        raise Refused(ErrorCode.NOT_FOUND, f"the ledger has no space {space!r}")
    if not funnels:
        say("The ledger has no space yet.")
    for funnel in funnels:
        if as_json:
            emit(funnel)
            continue
        show(f"{one_line(funnel.space)}: {counted(funnel.bundles, 'bundle')}\n")
        _show_stages("SOURCE", [*funnel.sources.items(), ("total", funnel.total)])
        if top and funnel.candidates:
            _show_stages("CANDIDATE", islice(funnel.candidates.items(), top))


def _show_stages(title: str, counts: Iterable[tuple[str, Stages]]) -> None:
    rows = [(name, *(f"{getattr(s, stage):,}" for stage in _STAGES), f"{s.stale_share:.1%}") for name, s in counts]
    show_table([title, *map(str.upper, _STAGES), "STALE"], rows)
    show()


def replay(
    verify: Annotated[bool, Option("--verify", help="Exit 0 only if every bundle comes out byte for byte.")] = False,
    policy: Annotated[Path | None, Option(metavar="FILE", help="Show what this policy would have changed.")] = None,
    space: AnySpace = None,
    request: Annotated[str | None, Option(metavar="ID", help="Only this request.")] = None,
    since: Since = None,
    until: Until = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Ask past requests again, of the tables as they then stood. Live tables and consumer groups are not touched."""
    if not verify and policy is None:
        raise BadParameter("give --verify, --policy FILE, or both")
    results: Counter[str] = Counter()
    changes: Counter[str] = Counter()
    warnings: set[str] = set()
    with live_client(url) as client, progress("requests") as report:
        with working("reading the ledger"):
            outcomes = client.replay(space, request, *parse_period(since, until), policy)
            replayed = next(outcomes, None)
        while replayed is not None:
            results[replayed.result] += 1
            changes.update(_tally(replayed.change) if replayed.change else {})
            warnings.update([replayed.warning] if replayed.warning else [])
            report(results.total(), None)
            emit(replayed) if as_json else _show_replayed(replayed)
            replayed = next(outcomes, None)
    if not results and (space is not None or request is not None):
        raise Refused(ErrorCode.NOT_FOUND, "no request within the replay window matches, so nothing was replayed")
    if as_json:
        total = {"type": "total", "requests": results.total(), "results": dict(results)}
        emit(total | ({"change": dict(changes)} if policy else {}))
    else:
        _show_total(results, changes)
    for warning in sorted(warnings):
        say(f"forebay: warning: {warning}")
    if results["failed"] or (verify and results["identical"] < results.total()):
        raise Exit(FAILED)


def _differs(change: Change) -> bool:
    return change.is_any or change.tokens_before != change.tokens_after


def _tally(change: Change) -> dict[str, int]:
    return {
        "compared": 1,
        "differing": int(_differs(change)),
        "entered": len(change.entered),
        "left": len(change.left),
        "changed": len(change.changed),
        "tokens_before": change.tokens_before,
        "tokens_after": change.tokens_after,
        "errors_before": int(change.error_before is not None),
        "errors_after": int(change.error_after is not None),
    }


def _show_replayed(replayed: Replayed) -> None:
    """Only what is worth a look."""
    name = f"{moment(replayed.time)} {replayed.space} {replayed.request}"
    if replayed.result != "identical":
        show(one_line(f"{name}: {_MEANINGS[replayed.result]}" + (f" ({replayed.note})" if replayed.note else "")))
    if (change := replayed.change) and _differs(change):
        show(one_line(f"{name}: {change.tokens_before:,} -> {change.tokens_after:,} tokens"))
        for how, ids in (("entered", change.entered), ("left", change.left), ("changed", change.changed)):
            if ids:
                show(f"  {how:<9}{one_line(', '.join(ids))}")
        if change.error_before != change.error_after:
            show(f"  error    {change.error_before or 'none'} -> {change.error_after or 'none'}")


def _show_total(results: Counter[str], changes: Counter[str]) -> None:
    if not results:
        show("There was no request to replay.")
        return
    parts = ", ".join(f"{count:,} {result.replace('_', ' ')}" for result, count in results.most_common())
    show(f"Replayed {counted(results.total(), 'bundle')}: {parts}.")
    if changes:
        show(f"The policy would have changed {changes['differing']:,} of {changes['compared']:,}.")
        show(f"  items    {changes['entered']:,} entered, {changes['left']:,} left, {changes['changed']:,} changed")
        show(f"  tokens   {changes['tokens_before']:,} -> {changes['tokens_after']:,}")
        show(f"  errors   {changes['errors_before']:,} -> {changes['errors_after']:,}")
