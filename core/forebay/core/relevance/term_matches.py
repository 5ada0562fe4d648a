"""Holds how each query term matches the candidates that are being scored, and their neighbours in a thread."""

import numpy as np

from forebay.core.relevance.arrays import NO_SLOT, Floats, Mask, Slots, distinct
from forebay.core.relevance.rows import Shape
from forebay.core.relevance.search import ShortlistSearch

# A related word at this closeness is worth nothing, and at 1 as much as the word itself.
_UNRELATED = 0.3


class TermMatches:
    """Matrices have a row for each of the request's terms and a column for each slot of `context`.

    `own`, `before`, `after` and `earlier` give the column of each scored slot and of its neighbours. Column 0 is empty.
    """

    def __init__(self, search: ShortlistSearch, slots: Slots) -> None:
        rows, visible, step = search.rows, search.visible, search.rows.threads.neighbours
        self.slots = slots
        before = step(slots, visible, after=False)
        around = np.array([slots, before, step(slots, visible, after=True), step(before, visible, after=False)])
        self.context = distinct(np.append(around, NO_SLOT))
        self.columns = np.zeros(len(visible), np.int32)
        self.columns[self.context] = np.arange(len(self.context))
        self.own, self.before, self.after, self.earlier = self.columns[around].astype(np.intp)

        self.details = rows.details.take(slots)
        self.lengths: Floats = rows.lengths[slots].astype(np.float64)
        self.is_turn: Mask = (self.before + self.after) > 0
        self.is_tool = self.has(Shape.CAPABILITY)
        self.is_note: Mask = ~(self.is_turn | self.is_tool | self.has(Shape.TITLED))
        self.is_personal = self.has(Shape.PERSONAL)
        self.follows_question: Mask = rows.details["shape"][before] & Shape.ASKS > 0

        self.exact, self.heading, closeness = search.words.matrices(self.columns, len(self.context))
        self.related: Floats = np.maximum(closeness - _UNRELATED, 0) / (1 - _UNRELATED)
        self.loose: Floats = np.maximum(np.minimum(self.exact, 1), self.related)
        self.rivals = self._rivals(search)

    def has(self, shape: int) -> Mask:
        return np.asarray(self.details["shape"] & shape > 0)

    def _rivals(self, search: ShortlistSearch) -> Slots:
        """Return the positions in `slots` of the candidates against which the others are compared.

        Pins and the request's own stored copy are left out, so that their matches cannot crowd out the rest.
        """
        standing = self.has(Shape.PINNED)
        if (messages := self.has(Shape.MESSAGE)).any():
            whole = np.asarray((self.exact[:, self.own] > 0).all(axis=0))
            standing |= messages & whole & (self.lengths <= search.wording.length + 1)
        return (~standing[: len(search.shortlist)]).nonzero()[0]
