"""Keeps the loading of a cold space from holding up requests for other spaces."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
_LOADER_THREADS = 8
# A load waits for requests, but not for ever: under steady traffic it still gets a share of the time.
_LONGEST_WAIT_SECONDS = 0.03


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
