"""Finds answered requests in a space's ledger records, and summarises each for a listing."""

from collections import Counter
from collections.abc import Iterator

from forebay.core.audit.paging import matches
from forebay.core.audit.replay import Archive
from forebay.core.row import squashed
from forebay.core.scopes import TASK, carries, values
from forebay.schemas.bundle import Section
from forebay.schemas.events import Feedback
from forebay.schemas.fields import from_micros, micros
from forebay.schemas.ledger import Answer, Entry
from forebay.schemas.listings import PastRequest, RequestSearch
from forebay.schemas.usage import Usage

_PREVIEW_CHARS = 200


def preview(text: str) -> str:
    """The start of a text, on one line."""
    line = squashed(text[: 10 * _PREVIEW_CHARS])
    return line if len(line) <= _PREVIEW_CHARS else f"{line[: _PREVIEW_CHARS - 1]}…"


def find_requests(archive: Archive, search: RequestSearch) -> Iterator[PastRequest]:
    reports = (entry.body for _, entry in archive.records if isinstance(entry.body, Feedback))
    usages = {report.request: report.usage for report in reports if report.usage}
    for entry, answer in archive.answers():
        request = answer.request
        if request.recall and request.recall.stored:
            continue  # A step call asked what is stored already, and no model saw the answer.
        if (
            search.request in (None, request.id)
            and (search.task is None or search.task in values(request.scope, TASK))
            and (search.since is None or entry.appended >= micros(search.since))
            and (search.until is None or entry.appended <= micros(search.until))
            and carries(request.scope, search.scope)
            and matches(search.search, request.id, request.query)
        ):
            yield _summary(entry, answer, usages.get(request.id))


def find_answer(archive: Archive, request: str, answer: str | None) -> tuple[Entry, Answer] | None:
    """The request's latest answer, or the one that has `answer` as its id or as its bundle's hash."""
    for entry, body in reversed(archive.answers()):
        if body.request.id == request and answer in (None, entry.event_id, body.bundle_hash):
            return entry, body
    return None


def describe_answer(request: str, answer: str | None) -> str:
    """What `find_answer` looked for, for the message that says that it is not there."""
    return f"request {request!r}{f' with the answer {answer!r}' if answer else ''} within the replay window"


def _summary(entry: Entry, answer: Answer, usage: Usage | None) -> PastRequest:
    request = answer.request
    return PastRequest(
        space=entry.space,
        request=request.id,
        answer=entry.event_id,
        time=from_micros(entry.appended),
        query=preview(request.query),
        scope=request.scope,
        format=request.format,
        tokenizer=request.tokenizer,
        reader=request.reader,
        budget=request.ceiling,
        tokens=answer.tokens,
        shares=answer.shares or _item_shares(answer),
        continuity=answer.continuity,
        usage=usage,
        is_recall=request.recall is not None,
        admitted=len(answer.items),
        passed_over=len(answer.shortlisted),
        hash=answer.bundle_hash,
        error=answer.error,
        watch=answer.watch.sequence if answer.watch else None,
        erased=answer.erased,
    )


def _item_shares(answer: Answer) -> dict[Section, int]:
    """Older ledgers hold no shares, so these are the items' own tokens, without their labels."""
    shares: Counter[Section] = Counter()
    for item in answer.items:
        shares[item.section] += item.tokens
    return dict(shares)
