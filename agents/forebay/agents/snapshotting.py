"""Saves snapshots of the large indexes that an admission worker has cached."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from cachetools import TTLCache

from forebay.agents.runtime import release_free_memory
from forebay.streams import snapshots
from forebay.streams.following import Follower
from forebay.streams.index_cache import Encoded, IndexCache

# A space's requests wait while its index is encoded, so that is not done more often than this.
_PAUSE_SECONDS = 300
InTurn = Callable[[str, Callable[[], Encoded]], Awaitable[Encoded]]


class Snapshotter:
    def __init__(self, follower: Follower, cache: IndexCache, in_turn: InTurn, least_rows: int) -> None:
        self._follower, self._cache, self._in_turn, self._least_rows = follower, cache, in_turn, least_rows
        self._saved: TTLCache[str, None] = TTLCache(100_000, _PAUSE_SECONDS)

    async def tick(self) -> None:
        for space in self._cache.larger_than(self._least_rows) if self._least_rows else ():
            partition = self._follower.partition_of(space)
            if space in self._saved or not await asyncio.to_thread(snapshots.is_stale, partition, space):
                continue
            if space in self._cache:
                self._saved[space] = None
                encoded = await self._in_turn(space, partial(self._cache.encode, space))
                await asyncio.to_thread(snapshots.save, partition, space, *encoded)
                del encoded
                await asyncio.to_thread(release_free_memory)
