"""Blocking work that its caller stops waiting for at a deadline, whatever the network does."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from time import monotonic
from typing import Generic, TypeVar

from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Unavailable

T = TypeVar("T")


class DeadlineCall(Generic[T]):
    """Starts work at once on a daemon thread. A pool's thread could get stuck and block the program's exit."""

    def __init__(self, work: Callable[[], T], seconds: float) -> None:
        self._seconds, self._end = seconds, monotonic() + seconds
        self._future: Future[T] = Future()
        self._future.set_running_or_notify_cancel()
        threading.Thread(target=copy_context().run, args=(self._run, work), name="forebay-step", daemon=True).start()

    def result(self) -> T:
        wait([self._future], self._end - monotonic())
        return self._outcome()

    async def result_async(self) -> T:
        mirror = asyncio.wrap_future(self._future)
        try:
            await asyncio.wait([mirror], timeout=self._end - monotonic())
        finally:
            if not mirror.cancel():
                mirror.exception()  # Or asyncio would log it as never retrieved.
        return self._outcome()

    def _outcome(self) -> T:
        if not self._future.done():
            raise Unavailable(ErrorCode.DEADLINE_EXCEEDED, f"Forebay did not answer within {self._seconds:g} s")
        return self._future.result()

    def _run(self, work: Callable[[], T]) -> None:
        try:
            self._future.set_result(work())
        except BaseException as error:
            self._future.set_exception(error)
