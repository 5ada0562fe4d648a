"""What the operator's tools return."""

from typing import Any, Literal

from pydantic import Field

from forebay.schemas.bundle import Bundle, PolicyStamp, Problem
from forebay.schemas.candidate import Candidate
from forebay.schemas.codes import ErrorCode, Reason
from forebay.schemas.fields import Form, Model, Scope, Source, Time
from forebay.schemas.listings import CandidateState
from forebay.schemas.outputs import Verdict

Reproduction = Literal["identical", "different", "erased", "aged_out", "failed"]


class Signal(Model):
    value: float
    contribution: float = Field(description="To the log-odds of being needed.")


class Story(Model):
    """What happened to one visible candidate."""

    id: str
    source: Source
    summary: str
    text: str = Field("", description="The start of its text, on one line.")
    scope: Scope = Field(default_factory=dict)
    admitted: bool
    form: Form | None = None
    reason: Reason | None = None
    score: float
    signals: dict[str, Signal] = Field(default_factory=dict)
    adjustments: tuple[tuple[str, float], ...] = Field((), description="Each later change: its cause, the new score.")
    outbid_by: tuple[str, ...] = Field((), description="Admitted items that were placed before its turn came.")
    budget_needed: int | None = Field(None, description="A budget at which its text enters, and one less at which not.")
    is_marker: bool = Field(False, description="Its text was cleared, and the bundle has only a marker for it.")


class Explanation(Model):
    space: str
    request: str
    query: str
    scope: Scope
    at: Time
    reproduction: Reproduction = Field(description="Unless `identical`, the stories are of what remains.")
    budget: int
    tokens: int
    floor: float
    policy: PolicyStamp
    error: Problem | None = None
    stories: tuple[Story, ...]
    answer: str | None = Field(None, description="Identifies the answer that is explained, in its space.")
    broken_by: str | None = Field(None, description="For a step that broke the prompt cache, the item that did.")
    pin: tuple[str, ...] = Field((), description="The ids that the request pinned.")
    candidates: tuple[Candidate, ...] = Field((), description="The inline candidates that the request could see.")
    bundle: Bundle | None = Field(None, description="The bundle as the replay made it again.")


class Version(Model):
    offset: int
    appended: Time
    outcome: str = Field(description="`applied`, `outdated` or `rejected`.")
    candidate: Candidate
    state: CandidateState | None = Field(None, description="Set on a version that is stored now.")


class Happening(Model):
    what: Literal["revoked", "erased", "superseded"]
    time: Time
    by: str | None = Field(None, description="The successor, or the receipt of the event.")
    in_force: bool = Field(True, description="False if it was undone, or has not taken effect.")


class Carriage(Model):
    """A bundle that carried a candidate."""

    request: str
    answer: str | None = None
    time: Time
    scope: Scope
    version: int
    form: Form
    status: str


class History(Model):
    space: str
    id: str
    versions: tuple[Version, ...]
    happenings: tuple[Happening, ...]
    verdicts: tuple[Verdict, ...]
    bundles: tuple[Carriage, ...]


class Stages(Model):
    """`remembered` counts candidates that could enter now; the others count one for each bundle."""

    remembered: int = 0
    shortlisted: int = 0
    admitted: int = 0
    used: int = 0
    helpful: int = 0
    stale: int = Field(0, description="Admitted as current, and since revoked, or superseded for that reader.")
    stale_share: float = 0.0


class Funnel(Model):
    space: str
    bundles: int
    total: Stages
    sources: dict[str, Stages]
    candidates: dict[str, Stages] = Field(description="Those that were ever shortlisted, most admitted first.")


class Change(Model):
    """What another policy would have done."""

    entered: tuple[str, ...]
    left: tuple[str, ...]
    changed: tuple[str, ...]
    tokens_before: int
    tokens_after: int
    error_before: ErrorCode | None = None
    error_after: ErrorCode | None = None

    @property
    def is_any(self) -> bool:
        return bool(self.entered or self.left or self.changed) or self.error_before != self.error_after


class Replayed(Model):
    space: str
    request: str
    time: Time
    result: Reproduction
    note: str | None = None
    change: Change | None = None
    warning: str | None = Field(None, description="What `change` cannot show of the other policy.")


class Selected(Model):
    """How one policy's bundles met the evidence. Pins, a task's turns and its tools are not counted."""

    recall: float = Field(description="The mean share of a request's named items that entered.")
    waste: float = Field(description="The mean tokens of the items that entered and were not named.")


class Tuning(Model):
    """A fit to the earlier of a space's requests, and how it did on the later ones."""

    space: str
    result: Literal["better", "no_better", "too_little_evidence"]
    fitted: int = Field(description="The earlier requests, to which the weights were fitted.")
    tested: int = Field(description="The later requests, which the fit did not see.")
    named: int = Field(description="The requests for which feedback or a recall named a needed item.")
    named_unshown: int = Field(description="Those of them that named an item which their bundle lacked.")
    before: Selected | None = Field(None, description="The starting policy, on the later requests.")
    after: Selected | None = Field(None, description="The fitted policy, on the same.")
    gain: float | None = Field(None, description="In needed items a request, less the price of all that entered.")
    margin: float | None = Field(None, description="How much of a gain chance could explain.")
    policy: dict[str, Any] | None = Field(None, description="The values of the new policy's file, if it is better.")


class SharedSpaces(Model):
    """A space's grant."""

    space: str
    shared: tuple[str, ...] = Field(description="The spaces that it draws on.")


class Remembered(Model):
    """A held item or a graduate, with the verdict on it."""

    verdict: Verdict
    candidate: Candidate


class RoleStatus(Model):
    lag: int = Field(description="Records not yet committed.")
    workers: int


class PartitionStatus(Model):
    partition: int
    ready: bool
    behind: int = Field(description="Ledger records that Redis does not hold yet.")


class PipelineStatus(Model):
    roles: dict[str, RoleStatus] = Field(default_factory=dict)
    partitions: tuple[PartitionStatus, ...] = ()
    dead_letters: int = 0
    problem: str | None = Field(None, description="Why the tables' state is unknown.")
