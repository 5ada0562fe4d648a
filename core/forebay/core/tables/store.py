"""The tables' layout, and the key-value store that the fold reads and writes. Redis holds exactly these bytes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import orjson

from forebay.core.scopes import Canonical
from forebay.schemas.bundle import Problem
from forebay.schemas.ledger import Entry
from forebay.schemas.outputs import Change, Verdict

TABLES_FORMAT = 3

# Tables of a space.
ROWS = "rows"  # id: what admission sees. Only this table has a change log.
HEADS = "heads"  # id: the winning version, which outlives a discarded row.
MARKS = "marks"  # id: how far it is revoked and erased.
FENCES = "fences"  # a label and its value, or EVERYTHING: the scopes that were erased, and when.
RECEIPTS = "receipts"  # event id: its outcome.
ENDED = "ended"  # task: the scopes in which it has ended, each alone or with its owner.
REVIEWS = "reviews"  # id: a row that the write gate held.
DISPUTES = "disputes"  # id: the held items that supersede it, each with its time and labels.
TEXTS = "texts"  # digest of a memory's text and scope: its id.
WRITERS = "writers"  # id: the event id of its winning version.
EARLIER = "earlier"  # id: the memory that a task's version has replaced, until that version is accepted.
ERASURE = "erasure"  # LATEST: the position and time of the space's latest erasure.
UPDATES = "updates:"  # And a scope's digest. id: how that graduate, claim or successor may outdate a memory.
OF_TASK = "task:"  # And a task. id: nothing; the rows that await its verdicts.
DERIVED = "derived:"  # And an id. id: nothing; its children.
# Tables of the whole partition, under NO_SPACE, whose ROWS are the watches.
DUE = "due"  # What awaits the graduation agent.
GRANTS = "grants"  # space: the shared spaces that it draws on.
SENT = "sent"  # watch: its last bundle.
UNSWEPT = "unswept"  # space: the offset of the last erased content that is still in the ledger.

EVERYTHING, LATEST = "*", "latest"
Table = tuple[str, str]
# The `spared` of all of a ledger's Markers together.
Spared = Mapping[str, Mapping[int, int]]


def compound(*names: str) -> str:
    """Join several names into one key, in such a way that different names never give the same key."""
    return orjson.dumps(names).decode()


def trimmed(raw: bytes) -> bytes:
    """Copy bytes that will be kept. orjson allocates 4 KB even for a few bytes of output, and never shrinks it."""
    return bytes(memoryview(raw))


class Store(Protocol):
    """Read access to the tables of one ledger partition, whether they are in memory or in Redis."""

    def get(self, space: str, table: str, key: str) -> bytes | None:
        """Return the value of a key in one of a space's tables, or None if there is none."""

    def scan(self, space: str, table: str) -> Mapping[str, bytes]:
        """Return a whole table, which is empty if it does not exist.

        The caller must not change it or rely on its order.
        """


@dataclass(frozen=True)
class Refusal:
    """An event that was rejected when it was applied to the tables. The caller must send a dead letter for it."""

    offset: int
    entry: Entry
    problem: Problem


@dataclass
class WriteBatch:
    """Unsaved writes on top of a store, with the verdicts and refusals to publish. Reads see the unsaved writes."""

    base: Store
    spared: Spared = field(default_factory=dict)
    writes: dict[Table, dict[str, bytes | None]] = field(default_factory=dict)
    positions: dict[str, int] = field(default_factory=dict)
    erased_spaces: set[str] = field(default_factory=set)
    verdicts: list[tuple[int, Verdict]] = field(default_factory=list)
    # By offset, space, id and scope, in order: what each record did to a memory in the end.
    memory_changes: dict[tuple[int, str, str, Canonical], Change] = field(default_factory=dict)
    refusals: list[Refusal] = field(default_factory=list)
    # For the sweep: (`revoked` or `erased`, id, time) for each hold that was set, and the puts that a hold stopped.
    taken: list[tuple[str, str, int]] = field(default_factory=list)
    stopped: list[int] = field(default_factory=list)

    def get(self, space: str, table: str, key: str) -> bytes | None:
        written = self.writes.get((space, table))
        return written[key] if written and key in written else self.base.get(space, table, key)

    def scan(self, space: str, table: str) -> dict[str, bytes]:
        merged = {**self.base.scan(space, table), **self.writes.get((space, table), {})}
        return {key: value for key, value in merged.items() if value is not None}

    def set(self, space: str, table: str, key: str, value: bytes | None) -> None:
        if (written := self.writes.get((space, table))) is None:
            written = self.writes[space, table] = {}
        written[key] = value


class MemoryStore:
    def __init__(self) -> None:
        self.tables: dict[Table, dict[str, bytes]] = {}
        self.positions: dict[str, int] = {}

    def get(self, space: str, table: str, key: str) -> bytes | None:
        found = self.tables.get((space, table))
        return found.get(key) if found else None

    def scan(self, space: str, table: str) -> Mapping[str, bytes]:
        return self.tables.get((space, table), {})

    def save(self, write_batch: WriteBatch) -> None:
        for name, written in write_batch.writes.items():
            table = self.tables.setdefault(name, {})
            for key, value in written.items():
                if value is None:
                    table.pop(key, None)
                else:
                    table[key] = trimmed(value)
            if not table:
                del self.tables[name]
        self.positions.update(write_batch.positions)
