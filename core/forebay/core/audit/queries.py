"""Answers an operator's query from the ledger's records."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from pydantic import ValidationError

from forebay.core.audit.explain import explain
from forebay.core.audit.export import export
from forebay.core.audit.funnel import funnel
from forebay.core.audit.history import history
from forebay.core.audit.inventory import Inventory
from forebay.core.audit.listings import candidate_page, find_requests, is_wanted, request_page
from forebay.core.audit.replay import Archive, replay
from forebay.core.policy import Policy
from forebay.core.tokens import Counter
from forebay.schemas.codec import describe
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import InvalidRecord, Refused
from forebay.schemas.fields import Model
from forebay.schemas.ledger import Answer, Entry
from forebay.schemas.queries import (
    CandidateSearch,
    Export,
    Funnels,
    HistoryOf,
    ReplayOrder,
    RequestSearch,
    SpaceQuery,
    Why,
)

T = TypeVar("T")


class _Tried(Model):
    """Gives a fault in a replay's policy its whole path, such as `policy.name`."""

    policy: Policy


def answer_query(
    query: SpaceQuery[Any], archives: Iterable[Archive], counter_for: Callable[[str | None], Counter], now: int
) -> Any:
    """`archives` are those of the query's space, or of every space."""
    match query:
        case CandidateSearch():
            inventories = (Inventory(archive.space, archive.records, now) for archive in archives)
            return candidate_page((row for inventory in inventories for row in inventory.find(query)), query)
        case RequestSearch():
            return request_page((row for archive in archives for row in find_requests(archive, query)), query)
        case Why():
            archive, (entry, answer) = _only(archives, lambda archive: _find_answer(archive, query), query.subject)
            return explain(archive, counter_for, entry, answer, query.candidate)
        case HistoryOf(candidate=id):
            return _only(archives, lambda archive: history(archive, id, now), f"candidate {id!r}")[1]
        case Funnels():
            return sorted((funnel(archive, now) for archive in archives), key=lambda found: found.space)
        case Export():
            return export(_only(archives, lambda _: True, f"space {query.space!r}")[0], query.with_erasures)
        case ReplayOrder():
            policy = None if query.policy is None else _policy(query.policy)
            return (
                replayed
                for archive in archives
                for replayed in replay(archive, counter_for, lambda *answered: is_wanted(query, *answered), policy)
            )
    raise TypeError(f"the ledger cannot answer {type(query).__name__}")


def _find_answer(archive: Archive, query: Why) -> tuple[Entry, Answer] | None:
    """The request's latest answer, or the one that has the query's `answer` as its id or as its bundle's hash."""
    for entry, answer in reversed(archive.answers()):
        if answer.request.id == query.request and query.answer in (None, entry.event_id, answer.bundle_hash):
            return entry, answer
    return None


def _policy(values: dict[str, Any]) -> Policy:
    try:
        return _Tried.model_validate({"policy": values}).policy
    except ValidationError as error:
        raise InvalidRecord(describe(error, _Tried)) from None


def _only(archives: Iterable[Archive], find: Callable[[Archive], T | None], what: str) -> tuple[Archive, T]:
    """The one space in which `find` finds anything, and what it finds. Raises Refused for none or several."""
    found = [(archive, result) for archive in archives if (result := find(archive)) is not None]
    if not found:
        raise Refused(ErrorCode.NOT_FOUND, f"the ledger has no {what}")
    if len(found) > 1:
        some = ", ".join(sorted(repr(archive.space) for archive, _ in found)[:5])
        raise Refused(ErrorCode.NOT_FOUND, f"{len(found)} spaces have a {what}, such as {some}; name the space")
    return found[0]
