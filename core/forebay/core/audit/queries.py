"""Answers an operator's query from the ledger's records."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from pydantic import ValidationError

from forebay.core.audit.explain import explain
from forebay.core.audit.export import export
from forebay.core.audit.funnel import funnel
from forebay.core.audit.history import history
from forebay.core.audit.listings import candidate_page, is_wanted, request_page
from forebay.core.audit.replay import replay
from forebay.core.audit.space_audit import SpaceAudit
from forebay.core.policy import Policy
from forebay.core.tables.grants import granted
from forebay.core.tokens import Counter
from forebay.schemas.codec import describe
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import InvalidRecord, Refused
from forebay.schemas.fields import Model
from forebay.schemas.queries import (
    CandidateSearch,
    Export,
    Funnels,
    Grants,
    HistoryOf,
    ReplayOrder,
    RequestSearch,
    SpaceQuery,
    TuneOrder,
    Why,
)
from forebay.schemas.reports import SharedSpaces

T = TypeVar("T")


class _Tried(Model):
    """Gives a fault in a replay's policy its whole path, such as `policy.name`."""

    policy: Policy


def answer_query(
    query: SpaceQuery[Any], audits: Iterable[SpaceAudit], counter_for: Callable[[str | None], Counter], now: int
) -> Any:
    """`audits` are those of the query's space, or of every space."""
    match query:
        case CandidateSearch():
            stored = [audit.inventory.find(query, now) for audit in audits]
            return candidate_page((row for rows, _ in stored for row in rows), query, sum(n for _, n in stored))
        case RequestSearch():
            past = [audit.requests.find(query) for audit in audits]
            return request_page((row for rows, _ in past for row in rows), query, sum(n for _, n in past))
        case Why():
            audit, answered = _only(
                audits, lambda each: each.requests.latest(query.request, query.answer), query.subject
            )
            return explain(audit, counter_for, *answered, query.candidate)
        case HistoryOf(candidate=id):
            return _only(audits, lambda audit: history(audit, id, now), f"candidate {id!r}")[1]
        case Funnels():
            return sorted((funnel(audit.archive, now) for audit in audits), key=lambda found: found.space)
        case Grants():
            grants = sorted((audit.space, granted(audit.archive.survey().store, audit.space)) for audit in audits)
            return [SharedSpaces(space=space, shared=shared) for space, shared in grants if shared]
        case Export():
            return export(_only(audits, lambda _: True, f"space {query.space!r}")[0].archive, query.with_erasures)
        case ReplayOrder():
            policy, wanted = None if query.policy is None else _policy(query.policy), partial(is_wanted, query)
            return (replayed for audit in audits for replayed in replay(audit.archive, counter_for, wanted, policy))
        case TuneOrder():
            from forebay.core.tuning.from_use import tune_space  # It loads SciPy.

            archive = _only(audits, lambda _: True, f"space {query.space!r}")[0].archive
            return tune_space(archive, counter_for, None if query.policy is None else _policy(query.policy))
    raise TypeError(f"the ledger cannot answer {type(query).__name__}")


def _policy(values: dict[str, Any]) -> Policy:
    try:
        return _Tried.model_validate({"policy": values}).policy
    except ValidationError as error:
        raise InvalidRecord(describe(error, _Tried)) from None


def _only(audits: Iterable[SpaceAudit], find: Callable[[SpaceAudit], T | None], what: str) -> tuple[SpaceAudit, T]:
    """The one space in which `find` finds anything, and what it finds. Raises Refused for none or several."""
    found = [(audit, result) for audit in audits if (result := find(audit)) is not None]
    if not found:
        raise Refused(ErrorCode.NOT_FOUND, f"the ledger has no {what}")
    if len(found) > 1:
        some = ", ".join(sorted(repr(audit.space) for audit, _ in found)[:5])
        raise Refused(ErrorCode.NOT_FOUND, f"{len(found)} spaces have a {what}, such as {some}; name the space")
    return found[0]
