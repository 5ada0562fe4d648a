"""The order of each thread, and a slot's nearest visible neighbours in it."""

from array import array
from bisect import bisect_left

import numpy as np
from numpy.typing import NDArray

from forebay.core.relevance.arrays import NO_SLOT, Mask, Slots, grown

_HOPS_BEFORE_A_SCAN = 6


class Threads:
    def __init__(self) -> None:
        self._members: dict[str, array[int]] = {}
        # By slot: its thread, and the time and id that order it there. Columns take an eighth of the room of tuples.
        self._threads: list[str] = []
        self._times = array("q")
        self._ids: list[str] = []
        # Each slot's neighbours before and after, plus one, so that a zero reads as NO_SLOT.
        self._links: NDArray[np.int32] = np.zeros((1, 2), np.int32)

    @property
    def nbytes(self) -> int:
        return self._links.nbytes + 30 * len(self._ids) + 200 * len(self._members)

    def __bool__(self) -> bool:
        return bool(self._members)

    def reserve(self, slot: int) -> None:
        if slot + 1 >= len(self._links):
            self._links = grown(self._links, slot + 2)
            more = len(self._links) - len(self._ids)
            self._threads += [""] * more
            self._times.extend([0] * more)
            self._ids += [""] * more

    def add(self, slot: int, thread: str, time: int, candidate_id: str) -> None:
        members = self._members.setdefault(thread, array("i"))
        # The thread's name is shared with a neighbour, to keep one copy of it.
        self._threads[slot] = self._threads[members[0]] if members else thread
        self._times[slot], self._ids[slot] = time, candidate_id
        position = len(members)
        if members and self._age(slot) < self._age(members[-1]):
            position = bisect_left(members, self._age(slot), key=self._age)
        self._link(members[position - 1] if position else NO_SLOT, slot)
        self._link(slot, members[position] if position < len(members) else NO_SLOT)
        members.insert(position, slot)

    def remove(self, slot: int) -> None:
        members = self._members[self._threads[slot]]
        del members[members.index(slot, bisect_left(members, self._age(slot), key=self._age))]
        if not members:
            del self._members[self._threads[slot]]
        self._link(*(self._links[slot] - 1).tolist())
        self._threads[slot], self._times[slot], self._ids[slot], self._links[slot] = "", 0, "", 0

    def around(self, slots: Slots, visible: Mask) -> list[Slots]:
        """The two visible slots before each slot and the two after it, in the thread's order."""
        step = self.neighbours
        before, after = step(slots, visible, after=False), step(slots, visible, after=True)
        return [step(before, visible, after=False), before, after, step(after, visible, after=True)]

    def neighbours(self, slots: Slots, visible: Mask, *, after: bool) -> Slots:
        """The nearest visible slot on one side of each slot, or NO_SLOT."""
        links = self._links[:, int(after)]
        found = links[slots].astype(np.intp) - 1
        for _ in range(_HOPS_BEFORE_A_SCAN):
            hidden = ((found != NO_SLOT) & ~visible[found]).nonzero()[0]
            if not len(hidden):
                return found
            found[hidden] = links[found[hidden]] - 1
        self._scan(found, visible, after)
        return found

    def _scan(self, found: Slots, visible: Mask, after: bool) -> None:
        """Skip long runs of hidden turns, with one pass over each thread concerned."""
        hidden = found[(found != NO_SLOT) & ~visible[found]]
        nearest = np.arange(len(visible))
        nearest[NO_SLOT] = NO_SLOT
        for thread in {self._threads[slot] for slot in hidden.tolist()}:
            members = np.array([NO_SLOT, *self._members[thread][:: -1 if after else 1]])
            nearest[members] = members[np.maximum.accumulate(np.arange(len(members)) * visible[members])]
        found[:] = nearest[found]

    def _age(self, slot: int) -> tuple[int, str]:
        return self._times[slot], self._ids[slot]

    def _link(self, before: int, after: int) -> None:
        if before != NO_SLOT:
            self._links[before, 1] = after + 1
        if after != NO_SLOT:
            self._links[after, 0] = before + 1
