"""What a client reads of a live pipeline besides its answers: the ledger, with no consumer group, and Redis."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from time import monotonic, sleep
from typing import NamedTuple

from cachetools.func import ttl_cache

from forebay.core.audit.replay import Archive
from forebay.core.audit.sweep import has_erasure
from forebay.core.tables.fold import Logged, latest_erasure_in
from forebay.core.tables.space import SpaceReader
from forebay.core.tables.tasks import graduate_of, held_items
from forebay.core.tokens import Counter
from forebay.schemas.errors import Unavailable
from forebay.schemas.ledger import NO_SPACE, StoredPolicy
from forebay.schemas.outputs import LatestErasure, MemoryChange, Verdict
from forebay.schemas.reports import PipelineStatus, Remembered
from forebay.streams.broker import LATEST, Admin, KafkaReader, Place, Record
from forebay.streams.counters import Counters
from forebay.streams.ledger import TAG_SIZE, Ledger, SpaceLog, tag_of
from forebay.streams.ledger_index import indexed_records
from forebay.streams.redis_stores import RedisStore, latest_erasure, not_ready
from forebay.streams.redis_tables import Tables
from forebay.streams.status import pipeline_status

_WAIT_SECONDS = 30
_SAME_LEDGER_SECONDS = 1
# Past this many new records in a partition, reading a space through its index is likely to be quicker.
_MOST_FOLLOWED = 20_000
# How long an answer that came by way of Kafka is trusted.
TRUST_SECONDS = 0.1
# A failed try costs a whole deadline, so the tables are left alone for a while after one.
_RETRY_SECONDS = 60
_SPACES_KEPT = 10_000


class _Mark(NamedTuple):
    ledger: str
    checked: float
    ends: dict[Place, int]


class LiveTables:
    def __init__(self, admin: Admin) -> None:
        self._counters = Counters(admin.settings.tokenizer, admin.settings.tokenizers)
        self._ledger, self._tables = Ledger(admin), Tables(admin.settings)
        self._readers: dict[Place, KafkaReader] = {}
        self._following = threading.Lock()

    def archives(self, space: str | None) -> Iterator[Archive]:
        for number in self._numbers(space):
            policies = {}
            for log in self._logs(number, space):
                if log.space == NO_SPACE:
                    policies = {e.body.hash: e.body.policy for _, e in log.records if isinstance(e.body, StoredPolicy)}
                elif space in (None, log.space):
                    yield Archive(log.space, log.records, policies, self._records)

    def mark(self, space: str | None) -> _Mark:
        return _Mark(self._ledger.admin.describe().get("ledger", ("", 0))[0], monotonic(), self._ends(space))

    def since(self, space: str | None, mark: _Mark) -> tuple[list[Logged], _Mark] | None:
        # A restore replaces the ledger, which takes it longer than this.
        is_recent = monotonic() - mark.checked < _SAME_LEDGER_SECONDS
        new = mark._replace(ends=self._ends(space)) if is_recent else self.mark(space)
        spans = {place: (start, new.ends[place]) for place, start in mark.ends.items() if start != new.ends[place]}
        if new.ledger != mark.ledger or not all(0 < end - start <= _MOST_FOLLOWED for start, end in spans.values()):
            return None
        own: list[Record] = []
        for record in (record for place, span in spans.items() for record in self._tail(place, *span)):
            tag = (record.key or b"")[:TAG_SIZE]
            if tag == tag_of(NO_SPACE):
                if record.value is not None:  # A new policy. The empty ones only close a segment.
                    return None
            elif space is None or tag == tag_of(space):
                if record.value is None:
                    return None
                own.append(record)
        return [each for log in self._ledger.logs(own) if space in (None, log.space) for each in log.records], new

    def counter(self, name: str | None) -> Counter:
        return self._counters.get(name)

    def space_names(self) -> list[str]:
        names: list[str] = []
        for partition in map(self._tables.partition, self._numbers(None)):
            RedisStore(partition).prefetch({})  # An emptied Redis must not look like an empty list.
            names += partition.since(partition.positions, 0)[1]
        return [name for name in names if name != NO_SPACE]

    def erased_spaces(self) -> list[str]:
        if "redis_url" not in self._ledger.settings.model_fields_set:
            return [archive.space for archive in self.archives(None) if has_erasure(archive.records)]
        names: list[str] = []
        for partition in map(self._tables.partition, self._numbers(None)):
            RedisStore(partition).prefetch({})
            names += partition.since(partition.erasures, 0)[1]
        return names

    def reviews(self, space: str | None) -> list[Remembered]:
        held = []
        for partition in map(self._tables.partition, self._numbers(space)):
            spaces = [space] if space is not None else list(partition.since(partition.positions, 0)[1])
            store = RedisStore(partition)
            store.prefetch({})  # An emptied Redis must not look like an empty queue.
            held += held_items(store, spaces)
        return sorted(held, key=lambda item: (item.verdict.space, item.verdict.id))

    def with_memory(self, change: MemoryChange) -> MemoryChange:
        """Add the content that stands now. It waits, since a change is published before the tables have it."""
        partition = self._tables.partition(self._ledger.partition_of(change.space))
        give_up = monotonic() + _WAIT_SECONDS
        while partition.read()[0].cursor <= change.offset:
            if monotonic() > give_up:
                raise not_ready()
            sleep(0.01)
        return SpaceReader(RedisStore(partition), change.space).with_memory(change)

    def graduate(self, verdict: Verdict) -> Remembered | None:
        """Return the memory that a verdict made. It waits, since a verdict is published before the tables have it."""
        partition = self._tables.partition(self._ledger.partition_of(verdict.space))
        give_up = monotonic() + _WAIT_SECONDS
        while monotonic() < give_up:
            store = RedisStore(partition)
            head = SpaceReader(store, verdict.space).head(verdict.id)
            is_applied = head is None or head.offset != verdict.offset or head.state in ("graduated", "discarded")
            if is_applied and partition.read()[0].cursor > verdict.offset:
                return graduate_of(RedisStore(partition), verdict)
            sleep(0.01)
        raise not_ready()

    def erasure(self, space: str) -> LatestErasure:
        """Return a space's latest erasure, waiting through a restart or a rebuild of Redis."""
        partition = self._tables.partition(self._ledger.partition_of(space))
        give_up = monotonic() + _WAIT_SECONDS
        while True:
            try:
                return latest_erasure(partition, space)
            except Unavailable:
                if monotonic() > give_up:
                    raise
                sleep(0.2)

    def status(self) -> PipelineStatus:
        return pipeline_status(self._ledger, self._tables)

    def close(self) -> None:
        with self._following:
            while self._readers:
                self._readers.popitem()[1].close()
        self._tables.close()

    def _ends(self, space: str | None) -> dict[Place, int]:
        return self._ledger.admin.offsets([("ledger", number) for number in self._numbers(space)], LATEST)

    def _tail(self, place: Place, start: int, end: int) -> list[Record]:
        """The reader is kept, because opening one takes several times as long as a query."""
        with self._following:
            if place not in self._readers:
                self._readers[place] = KafkaReader(self._ledger.settings, {place: start}, fetch_max_wait_ms=5)
            return list(self._readers[place].between(place, start, end))

    def _records(self, space: str) -> Sequence[Logged]:
        return next((archive.records for archive in self.archives(space)), ())

    def _logs(self, number: int, space: str | None) -> Iterable[SpaceLog]:
        """Read a partition's records by space, with NO_SPACE first. Without Redis, the whole partition is read."""
        ledger, only = self._ledger, None if space is None else [space, NO_SPACE]
        if only and "redis_url" in ledger.settings.model_fields_set:
            records = indexed_records(ledger, self._tables.partition(number), set(map(tag_of, only)))
            if records is not None:
                return sorted(ledger.logs(records), key=lambda log: log.space)
        return ledger.spaces(number, ledger.span(number)[1], lambda: None, only)

    def _numbers(self, space: str | None) -> list[int]:
        return list(range(self._ledger.partitions)) if space is None else [self._ledger.partition_of(space)]


class LatestErasures:
    """Finds a space's latest erasure in the tables, or more slowly in the ledger while those cannot be reached."""

    def __init__(self, from_tables: Callable[[str], LatestErasure], admin: Admin) -> None:
        self._from_tables, self._admin = from_tables, admin
        self._retry_at = 0.0
        self._from_ledger = ttl_cache(_SPACES_KEPT, TRUST_SECONDS)(self._at_end)
        self._folded = lru_cache(_SPACES_KEPT)(self._fold)

    def __call__(self, space: str) -> LatestErasure:
        if monotonic() >= self._retry_at:
            try:
                return self._from_tables(space)
            except Unavailable:
                self._retry_at = monotonic() + _RETRY_SECONDS
        return self._from_ledger(space)

    def _at_end(self, space: str) -> LatestErasure:
        return self._folded(space, self._ledger.span(self._ledger.partition_of(space))[1])

    def _fold(self, space: str, end: int) -> LatestErasure:
        logs = self._ledger.spaces(self._ledger.partition_of(space), end, lambda: None, [space])
        return latest_erasure_in(space, [record for log in logs if log.space == space for record in log.records])

    @cached_property
    def _ledger(self) -> Ledger:
        return Ledger(self._admin)
