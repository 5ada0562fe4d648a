"""Schedules requests fairly among spaces: each space runs one step at a time, and the number waiting is bounded."""

import asyncio
from collections import Counter
from collections.abc import Callable
from typing import TypeVar
from weakref import WeakValueDictionary

from forebay.agents import metrics
from forebay.schemas.limits import MIB

T = TypeVar("T")
_MOST_BYTES = 256 * MIB
# Past the bound, a space with this few waiting may still add one, up to twice the bound.
_QUIET = 8


class SpaceScheduler:
    def __init__(self, most_waiting: int) -> None:
        self._most = most_waiting
        self._waiting: Counter[str] = Counter()
        self._count = self._bytes = 0
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @property
    def is_alone(self) -> bool:
        """Whether only one request is in progress."""
        return self._count == 1

    def has_room(self, space: str) -> bool:
        """Whether another request may wait. Under load, a busy space is refused before a quiet one."""
        load = max(self._count / self._most, self._bytes / _MOST_BYTES)
        return load < 1 or (load < 2 and self._waiting[space] < _QUIET)

    def enter(self, space: str, size: int) -> None:
        self._book(space, 1, size)

    def leave(self, space: str, size: int) -> None:
        self._book(space, -1, -size)

    async def take(self, space: str, start: Callable[[], "asyncio.Future[T]"]) -> T:
        """Run work under the space's lock. A thread cannot be cancelled, so the lock is held until the work ends."""
        lock = self._locks.get(space) or self._locks.setdefault(space, asyncio.Lock())
        await lock.acquire()
        try:
            work = start()
        except BaseException:
            lock.release()
            raise
        work.add_done_callback(lambda _: lock.release())
        # If the caller has given up, asyncio would log a failure as lost.
        work.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(work)

    def _book(self, space: str, count: int, size: int) -> None:
        self._waiting[space] += count
        self._count += count
        self._bytes += size
        if not self._waiting[space]:
            del self._waiting[space]
        metrics.WAITING.set(self._count)
