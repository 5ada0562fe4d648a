"""Pages of spaces, candidates and past requests.

A cursor holds the last row's sort key, so new rows never shift or repeat a later page.
"""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from heapq import nsmallest
from typing import Any, TypeVar

import orjson

from forebay.core.audit.replay import Archive
from forebay.core.row import squashed, time_of
from forebay.core.scopes import TASK, carries, values
from forebay.schemas.bundle import Section
from forebay.schemas.errors import InvalidRecord
from forebay.schemas.events import Feedback
from forebay.schemas.fields import from_micros, micros
from forebay.schemas.ledger import Answer, Entry
from forebay.schemas.listings import CandidatePage, PastRequest, RequestPage, SpacePage, StoredCandidate
from forebay.schemas.queries import ReplayOrder, RequestSearch, Search
from forebay.schemas.usage import Usage

_PREVIEW_CHARS = 200
T = TypeVar("T")
SortKey = tuple[int, str, str]


def matches(search: str, *texts: str) -> bool:
    """Whether every word of the search occurs in one of the texts."""
    words = search.casefold().split()
    whole = "\n".join(texts).casefold() if words else ""
    return all(word in whole for word in words)


def space_page(names: Iterable[str], search: Search) -> SpacePage:
    found = {name for name in names if matches(search.search, name)}
    return SpacePage(**_page(found, lambda name: (0, name, ""), search))


def candidate_page(found: Iterable[StoredCandidate], search: Search) -> CandidatePage:
    def key(row: StoredCandidate) -> SortKey:
        return -time_of(row.candidate), row.space, f"{row.candidate.id} {row.candidate.version}"

    return CandidatePage(**_page(found, key, search))


def request_page(found: Iterable[PastRequest], search: Search) -> RequestPage:
    return RequestPage(**_page(found, lambda row: (-micros(row.time), row.space, row.answer), search))


def _page(found: Iterable[T], key: Callable[[T], SortKey], search: Search) -> dict[str, Any]:
    start = _read_cursor(search.cursor) if search.cursor else None
    rows = list(found)
    rest = [row for row in rows if start is None or key(row) > start]
    items = nsmallest(search.limit, rest, key)
    cursor = urlsafe_b64encode(orjson.dumps(key(items[-1]))).decode() if len(rest) > len(items) else None
    return {"items": items, "total": len(rows), "next": cursor}


def _read_cursor(cursor: str) -> SortKey:
    try:
        number, space, name = orjson.loads(urlsafe_b64decode(cursor))
        return int(number), str(space), str(name)
    except (ValueError, TypeError):
        raise InvalidRecord("`cursor`: it must be the `next` of an earlier page") from None


def preview(text: str) -> str:
    """The start of a text, on one line."""
    line = squashed(text[: 10 * _PREVIEW_CHARS])
    return line if len(line) <= _PREVIEW_CHARS else f"{line[: _PREVIEW_CHARS - 1]}…"


def is_wanted(query: RequestSearch | ReplayOrder, entry: Entry, answer: Answer) -> bool:
    return (
        query.request in (None, answer.request.id)
        and (query.since is None or entry.appended >= micros(query.since))
        and (query.until is None or entry.appended <= micros(query.until))
    )


def find_requests(archive: Archive, search: RequestSearch) -> Iterator[PastRequest]:
    reports = (entry.body for _, entry in archive.records if isinstance(entry.body, Feedback))
    usages = {report.request: report.usage for report in reports if report.usage}
    for entry, answer in archive.answers():
        request = answer.request
        if request.recall and request.recall.stored:
            continue  # A step call asked what is stored already, and no model saw the answer.
        if (
            is_wanted(search, entry, answer)
            and (search.task is None or search.task in values(request.scope, TASK))
            and carries(request.scope, search.scope)
            and matches(search.search, request.id, request.query)
        ):
            yield _summary(entry, answer, usages.get(request.id))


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
