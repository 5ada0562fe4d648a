"""Rate and concurrency limits for one gateway. They are used only on the event loop, so they need no lock."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic

from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Unavailable
from forebay.schemas.limits import MIB

_BURST_SECONDS = 2


@dataclass(frozen=True)
class Limits:
    rate: float = 200
    body_bytes: int = 16 * MIB
    body_seconds: float = 60
    calls_per_token: int = 128
    calls: int = 512
    streams_per_token: int = 64
    streams: int = 256
    keep_alive_seconds: float = 10


class Throttled(Unavailable):
    """The call was over a limit. Nothing was done, so it may be made again after `seconds`."""

    def __init__(self, message: str, seconds: float = 1) -> None:
        super().__init__(ErrorCode.OVERLOADED, message)
        self.seconds = seconds


class RateLimit:
    """A token bucket that limits calls a second."""

    def __init__(self, rate: float) -> None:
        self._rate, self._size = rate, max(rate * _BURST_SECONDS, 1)
        self._level, self._filled = self._size, monotonic()

    def take(self) -> None:
        now = monotonic()
        self._level, self._filled = min(self._level + (now - self._filled) * self._rate, self._size), now
        if self._level < 1:
            raise Throttled(f"over the limit of {self._rate:g} calls a second", (1 - self._level) / self._rate)
        self._level -= 1


class ConcurrencyLimit:
    """Limits how many calls or streams are in progress at once. One more is refused, and does not wait."""

    def __init__(self, size: int, what: str) -> None:
        self.taken = 0
        self._size, self._what = size, what

    @contextmanager
    def seat(self) -> Iterator[None]:
        if self.taken >= self._size:
            raise Throttled(f"over the limit of {self._size} {self._what}")
        self.taken += 1
        try:
            yield
        finally:
            self.taken -= 1


class TokenLimits:
    """The rate and concurrency limits of one token."""

    def __init__(self, limits: Limits, rate: float | None) -> None:
        self.bucket = RateLimit(rate or limits.rate)
        self.calls = ConcurrencyLimit(limits.calls_per_token, "calls in progress for one token")
        self.streams = ConcurrencyLimit(limits.streams_per_token, "open streams for one token")
