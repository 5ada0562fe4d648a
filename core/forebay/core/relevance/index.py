"""A space's relevance index. A score depends on the request, the policy and the set of visible rows, and no more."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from forebay.core.relevance.arrays import Mask, Slots
from forebay.core.relevance.evidence import gather_evidence
from forebay.core.relevance.meaning import mixed_encoders
from forebay.core.relevance.model import judge, with_given_scores
from forebay.core.relevance.policy import RelevancePolicy
from forebay.core.relevance.rows import Rows, bank_number
from forebay.core.relevance.scores import DIGITS, ScoreDetails, Scores
from forebay.core.relevance.search import ShortlistSearch
from forebay.core.relevance.term_matches import TermMatches
from forebay.core.relevance.wording import Query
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
    def personal(self) -> Mask:
        """By slot, whether the row is a short memory about a person."""
        return self._rows.personal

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
        self._rows.add(slot, candidate, embedding)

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

    def search(self, query: Query, visible: Mask, policy: RelevancePolicy) -> ShortlistSearch:
        return ShortlistSearch(self._rows, self._candidate_at, query, visible, policy)

    def score(self, query: Query, visible: Mask, policy: RelevancePolicy, also: Sequence[int] = ()) -> Scores:
        """Score the shortlist, and the slots of `also`, which change no other slot's score."""
        search = self.search(query, visible, policy)
        slots, count = search.shortlist, len(search.shortlist)
        if len(also):
            slots = np.array(list(dict.fromkeys([*slots.tolist(), *also])), np.intp)
        term_matches = TermMatches(search, slots)

        compared = search.compared(slots)
        probabilities, before, judgements = np.zeros(len(slots)), np.zeros(len(slots)), {}
        for by_meaning, weights in ((True, policy.with_vectors), (False, policy.words_only)):
            if (chosen := compared == by_meaning).any():
                evidence = gather_evidence(search, term_matches, search.meaning if by_meaning else None)
                judgements[by_meaning] = judge(evidence, weights, policy)
                probabilities[chosen] = judgements[by_meaning].probabilities[chosen]
                before[chosen] = judgements[by_meaning].before_outclassed[chosen]
        given = self._rows.given_scores[slots].astype(np.float64)
        if given.any():
            probabilities = with_given_scores(probabilities, given, policy)
        return Scores(
            slots=slots,
            probabilities=probabilities.round(DIGITS),
            shortlisted=np.arange(len(slots)) < count,
            warnings=mixed_encoders(self._rows, query.embedding, search.visible),
            details=ScoreDetails([judgements[by_meaning] for by_meaning in compared.tolist()], given, before),
        )
