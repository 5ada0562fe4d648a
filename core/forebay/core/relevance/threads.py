"""The order of each thread, and a slot's nearest visible neighbours in it."""

from bisect import bisect_left

import numpy as np
from numpy.typing import NDArray

from forebay.core.relevance.arrays import NO_SLOT, Mask, Slots, grown

_HOPS_BEFORE_A_SCAN = 6


class Threads:
    def __init__(self) -> None:
        self._members: dict[str, list[int]] = {}
        self._places: dict[int, tuple[int, str, str]] = {}
        # Each slot's neighbours before and after, plus one, so that a zero reads as NO_SLOT.
        self._links: NDArray[np.int32] = np.zeros((1, 2), np.int32)

    @property
    def nbytes(self) -> int:
        return self._links.nbytes + 190 * len(self._places) + 150 * len(self._members)

    def __bool__(self) -> bool:
        return bool(self._members)

    def reserve(self, slot: int) -> None:
        if slot + 1 >= len(self._links):
            self._links = grown(self._links, slot + 2)

    def add(self, slot: int, thread: str, time: int, candidate_id: str) -> None:
        members = self._members.setdefault(thread, [])
        # The thread's name is shared with a neighbour, to keep one copy of it.
        place = self._places[slot] = time, candidate_id, self._places[members[0]][2] if members else thread
        position = len(members)
        if members and place < self._places[members[-1]]:
            position = bisect_left(members, place, key=self._places.__getitem__)
        self._link(members[position - 1] if position else NO_SLOT, slot)
        self._link(slot, members[position] if position < len(members) else NO_SLOT)
        members.insert(position, slot)

    def remove(self, slot: int) -> None:
        place = self._places[slot]
        members = self._members[place[2]]
        position = bisect_left(members, place, key=self._places.__getitem__)
        del members[members.index(slot, position)], self._places[slot]
        if not members:
            del self._members[place[2]]
        self._link(*(self._links[slot] - 1).tolist())
        self._links[slot] = 0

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
        for thread in {self._places[slot][2] for slot in hidden.tolist()}:
            members = np.array([NO_SLOT, *self._members[thread][:: -1 if after else 1]])
            nearest[members] = members[np.maximum.accumulate(np.arange(len(members)) * visible[members])]
        found[:] = nearest[found]

    def _link(self, before: int, after: int) -> None:
        if before != NO_SLOT:
            self._links[before, 1] = after + 1
        if after != NO_SLOT:
            self._links[after, 0] = before + 1
