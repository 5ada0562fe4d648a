"""Keeps clients usable after `os.fork`, which copies locks and sockets into the child but none of the other threads."""

import ctypes
import os
import threading
from collections.abc import Callable
from itertools import count
from typing import Any, Protocol, TypeVar
from weakref import WeakValueDictionary, ref

from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Unavailable


class _Lock(Protocol):
    def acquire(self) -> object: ...
    def release(self) -> None: ...


L = TypeVar("L", bound=_Lock)

_serial = count()
_locks: WeakValueDictionary[int, Any] = WeakValueDictionary()
_resets: dict[int, tuple[ref[Any], Callable[[Any], None]]] = {}
_forking = threading.local()


def held_during_fork(lock: L) -> L:
    """Make a fork wait for this lock, so that the child inherits it free, and what it guards whole.

    A fork takes the newest lock first. If code takes one lock inside another, register the inner one first.
    """
    _locks[next(_serial)] = lock
    return lock


def after_fork(method: Any) -> None:
    """Call this bound method in each forked child, for as long as its object lives."""
    key, resets = next(_serial), _resets
    resets[key] = ref(method.__self__, lambda _: resets.pop(key)), method.__func__


def abandon(inherited: object) -> None:
    """Never finalise this object, not even at exit.

    Its destructor would wait for threads that the child does not have, or disturb sockets that the parent still uses.
    """
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def check_not_forked(opener: int) -> None:
    """A stream belongs to the process that opened it. A child that read it would take the parent's records."""
    if opener != os.getpid():
        raise Unavailable(ErrorCode.UNAVAILABLE, "this stream was opened before a fork; open it again in this process")


def _take_locks() -> None:
    _forking.held = []
    for reference in reversed(_locks.valuerefs()):
        if (lock := reference()) is not None:
            lock.acquire()
            _forking.held.append(lock)


def _release_locks() -> None:
    while _forking.held:
        _forking.held.pop().release()


def _start_child() -> None:
    _release_locks()
    for reference, reset in _resets.copy().values():
        if (owner := reference()) is not None:
            reset(owner)


if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(before=_take_locks, after_in_parent=_release_locks, after_in_child=_start_child)
