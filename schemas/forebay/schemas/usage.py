"""A provider's own figures for one model call."""

from typing import Annotated

from pydantic import Field

from forebay.schemas.fields import Count, Model, Name, NotBool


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
