"""Step 5, conflict: which current claims disagree, and which of them wins."""

from dataclasses import dataclass

from forebay.core.admission.view import View
from forebay.core.row import AUTHORITIES, authority_of, time_of
from forebay.schemas.bundle import Conflict


@dataclass(frozen=True)
class Dispute:
    """Current candidates that claim different values for one key.

    The `strongest` has the highest authority, and then is the newest. The `weaker` claim another value than it does.
    """

    key: str
    parties: list[int]
    strongest: int
    weaker: frozenset[int]
    is_resolved: bool

    @property
    def winner(self) -> int | None:
        return self.strongest if self.is_resolved else None


class Claims:
    def __init__(self, view: View, resolve: bool) -> None:
        self._view, self._resolve = view, resolve
        self._disputes: dict[str, Dispute | None] = {}

    def dispute(self, slot: int) -> Dispute | None:
        claim = self._view.candidate(slot).claim if self._view.index.claiming else None
        if claim is None or not self._view.is_current(slot):
            return None
        if claim.key not in self._disputes:
            self._disputes[claim.key] = self._hear(claim.key)
        return self._disputes[claim.key]

    def has_lost(self, slot: int) -> bool:
        return self._resolve and self.stronger(slot) is not None

    def stronger(self, slot: int) -> int | None:
        """The candidate that outranks this one's claim. Without it, the model would see only the less likely value."""
        dispute = self.dispute(slot)
        return dispute.strongest if dispute and slot in dispute.weaker else None

    def is_marked(self, slot: int) -> bool:
        """Whether the model is told of the conflict. Once it is resolved, only a pinned loser carries the mark."""
        return (dispute := self.dispute(slot)) is not None and (not self._resolve or slot in dispute.weaker)

    def report(self, slots: list[int]) -> tuple[Conflict, ...]:
        ids = self._view.ids
        disputes = {dispute.key: dispute for slot in slots if (dispute := self.dispute(slot))}
        return tuple(
            Conflict(
                key=key,
                ids=tuple(sorted(ids[party] for party in dispute.parties)),
                winner=None if dispute.winner is None else ids[dispute.winner],
            )
            for key, dispute in sorted(disputes.items())
        )

    def _hear(self, key: str) -> Dispute | None:
        view = self._view
        parties = {slot: view.candidate(slot) for slot in view.linked("claim", key) if view.is_current(slot)}
        # In Python, true equals 1.
        said = {slot: (c.claim.value, isinstance(c.claim.value, bool)) for slot, c in parties.items() if c.claim}
        if len(set(said.values())) < 2:
            return None
        ranks = {slot: (AUTHORITIES.index(authority_of(c)), -time_of(c), c.id) for slot, c in parties.items()}
        strongest = min(ranks, key=ranks.__getitem__)
        weaker = frozenset(slot for slot in parties if said[slot] != said[strongest])
        return Dispute(key, list(parties), strongest, weaker, self._resolve)
