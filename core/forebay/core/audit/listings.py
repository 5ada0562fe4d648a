"""Pages of spaces, candidates and past requests.

A cursor holds the last row's sort key, so new rows never shift or repeat a later page.
"""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import orjson

from forebay.core.answers import StoredSteps
from forebay.core.row import squashed, time_of
from forebay.core.scopes import TASK, carries, values
from forebay.core.tables.fold import Logged
from forebay.schemas.bundle import Section
from forebay.schemas.candidate import Candidate
from forebay.schemas.errors import InvalidRecord
from forebay.schemas.events import Feedback, Usage
from forebay.schemas.fields import from_micros, micros
from forebay.schemas.ledger import Answer, Entry
from forebay.schemas.listings import CandidatePage, PastRequest, RequestPage, SpacePage, StoredCandidate
from forebay.schemas.queries import ReplayOrder, RequestSearch, Search

_PREVIEW_CHARS = 200
T = TypeVar("T")
SortKey = tuple[int, str, str]
Answered = tuple[Entry, Answer]


def matches(search: str, *texts: str) -> bool:
    """Whether every word of the search occurs in one of the texts."""
    words = search.casefold().split()
    whole = "\n".join(texts).casefold() if words else ""
    return all(word in whole for word in words)


class SortedRows(Generic[T]):
    """Rows by their sort keys. They are first sorted when a page is asked for, and kept so from then on."""

    def __init__(self, rows: Iterable[tuple[SortKey, T]] = ()) -> None:
        self._rows = dict(rows)
        self._keys: list[SortKey] | None = None

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, key: SortKey, row: T) -> None:
        if self._keys is not None and key not in self._rows:
            insort(self._keys, key)
        self._rows[key] = row

    def discard(self, key: SortKey) -> None:
        if self._rows.pop(key, None) is not None and self._keys is not None:
            del self._keys[bisect_left(self._keys, key)]

    def page(self, search: Search) -> list[T]:
        """The rows of the search's page, and one more if there is a next page."""
        if self._keys is None:
            self._keys = sorted(self._rows)
        start = bisect_right(self._keys, _read_cursor(search.cursor)) if search.cursor else 0
        return [self._rows[key] for key in self._keys[start : start + search.limit + 1]]


def candidate_key(space: str, candidate: Candidate) -> SortKey:
    return -time_of(candidate), space, f"{candidate.id} {candidate.version}"


def space_page(names: Iterable[str], search: Search) -> SpacePage:
    found = {name for name in names if matches(search.search, name)}
    return SpacePage(**_page(found, lambda name: (0, name, ""), search, None))


def candidate_page(found: Iterable[StoredCandidate], search: Search, total: int | None = None) -> CandidatePage:
    """`found` is every match, or with a `total` at least those that the page needs. So too for `request_page`."""
    return CandidatePage(**_page(found, lambda row: candidate_key(row.space, row.candidate), search, total))


def request_page(found: Iterable[PastRequest], search: Search, total: int | None = None) -> RequestPage:
    return RequestPage(**_page(found, lambda row: (-micros(row.time), row.space, row.answer), search, total))


def _page(found: Iterable[T], key: Callable[[T], SortKey], search: Search, total: int | None) -> dict[str, Any]:
    rows = SortedRows((key(row), row) for row in found)
    items = rows.page(search)
    cursor = urlsafe_b64encode(orjson.dumps(key(items[-2]))).decode() if len(items) > search.limit else None
    return {"items": items[: search.limit], "total": len(rows) if total is None else total, "next": cursor}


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


class PastRequests:
    """One space's answers as they are stored, each once however often its request was delivered."""

    def __init__(self, records: Sequence[Logged]) -> None:
        self._answers: dict[str, Answered] = {}
        self._by_id: dict[str, list[Answered]] = {}
        self.steps = StoredSteps()
        self._usages: dict[str, Usage] = {}
        self._listed = SortedRows[Answered]()
        self.extend(records)

    def extend(self, records: Sequence[Logged]) -> None:
        for _, entry in records:
            if isinstance(body := entry.body, Feedback) and body.usage:
                self._usages[body.request] = body.usage
            elif isinstance(body, Answer):
                self.steps.add(body)  # A later step may extend any delivery's answer.
                if entry.event_id not in self._answers:
                    self._answers[entry.event_id] = entry, body
                    self._by_id.setdefault(body.request.id, []).append((entry, body))
                    if _is_listed(body):
                        self._listed.add(_answer_key(entry), (entry, body))

    def __iter__(self) -> Iterator[Answered]:
        return iter(self._answers.values())

    def latest(self, request: str, answer: str | None) -> Answered | None:
        """The request's latest answer, or the one that has `answer` as its id or as its bundle's hash."""
        found = (
            pair for pair in self._by_id.get(request, ()) if answer in (None, pair[0].event_id, pair[1].bundle_hash)
        )
        return max(reversed(list(found)), key=lambda pair: pair[0].appended, default=None)

    def find(self, search: RequestSearch) -> tuple[list[PastRequest], int]:
        """The matches that the search's page needs, and how many match in all."""

        def is_match(entry: Entry, answer: Answer) -> bool:
            request = answer.request
            return (
                (search.task is None or search.task in values(request.scope, TASK))
                and is_wanted(search, entry, answer)
                and _is_listed(answer)
                and carries(request.scope, search.scope)
                and matches(search.search, request.id, request.query)
            )

        found = self._listed
        if search.request or search.task or search.since or search.until or search.scope or search.search:
            answers = self._by_id.get(search.request, ()) if search.request else self._answers.values()
            found = SortedRows((_answer_key(pair[0]), pair) for pair in answers if is_match(*pair))
        page = found.page(search)
        return [_summary(entry, answer, self._usages.get(answer.request.id)) for entry, answer in page], len(found)


def _is_listed(answer: Answer) -> bool:
    """A step call may ask what is stored already, and no model sees that answer."""
    return not (answer.request.recall and answer.request.recall.stored)


def _answer_key(entry: Entry) -> SortKey:
    return -entry.appended, entry.space, entry.event_id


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
        admitted=answer.kept + len(answer.items),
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
