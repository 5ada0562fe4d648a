"""The table agent: fold the ledger into Redis, check Redis while idle, and sweep."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import cache
from time import monotonic, time

from forebay.agents import metrics
from forebay.agents.faust_app import Batch
from forebay.agents.role import Role, WorkerContext
from forebay.core.tables.store import WriteBatch
from forebay.schemas.errors import Unavailable
from forebay.streams.broker import Record
from forebay.streams.redis_tables import Partition, reaching_redis
from forebay.streams.sweeper import rewrite_files, sweep_partition, unswept_spaces
from forebay.streams.table_writer import TableWriter

log = logging.getLogger(__name__)


class TableRole(Role):
    name = "table"
    threads = 2  # One folds, one sweeps.

    def __init__(self, shared: WorkerContext) -> None:
        super().__init__(shared)
        self._writer = cache(self._new_writer)
        self._folding = asyncio.Lock()
        self._scrubbed = monotonic()

    async def handle(self, batch: Batch) -> None:
        work = {place.partition: records for place, records in batch.partitions.items()}
        while True:
            try:
                await self._advance(work)
                break
            except Unavailable as outage:
                self.complain(outage)
                self.beat()
                await asyncio.sleep(0.2)
        batch.ack()

    def chores(self) -> list[tuple[float, Callable[[], Awaitable[None]]]]:
        return [
            (0.5, self._check),
            (min(self.settings.erasure_sweep_seconds, self.settings.sweep_seconds, 1), self._sweep),
        ]

    async def _check(self) -> None:
        """Check Redis while no records arrive, so that an emptied or rolled-back Redis is still noticed."""
        self.shared.arrivals.partitions = set(owned := self.owned_partitions())
        await self._advance({number: [] for number in owned})

    async def _advance(self, work: dict[int, list[Record]]) -> None:
        async with self._folding:
            await self.in_thread(self._fold, work)

    def _fold(self, work: dict[int, list[Record]]) -> None:
        """Apply each partition's records. An outage in one is raised only after the others have been tried."""
        outage = None
        for number in [number for number in work if number < self.ledger.partitions]:
            writer = self._writer(number)
            before = writer.rebuilds
            try:
                writer.advance(work[number])
            except Unavailable as error:
                outage = error
            metrics.REBUILDS.inc(writer.rebuilds - before)
        if outage:
            raise outage

    def _new_writer(self, number: int) -> TableWriter:
        return TableWriter(self.ledger, self.shared.tables.partition(number), self.send_from_thread, self._observe)

    def _observe(self, write_batch: WriteBatch | None) -> None:
        self.beat()
        if write_batch and self.shared.arrivals:
            self._loop.call_soon_threadsafe(self.shared.arrivals.announce, write_batch)
        for _, verdict in write_batch.verdicts if write_batch else ():
            metrics.VERDICTS.labels(verdict.decision).inc()

    async def _sweep(self) -> None:
        await self.in_thread(self._sweep_due, [self.shared.tables.partition(n) for n in self.owned_partitions()])

    def _sweep_due(self, partitions: list[Partition]) -> None:
        metrics.UNSWEPT.set(sum(len(unswept_spaces(partition)) for partition in partitions))
        if is_scrub_due := monotonic() - self._scrubbed >= self.settings.erasure_sweep_seconds:
            self._scrubbed = monotonic()
        redis = self.shared.tables.redis
        for partition in partitions:
            with reaching_redis():
                # The time is kept in Redis, so that workers which restart often still sweep.
                redis.hsetnx(partition.meta, "aged", int(time()))
                is_ageing = time() - int(redis.hget(partition.meta, "aged") or 0) >= self.settings.sweep_seconds
            if is_ageing or is_scrub_due:
                count = sweep_partition(self.ledger, partition, self.send_from_thread, is_ageing, self.check_running)
                metrics.TOMBSTONES.inc(count)
            if is_ageing:
                self._finish_ageing(partition)

    def _finish_ageing(self, partition: Partition) -> None:
        redis = self.shared.tables.redis
        with reaching_redis():
            redis.hset(partition.meta, "aged", int(time()))
            if not any(redis.hmget(partition.meta, "files_hold_erased", "rewriting_files")):
                return
            # An erasure during the rewrite sets the first flag again. The second outlasts a crash of this worker.
            redis.hset(partition.meta, "rewriting_files", 1)
            redis.hdel(partition.meta, "files_hold_erased")
            try:
                rewrite_files(self.shared.tables, self.check_running)
            except Unavailable as refusal:
                log.error("Redis's files still hold erased content; have them rewritten: %s", refusal)
            else:
                redis.hdel(partition.meta, "rewriting_files")
