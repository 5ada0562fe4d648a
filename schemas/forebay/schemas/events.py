"""The events that producers write to the source topics."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from forebay.schemas.candidate import Candidate
from forebay.schemas.fields import AnyCase, Count, Model, Name, Names, NotBool, Scope
from forebay.schemas.limits import DEFAULT_DEADLINE_MS, MAX_LEASE_SECONDS, MAX_SHARED_SPACES
from forebay.schemas.request import Ask, DeadlineMs, Record

_OWNER = "Refuse it if it would change a candidate that lacks these labels, or that lists other values for them."


class Usage(Model):
    """What the model call that a bundle was made for used and cost."""

    model: Name | None = Field(None, description="As the provider names it.")
    input_tokens: Count | None = Field(None, description="The whole prompt, with its cached part.")
    cached_tokens: Count | None = Field(None, description="Read from the provider's prompt cache.")
    cache_write_tokens: Count | None = Field(None, description="Written to that cache.")
    cache_write_1h_tokens: Count | None = Field(None, description="The part of those that was written for an hour.")
    output_tokens: Count | None = Field(None, description="The reply, with its reasoning.")
    cost: Annotated[float, Field(ge=0, allow_inf_nan=False), NotBool] | None = Field(None, description="In US dollars.")
    cost_without: Annotated[float, Field(ge=0, allow_inf_nan=False), NotBool] | None = Field(
        None, description="An estimate of the cost of the agent's own request. It is 0 for a call that only recalled."
    )
    original_tokens: Count | None = Field(
        None, description="If the agent's own request was sent in place of the bundle, Forebay's count of it."
    )


class Part(Model):
    """Marks a put as part of a named document or tool list, which a later import replaces as a whole."""

    is_last: bool = Field(False, description="Revoke the passages whose ids go on counting from this one's.")
    tools: Names = Field((), description="The whole list. Revoke other tools whose ids end as these do, after a colon.")


class Put(Candidate, Record):
    """Adds or replaces a candidate."""

    type: Literal["put"] = "put"
    within: Scope | None = Field(None, description="Refuse the put if its id is held outside these labels.")
    owner: Scope | None = Field(None, description=_OWNER)
    expected_version: Count | None = Field(
        None, description="Refuse the put if its id has another version; 0 for a new id. `version` becomes the next."
    )

    part: Part | None = Field(None, description="Set by `import`, so that what a new version lacks is withdrawn.")

    @model_validator(mode="after")
    def _follows_the_expected_version(self) -> Self:
        if self.expected_version is not None and self.version <= self.expected_version:
            if "version" in self.model_fields_set or self.expected_version + 1 >= 2**63:
                raise ValueError("`version` must be higher than `expected_version`")
            object.__setattr__(self, "version", self.expected_version + 1)  # The model is frozen.
        return self


class Revoke(Record):
    """Withdraws a candidate, and what was derived from it."""

    type: Literal["revoke"] = "revoke"
    id: Name = Field(description="The candidate.")
    within: Scope | None = Field(None, description="Refuse it unless the candidate carries these labels.")
    owner: Scope | None = Field(None, description=_OWNER)


class Erase(Record):
    """Destroys content: one id, all that carries some labels, or the whole space."""

    type: Literal["erase"] = "erase"
    id: Name | None = Field(None, description="One candidate.")
    scope: Scope | None = Field(None, description="Every candidate that carries these labels.")
    all: bool = Field(False, description="The whole space.")
    within: Scope | None = Field(None, description="With `id`: refuse it unless the candidate carries these labels.")
    owner: Scope | None = Field(None, description=_OWNER)

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if (self.id is not None) + (self.scope is not None) + self.all != 1:
            raise ValueError("give exactly one of `id`, `scope` and `all`")
        if self.scope == {}:
            raise ValueError("`scope` is empty; to erase the whole space, say `all`")
        if self.within is not None and self.id is None:
            raise ValueError("`within` goes with `id`; put the labels in `scope` instead")
        return self


class EndTask(Record):
    """Ends a task, which sends its working state through the write gate."""

    type: Literal["end_task"] = "end_task"
    task: Name = Field(description="The value of the `task` label.")
    scope: Scope = Field(default_factory=dict, description="End only the part that carries these labels.")
    after: Names = Field((), description="Receipts to wait for first.")
    deadline_ms: DeadlineMs = Field(DEFAULT_DEADLINE_MS, description="How long to wait for `after`, at most.")
    discard: bool = Field(False, description="Discard all of its state unread, also what asks to be retained.")
    owner: Scope | None = Field(None, description=_OWNER)


class Feedback(Record):
    """Reports what became of a bundle."""

    type: Literal["feedback"] = "feedback"
    request: Name = Field(description="The request's id.")
    used: Names = Field((), description="Ids of the items that the model used.")
    helpful: bool | Names | None = Field(None, description="Ids that helped, or whether all of `used` did.")
    usage: Usage | None = Field(None, description="The provider's figures for the model call.")


class Review(Record):
    """An operator's decision on an item that the write gate held."""

    type: Literal["review"] = "review"
    id: Name = Field(description="The held candidate.")
    decision: Annotated[Literal["approve", "reject"], AnyCase] = Field(description="Graduate it, or discard it.")
    verdict: Name | None = Field(None, description="The verdict that held it, so that no later version is meant.")


class Watch(Ask, Record):
    """A standing request. Sending it again renews its lease."""

    type: Literal["watch"] = "watch"
    lease_seconds: Annotated[float, Field(gt=0, le=MAX_LEASE_SECONDS), NotBool] = Field(
        300, description="How long it stands unless renewed."
    )


class Unwatch(Record):
    """Ends a standing request."""

    type: Literal["unwatch"] = "unwatch"
    id: Name = Field(description="The watch.")


class GrantAccess(Record):
    """Sets the shared spaces that a space draws on, in place of those that it had."""

    type: Literal["grant"] = "grant"
    shared: tuple[Name, ...] = Field(max_length=MAX_SHARED_SPACES, description="An empty list withdraws the grant.")

    @model_validator(mode="after")
    def _names_other_spaces(self) -> Self:
        if self.space in self.shared:
            raise ValueError("`shared` names the space itself")
        return self


Event = Put | Revoke | Erase | EndTask | Feedback | Review | Watch | Unwatch | GrantAccess
