"""One request against one set of visible rows: finds the shortlist that the model will score."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forebay.core.relevance.arrays import NO_SLOT, Floats, Mask, Slots, distinct, highest
from forebay.core.relevance.dates import DAY
from forebay.core.relevance.links import Link, Links
from forebay.core.relevance.meaning import match_meaning
from forebay.core.relevance.query import Query, Turn, Wording, context_terms
from forebay.core.relevance.rows import Rows
from forebay.core.relevance.words import WordMatch
from forebay.schemas.candidate import Candidate

_HOPS_FROM = 2
# People tell of an event for some days after it.
_DAYS_OF_TELLING = 7


class ShortlistSearch:
    def __init__(
        self,
        rows: Rows,
        candidate_at: Callable[[int], Candidate],
        query: Query,
        visible: Mask,
        size: int,
        centred_encoders: tuple[str, ...],
    ) -> None:
        self.rows, self._candidate_at = rows, candidate_at
        self._size, self._few = size, size // 3
        self.visible: Mask = np.zeros(len(rows.lengths), np.bool_)
        known = min(len(visible), len(self.visible) - 1)
        self.visible[:known] = visible[:known]
        self.visible_count = int(np.count_nonzero(self.visible))
        self.wording = Wording(query)
        self.words = WordMatch(rows, self.wording, self.visible, self.visible_count)
        self.meaning = match_meaning(rows, query.embedding, self.visible, centred_encoders)
        # Each slot's BM25 for the words of the earlier turns, and one vector for those turns.
        self.context_scores: Floats | None = None
        self.context_vector: NDArray[np.int8] | None = None
        if query.context:
            self._read_context(query.context)
        self.links: list[Link] = []
        # The documents whose titles the request mentions.
        self.named: Slots = np.zeros(0, np.intp)
        self.shortlist = self._shortlist()

    def compared(self, slots: Slots) -> Mask:
        """Which of the slots have a vector to compare with the request's."""
        return self.meaning.comparable(slots) if self.meaning else np.zeros(len(slots), np.bool_)

    def _read_context(self, turns: tuple[Turn, ...]) -> None:
        terms = context_terms([(self._candidate_at(slot).text, weight) for slot, weight in turns], self.wording)
        scores, matched = WordMatch(self.rows, terms, self.visible, self.visible_count).scores()
        self.context_scores = np.zeros(len(self.visible))
        self.context_scores[matched] = scores
        if self.meaning:
            self.context_vector = self.meaning.blend(*map(np.array, zip(*turns, strict=True)))

    def _shortlist(self) -> Slots:
        """Gather the slots to score. They are ordered by a hash of the id, so no sum depends on slot numbers."""
        scores, matched = self.words.scores()
        rankings = [highest(scores, matched, self.rows.tie_breaks, self._size)]
        found = [self.words.best(self._few, part) for part in self.wording.parts]
        if self.meaning:
            whole, *parts = self.meaning.best(self._size, self._few)
            rankings.append(whole)
            if not len(whole):
                self.meaning = None  # As it would be if the hidden rows' vectors were not there.
            found += parts
        found += [*self._in_period(scores, matched), *self._with_context(scores, matched), *self._standing_out()]
        if self.rows.threads:
            # The answer is often beside the turn that matches.
            best = np.concatenate([ranking[: self._few] for ranking in rankings])
            found += self.rows.threads.around(best, self.visible)
        found += self._linked(rankings, scores, matched)
        slots = distinct(np.concatenate([*rankings, *found]))
        slots = slots[slots != NO_SLOT]
        return np.asarray(slots[self.rows.tie_breaks[slots].argsort()])

    def _in_period(self, scores: Floats, matched: Slots) -> Iterator[Slots]:
        if period := self.wording.period:
            times = self.rows.times
            within = (times >= period[0]) & (times < period[1] + _DAYS_OF_TELLING * DAY) & self.visible
            yield highest(scores[within[matched]], matched[within[matched]], self.rows.tie_breaks, self._few)
            if self.meaning:
                yield self.meaning.best_among(within, self._few)

    def _with_context(self, scores: Floats, matched: Slots) -> Iterator[Slots]:
        """The best for the request and its earlier turns together."""
        if self.context_scores is not None:
            both = self.context_scores.copy()
            both[matched] += scores
            yield self._highest(both, self.context_scores > 0, self._few)
        if self.meaning and self.context_vector is not None:
            yield self.meaning.best_among(self.visible, self._few, self.meaning.with_request(self.context_vector))

    def _standing_out(self) -> Iterator[Slots]:
        """Yield the slots that deserve a score even without a match, such as those marked as important."""
        rows = self.rows
        if rows.given_count:
            yield self._highest(rows.given_scores, rows.given_scores > 0, self._size)
        if rows.important_count:
            yield self._highest(rows.importance, rows.importance > 0, self._few)
        if self.visible_count <= self._size:
            yield self.visible.nonzero()[0]

    def _highest(self, values: NDArray[Any], among: Mask, count: int) -> Slots:
        slots = (among & self.visible).nonzero()[0]
        return highest(values[slots], slots, self.rows.tie_breaks, count)

    def _linked(self, rankings: list[Slots], scores: Floats, matched: Slots) -> list[Slots]:
        links = Links(self.rows, self._candidate_at, self.visible, self._few)
        leaders = np.concatenate([ranking[:_HOPS_FROM] for ranking in rankings])
        self.links = links.by_rare_names(leaders, self.wording.terms)
        if self.rows.title_count:
            by_slot = np.zeros(len(self.visible))
            by_slot[matched] = scores
            named = links.titled_in(self.wording.words)
            self.named = highest(by_slot[named], named, self.rows.tie_breaks, _HOPS_FROM)
            self.links += links.follow(self.named, leaders, by_slot)
        return [self.named, *(link.targets for link in self.links)]
