"""Reads a space's changes from Redis. It refuses tables that are incomplete or have gone back in time."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace

from forebay.core.tables.store import ROWS
from forebay.streams.ledger import Ledger
from forebay.streams.redis_stores import not_ready
from forebay.streams.redis_tables import NO_REQUEST, Partition, PartitionState, RequestKeys, SpaceChanges, Tables

_SCANS_TRIED = 3
Page = dict[str, bytes]
# An epoch and a cursor. A later epoch was built from the whole ledger, so its cursor counts even if it is lower.
Floor = tuple[int, int]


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
