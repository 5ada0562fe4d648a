"""How a request matches each shortlisted candidate and its neighbours: the measurements that signals are made of."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from forebay.core.relevance.arrays import NO_SLOT, Floats, Mask, distinct
from forebay.core.relevance.meaning import MeaningMatch
from forebay.core.relevance.rows import KINDS, Kind, Shape, name_number
from forebay.core.relevance.search import ShortlistSearch

# A related word at this closeness is worth nothing, and at 1 as much as the word itself.
_UNRELATED = 0.3
# A match of about one fairly rare word. Added to a divisor, it keeps the best of poor matches from looking good.
_SLIGHT_MATCH = 3.0
# A request whose terms weigh this much, which is about three rare words, is half vague.
_HALF_VAGUE = 15


class Matches:
    """Each measurement is made when a signal first reads it, and has a value for each of `slots`.

    Those whose names end in `_around` have a column for the neighbours too. `earlier`, `before`, `own`, `after` and
    `later` give the columns of five turns in a row, with each slot in the middle. Column 0 is no turn, and all zeros.
    """

    def __init__(self, search: ShortlistSearch, uses: Mapping[str, int], also: Sequence[int] = ()) -> None:
        self.uses = uses
        self.search, rows, visible = search, search.rows, search.visible
        slots = search.shortlist
        self.slots = slots = np.array(list(dict.fromkeys([*slots.tolist(), *also])), np.intp) if len(also) else slots
        earlier, before, after, later = rows.threads.around(slots, visible)
        around = np.array([earlier, before, slots, after, later])
        self._around = distinct(np.append(around, NO_SLOT))
        self.columns = np.zeros(len(visible), np.int32)
        self.columns[self._around] = np.arange(len(self._around))
        self.earlier, self.before, self.own, self.after, self.later = self.columns[around].astype(np.intp)
        self.details = rows.details.take(slots)
        self._shapes = np.ascontiguousarray(self.details["shape"])
        self.lengths: Floats = rows.lengths[slots].astype(np.float64)
        self.weights = search.words.weights
        # A row for each of the request's terms: its BM25 strength, its count in the heading, and its closest relative.
        self.exact_around, heading, closeness = search.words.matrices(self.columns, len(self._around))
        self.heading = heading[:, self.own]
        self._related_around = np.maximum(closeness - _UNRELATED, 0) / (1 - _UNRELATED)

    def has(self, shape: int) -> Mask:
        return np.asarray(self._shapes & shape > 0)

    @cached_property
    def kinds(self) -> dict[Kind, Mask]:
        """The candidates of each kind that is present."""
        tool = self.has(Shape.CAPABILITY)
        turn = (self.before + self.after > 0) & ~self.has(Shape.CAPABILITY | Shape.DOCUMENT)
        passage = self.has(Shape.DOCUMENT | Shape.LONG | Shape.TITLED) & ~(tool | turn)
        masks = zip(KINDS, (tool, turn, passage, ~(tool | turn | passage)), strict=True)
        return {kind: mask for kind, mask in masks if mask.any()}

    @cached_property
    def rivals(self) -> Mask:
        """The candidates that others are compared with. Pins and the request's stored copy would crowd the rest out."""
        apart = self.has(Shape.PINNED)
        apart[len(self.search.shortlist) :] = True
        if (messages := self.has(Shape.MESSAGE)).any():
            whole = (self.exact_around[:, self.own] > 0).all(axis=0)
            apart |= messages & whole & (self.lengths <= self.search.wording.length + 1)
        return ~apart

    def best(self, values: Floats) -> Floats:
        """The highest value among the rivals, of each row."""
        return np.asarray(values.max(axis=-1, initial=0, where=self.rivals, keepdims=True))

    def mean(self, values: Floats, among: Mask) -> float:
        return float(values[among].sum() / max(np.count_nonzero(among), 1))

    @cached_property
    def found_around(self) -> Floats:
        """For each term, how much of its weight a candidate matches, by the word itself or by a related one."""
        return np.asarray(np.maximum(np.minimum(self.exact_around, 1), self._related_around) * self.weights[:, None])

    @cached_property
    def found(self) -> Floats:
        return self.found_around[:, self.own]

    @property
    def found_in_thread(self) -> Floats:
        """The highest `found` among the rivals of each slot's thread."""
        threads = distinct(self.details["thread"]).searchsorted(self.details["thread"])
        order = threads.argsort()
        starts = threads[order].searchsorted(np.arange(threads.max() + 1))
        return np.asarray(np.maximum.reduceat((self.found * self.rivals)[:, order], starts, axis=1)[:, threads])

    def summed(self, found: Floats) -> Floats:
        """Sum over the terms. The root keeps a long request from making all matches look decisive, or all slight."""
        return np.asarray(found.sum(axis=0) / (self.search.words.total_weight + 1) ** 0.5)

    @cached_property
    def strength(self) -> Floats:
        return self.summed(self.found)

    @cached_property
    def bm25(self) -> Floats:
        """As a share of the best. Row 0 is for the whole request, and the others are for its parts."""
        strengths = np.maximum(self.exact_around, self._related_around / 2)[:, self.own]
        gains = (strengths + self.heading / (self.heading + 1) / 2) * self.weights[:, None]
        scores = np.array([gains.sum(axis=0), *(gains[part].sum(axis=0) for part in self.search.wording.parts)])
        return np.asarray(np.minimum(scores / (self.best(scores) + _SLIGHT_MATCH), 1))

    @cached_property
    def leader(self) -> int:
        """The place of the best match by words."""
        return int((self.bm25[0] * self.rivals).argmax())

    @property
    def meaning(self) -> MeaningMatch:
        assert self.search.meaning
        return self.search.meaning

    @cached_property
    def _closest_and_first(self) -> tuple[Floats, Floats]:
        return self.meaning.cosines(self.slots)

    @property
    def cosines(self) -> Floats:
        """Of each candidate's closest passage. The rows are those of `bm25`."""
        return self._closest_and_first[0]

    @property
    def first_cosines(self) -> Floats:
        return np.asarray(self._closest_and_first[1][0])

    @cached_property
    def distinct_cosines(self) -> Floats:
        return self.meaning.distinct_cosines(self.slots)

    @cached_property
    def topic_cosines_around(self) -> Floats:
        turns = self.rivals & self.kinds["turn"]
        return self.meaning.topic_cosines(self._around, self.slots[turns], self.details["producer"][turns])

    @cached_property
    def context_cosines(self) -> Floats:
        vector = self.search.context_vector
        return np.zeros(len(self.slots)) if vector is None else self.meaning.cosines(self.slots, vector[None])[0][0]

    @property
    def vagueness(self) -> float:
        return 1 / (1 + (self.search.words.total_weight / _HALF_VAGUE) ** 2)

    @cached_property
    def named_producers(self) -> list[int]:
        """The shortlisted candidates' producers that the request names. `user` and `planner` are ordinary words too."""
        known = set(self.details["producer"][self.rivals].tolist()) - {0}
        names = (name_number(word.casefold()) for word in self.search.wording.words if not word.islower())
        return [name for name in names if name in known] if known else []

    @cached_property
    def links(self) -> Floats:
        """Rows for being named by the request, by a good match, and further along a chain of mentions."""
        named, near, far = links = np.zeros((3, len(self._around)))
        if not self.search.links:
            return links[:, self.own]
        named[self.columns[self.search.named]] = 1
        # A link is as strong as the match that its chain began with.
        strengths = np.zeros(len(named))
        strengths[self.own] = self.bm25[0] / max(self.bm25[0][self.leader], 1e-9)
        strengths *= (1 + named) / 2 if len(self.search.named) else 1
        for link in self.search.links:
            source, targets = self.columns[link.source], self.columns[link.targets]
            row, strength = (near, strengths[source]) if link.steps == 1 else (far, max(near[source], far[source]))
            row[targets] = np.maximum(row[targets], strength)
        # Where few documents have a title, a short first line is more often a stray heading than a subject.
        documents = self.rivals & self.kinds.get("passage", False)
        trust = (self.has(Shape.TITLED) & documents).sum() / max(documents.sum(), 1)
        return np.asarray(links[:, self.own] * np.where(self.kinds.get("note", False), 1, trust**2))
