"""Finds a candidate's unit: the candidate, its group, what it requires, its successor, and a claim that outranks it."""

from forebay.core.admission.claims import Claims
from forebay.core.admission.view import View
from forebay.schemas.codes import Reason

# Links that one request's offers may follow in all. Past it, a unit larger than an ordinary group is passed over.
_MOST_LINKS = 100_000
_ORDINARY_UNIT = 64


class Units:
    def __init__(self, view: View, claims: Claims) -> None:
        self._view, self._claims = view, claims
        self._broken: dict[int, Reason] = {}
        self._followed = 0

    def gather(self, leader: int, settled: set[int] | None = None, most: int | None = None) -> list[int] | Reason:
        """Return the slots that must enter with `leader`, or the reason why they cannot.

        Slots in `settled` have entered already and are left out. `most` limits the unit's size. Pins have no limit.
        """
        view, settled = self._view, settled or set()
        if most != 0 and not view.invalid[leader] and self._stands_alone(leader):
            return [leader]
        is_thrifty = most is not None and self._followed > _MOST_LINKS
        # Each member remembers who needed it, and what it would mean to them if it failed.
        needed_by: dict[int, tuple[int, Reason] | None] = {leader: None}
        groups: set[str | None] = set()
        for slot in (members := [leader]):
            if most is not None and len(members) > most:
                return Reason.OVER_BUDGET
            candidate, successor = view.candidate(slot), view.successor(slot)
            is_new_group = candidate.group is not None and candidate.group not in groups
            mates = view.group(candidate.group or "") if is_new_group else []
            links = len(candidate.requires) + len(mates)
            if is_thrifty and len(members) + links > _ORDINARY_UNIT:
                return Reason.OVER_BUDGET
            self._followed += 0 if most is None else 1 + links
            required = [view.find(id) for id in candidate.requires]
            lost = most is not None and self._claims.has_lost(slot)
            if view.invalid[slot] or slot in self._broken or None in required or lost:
                return self._break(slot, needed_by)
            needs = [(other, Reason.REQUIREMENT_MISSING) for other in [*required, *mates] if other is not None]
            groups.add(candidate.group)
            if successor is not None:
                needs.append((successor, Reason.SUPERSEDED))
            # A pin must enter even if there is no room for its rival.
            if most is not None and (stronger := self._claims.stronger(slot)) is not None:
                needs.append((stronger, Reason.REQUIREMENT_MISSING))
            for other, meaning in needs:
                if other not in needed_by and other not in settled:
                    needed_by[other] = (slot, meaning)
                    members.append(other)
        return members

    def _stands_alone(self, slot: int) -> bool:
        """Whether the candidate has no links to follow, which is the usual case."""
        index = self._view.index
        candidate = index.row(slot).candidate
        if candidate.group is not None or candidate.requires or candidate.claim:
            return False
        return not index.superseding or self._view.successor(slot) is None

    def _break(self, slot: int, needed_by: dict[int, tuple[int, Reason] | None]) -> Reason:
        """Remember the whole path to a failure, so that a long chain is walked once."""
        reason = self._broken.setdefault(slot, Reason.REQUIREMENT_MISSING)
        while step := needed_by[slot]:
            slot, reason = step
            self._broken[slot] = reason
        return reason
