"""A stream of outputs that can be read with `for`, with `async for`, or one at a time."""

import asyncio
import os
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from time import monotonic
from typing import Generic, Self, TypeVar

from forebay.streams.forking import check_not_forked

T = TypeVar("T")
U = TypeVar("U")
_SLICE_SECONDS = 0.2


class Subscription(Generic[T]):
    """A stream of outputs. Only the process that opened it can read or close it, so a forked child cannot."""

    def __init__(self, poll: Callable[[float], Iterable[T]], stop: Callable[[], None]) -> None:
        self._poll, self._stop = poll, stop
        self._ready: deque[T] = deque()
        self._closed = False
        self._pid = os.getpid()

    def get(self, timeout: float | None = None) -> T | None:
        """Return the next output, or None if the timeout passes or the subscription is closed."""
        self._fill(timeout)
        return self._ready.popleft() if self._ready else None

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            if self._pid == os.getpid():
                self._stop()

    def select(self, pick: Callable[[T], U | None], stop: Callable[[], None] | None = None) -> "Subscription[U]":
        """Return a subscription to what `pick` makes of each output, skipping None. Do not read this one again."""

        def poll(timeout: float) -> list[U]:
            self._fill(timeout)
            while self._ready:
                picked = pick(self._ready[0])
                self._ready.popleft()  # Only now, so that the output is not lost when `pick` raises.
                if picked is not None:
                    return [picked]
            return []

        return Subscription(poll, stop or self.close)

    def __iter__(self) -> Iterator[T]:
        while (output := self.get()) is not None:
            yield output

    async def __aiter__(self) -> AsyncIterator[T]:
        while not self._closed:
            # The thread only fills the buffer, so a cancelled task loses nothing.
            await asyncio.to_thread(self._fill, _SLICE_SECONDS)
            while self._ready:
                yield self._ready.popleft()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _fill(self, timeout: float | None) -> None:
        check_not_forked(self._pid)
        end = monotonic() + (float("inf") if timeout is None else timeout)
        while not self._ready and not self._closed:
            self._ready.extend(self._poll(max(min(end - monotonic(), _SLICE_SECONDS), 0)))
            if monotonic() >= end:
                break
