"""Settings of the interpreter that keep a request quick while the same process ingests."""

import ctypes
import gc
import os
import sys
import threading
from contextlib import suppress

# A request gives up the interpreter's lock at every socket and array call, and may wait this long to get it back.
_SWITCH_SECONDS = 0.001
# A batch holds thousands of objects, nearly all freed by their counts, and a collection stops every thread.
_YOUNG_OBJECTS = 20_000
_NICENESS = 10
# glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD. Left alone, they rise once a large array is freed, and each thread's
# heap may then keep 64 MiB that `malloc_trim` does not release. A column of 100,000 rows is well below both.
_MALLOC_OPTIONS = {-1: 8 << 20, -3: 4 << 20}


def tune_interpreter() -> None:
    """Call it once all that lasts as long as the process is loaded."""
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.collect()
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    with suppress(AttributeError):  # Other C libraries have no such call.
        for option, size in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)


def yield_to_requests() -> None:
    """Lower this thread's priority. Only Linux has one for each thread."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), min(os.nice(0) + _NICENESS, 19))


def release_free_memory() -> None:
    """After a large load, glibc keeps what was freed. Other C libraries have no such call, and less need of it."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
