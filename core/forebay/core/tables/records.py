"""The small values in the tables, and what a wait for receipts comes to.

Each value is a JSON array of its fields, so new fields go last, with defaults.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Literal, NamedTuple

import orjson

from forebay.core.scopes import TASK, Labels
from forebay.schemas.bundle import Bundle, Problem
from forebay.schemas.candidate import Candidate
from forebay.schemas.codes import ErrorCode, NoticeCode
from forebay.schemas.fields import from_micros
from forebay.schemas.outputs import Decision, LatestErasure, Notice, Outcome

FOREVER = -1


class Head(NamedTuple):
    """Describes the winning version of an id, without its text."""

    version: int
    time: int
    hash: str
    offset: int
    scope: Labels  # As it was put, so a graduate's still has its task.
    state: Literal["", "graduated", "held", "discarded"] = ""
    revoked: bool = False
    parents: list[str] | None = None
    outside: bool = False  # It came from a tool or a document.
    former_task: str | list[str] | None = None
    waiting: str | None = None  # The receipt that resolves with its verdict.
    gained: Labels | None = None  # The labels that the write gate gave it from its parents.

    @property
    def rank(self) -> tuple[int, int, str]:
        return self.version, self.time, self.hash

    @property
    def labels(self) -> Labels:
        """What an erasure by scope is matched against."""
        labels = {**self.gained, **self.scope} if self.gained else self.scope
        return {TASK: self.former_task, **labels} if self.former_task else labels

    @property
    def present_scope(self) -> Labels:
        """Who may see it, if the task label is set aside."""
        return {**self.scope, **self.gained} if self.gained else self.scope


def labels_of(candidate: Candidate) -> Labels:
    former = candidate.provenance.task if candidate.provenance else None
    return {TASK: former, **candidate.scope} if former else candidate.scope


class Mark(NamedTuple):
    """The times up to which an id is revoked and erased."""

    revoked: int | None = None
    erased: int | None = None


class Receipt(NamedTuple):
    """The stored outcome of one event."""

    status: Literal["applied", "outdated", "rejected", "pending"]
    offset: int  # FOREVER for an event that must never apply twice, however late it comes again.
    taken: int | None = None
    code: str | None = None
    message: str | None = None
    notice: str | None = None
    decision: Decision | None = None

    @property
    def outcome(self) -> Outcome:
        error = Problem(code=ErrorCode(self.code), message=self.message or "") if self.code else None
        warning = None
        if self.notice:
            code = NoticeCode(self.notice)
            warning = Notice(code=code, message=self.message or code.meaning)
        return Outcome(status=self.status, error=error, count=self.taken, warning=warning, decision=self.decision)


class Erasure(NamedTuple):
    """A space's latest erasure: the offset just past it, and when it was appended."""

    position: int = 0
    time: int = 0

    @property
    def report(self) -> LatestErasure:
        return LatestErasure(position=self.position, time=from_micros(self.time))


class Due(NamedTuple):
    """Work for the graduation agent: an `end_task` by its receipt, or a late arrival by its id."""

    space: str
    kind: Literal["end", "late"]
    name: str
    offset: int
    task: str
    time: int
    scope: Labels | None = None
    after: list[str] | None = None
    deadline_ms: int = 0
    owner: Labels | None = None
    discard: bool = False


class LastWatchBundle(NamedTuple):
    """A watch's last bundle: its sequence number, its error, and a signature for each item."""

    sequence: int
    error: str | None
    items: dict[str, str]


def pack(record: NamedTuple) -> bytes:
    """Trailing defaults are left out, since there is one head and one receipt for every candidate."""
    size, defaults, names = len(record), record._field_defaults, record._fields
    while names[size - 1] in defaults and record[size - 1] == defaults[names[size - 1]]:
        size -= 1
    return orjson.dumps(record[:size])


def read_receipt(raw: bytes) -> Receipt:
    return Receipt(*orjson.loads(raw))


def outcome_of(raw: bytes | None) -> Outcome:
    return read_receipt(raw).outcome if raw else Outcome(status="pending")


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
    told = [f"{code}: {count:,} of the events in `after`. {code.meaning}" for code, count in counts.items()]
    return bundle.model_copy(update={"warnings": (*bundle.warnings, *sorted(told))}) if told else bundle
