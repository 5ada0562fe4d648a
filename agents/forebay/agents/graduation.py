"""The graduation agent judges the items of ended tasks, and appends the verdicts to the ledger.

Redis lists the work that is due. A record on the `due` topic only wakes the agent.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from forebay.agents.faust_app import Batch
from forebay.agents.role import Role, WorkerContext
from forebay.core.graduation import Settler
from forebay.core.tables.store import Table
from forebay.streams import clock
from forebay.streams.redis_stores import RedisStore

_IDLE_SECONDS, _WAITING_SECONDS = 1.0, 0.02


class GraduationRole(Role):
    name = "graduation"

    def __init__(self, shared: WorkerContext) -> None:
        super().__init__(shared)
        self._nudged = asyncio.Event()
        self._settlers: dict[int, Settler] = {}

    async def handle(self, batch: Batch) -> None:
        self._nudged.set()
        batch.ack()

    def chores(self) -> list[tuple[float, Callable[[], Awaitable[None]]]]:
        return [(0, self._graduate)]

    async def _graduate(self) -> None:
        # The longer an end has waited for its receipts, the less often it is looked at.
        waits = [(clock.now() - s.waiting_since) / 1e6 for s in self._settlers.values() if s.waiting_since]
        pause = min([_IDLE_SECONDS, *(_WAITING_SECONDS + waited / 10 for waited in waits)])
        with suppress(TimeoutError):
            await asyncio.wait_for(self._nudged.wait(), pause)
        self._nudged.clear()
        self._settlers = {number: self._settlers.get(number) or Settler() for number in self.owned_partitions()}
        await self.in_thread(self._settle, self._settlers)

    def _settle(self, settlers: dict[int, Settler]) -> None:
        judge = replace(self.toolkit.judge, store_of=self._store_of)
        for number, settler in settlers.items():
            store = RedisStore(self.shared.tables.partition(number))
            if entries := settler.settle(judge, store, clock.now(), partial(self._prefetch, store)):
                self.send_from_thread([self.ledger.append(entry) for entry in entries])

    def _store_of(self, space: str) -> RedisStore:
        return RedisStore(self.shared.tables.partition(self.ledger.partition_of(space)))

    def _prefetch(self, store: RedisStore, wanted: Mapping[Table, Iterable[str]]) -> None:
        self.beat()
        if wanted:
            store.prefetch(wanted)
