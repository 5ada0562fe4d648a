"""The wall clock, as microseconds since 1970."""

import threading
from time import time_ns

from forebay.streams.forking import held_during_fork

_lock = held_during_fork(threading.RLock())
_last = 0


def now() -> int:
    """Return the time. It strictly increases within a process, so that the process's events keep their order."""
    global _last
    with _lock:
        _last = max(_last + 1, time_ns() // 1000)
        return _last
