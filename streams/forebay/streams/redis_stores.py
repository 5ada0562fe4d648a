"""Implements the core's Store on Redis, either at one fixed cursor for the fold or at the latest for a reader."""

from collections.abc import Iterable, Mapping

import orjson

from forebay.core.tables.records import Erasure
from forebay.core.tables.store import ERASURE, LATEST, ROWS, Table
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Unavailable
from forebay.schemas.outputs import LatestErasure
from forebay.streams.ledger import Ledger
from forebay.streams.redis_tables import Partition, PartitionMoved, PartitionState, Tables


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
