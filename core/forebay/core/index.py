"""The in-memory index of one space's candidates, which admission reads. It is updated one row at a time.

A slot is a candidate's row number in this index. Each property of the candidates is kept in an array, and the slot is
the position in all of those arrays, so that NumPy can filter and score every candidate at once. `slots` maps an id to
its slot, and `ids` maps it back. The slot of a removed candidate is reused, so slots differ between workers. No result
may depend on their values or their order.
"""

from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, get_args
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from forebay.core.caches import BytesLRU
from forebay.core.relevance import RelevanceIndex
from forebay.core.relevance.arrays import grown
from forebay.core.row import (
    INLINE,
    Memo,
    Row,
    authority_of,
    decode_row,
    encode_row,
    is_tool,
    skim_row,
    time_of,
    without_vectors,
)
from forebay.core.scope_index import FREE, ScopeIndex
from forebay.core.scopes import TASK, values
from forebay.schemas.candidate import Candidate, Native
from forebay.schemas.fields import ExactSource, micros

NEVER = np.iinfo(np.int64).max
ALWAYS = np.iinfo(np.int64).min
REVOKED, AUDIT, TOOL, OBSERVATION, STANDING, STATES_NEED, MESSAGE, WEIGHED = (1 << bit for bit in range(8))
# A turn of a task's timeline; a transcript's leading instruction; a stretch of a text too large for one record.
TURN, LEADING, CONTINUATION = (1 << bit for bit in range(8, 11))
# A memory whose correction is held; a task's working state, or an observation made in it.
DISPUTED, OF_TASK = (1 << bit for bit in range(11, 13))
# A message's place in its thread is its position times this, plus the number of its piece.
PIECES = 1 << 16

_COLUMNS = {
    "scope": np.int32,
    "flags": np.uint16,
    "source": np.uint8,
    "time": np.int64,
    "valid_from": np.int64,
    "valid_until": np.int64,
    "expires": np.int64,
    "offset": np.int64,
    "thread": np.int64,  # A hash of the thread of a message that states its position, or else 0.
    "place": np.int64,
    "ends": np.bool_,  # It was the last message of its transcript when it was published.
    "fingerprint": np.int64,  # A checksum of the row's bytes, vectors included.
    "added": np.int64,  # The index's clock when the row was added.
}
_SOURCES: tuple[ExactSource, ...] = get_args(ExactSource)
_STANDING_KINDS = ("instruction", "constraint", "goal", "plan")
# Rows are added in batches of about this size.
_BATCH_BYTES = 256 << 10
_DECODED_BYTES, _WINDOW_BYTES = 12 << 20, 256 << 20
_BYTES_PER = {"space": 6000, "row": 260, "link": 250, "scope": 700, "decoded": 2400, "memo": 1000}


class Window(Protocol):
    """A reader's live window. The index keeps it until one of its rows changes, so it never holds an erased text."""

    @property
    def items(self) -> Mapping[int, object]: ...

    @property
    def nbytes(self) -> int: ...


def _new_windows() -> BytesLRU[str, Window]:
    return BytesLRU(_WINDOW_BYTES, lambda window: window.nbytes)


class _CandidateAt:
    """Looks up the candidate in a slot. A lambda would do, but it could not be pickled for a snapshot."""

    def __init__(self, index: "SpaceIndex") -> None:
        self._index = index

    def __call__(self, slot: int) -> Candidate:
        return self._index.row(slot).candidate


