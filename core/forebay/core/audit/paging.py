"""Pages of a listing. A cursor holds the last row's sort key, so new rows never shift or repeat a later page."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Iterable
from heapq import nsmallest
from typing import Any, TypeVar

import orjson

from forebay.core.row import time_of
from forebay.schemas.errors import InvalidRecord
from forebay.schemas.fields import micros
from forebay.schemas.listings import CandidatePage, PastRequest, RequestPage, Search, SpacePage, StoredCandidate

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
