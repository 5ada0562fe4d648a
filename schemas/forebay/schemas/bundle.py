"""The answer to a request, and what the step call makes of it."""

from typing import Any, Literal

from pydantic import Field

from forebay.schemas.codes import ErrorCode, Reason
from forebay.schemas.continuity import Continuity, Edit, Origins
from forebay.schemas.fields import ExactSource, Form, Format, Model

Status = Literal["current", "historical"]
Section = Literal["pinned", "tools", "memory", "retrieval", "file", "state", "observation"]


class Problem(Model):
    """A typed error."""

    code: ErrorCode
    message: str
    id: str | None = Field(None, description="For `pin_unavailable`, the pin.")


class Item(Model):
    """An admitted candidate."""

    id: str
    source: ExactSource
    form: Form
    status: Status
    tokens: int = Field(description="Its own text, without the label that it may share.")
    section: Section
    version: int
    pinned: bool
    conflict: bool = Field(description="Another current candidate claims otherwise.")
    score: float = Field(description="The probability that it is needed.")


class Dropped(Model):
    """A visible candidate that was left out."""

    id: str
    source: ExactSource
    reason: Reason
    score: float


class Conflict(Model):
    """Current candidates that claim different values for one key."""

    key: str
    ids: tuple[str, ...]
    winner: str | None = Field(None, description="Set when the policy resolves conflicts.")


class PolicyStamp(Model):
    """The policy that decided."""

    name: str
    version: int
    hash: str


class WatchChange(Model):
    """How a watch's bundle differs from its last one."""

    sequence: int = Field(description="Counts from 1. A bundle may come twice, with one number.")
    entered: tuple[str, ...]
    left: tuple[str, ...]
    changed: tuple[str, ...]


class Bundle(Model):
    """What may enter the context window, and the account of it. An empty `ok` bundle means: nothing was needed."""

    type: Literal["bundle"] = "bundle"
    space: str
    request: str = Field(description="The id of the request or watch.")
    status: Literal["ok", "error"]
    error: Problem | None = Field(None, description="Set when `status` is `error`.")
    text: str = Field("", description="What the model sees, in the `text` format.")
    tokens: int = Field(0, description="The tokenizer's count of the output, labels included.")
    budget: int | None = Field(None, description="The ceiling that applied.")
    tokenizer: str | None = Field(None, description="The tokenizer that counted.")
    format: Format = Field("text", description="The format that was asked for.")
    exact: bool = Field(True, description="False where a provider's framing or tokenizer is not public.")
    margin: int = Field(0, description="Tokens of the budget kept free because the count is not exact.")
    system: list[dict[str, Any]] | str | None = Field(None, description="For a provider that wants it apart.")
    messages: list[dict[str, Any]] | None = Field(None, description="In a provider's format.")
    tools: list[dict[str, Any]] | None = Field(None, description="In a provider's format.")
    origins: Origins | None = Field(None, description="The candidates behind `system`, `messages` and `tools`.")
    continuity: Continuity | None = Field(None, description="Set when the bundle continues a task.")
    edit: Edit | None = Field(None, description="Set only if the request had `since`, and the bundle is an edit.")
    items: tuple[Item, ...] = Field((), description="What entered, in rendered order.")
    dropped: tuple[Dropped, ...] = Field((), description="The nearest misses.")
    dropped_counts: dict[Reason, int] = Field(default_factory=dict, description="The other misses, by reason.")
    conflicts: tuple[Conflict, ...] = Field((), description="Conflicts that touch an admitted item.")
    shares: dict[Section, int] = Field(default_factory=dict, description="Tokens by section; they sum to `tokens`.")
    warnings: tuple[str, ...] = Field((), description="Such as vectors of mixed encoders.")
    position: int | None = Field(None, description="The ledger offset just past the space's last change.")
    shared_positions: dict[str, int] | None = Field(None, description="The same, for each shared space that it had.")
    policy: PolicyStamp | None = Field(None, description="The policy's name, version and hash.")
    hash: str | None = Field(None, description="Of the whole bundle, edits applied, but the positions and `watch`.")
    watch: WatchChange | None = Field(None, description="Set on the bundles of a watch.")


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