class SpaceIndex:
    """The candidates of one space as of the ledger `position`, with those of the shared spaces that it draws on."""

    def __init__(self) -> None:
        self.position = 0
        # The position of each shared space whose rows it holds too.
        self.shared: dict[str, int] = {}
        self.slots: dict[str, int] = {}
        self.ids: list[str] = []
        self.scopes = ScopeIndex()
        self.relevance = RelevanceIndex(_CandidateAt(self))
        self._columns: dict[str, NDArray[Any]] = {name: np.zeros(8, kind) for name, kind in _COLUMNS.items()}
        self._raw: list[bytes] = []
        self._spare: list[int] = []
        self._links: dict[tuple[str, str], set[int]] = {}
        # How many rows supersede each id, and how many make a claim. Most spaces have none.
        self.superseding: Counter[str] = Counter()
        self.claiming = 0
        # It counts the rows that were ever added.
        self.clock = 0
        self.windows = _new_windows()
        self._decoded: OrderedDict[int, Row] = OrderedDict()
        self._memos: dict[int, Memo] = {}
        self._row_bytes = self._decoded_bytes = 0

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_decoded": None, "_decoded_bytes": 0, "_memos": {}, "windows": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        """Python hashes a name differently in each process, so the threads are numbered again."""
        self.__dict__.update(state, _decoded=OrderedDict(), windows=_new_windows())
        threads = self.column("thread")
        slots = np.flatnonzero((threads != 0) & (self.column("scope") != FREE))
        _, firsts, numbers = np.unique(threads[slots], return_index=True, return_inverse=True)
        names = [decode_row(self._raw[slot]).candidate.thread for slot in slots[firsts].tolist()]
        threads[slots] = np.array(list(map(hash, names)), np.int64)[numbers]

    @property
    def nbytes(self) -> int:
        counts = {"space": 1, "row": len(self.ids), "link": len(self._links), "scope": len(self.scopes)}
        counts["memo"] = len(self._memos)
        overhead = sum(_BYTES_PER[part] * count for part, count in counts.items())
        cached = self._decoded_bytes + int(self.windows.currsize)
        return overhead + cached + self._row_bytes + self.relevance.nbytes

    def column(self, name: str) -> NDArray[np.int64]:
        """Return one property of every candidate, as an array indexed by slot."""
        return self._columns[name][: len(self.ids)]

    def linked(self, relation: str, name: str = "") -> Iterable[int]:
        """The slots that are a `pin`, in a `group`, a `task tool`, that make a `claim`, or that `supersede` an id."""
        return self._links.get((relation, name), ())

    def source(self, slot: int) -> ExactSource:
        return _SOURCES[int(self._columns["source"].item(slot))]

    def is_from(self, slots: NDArray[np.intp], *sources: ExactSource) -> NDArray[np.bool_]:
        return np.array([source in sources for source in _SOURCES]).take(self.column("source")[slots])

    def row(self, slot: int) -> Row:
        if (row := self._decoded.get(slot)) is None:
            self._keep_decoded(slot, row := decode_row(self._raw[slot]))
        return row

    def bytes_of(self, slots: Iterable[int]) -> int:
        return sum(map(len, map(self._raw.__getitem__, slots)))

    def memo(self, slot: int) -> Memo:
        """A place for what follows from a decoded row alone. It is dropped when the row changes or leaves the cache."""
        return self._memos.setdefault(slot, {}) if slot in self._decoded else {}

    def update(self, changes: Iterable[tuple[str, bytes | None]]) -> None:
        """Set each id to the row's bytes, or remove it. A row that is held already costs next to nothing."""
        removed, waiting, size = set[int](), dict[str, bytes](), 0
        for id, raw in changes:
            waiting.pop(id, None)
            if (slot := self.slots.get(id)) is not None:
                if raw is not None and self._holds(slot, raw):
                    continue
                self._remove(self.slots.pop(id))
                removed.add(slot)
            if raw is not None:
                waiting[id] = raw
                if (size := size + len(raw)) > _BATCH_BYTES:
                    self._add(list(map(skim_row, waiting.values())), list(waiting.values()))
                    waiting, size = {}, 0
        self._add(list(map(skim_row, waiting.values())), list(waiting.values()))
        for reader, window in list(self.windows.items()) if removed else ():
            if not window.items.keys().isdisjoint(removed):
                del self.windows[reader]

    def adopt_window(self, reader: str, copy: "SpaceIndex") -> None:
        """Take over a window that was made in a copy of this index, unless one of its rows has changed since."""
        if (window := copy.windows.get(reader)) is not None:
            slots = list(window.items)
            if np.array_equal(self.column("added")[slots], copy.column("added")[slots]):
                self.windows[reader] = window

    @contextmanager
    def with_inline_rows(self, rows: Sequence[Row]) -> Iterator[list[int]]:
        """Add a request's inline candidates until the block ends. Yields the slots of stored rows with the same ids."""
        displaced = {row.candidate.id: self.slots.get(row.candidate.id) for row in rows}
        added = self._add(rows, list(map(encode_row, rows)))
        try:
            yield [slot for slot in displaced.values() if slot is not None]
        finally:
            for slot in added:
                del self.slots[self.ids[slot]]
                self._remove(slot)
            self.slots.update({id: slot for id, slot in displaced.items() if slot is not None})

    def _keep_decoded(self, slot: int, row: Row) -> None:
        while self._decoded_bytes > _DECODED_BYTES:  # A cachetools cache costs more than the decoding that it saves.
            self._forget_decoded(next(iter(self._decoded)))
        self._decoded[slot] = row
        self._decoded_bytes += _BYTES_PER["decoded"] + len(self._raw[slot])

    def _forget_decoded(self, slot: int) -> None:
        self._memos.pop(slot, None)
        if self._decoded.pop(slot, None) is not None:
            self._decoded_bytes -= _BYTES_PER["decoded"] + len(self._raw[slot])

    def _holds(self, slot: int, raw: bytes) -> bool:
        return raw.startswith(self._raw[slot]) and self._columns["fingerprint"][slot] == crc32(raw)

    def _add(self, rows: Sequence[Row], raws: Sequence[bytes]) -> list[int]:
        if not rows:
            return []
        slots = self._take_slots(len(rows))
        table = np.array(list(map(self._place_row, slots, rows, raws)), np.int64)
        at = np.array(slots)
        for column, numbers in zip(self._columns.values(), table.T, strict=True):
            column[at] = numbers
        self.relevance.add_many(slots, [row.candidate for row in rows], [row.embedding for row in rows])
        return slots

    def _place_row(self, slot: int, row: Row, raw: bytes) -> tuple[int, ...]:
        """Note all but the row's columns, and give its values for them, in the order of `_COLUMNS`."""
        candidate, flags = row.candidate, _flags(row)
        id, native = candidate.id, candidate.native
        # Goals, user messages and leading instructions are used as queries, so they keep their vectors.
        kept = self._raw[slot] = raw if flags & (STATES_NEED | LEADING) else without_vectors(raw)
        self.ids[slot], self.slots[id] = id, slot
        self._row_bytes += len(kept)
        if flags & TURN and row.offset != INLINE:  # Its task's next step will read it.
            is_whole = type(candidate) is Candidate and (kept is raw or not row.embedding)
            self._keep_decoded(slot, row if is_whole else decode_row(kept))
        for link in _links(candidate):
            self._links.setdefault(link, set()).add(slot)
        for older in candidate.supersedes:
            self.superseding[older] += 1
        self.claiming += candidate.claim is not None
        self.clock += 1
        is_placed = native is not None and native.position is not None and candidate.thread is not None
        return (
            self.scopes.acquire(candidate.scope),
            flags,
            _SOURCES.index(candidate.source),
            time_of(candidate),
            micros(candidate.valid_from) if candidate.valid_from else ALWAYS,
            micros(candidate.valid_until) if candidate.valid_until else NEVER,
            micros(candidate.expires_at) if candidate.expires_at else NEVER,
            row.offset,
            hash(candidate.thread) if is_placed else 0,
            _place(native) if native else 0,
            native is not None and native.ends is not None,
            crc32(raw),
            self.clock,
        )

    def _remove(self, slot: int) -> None:
        candidate = self.row(slot).candidate
        self.relevance.remove(slot, candidate)
        for id in candidate.supersedes:
            self.superseding[id] -= 1
            if not self.superseding[id]:
                del self.superseding[id]
        self.claiming -= bool(candidate.claim)
        for link in _links(candidate):
            self._links[link].discard(slot)
            if not self._links[link]:
                del self._links[link]
        self.scopes.release(int(self._columns["scope"][slot]))
        self._columns["scope"][slot], self._columns["added"][slot] = FREE, 0
        self._row_bytes -= len(self._raw[slot])
        self._forget_decoded(slot)
        self.ids[slot], self._raw[slot] = "", b""
        self._spare.append(slot)

    def _take_slots(self, count: int) -> list[int]:
        reused = [self._spare.pop() for _ in range(min(count, len(self._spare)))]
        start, more = len(self.ids), count - len(reused)
        if start + more > len(self._columns["scope"]):
            self._columns = {name: grown(column, start + more) for name, column in self._columns.items()}
        self.ids += [""] * more
        self._raw += [b""] * more
        return [*reused, *range(start, start + more)]


