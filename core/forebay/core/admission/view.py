"""Step 1, the gate: the part of a space that one request may see. Later steps read rows only through this view."""

from collections.abc import Iterable, Sequence
from copy import copy
from functools import cached_property
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from forebay.core.admission.threads import in_order, taken_back
from forebay.core.index import AUDIT, CONTINUATION, DISPUTED, OF_TASK, REVOKED, SpaceIndex
from forebay.core.scopes import TASK, Labels, values
from forebay.schemas.candidate import Candidate
from forebay.schemas.codes import Reason
from forebay.schemas.continuity import Transcript


class View:
    """Masks over an index: `visible` marks the slots in the request's scope, and `invalid` those that cannot enter."""

    def __init__(
        self,
        index: SpaceIndex,
        scope: Labels,
        at: int,
        displaced: Sequence[int] = (),
        transcript: Transcript | None = None,
    ) -> None:
        self.index, self.at, self.ids = index, at, index.ids
        self.flags, self._times = index.column("flags"), index.column("time")
        self._tasks = values(scope, TASK)
        self.has_task = bool(self._tasks)
        self.visible: NDArray[np.bool_] = index.scopes.seen_from(scope).take(index.column("scope"))
        self.visible[list(displaced)] = False
        self._seen = self.visible
        self._taken_back = set(taken_back(index, self.visible, transcript) if self._tasks else ())
        if self._taken_back:
            # A turn that its transcript no longer has counts as revoked, for this request only.
            self.flags = self.flags.copy()
            self.flags[list(self._taken_back)] |= REVOKED
        self._expired = index.column("expires") <= at
        self._early = index.column("valid_from") > at
        self._valid_until = index.column("valid_until")
        self.invalid: NDArray[np.bool_] = self.visible & (
            self._expired | self._early | (self.flags & (REVOKED | AUDIT | DISPUTED) != 0)
        )
        self._successors: dict[int, int | None] = {}
        self._groups: dict[str, list[int]] = {}

    def narrowed(self, among: NDArray[np.bool_]) -> "View":
        """A view in which only these rows are scored. What supersedes or requires what is still judged among all."""
        view = copy(self)
        view.visible = self.visible & among
        return view

    def candidate(self, slot: int) -> Candidate:
        return self.index.row(slot).candidate

    def find(self, id: str) -> int | None:
        slot = self.index.slots.get(id)
        return slot if slot is not None and self._seen[slot] else None

    def linked(self, relation: str, name: str = "") -> list[int]:
        return self.oldest_first(slot for slot in self.index.linked(relation, name) if self._seen[slot])

    def flagged(self, slots: Iterable[int], flag: int) -> list[int]:
        among = np.fromiter(slots, np.intp)
        return list(among[self.flags[among] & flag != 0].tolist())

    def oldest_first(self, slots: Iterable[int]) -> list[int]:
        return sorted(slots, key=self._age)

    def fault(self, slot: int) -> Reason | None:
        """Return the reason why the candidate may not enter at all, or None if it may."""
        if not self.invalid[slot]:
            return None
        return next(reason for reason, holds in self._faults(slot) if holds)

    def fault_counts(self) -> dict[Reason, int]:
        slots = self.invalid.nonzero()[0]
        counts, counted = {}, np.zeros(len(slots), np.bool_)
        for reason, holds in self._faults(slots) if len(slots) else ():
            counts[reason] = int(np.count_nonzero(holds & ~counted))
            counted |= holds
        return counts

    @cached_property
    def state_slots(self) -> NDArray[np.intp]:
        """The current rows of the request's task, oldest first."""
        if not self._tasks:
            return np.zeros(0, np.intp)
        slots = np.flatnonzero(self._seen & (self.flags & (OF_TASK | CONTINUATION) == OF_TASK))
        slots = in_order(self.index, slots[~self.invalid[slots] & (self._valid_until[slots] >= self.at)])
        if not self.index.superseding:
            return slots
        named = compress(
            slots.tolist(), map(self.index.superseding.__contains__, map(self.ids.__getitem__, slots.tolist()))
        )
        return slots[~np.isin(slots, [slot for slot in named if self.successor(slot) is not None])]

    @cached_property
    def working_state(self) -> list[int]:
        return list(self.state_slots.tolist())

    def group(self, name: str) -> list[int]:
        """List a group's members. Audit records, and turns that the transcript has dropped, do not count as members."""
        if name not in self._groups:
            self._groups[name] = [
                slot
                for slot in self.linked("group", name)
                if not self.flags[slot] & AUDIT and slot not in self._taken_back
            ]
        return self._groups[name]

    def is_current(self, slot: int) -> bool:
        return not self.invalid[slot] and not self.is_historical(slot)

    def is_historical(self, slot: int) -> bool:
        return self._valid_until.item(slot) < self.at or self.successor(slot) is not None

    def superseders(self, slot: int) -> list[int]:
        """List the visible candidates that supersede this one.

        An expired one still counts, because its expiry does not make the old value true again.
        """
        if not self.index.linked("supersede", self.ids[slot]):
            return []
        others = self.linked("supersede", self.ids[slot])
        return [other for other in others if not self._early[other] and not self.flags[other] & (REVOKED | AUDIT)]

    def successor(self, slot: int) -> int | None:
        """Return the newest candidate that supersedes this one. In a cycle, the newest member has no successor."""
        if not (self.index.superseding and self.index.linked("supersede", self.ids[slot])):
            return None
        if slot not in self._successors:
            self._follow(slot)
        return self._successors[slot]

    def _follow(self, start: int) -> None:
        path: dict[int, None] = {}
        slot: int | None = start
        while slot is not None and slot not in self._successors:
            path[slot] = None
            usable_last = sorted(self.superseders(slot), key=lambda other: not self.invalid[other])
            self._successors[slot] = usable_last[-1] if usable_last else None
            slot = self._successors[slot]
        if slot in path:
            walked = list(path)
            self._successors[max(walked[walked.index(slot) :], key=self._age)] = None

    def _age(self, slot: int) -> tuple[int, str]:
        return int(self._times[slot]), self.ids[slot]

    def _faults(self, slots: int | NDArray[np.intp]) -> list[tuple[Reason, NDArray[np.bool_]]]:
        at = np.asarray(slots)
        return [
            (Reason.REVOKED, self.flags[at] & REVOKED != 0),
            (Reason.AUDIT, self.flags[at] & AUDIT != 0),
            (Reason.DISPUTED, self.flags[at] & DISPUTED != 0),
            (Reason.EXPIRED, self._expired[at]),
            (Reason.NOT_YET_VALID, self._early[at]),
        ]
