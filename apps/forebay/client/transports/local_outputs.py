"""The latest outputs of one kind, kept in this process for any number of readers."""

import threading
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Generic, TypeVar

from forebay.client.subscription import Subscription
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Unavailable
from forebay.streams.forking import held_during_fork

T = TypeVar("T")
_KEPT, _BYTES_KEPT = 1000, 64 << 20
_TICK_SECONDS = 0.05


class Outputs(Generic[T]):
    def __init__(self, size_of: Callable[[T], int] = lambda _: 0) -> None:
        self._kept: deque[tuple[str | None, T, int]] = deque()
        self._size_of, self._count, self._bytes = size_of, 0, 0
        self._arrival = held_during_fork(threading.Condition())

    def add(self, space: str | None, output: T) -> None:
        with self._arrival:
            self._kept.append((space, output, size := self._size_of(output)))
            self._count, self._bytes = self._count + 1, self._bytes + size
            while len(self._kept) > _KEPT or self._bytes - size > _BYTES_KEPT:
                self._bytes -= self._kept.popleft()[2]
            self._arrival.notify_all()

    def rewrite(self, change: Callable[[T], T]) -> None:
        with self._arrival:
            self._kept = deque((of, change(old), size) for of, old, size in self._kept)

    def kept(self, space: str | None, first: int = 0) -> list[T]:
        with self._arrival:
            rest = islice(self._kept, max(first - (self._count - len(self._kept)), 0), None)
            return [output for of, output, _ in rest if space in (None, of)]

    def subscribe(self, space: str | None, from_start: bool, tick: Callable[[], None]) -> Subscription[T]:
        """Subscribe to the outputs. There are no background threads, so `tick` is called while the reader waits."""
        read = self._count - len(self._kept) * from_start

        def poll(timeout: float) -> list[T]:
            nonlocal read
            tick()
            with self._arrival:
                self._arrival.wait_for(lambda: self._count > read, min(timeout, _TICK_SECONDS))
                first, read = read, self._count
                if read - first > (kept := len(self._kept)):
                    read -= kept
                    raise Unavailable(ErrorCode.OVERLOADED, f"this subscriber fell over {kept} outputs behind")
                return self.kept(space, first)

        return Subscription(poll, lambda: None)
