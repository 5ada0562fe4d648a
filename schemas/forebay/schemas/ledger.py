"""The ledger's records. The tables are rebuilt by replaying them, so every past format must stay readable."""

from typing import Annotated, Any, Literal

import orjson
from pydantic import Field, ValidationError

from forebay.schemas import exact_json
from forebay.schemas.bundle import Item, Problem, Section, WatchChange
from forebay.schemas.codec import describe
from forebay.schemas.continuity import Continuity, Manifest
from forebay.schemas.events import EndTask, Erase, Feedback, GrantAccess, Put, Review, Revoke, Unwatch, Watch
from forebay.schemas.fields import Model, Scope
from forebay.schemas.outputs import Origin, Verdict
from forebay.schemas.request import Request

LEDGER_FORMAT = 3
# Records about a whole partition use this space, which no producer can name.
NO_SPACE = ""


class Embedding(Model):
    """One or more int8 vectors of `size` values each, end to end, and the encoder that made them."""

    encoder: str
    size: int
    data: bytes


class Rejected(Model):
    """An event was refused before it reached the ledger. Its bytes are on the dead-letter topic."""

    type: Literal["rejected"] = "rejected"
    error: Problem


class Ended(Model):
    """Closes an `end_task`, after its verdicts. With an `error`, which only format 1 has, the task did not end."""

    type: Literal["ended"] = "ended"
    receipt: str
    task: str
    scope: Scope = Field(default_factory=dict)
    judged: int = 0
    error: Problem | None = None
    owner: Scope | None = None
    unmet: Problem | None = Field(None, description="The task ended although the wait for `after` failed like this.")


class Answer(Model):
    """What replay needs of an answered request. It holds the query, and no stored candidate's content.

    A task's step is stored as an edit of the step before it. Read answers through `whole_answers`.
    """

    type: Literal["answer"] = "answer"
    request: Request
    position: int
    shared_positions: dict[str, int] = Field(default_factory=dict)
    policy_hash: str
    code_version: str
    bundle_hash: str
    tokens: int
    error: Problem | None = None
    kept: int = Field(0, description="How many items of the answer that it extends come before `items`.")
    items: tuple[Item, ...] = ()
    offsets: dict[str, int] = Field(default_factory=dict, description="Of the put behind each stored item.")
    shortlisted: tuple[str, ...] = Field((), description="Ids that cleared the floor and were left out.")
    watch: WatchChange | None = None
    shares: dict[Section, int] = Field(default_factory=dict)
    continuity: Continuity | None = None
    previous: Manifest | None = Field(None, description="The manifest that it extended, at a checkpoint.")
    extends: str = Field("", description="Between checkpoints, only that manifest's id.")
    manifest: Manifest | None = Field(None, description="The manifest that it left, usually as an edit.")
    erased: bool = Field(False, description="An erasure took the query and the inline candidates.")


class StoredPolicy(Model):
    """A policy, kept by hash for replay."""

    type: Literal["policy"] = "policy"
    hash: str
    policy: dict[str, Any]


class Taken(Model):
    """A revocation's or an erasure's hold on one id."""

    time: int = Field(description="It holds against puts up to this time.")
    offset: int = Field(description="It took the puts up to this offset.")


class Markers(Model):
    """What revocations and erasures resolved, written before the puts that show it are tombstoned."""

    type: Literal["markers"] = "markers"
    revoked: dict[str, Taken] = Field(default_factory=dict)
    erased: dict[str, Taken] = Field(default_factory=dict)
    events: tuple[str, ...] = Field((), description="Receipts of erased puts, which must never apply again.")
    erased_events: tuple[str, ...] = Field((), description="Those of `events` whose content was erased.")
    stand_ins: dict[int, str] = Field(
        default_factory=dict, description="By offset: the encoded record to fold there, once the original is gone."
    )
    spared: dict[Literal["revoked", "erased", "conflict"], dict[int, int]] = Field(
        default_factory=dict,
        description="By a put's offset: before which offset no parent revoked or erased it, and no version conflicted.",
    )


class Swept(Model):
    """What left the replay window, written before its records are tombstoned."""

    type: Literal["swept"] = "swept"
    upto: int = Field(description="Only what was put below this offset is meant.")
    ids: tuple[str, ...] = ()
    watches: tuple[str, ...] = ()
    receipts_before: int = Field(0, description="Receipts of records below this offset are forgotten.")


class Scrubbed(Model):
    """All that was erased below `upto` has been tombstoned."""

    type: Literal["scrubbed"] = "scrubbed"
    upto: int


class Reembedded(Model):
    """New vectors, in the record's `embeddings`, for the version of a candidate that was put at `offset`."""

    type: Literal["reembedded"] = "reembedded"
    id: str
    offset: int


Body = (
    Put | Revoke | Erase | EndTask | Feedback | Review | Watch | Unwatch | GrantAccess
    | Rejected | Verdict | Ended | Answer | StoredPolicy | Markers | Swept | Scrubbed | Reembedded
)  # fmt: skip


class Entry(Model):
    """One ledger record. `appended` and the times in markers are microseconds since 1970."""

    format: int
    space: str
    event_id: str
    appended: int
    body: Annotated[Body, Field(discriminator="type")]
    origin: Origin | None = None
    counts: dict[str, dict[str, int]] = Field(default_factory=dict, description="Tokens by tokenizer and form.")
    embeddings: dict[str, Embedding] = Field(
        default_factory=dict, description="Of the text or query under the empty name; of inline candidates by id."
    )
    empty_spaces: tuple[str, ...] = Field(
        (), description="Those that a grant names and that held nothing. The fold cannot see other partitions."
    )


class UnreadableEntry(Exception):
    """The ledger holds a record that this release cannot read. Going on would fold a wrong table."""


def encode_entry(entry: Entry) -> bytes:
    data = entry.model_dump(mode="json", exclude_defaults=True)
    data["body"]["type"] = entry.body.type
    return exact_json.dumps(data)


def decode_entry(raw: bytes) -> Entry:
    try:
        entry = Entry.model_validate_json(raw)
    except ValidationError as error:
        _refuse_newer(_format_of(raw))
        raise UnreadableEntry(f"not a ledger record: {describe(error, Entry)}") from None
    _refuse_newer(entry.format)
    return entry


def _format_of(raw: bytes) -> int:
    try:
        return int(orjson.loads(raw)["format"])
    except (ValueError, TypeError, KeyError):
        return 0


def _refuse_newer(version: int) -> None:
    if version > LEDGER_FORMAT:
        raise UnreadableEntry(f"ledger format {version} is newer than this release's {LEDGER_FORMAT}; upgrade Forebay")
