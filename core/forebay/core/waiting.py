"""Read your writes: what the receipts in an `after` mean for the request or task end that named them."""

from collections import Counter
from collections.abc import Mapping

from forebay.schemas.bundle import Bundle, Problem
from forebay.schemas.codes import MEANINGS, ErrorCode, NoticeCode
from forebay.schemas.outputs import Outcome


def verdict_on_receipts(outcomes: Mapping[str, Outcome], is_overdue: bool) -> tuple[bool, Problem | None]:
    """Whether the wait is over and, if it ended badly, how."""
    for receipt, outcome in outcomes.items():
        if outcome.error:
            message = f"the event {receipt!r} was refused ({outcome.error.code}): {outcome.error.message}"
            return True, Problem(code=ErrorCode.DEPENDENCY_REJECTED, message=message)
    pending = [receipt for receipt, outcome in outcomes.items() if outcome.status == "pending"]
    if pending and is_overdue:
        message = f"{len(pending):,} of the events in `after` were not applied in time, such as {pending[0]!r}"
        return True, Problem(code=ErrorCode.DEADLINE_EXCEEDED, message=message)
    return not pending, None


def with_write_warnings(bundle: Bundle, outcomes: Mapping[str, Outcome]) -> Bundle:
    """Tell the reader which of its own writes did not do what it may expect. The bundle's hash does not cover this."""
    counts = Counter(outcome.warning.code for outcome in outcomes.values() if outcome.warning)
    told = [
        f"{code}: {count:,} of the events in `after`. {MEANINGS[NoticeCode][code]}" for code, count in counts.items()
    ]
    return bundle.model_copy(update={"warnings": (*bundle.warnings, *sorted(told))}) if told else bundle
