"""What a caller asks of admission."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from forebay.schemas.candidate import Candidate, Vectored
from forebay.schemas.continuity import CacheTerms, Recall, Transcript
from forebay.schemas.fields import AnyCase, Count, Format, Model, Name, Names, NotBool, Scope, Text, Time
from forebay.schemas.limits import DEFAULT_DEADLINE_MS, MAX_BUDGET, MAX_DEADLINE_MS, MAX_LINKS

Tokens = Annotated[int, Field(ge=0, le=MAX_BUDGET), NotBool]
DeadlineMs = Annotated[int, Field(gt=0, le=MAX_DEADLINE_MS), NotBool]


class Record(Model):
    """What every record on a source topic or the requests topic has."""

    space: Name = Field(description="The tenant or workspace: the unit of isolation and order.")
    event_id: Name | None = Field(None, description="The receipt; by default `TOPIC:PARTITION:OFFSET:TIMESTAMP`.")
    time: Time | None = Field(None, description="By default the record's timestamp.")
    meta: dict[str, Any] = Field(default_factory=dict, description="Whatever else the producer wants to keep.")


class Ask(Vectored):
    """What is wanted in a bundle: the part that a request and a watch share."""

    id: Name = Field(description="Comes back as the bundle's `request`.")
    query: Text = Field("", description="The present need; by default the task's latest turn. Not part of the bundle.")
    budget: Tokens | None = Field(None, description="The ceiling, in tokens.")
    window: Tokens | None = Field(None, description="With `reserve`, in place of `budget`.")
    reserve: Tokens | None = Field(None, description="What to keep free of `window`.")
    scope: Scope = Field(default_factory=dict, description="The caller's labels.")
    tokenizer: Name | None = Field(None, description="One that the operator configured; by default `o200k_base`.")
    policy: Name | None = Field(None, description="The name of a policy that the operator configured.")
    format: Format = Field("text", description="Plain text, or a provider's message format.")
    pin: Names = Field((), description="Ids that must enter.")
    candidates: tuple[Candidate, ...] = Field((), max_length=MAX_LINKS, description="Inline, and not stored.")
    reply_partition: Count | None = Field(None, description="The partition of the bundles topic to answer on.")

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if (self.budget is None) == (self.window is None):
            raise ValueError("give either `budget`, or `window` and `reserve`")
        if self.reserve is not None and self.window is None:
            raise ValueError("`reserve` goes with `window`, not with `budget`")
        if self.ceiling < 0:
            raise ValueError("`reserve` is larger than `window`")
        if len({candidate.id for candidate in self.candidates}) < len(self.candidates):
            raise ValueError("two inline `candidates` have one id")
        return self

    @property
    def ceiling(self) -> int:
        """The budget, however it was given."""
        return self.budget if self.budget is not None else (self.window or 0) - (self.reserve or 0)


class Request(Ask, Record):
    """Asks for one bundle."""

    type: Literal["request"] = "request"
    at: Time | None = Field(None, description="When validity is judged; by default `time`.")
    after: Names = Field((), description="Receipts that the bundle must reflect.")
    deadline_ms: DeadlineMs = Field(DEFAULT_DEADLINE_MS, description="How long the caller waits.")
    continuity: Annotated[Literal["extend", "restart", "off"], AnyCase] = Field(
        "extend", description="With a `task` label: extend the last bundle, start afresh, or leave it untouched."
    )
    reader: Name | None = Field(None, description="Tells apart agents that ask with the same scope and format.")
    offer_recall: bool = Field(False, description="Offer the tool `forebay_recall`. You answer it.")
    recall: Recall | None = Field(None, description="Answer a call of `forebay_recall` in the bundle's `text`.")
    model: Name | None = Field(None, description="The model that will read the bundle, since their rules differ.")
    cache: CacheTerms | None = Field(None, description="With `offer_recall`: clear old results when that pays.")
    since: Name | None = Field(None, description="The `hash` of your last bundle. The answer may be an edit of it.")
    transcript: Transcript | None = Field(None, description="Set by the step call.")


class Confirm(Record):
    """Asks what became of some events. The answer comes on the receipts topic."""

    type: Literal["confirm"] = "confirm"
    after: Names = Field(description="The receipts to wait for.")
    deadline_ms: DeadlineMs = Field(DEFAULT_DEADLINE_MS, description="How long the caller waits.")
    reply_partition: Count | None = Field(None, description="The partition of the receipts topic to answer on.")
    with_erasure: bool = Field(False, description="On Kafka: also give the space's latest `erasure`.")
