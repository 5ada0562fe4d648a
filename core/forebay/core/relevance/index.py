"""A space's relevance index. A score depends on the request, the policy and the set of visible rows, and no more."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from forebay.core.relevance.arrays import Mask, Slots
from forebay.core.relevance.matches import Matches
from forebay.core.relevance.meaning import mixed_encoders
from forebay.core.relevance.model import Scores, score_matches
from forebay.core.relevance.policy import RelevancePolicy
from forebay.core.relevance.query import Query
from forebay.core.relevance.rows import Rows, bank_number
from forebay.core.relevance.search import ShortlistSearch
from forebay.schemas.candidate import Candidate
from forebay.schemas.ledger import Embedding


class RelevanceIndex:
    """Searches and scores candidates by slot. The caller allocates slots, and may reuse one after `remove`."""

    def __init__(self, candidate_at: Callable[[int], Candidate]) -> None:
        self._candidate_at = candidate_at
        self._rows = Rows()

    @property
    def nbytes(self) -> int:
        return self._rows.nbytes

    @property
    def tie_breaks(self) -> NDArray[np.int64]:
        """By slot, a hash of the id: a cheap order that does not depend on the index's history."""
        return self._rows.tie_breaks

    def most_important(self, among: Mask) -> Slots:
        """The slots with an importance of 1."""
        if not self._rows.important_count:
            return np.zeros(0, np.intp)
        slots = np.flatnonzero(self._rows.importance[: len(among)] == 1)
        return slots[among[slots]]

    def add(self, slot: int, candidate: Candidate, embedding: Embedding | None) -> None:
        self._rows.add([slot], [candidate], [embedding])

    def add_many(self, slots: list[int], candidates: list[Candidate], embeddings: list[Embedding | None]) -> None:
        self._rows.add(slots, candidates, embeddings)

    def remove(self, slot: int, candidate: Candidate) -> None:
        """`candidate` must be the one that was added."""
        self._rows.remove(slot, candidate)

    def embedding_of(self, slots: Sequence[int]) -> Embedding | None:
        """Blend these rows' vectors into one, using the encoder of the last row that has any."""
        rows = self._rows
        numbers = [number for number in rows.bank_of[list(slots)].tolist() if number]
        for key, bank in rows.banks.items():
            if numbers and bank_number(key) == numbers[-1]:
                places = rows.places[[slot for slot in slots if rows.bank_of[slot] == numbers[-1]]]
                return Embedding(encoder=key[0], size=key[1], data=bank.blend(places[places > 0], 1.0).tobytes())
        return None

    def matches(self, query: Query, visible: Mask, policy: RelevancePolicy, also: Sequence[int] = ()) -> Matches:
        # A task's stored turns may have lent the query their vectors.
        query = query if policy.embed_requests else replace(query, embedding=None)
        search = ShortlistSearch(
            self._rows, self._candidate_at, query, visible, policy.shortlist, policy.centred_encoders
        )
        return Matches(search, policy.uses, also)

    def score(self, query: Query, visible: Mask, policy: RelevancePolicy, also: Sequence[int] = ()) -> Scores:
        """Score the shortlist, and the slots of `also`, which change no other slot's score."""
        matches = self.matches(query, visible, policy, also)
        return score_matches(matches, policy, mixed_encoders(self._rows, query.embedding, matches.search.visible))
