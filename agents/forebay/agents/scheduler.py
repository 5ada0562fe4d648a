"""Schedules requests fairly among spaces.

Each space runs one step at a time, the number waiting is bounded, and a cold space loads on a thread of its own.
"""

import asyncio
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TypeVar
from weakref import WeakValueDictionary

from forebay.agents import metrics
from forebay.schemas.limits import MIB

T = TypeVar("T")
_MOST_BYTES = 256 * MIB
# Past the bound, a space with this few waiting may still add one, up to twice the bound.
_QUIET = 8
_LOADER_THREADS = 8
# A load waits for requests, but not for ever: under steady traffic it still gets a share of the time.
_LONGEST_WAIT_SECONDS = 0.03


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


class _NeedsLoader(Exception):
    """Work on a request thread has found that it must load many rows."""


class Loaders:
    """Runs work on the request threads, and starts it again on a thread of its own if it has a space to load."""

    def __init__(self, request_pool: Executor, check_running: Callable[[], None]) -> None:
        self._request_pool, self._check_running = request_pool, check_running
        self._thread = threading.local()
        self._pool = ThreadPoolExecutor(_LOADER_THREADS, "forebay-loader", setattr, (self._thread, "loads", True))
        self._requests = 0
        self._is_quiet = threading.Event()
        self._is_quiet.set()

    async def run(self, work: Callable[[], T]) -> T:
        loop = asyncio.get_running_loop()
        self._requests += 1
        self._is_quiet.clear()
        try:
            return await loop.run_in_executor(self._request_pool, work)
        except _NeedsLoader:
            pass
        finally:
            self._requests -= 1
            if not self._requests:
                self._is_quiet.set()
        return await loop.run_in_executor(self._pool, work)

    def give_way(self) -> None:
        """Called before each slice of a load. Python runs one thread at a time, so a load slows every request."""
        if not hasattr(self._thread, "loads"):
            raise _NeedsLoader
        self._check_running()
        self._is_quiet.wait(_LONGEST_WAIT_SECONDS)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