def is_working_state(candidate: Candidate) -> bool:
    return TASK in candidate.scope and candidate.source in ("state", "tool") and not is_tool(candidate)


def _flags(row: Row) -> int:
    candidate, kind = row.candidate, row.candidate.kind
    is_published = candidate.native is not None and candidate.native.digest is not None
    is_turn = kind in ("message", "observation") or (kind is None and candidate.native is not None)
    is_turn = is_turn or (kind == "instruction" and is_published and not candidate.pin)
    from_user = kind == "message" and authority_of(candidate) == "user"
    return (
        REVOKED * row.revoked
        | DISPUTED * row.disputed
        | AUDIT * (kind == "audit")
        | TOOL * is_tool(candidate)
        | OBSERVATION * (kind == "observation")
        | STANDING * (kind in _STANDING_KINDS)
        | STATES_NEED * ((kind == "goal" or from_user) and is_working_state(candidate))
        | MESSAGE * (kind == "message")
        | WEIGHED * (candidate.importance is not None or candidate.confidence is not None)
        | OF_TASK * _is_of_task(candidate)
        | TURN * (is_turn and _is_of_task(candidate))
        | LEADING * (kind == "instruction" and candidate.pin)
        | CONTINUATION * (kind == "continuation")
    )


def _is_of_task(candidate: Candidate) -> bool:
    is_observation = candidate.kind == "observation" and candidate.source != "memory" and TASK in candidate.scope
    return is_observation or is_working_state(candidate)


def _place(native: Native) -> int:
    return min(native.position or 0, NEVER // PIECES - 1) * PIECES + min(native.piece, PIECES - 1)


def _links(candidate: Candidate) -> set[tuple[str, str]]:
    links = {("supersede", id) for id in candidate.supersedes if id != candidate.id}
    if candidate.pin:
        links.add(("pin", ""))
    if candidate.group is not None:
        links.add(("group", candidate.group))
    if candidate.claim:
        links.add(("claim", candidate.claim.key))
    if is_tool(candidate):
        links.update(("task tool", task) for task in values(candidate.scope, TASK))
    return links
