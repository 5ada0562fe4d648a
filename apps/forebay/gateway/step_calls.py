"""The bodies of the step and recall routes. Their fields are the arguments of `Client.step` and `Client.recall`."""

from typing import Any

from pydantic import Field

from forebay.schemas.continuity import Transcript
from forebay.schemas.fields import Count, Format, Model, Name, Names, Scope, Text, Time
from forebay.schemas.limits import DEFAULT_DEADLINE_MS
from forebay.schemas.request import DeadlineMs, Tokens


class StepCall(Model):
    """Asks for a provider's request that fits the budget and extends the conversation's last one."""

    space: Name
    conversation: Name = Field(description="The name of its task.")
    request: dict[str, Any] = Field(description="The body of the provider's request, with the whole transcript.")
    budget: Tokens
    format: Format | None = Field(None, description="By default, it is told from the body's shape.")
    scope: Scope = Field(default_factory=dict, description="The caller's other labels.")
    offer_recall: bool = Field(False, description="Offer the tool `forebay_recall`.")
    query: Text | None = Field(None, description="By default, the user's latest turn.")
    pin_tools: Names = Field((), description="The names of tools that must be offered.")
    pin_messages: tuple[Count, ...] = Field((), description="The places of messages that must stay, from 0.")
    keep_tools: bool = Field(False, description="Offer all of the request's tools, provided that they fit.")
    catalogue: bool = Field(False, description="Whether the space's other tools may be offered too.")
    restart: bool = Field(False, description="Start afresh, without extending the last bundle.")
    policy: Name | None = None
    tokenizer: Name | None = None
    deadline_ms: DeadlineMs = DEFAULT_DEADLINE_MS
    at: Time | None = Field(None, description="When the step is taken; by default now.")


class RecallCall(Model):
    """The model's call of `forebay_recall`, together with the fields of the step's `recall`."""

    space: Name
    arguments: str | dict[str, Any] = Field(description="As the model gave them.")
    budget: Tokens = 2000
    scope: Scope = Field(default_factory=dict)
    format: Format = "text"
    transcript: Transcript | None = None
    reader: Name | None = None
    policy: Name | None = None
    tokenizer: Name | None = None


class Recalled(Model):
    text: str = Field(description="The result of the model's call.")
