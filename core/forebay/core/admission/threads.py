"""The order of a task's rows, and which of its stored turns the transcript no longer has."""

import numpy as np
from numpy.typing import NDArray

from forebay.core.index import LEADING, PIECES, SpaceIndex
from forebay.schemas.continuity import Transcript

Slots = NDArray[np.intp]


def in_order(index: SpaceIndex, slots: Slots) -> Slots:
    """Sort by time and id, except that a thread's turns keep their stated positions whatever their times."""
    times = index.column("time")
    slots = slots[times[slots].argsort(kind="stable")]
    if np.any(times[slots[1:]] == times[slots[:-1]]):
        ages = zip(times[slots].tolist(), map(index.ids.__getitem__, slots.tolist()), slots.tolist(), strict=True)
        slots = np.array([slot for _, _, slot in sorted(ages)], np.intp)
    return by_position(index, slots)


def by_position(index: SpaceIndex, slots: Slots) -> Slots:
    """The same order, except that each thread's turns swap places until their positions rise."""
    slots = slots.copy()
    threads = np.where(index.column("flags")[slots] & LEADING, 0, index.column("thread")[slots])
    for thread in _distinct(threads[threads != 0]):
        turns = slots[threads == thread]
        slots[threads == thread] = turns[index.column("place")[turns].argsort(kind="stable")]
    return slots


def _distinct(threads: NDArray[np.int64]) -> set[int]:
    """A task usually has one thread, which is quicker to confirm than to find."""
    return set((threads if np.any(threads != threads[:1]) else threads[:1]).tolist())


def taken_back(index: SpaceIndex, visible: NDArray[np.bool_], transcript: Transcript | None) -> list[int]:
    """The stored messages that lie past the end of their transcript, and the leftover pieces of edited ones."""
    threads, gone = index.column("thread"), []
    placed = np.flatnonzero(visible & (threads != 0))
    for thread in _distinct(threads[placed]):
        slots = placed[threads[placed] == thread]
        if transcript and thread == hash(transcript.thread):
            gone += _past(index, slots, transcript.instructions, transcript.turns).tolist()
        else:
            gone += _past_the_latest_end(index, slots).tolist()
        gone += _leftover_pieces(index, slots).tolist()
    return gone


def _past(index: SpaceIndex, slots: Slots, instructions: int, turns: int) -> Slots:
    last = np.where(index.column("flags")[slots] & LEADING, instructions, turns)
    return np.asarray(slots[index.column("place")[slots] // PIECES > last])


def _past_the_latest_end(index: SpaceIndex, slots: Slots) -> Slots:
    """Find the messages beyond the transcript's latest stated end.

    Both their time and their offset must be before that end's, since either alone can be out of order.
    """
    times, offsets = index.column("time"), index.column("offset")
    if not len(ends := slots[index.column("ends")[slots] != 0]):
        return slots[:0]
    end = int(ends[np.lexsort((offsets[ends], times[ends]))[-1]])
    native = index.row(end).candidate.native
    assert native and native.ends
    return _past(index, slots[(times[slots] < times[end]) & (offsets[slots] < offsets[end])], *native.ends)


def _leftover_pieces(index: SpaceIndex, slots: Slots) -> Slots:
    """A message's pieces are published after its first one. An older piece belongs to the message that it replaced."""
    places, times = index.column("place"), index.column("time")
    if not np.any(places[slots] % PIECES):
        return slots[:0]
    slots = slots[index.column("flags")[slots] & LEADING == 0]
    slots = slots[places[slots].argsort()]
    firsts = slots[np.searchsorted(places[slots], places[slots] // PIECES * PIECES)]
    return np.asarray(slots[times[slots] < times[firsts]])
