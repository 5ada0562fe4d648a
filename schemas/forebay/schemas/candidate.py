"""The one candidate type, through which memory, tools, retrieval, files and state all compete."""

from typing import Annotated, Any, Self

from pydantic import Field, StringConstraints, model_validator

from forebay.schemas.fields import (
    Authority,
    Count,
    Kind,
    Model,
    Name,
    Names,
    Scope,
    Share,
    ShortForm,
    Source,
    StoredForm,
    Text,
    Time,
    Vector,
    zone_minutes,
)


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


class Provenance(Model):
    """Where a candidate came from."""

    system: Name | None = Field(None, description="The system that produced it.")
    version: Name | None = Field(None, description="That system's version.")
    reference: Annotated[str, StringConstraints(max_length=4096)] | None = Field(
        None, description="A URL, path or id there."
    )
    task: Name | Names | None = Field(None, description="The task that it graduated from.")
    heading: Annotated[str, StringConstraints(max_length=4096)] | None = Field(
        None, description="Shown with its label: its document and section, and on a second line its table's header."
    )


class Claim(Model):
    """Two current candidates with one key and different values conflict."""

    key: Name = Field(description="What the claim is about.")
    value: bool | int | float | Text = Field(description="Compared exactly.")


class Vectored(Model):
    """A record that may bring its own vector in place of the one that Forebay's encoder would compute."""

    vector: Vector | None = Field(None, description="The producer's own embedding of the text or query.")
    encoder: Name | None = Field(None, description="The name of the model that made `vector`.")

    @model_validator(mode="after")
    def _vector_names_its_encoder(self) -> Self:
        if (self.vector is None) != (self.encoder is None):
            raise ValueError("`vector` and `encoder` go together: only vectors of one encoder are compared")
        return self


class Candidate(Vectored):
    """Something that may enter a context window."""

    id: Name = Field(description="Unique in its space.")
    source: Source = Field(description="Where it comes from; this picks the source topic.")
    text: Text = Field(description="The full form.")
    kind: Kind | None = Field(None, description="A known kind or the producer's own word. `audit` never enters.")
    forms: dict[ShortForm, Text] = Field(default_factory=dict, description="Shorter forms, by name.")
    min_form: StoredForm | None = Field(None, description="The shortest form allowed; `full` by default for a pin.")
    version: Count = Field(1, description="The highest (`version`, `time`) of an id wins.")
    time: Time | None = Field(None, description="When it was said; by default the record's timestamp.")
    utc_offset: Annotated[int, Field(gt=-1440, lt=1440)] | None = Field(
        None, description="Minutes east of UTC where it was said; by default those of `time`. Labels show that day."
    )
    scope: Scope = Field(default_factory=dict, description="Labels that a request must all match; a list is any of.")
    producer: Name | None = Field(None, description="Who said it.")
    authority: Authority | None = Field(None, description="Its rank in a conflict; by default that of its source.")
    provenance: Provenance | None = Field(None, description="System, version and reference.")
    thread: Name | None = Field(None, description="Its conversation or document; neighbours lend relevance.")
    valid_from: Time | None = Field(None, description="Before this it is left out.")
    valid_until: Time | None = Field(None, description="After this it is historical.")
    supersedes: Names = Field((), description="Ids that this makes historical.")
    expires_at: Time | None = Field(None, description="From then on it is never admitted.")
    claim: Claim | None = Field(None, description="What it asserts, for finding conflicts.")
    confidence: Share | None = Field(None, description="0 to 1; decays with age as the policy says.")
    importance: Share | None = Field(None, description="0 to 1; 0.5 is neutral.")
    score: Share | None = Field(None, description="0 to 1; the producer's own retrieval score.")
    pin: bool = Field(False, description="Admit whenever visible and current.")
    group: Name | None = Field(None, description="All of a group enters, or none.")
    requires: Names = Field((), description="Ids that must come along.")
    derived_from: Names = Field((), description="Ids whose revocation or erasure takes this too.")
    retain: bool = Field(False, description="Asks to graduate at the task's end.")
    hold: bool = Field(False, description="With `retain`: it graduates only if an operator approves it.")
    consent: bool | None = Field(None, description="`false` forbids keeping it; a policy may demand `true`.")
    native: Native | None = Field(None, description="The provider's own message or tool definition.")
    meta: dict[str, Any] = Field(default_factory=dict, description="Whatever else the producer wants to keep.")

    @model_validator(mode="before")
    @classmethod
    def _keep_the_zone(cls, data: Any) -> Any:
        """Times are stored in UTC, but "tomorrow" is meant by the speaker's own clock."""
        if isinstance(data, dict) and (minutes := zone_minutes(data.get("time"))):
            return {"utc_offset": minutes, **data}
        return data

    @model_validator(mode="after")
    def _memory_earns_its_place(self) -> Self:
        if self.pin and self.source in ("memory", "retrieval"):
            raise ValueError(f"`pin` is refused on source `{self.source}`; name the id in a request's `pin` instead")
        return self
