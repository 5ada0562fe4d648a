"""A provider's own form of a candidate, kept so that a bundle can be sent back in it."""

from typing import Any

from pydantic import Field

from forebay.schemas.fields import Count, Model, Name


class Native(Model):
    """A message, item or tool definition as its provider wrote it."""

    format: Name = Field(description="`openai-chat`, `openai-responses`, `anthropic` or `mcp`.")
    value: dict[str, Any] = Field(description="Where it has no content and no calls, `text` is the content.")
    block_tokens: Count | None = Field(None, description="The cost of each image or file; by default the policy's.")
    position: Count | None = Field(None, description="Its place in its thread, which outranks its time.")
    piece: Count = Field(0, description="Its place in a message that was split into several candidates.")
    digest: Name | None = Field(None, description="Of the whole message or tool. With it, `value` goes back unchanged.")
    ends: tuple[Count, Count] | None = Field(
        None, description="On a transcript's last message: how many instructions and turns the transcript has."
    )
    media_tokens: dict[Name, Count] | None = Field(None, description="The cost of all its images and files, by format.")
    media_bytes: Count | None = Field(None, description="The size of the images and files that a step left out of it.")
    continuations: Count | None = Field(None, description="How many candidates hold a text too large for one record.")
