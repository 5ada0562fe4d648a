"""What the step call gives back."""

from typing import Any

from pydantic import Field

from forebay.schemas.bundle import Bundle
from forebay.schemas.fields import Model


class Step(Model):
    """A request that is ready for its provider, and how it relates to the one that the caller gave."""

    request: dict[str, Any] = Field(description="The body to send. With nothing to add or remove, it is the caller's.")
    bundle: Bundle = Field(description="The account of it, whose own messages lack the attachments.")
    is_changed: bool = Field(description="Whether `request` differs from the caller's.")
    is_erased: bool = Field(False, description="The conversation was erased in this turn, so nothing was stored.")
    sources: tuple[int | None, ...] = Field(description="For each message, the caller's that it came from, if any.")
    altered: tuple[int, ...] = Field(description="The places of the messages that are not the caller's own, as given.")
    tool_sources: tuple[int | None, ...] = Field(description="For each tool, the caller's that it came from, if any.")
    tool_names: dict[str, str] = Field(description="The own name of each tool that is offered under another.")
    recall: dict[str, Any] = Field(description="The fields that make a recall see what this step saw.")
