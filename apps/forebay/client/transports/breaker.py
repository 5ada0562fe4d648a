"""A circuit breaker: once a call has waited for a service in vain, later calls fail at once until it is back."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic, sleep

from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Unavailable

# A failure that comes sooner than this costs the caller little, so it does not count.
_QUICK_SECONDS = 1.0
# A call that has waited this long counts before it fails, since its caller may have given up already.
_STALLED_SECONDS = 20.0
# How long calls wait for a new probe. A service that is well answers within it, and then no call fails.
_PROBE_WAIT_SECONDS = 1.0
_PROBE_PAUSE_SECONDS = 0.2
# Probing then stops until another call is made, so that an idle client is silent.
_PROBING_SECONDS = 60.0


class Breaker:
    """Fails calls at once when a service has been silent for `patience` seconds and a probe gets no answer either.

    It is thread-safe. `probe` runs on its own thread, returns if the service answers, and raises Unavailable if not.
    """

    def __init__(self, service: str, patience: float, probe: Callable[[], object]) -> None:
        self._service, self._patience, self._probe = service, patience, probe
        self._changed = threading.Condition()
        # When each call began, for the calls that are waiting and began after the service last answered.
        self._waiting: dict[object, float] = {}
        self._answered_at = 0.0
        self._failing_since: float | None = None
        self._probing_since: float | None = None
        self._cause = "a call is still waiting for it"

    def check(self) -> None:
        """Raise Unavailable if the service is known to be down."""
        with self._changed:
            if not self._seems_down():
                return
            if self._probing_since is None:
                self._probing_since = monotonic()
                threading.Thread(target=self._keep_probing, name="forebay-probe", daemon=True).start()
            left = self._probing_since + _PROBE_WAIT_SECONDS - monotonic()
            if not self._changed.wait_for(lambda: not self._seems_down(), max(left, 0)):
                message = f"{self._service} is not answering, so calls fail at once until it does: {self._cause}"
                raise Unavailable(ErrorCode.UNAVAILABLE, message)

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Wrap a wait for the service. Leaving normally means that it answered, and Unavailable that it did not."""
        self.check()
        call = object()
        with self._changed:
            began = self._waiting[call] = monotonic()
        try:
            yield
        except Unavailable as outage:
            with self._changed:
                self._cause = outage.message
                silent_since = max(began, self._answered_at)
                if self._failing_since is None and monotonic() - silent_since >= _QUICK_SECONDS:
                    self._failing_since = silent_since
            raise
        else:
            self.reset()
        finally:
            with self._changed:
                self._waiting.pop(call, None)

    def reset(self) -> None:
        """Let calls through again. This also ends the probing."""
        with self._changed:
            self._answered_at, self._failing_since = monotonic(), None
            self._waiting.clear()
            self._changed.notify_all()

    def _seems_down(self) -> bool:
        now = monotonic()
        if self._failing_since is not None and now - self._failing_since >= self._patience:
            return True
        return now - next(iter(self._waiting.values()), now) >= _STALLED_SECONDS

    def _keep_probing(self) -> None:
        end = monotonic() + _PROBING_SECONDS
        while self._should_probe(end):
            try:
                self._probe()
            except Unavailable:
                sleep(_PROBE_PAUSE_SECONDS)
            except Exception:  # This is no outage. The next call goes through, and meets the same error itself.
                self.reset()
            else:
                self.reset()

    def _should_probe(self, end: float) -> bool:
        with self._changed:
            if not self._seems_down() or monotonic() >= end:
                self._probing_since = None
            return self._probing_since is not None
