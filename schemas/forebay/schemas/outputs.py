"""What the pipeline publishes besides bundles: receipts' outcomes, verdicts and dead letters."""

from typing import Literal

from pydantic import Field

from forebay.schemas.bundle import Problem
from forebay.schemas.candidate import Candidate
from forebay.schemas.codes import GateReason, NoticeCode
from forebay.schemas.fields import Model, Scope, Time

Decision = Literal["graduated", "discarded", "held"]
Change = Literal["stored", "replaced", "disputed", "revoked", "erased", "expired"]


class Notice(Model):
    """A warning about an event that was accepted. Unlike an error, it never fails a request."""

    code: NoticeCode
    message: str


class Outcome(Model):
    """What became of an event. It holds no content."""

    status: Literal["applied", "outdated", "rejected", "pending"] = Field(
        description="`outdated`: accepted, but a newer version, a revocation or an erasure already stands."
    )
    error: Problem | None = Field(None, description="Set when it was rejected.")
    count: int | None = Field(None, description="How many candidates an erasure, revocation or task end took.")
    warning: Notice | None = Field(None, description="Set when it did not do all that its sender may expect.")
    decision: Decision | None = Field(None, description="The write gate's, on a put into a task that had ended.")

    @property
    def had_no_effect(self) -> bool:
        """Whether it was accepted, and yet nothing of it stands."""
        if self.warning is None:
            return False
        return self.status == "outdated" or self.decision == "discarded" or self.warning.code is NoticeCode.ERASED


class LatestErasure(Model):
    """Which of a space's outputs may hold erased content."""

    position: int = Field(description="Bundles with a lower `position` may; 0 if nothing was ever erased.")
    time: Time = Field(description="Dead letters up to this time may.")


class Confirmation(Model):
    """The answer to `confirm`."""

    type: Literal["confirmation"] = "confirmation"
    space: str
    outcomes: dict[str, Outcome] = Field(description="By receipt; `pending` if the deadline passed first.")
    erasure: LatestErasure | None = Field(None, description="If it was asked for, and the tables could be read.")


class Verdict(Model):
    """The write gate's decision on one version of a candidate. It holds no content."""

    type: Literal["verdict"] = "verdict"
    space: str
    verdict_id: str = Field(description="Stable: a verdict may be delivered twice.")
    id: str = Field(description="The candidate.")
    version: int
    offset: int = Field(description="The ledger offset of the put that was judged.")
    task: str
    decision: Decision
    reason: GateReason
    time: Time
    unlinked: tuple[str, ...] | None = Field(
        None, description="Working state that did not graduate with it, and that the graduate no longer `requires`."
    )
    keeps_earlier: bool | None = Field(
        None, description="It is held or discarded, and the memory that it had replaced stands again."
    )
    gained: Scope | None = Field(None, description="The labels that it takes from what it derives from.")
    disputes: tuple[str, ...] | None = Field(
        None, description="It is held, and these ids, which it supersedes, are not admitted until its review."
    )


class MemoryChange(Model):
    """A memory was stored or withdrawn. On the topic it holds no content."""

    type: Literal["memory_change"] = "memory_change"
    space: str
    id: str = Field(description="The candidate.")
    change: Change = Field(description="All but `stored` withdraw it.")
    offset: int = Field(description="The ledger offset of its cause. A change may be delivered twice.")
    scope: Scope = Field(default_factory=dict, description="The memory's labels.")
    candidate: Candidate | None = Field(
        None, description="Only from a client or a gateway: the memory that has this id and scope now, if any."
    )


class Origin(Model):
    """Where a record stood in Kafka."""

    topic: str
    partition: int
    offset: int


class DeadLetter(Model):
    """A record that was refused, with its cause."""

    type: Literal["dead_letter"] = "dead_letter"
    origin: Origin | None = Field(None, description="Absent only in process, where there is no topic.")
    space: str | None = Field(None, description="If it was readable.")
    event_id: str
    error: Problem
    time: Time
    text: str | None = Field(None, description="The record's bytes, if they are UTF-8.")
    base64: str | None = Field(None, description="The record's bytes, otherwise.")
    truncated: bool = Field(False, description="Only the first 5 MiB are kept of a record past the size limit.")
    withheld: bool | None = Field(None, description="Forebay's readers leave out bytes that an erasure took.")
