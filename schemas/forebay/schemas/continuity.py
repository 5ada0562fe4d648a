"""What ties a task's bundles together: the request's options, the bundle's report, and the stored manifest."""

from typing import Annotated, NamedTuple

from pydantic import Field

from forebay.schemas.codes import BreakCause
from forebay.schemas.fields import Count, Form, Model, Name, Names, NotBool

RECALL_TOOL = "forebay_recall"
# Stretches of a text, each as its first character and the one after its last.
Spans = tuple[tuple[int, int], ...]


class Transcript(Model):
    """The conversation as the caller holds it now. The step call fills this in."""

    thread: Name = Field(description="The thread under which its messages were published.")
    instructions: Count = Field(description="How many leading instructions it has.")
    turns: Count = Field(description="How many other messages it has. Stored turns past this number are left out.")
    tools: Names = Field((), description="The ids of the tools that the caller brought, in its order.")
    catalogue: bool = Field(False, description="Whether the space's other tools may be offered too.")
    asked: Name | None = Field(None, description="The id of the turn that the `query` quotes, with which it is erased.")


class CacheTerms(Model):
    """What the provider's prompt cache costs, as shares of its input price. The step call fills this in."""

    read: float = Field(ge=0, le=100, description="The price of a token that is read from the cache.")
    write: float = Field(ge=0, le=100, description="The price of a token that is written to it.")
    seconds: Count = Field(description="How long it keeps a prompt after its last use.")


class Recall(Model):
    """Asks for text that is not in the context window, by its handle or else by the request's query."""

    handle: Name | None = Field(None, description="From the marker that stands where the text was.")
    page: Annotated[int, Field(ge=1, le=1_000_000), NotBool] = Field(1, description="Counts from 1.")
    stored: bool = Field(False, description="Return no text, only the `digests` of what `transcript` has stored.")


class Continuity(Model):
    """How a task's bundle relates to the last one that the same reader got."""

    step: int = Field(description="Counts this reader's bundles from 1.")
    reused: int = Field(description="Tokens at its start that equal the last bundle, so that a cache can serve them.")
    cause: BreakCause | None = Field(None, description="Set when it does not begin with the whole last bundle.")
    cleared: tuple[str, ...] = Field((), description="Ids that this step shortened or removed to make room.")
    recalls: int = Field(0, description="How often the model has called `forebay_recall` in this task.")


class Edit(Model):
    """Marks a bundle that holds only what follows the start of an earlier one."""

    base: str = Field(description="The `hash` of that bundle.")
    items: int = Field(description="Keep this many of its `items`, and append this bundle's.")
    messages: int = Field(description="The same for `messages`. Above 0, its `system` and `tools` are kept too.")


class Origins(Model):
    """The candidates behind each part of a request in a provider's format."""

    messages: tuple[tuple[str, ...], ...] = Field((), description="The ids behind each entry of `messages`.")
    system: tuple[tuple[str, ...], ...] = Field((), description="The ids behind each block of `system`.")
    tools: tuple[tuple[str, ...], ...] = Field((), description="The ids behind each entry of `tools`.")
    altered: tuple[int, ...] = Field((), description="The places in `messages` that are not as they were published.")
    as_data: tuple[str, ...] = Field((), description="The ids that are shown as labelled data, and not as turns.")
    names: dict[str, str] = Field(default_factory=dict, description="The own name of each tool that was renamed.")
    digests: dict[str, str] = Field(default_factory=dict, description="By id, for a request with a `transcript`.")


class Shown(NamedTuple):
    """One item of a manifest. It is stored as a JSON array, so new fields go last, with defaults."""

    id: str
    offset: int
    checksum: int  # Of its text and status. It tells a repeated put from a changed one.
    form: Form
    step: int  # When it entered. Data that entered together shares a block.
    place: str
    spans: Spans | None = None
    marks: str = ""  # One letter for each of its flags, as `admission.manifest` writes them.
    score: float = 1.0
    tokens: int = 0


class Manifest(Model):
    """What a reader's last bundle held, in order. It has no content. With a `base`, it is an edit of that manifest."""

    id: str = ""
    step: int
    position: int
    shared_positions: dict[str, int] = Field(default_factory=dict)
    at: int
    budget: int = Field(description="The budget for which the window was last planned.")
    policy: str
    query: int = Field(description="A checksum of the last query.")
    recalls: int = 0
    offers_recall: bool = False
    is_compacted: bool = False
    last_removed: str = Field("", description="The latest turn, if compaction took it. It is not appended again.")
    tokens: int
    items: tuple[Shown, ...]
    segments: tuple[tuple[str, int], ...] = Field(description="A digest and a token count for each rendered part.")
    base: str = ""
    kept: tuple[int, int] = Field((0, 0), description="How many of the base's items and segments come first.")
