"""The write gate: whether a task's item becomes memory. Its default is to discard."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from forebay.core.policy import WriteGateRules
from forebay.core.scopes import without_task
from forebay.schemas.candidate import Candidate
from forebay.schemas.codes import GateReason
from forebay.schemas.outputs import Decision


@dataclass(frozen=True)
class Case:
    """One version of an item at its task's end, and what the tables know of it."""

    space: str
    task: str
    time: datetime
    candidate: Candidate
    is_current: bool
    confidence: float
    is_duplicate: bool
    has_secret: bool
    is_from_outside: bool
    mixes_scopes: bool = False


@dataclass(frozen=True)
class Ruling:
    decision: Decision
    reason: GateReason = GateReason.CUSTOM


class WriteGate(Protocol):
    """A replacement gate. It is shown what the policy's rules would do, and may return just that."""

    def judge(self, case: Case, default: Ruling) -> Ruling:
        """Decide whether one item is `graduated`, `discarded` or `held` for review.

        `default` is the ruling of the policy's rules. If this raises or returns an unknown decision, the item is held.
        It is never called for an item with `consent: false`.
        """


# The first rule whose condition holds decides.
_RULES: list[tuple[GateReason, Decision, Callable[[Case, WriteGateRules], bool]]] = [
    (GateReason.NOT_RETAINED, "discarded", lambda c, _: not c.candidate.retain or c.candidate.kind == "audit"),
    (GateReason.NOT_CURRENT, "discarded", lambda c, _: not c.is_current),
    (GateReason.LOW_CONFIDENCE, "discarded", lambda c, rules: c.confidence < rules.min_confidence),
    (GateReason.RECALLED, "discarded", lambda c, _: "memory" in (c.candidate.source, c.candidate.authority)),
    (GateReason.DUPLICATE, "discarded", lambda c, _: c.is_duplicate),
    (GateReason.NO_CONSENT, "discarded", lambda c, rules: not _consents(c.candidate, rules)),
    (GateReason.SECRET, "discarded", lambda c, _: c.has_secret),
    (GateReason.STEERS_TASKS, "held", lambda c, rules: c.candidate.kind in rules.hold_kinds),
    (GateReason.FROM_OUTSIDE, "held", lambda c, rules: rules.hold_outside and c.is_from_outside),
    (GateReason.MIXES_SCOPES, "held", lambda c, _: c.mixes_scopes),
    (GateReason.WIDENS_SCOPE, "held", lambda c, rules: rules.hold_unscoped and not without_task(c.candidate.scope)),
    (GateReason.REVIEW_ASKED, "held", lambda c, _: c.candidate.hold),
]


def rule(case: Case, rules: WriteGateRules, replacement: WriteGate | None = None) -> Ruling:
    """Apply the policy's rules to one item, then let the replacement gate, if there is one, overrule them."""
    default = next(
        (Ruling(decision, reason) for reason, decision, holds in _RULES if holds(case, rules)),
        Ruling("graduated", GateReason.RETAINED),
    )
    if rules.unattended and default.decision == "held":
        default = Ruling("discarded", default.reason)
    # `consent: false` forbids keeping an item, whoever judges it.
    if replacement is None or case.candidate.consent is False:
        return default
    try:
        ruling = replacement.judge(case, default)
        if ruling.decision == "graduated" and case.candidate.hold:
            return Ruling("held", GateReason.REVIEW_ASKED)
        if ruling.decision in ("graduated", "discarded", "held"):
            return Ruling(ruling.decision, GateReason(ruling.reason))
    except Exception:  # Somebody else's code. The verdict names the failure, and the item is kept for a review.
        pass
    return Ruling("held", GateReason.GATE_FAILED)


def _consents(candidate: Candidate, rules: WriteGateRules) -> bool:
    return candidate.consent is True or (candidate.consent is None and not rules.require_consent)
