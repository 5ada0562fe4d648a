"""Reads the tables in Redis, as the core's Store or as a space's changes, unless they are incomplete or went back."""

import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import orjson

from forebay.core.tables.records import Erasure
from forebay.core.tables.store import ERASURE, LATEST, ROWS, Table
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Unavailable
from forebay.schemas.outputs import LatestErasure
from forebay.streams.ledger import Ledger
from forebay.streams.redis_tables import (
    NO_REQUEST,
    Partition,
    PartitionMoved,
    PartitionState,
    RequestKeys,
    SpaceChanges,
    Tables,
)

_SCANS_TRIED = 3
Page = dict[str, bytes]
# An epoch and a cursor. A later epoch was built from the whole ledger, so its cursor counts even if it is lower.
Floor = tuple[int, int]


def not_ready() -> Unavailable:
    return Unavailable(ErrorCode.TABLES_NOT_READY, "the tables are being rebuilt, or checked against the ledger")


def latest_erasure(partition: Partition, space: str) -> LatestErasure:
    """Read a space's latest erasure. Tables from an earlier release have its position but not its time."""
    state, (stored, position) = partition.read(
        [("HGET", partition.key(space, ERASURE), (LATEST,)), ("ZSCORE", partition.erasures, (space,))]
    )
    if not state.is_ready:
        raise not_ready()
    return (Erasure(*orjson.loads(stored)) if stored else Erasure(int(float(position or 0)))).report


def is_empty_space(ledger: Ledger, tables: Tables, space: str) -> bool:
    """Whether no candidate can be found in a space. In an outage none can, and the source role must not wait."""
    partition = tables.partition(ledger.partition_of(space))
    try:
        return not partition.read([("HLEN", partition.key(space, ROWS), ())])[1][0]
    except Unavailable:
        return True


class RedisStore:
    """A caching store for one piece of work. If it is `pinned` to a state, it raises once Redis leaves that state."""

    def __init__(self, partition: Partition, pinned: PartitionState | None = None) -> None:
        self._partition, self._pinned = partition, pinned
        self._last = pinned
        self._values: dict[tuple[str, str, str], bytes | None] = {}
        self._scans: dict[Table, dict[str, bytes]] = {}

    def prefetch(self, wanted: Mapping[Table, Iterable[str]]) -> None:
        state, values = self._partition.fetch(wanted)
        self._check(state)
        self._values |= values

    def get(self, space: str, table: str, key: str) -> bytes | None:
        try:
            return self._values[space, table, key]
        except KeyError:
            if (space, table) in self._scans:
                return self._scans[space, table].get(key)
        self.prefetch({(space, table): [key]})
        return self._values[space, table, key]

    def scan(self, space: str, table: str) -> Mapping[str, bytes]:
        if (space, table) not in self._scans:
            whole: dict[str, bytes] = {}
            for state, page in self._partition.pages(space, table):
                self._check(state)
                whole |= page
            self._scans[space, table] = whole
        return self._scans[space, table]

    def _check(self, state: PartitionState) -> None:
        if self._pinned:
            if (state.epoch, state.cursor) != (self._pinned.epoch, self._pinned.cursor):
                raise PartitionMoved
        elif not state.is_ready or (
            self._last and (state.epoch != self._last.epoch or state.cursor < self._last.cursor)
        ):
            raise not_ready()
        self._last = state


@dataclass
class SpacePosition:
    """The epoch and position up to which a caller has a space's rows. An epoch of -1 means that it has none."""

    epoch: int = -1
    position: int = 0


class Follower:
    """Remembers the highest position seen in each partition, to notice a rollback of Redis. It is thread-safe."""

    def __init__(self, ledger: Ledger, tables: Tables) -> None:
        self._ledger = ledger
        self.partitions = [tables.partition(number) for number in range(ledger.partitions)]
        self._highest = [(0, 0)] * ledger.partitions
        self._raising = threading.Lock()

    def partition_of(self, space: str) -> Partition:
        return self.partitions[self._ledger.partition_of(space)]

    def read_changes(
        self,
        partition: Partition,
        space: str,
        held: SpacePosition,
        request: RequestKeys = NO_REQUEST,
        digest: Callable[[Page], Page] = lambda page: page,
    ) -> SpaceChanges:
        """Read the rows that changed since `held`. The result's mode is `changes`, or `all` if it has every row.

        A large space comes in pages. `digest` may consume each page at once, and returns what to keep in its place.
        """
        for _ in range(_SCANS_TRIED):
            changes = self._read_once(partition, space, held, request)
            if changes.mode != "scan":
                return changes
            # Too large for one step. What changes during the scan is put right from the change log.
            rows: dict[str, bytes | None] = {}
            for state, page in partition.pages(space, ROWS):
                self.check(partition, state, (changes.state.epoch, changes.state.cursor))
                rows |= digest(page)
            after = self._read_once(partition, space, SpacePosition(changes.state.epoch, changes.position), request)
            if after.mode != "scan":
                return replace(after, mode="all", rows=after.rows if after.mode == "all" else rows | after.rows)
        raise not_ready()

    def floor(self, partition: Partition) -> Floor:
        """Return the highest epoch and cursor seen so far. Call it before a read, and pass the result to `check`."""
        return self._highest[partition.number]

    def check(self, partition: Partition, state: PartitionState, floor: Floor) -> None:
        """Raise Unavailable if the tables are not ready, belong to another ledger, or are older than `floor`."""
        has_gone_back = state.epoch <= floor[0] and state.cursor < floor[1]
        if not state.is_ready or state.ledger != self._ledger.id or has_gone_back:
            raise not_ready()
        with self._raising:
            epoch, cursor = self._highest[partition.number]
            if state.epoch > epoch or state.cursor > cursor:
                self._highest[partition.number] = (max(epoch, state.epoch), state.cursor)

    def _read_once(self, partition: Partition, space: str, held: SpacePosition, request: RequestKeys) -> SpaceChanges:
        floor = self.floor(partition)
        changes = partition.read_changes(space, held.epoch, held.position, request)
        self.check(partition, changes.state, floor)
        return changes
