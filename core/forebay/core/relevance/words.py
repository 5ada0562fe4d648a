"""Matches a request's terms against the visible candidates."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from forebay.core.relevance.arrays import Floats, Mask, Slots, highest
from forebay.core.relevance.lexicon import load_lexicon
from forebay.core.relevance.postings import COUNT_BITS, MAX_COUNT
from forebay.core.relevance.query import QueryTerms
from forebay.core.relevance.rows import HEADING, MAX_TITLE_TERMS, TITLE, Rows

_SATURATION = 0.9
_LENGTH_WEIGHT = 0.5
# A space is taken to hold this many more rows of ordinary English, so that rarity means something in a tiny one.
_IMAGINED_ROWS = 40
_RELATED_A_TERM = 24
_RELATED_IN_ALL = 160


class WordMatch:
    """BM25 whose statistics come from the visible rows alone."""

    def __init__(self, rows: Rows, wording: QueryTerms, visible: Mask, visible_count: int) -> None:
        self._rows, self._wording = rows, wording
        postings, sizes = rows.postings.gather(wording.terms)
        self._slots = (postings >> COUNT_BITS).astype(np.intp)
        self._terms = np.arange(len(sizes)).repeat(sizes)
        shown = visible.take(self._slots)
        lengths = rows.lengths.take(self._slots)
        self.frequencies = np.bincount(self._terms, shown, len(sizes))
        # The rows that match stand in for all, which saves a pass over the space. Whole numbers sum exactly.
        self._usual_length = (float((lengths * shown).sum(dtype=np.float64)) + 20) / (self.frequencies.sum() + 1)
        # By Zipf's law, from how common the term is in English.
        expected = _IMAGINED_ROWS * 10 / (wording.ranks + 100)
        rarity = np.log((visible_count + _IMAGINED_ROWS + 1) / (self.frequencies + expected + 0.5))
        self.weights: Floats = wording.shares * rarity
        self.total_weight = float(self.weights.sum())
        self._strengths = self._strength(postings & MAX_COUNT, lengths)
        self._gains = self._strengths * self.weights.take(self._terms) * shown

    def scores(self, terms: Mask | None = None) -> tuple[Floats, Slots]:
        """The score and slot of each visible row that matches, optionally for some of the terms."""
        gains = self._gains if terms is None else self._gains * terms.take(self._terms)
        totals = np.bincount(self._slots, gains)
        slots = (totals > 0).nonzero()[0]
        return totals.take(slots).astype(np.float64, copy=False), slots

    def best(self, count: int, terms: Mask | None = None) -> Slots:
        return highest(*self.scores(terms), self._rows.tie_breaks, count)

    def matrices(self, columns: NDArray[np.int32], width: int) -> tuple[Floats, Floats, Floats]:
        """For each term and row: its BM25 strength, its count in the heading, and the closeness of a related word.

        `columns` gives each slot's column, and 0 for those of no interest.
        """
        return self._exact(columns, width), self._in_heading(columns, width), self._related(columns, width)

    def _exact(self, columns: NDArray[np.int32], width: int) -> Floats:
        matrix = np.zeros((len(self.weights), width))
        matrix[self._terms, columns.take(self._slots)] = self._strengths
        matrix[:, 0] = 0
        return matrix

    def _in_heading(self, columns: NDArray[np.int32], width: int) -> Floats:
        headings = [HEADING + term for term in self._wording.terms]
        matrix = np.zeros((len(headings), width))
        postings, sizes = self._rows.postings.gather(headings)
        if not len(postings):
            return matrix
        matrix[np.arange(len(sizes)).repeat(sizes), columns.take(postings >> COUNT_BITS)] = postings & MAX_COUNT
        matrix[:, 0] = 0
        return matrix

    def _related(self, columns: NDArray[np.int32], width: int) -> Floats:
        asked = self._wording.terms
        each = min(_RELATED_A_TERM, _RELATED_IN_ALL // max(len(asked), 1))
        numbers, terms, closeness = load_lexicon().related(asked, each)
        matrix = np.zeros((len(asked), width))
        if not terms:
            return matrix
        postings, sizes = self._rows.postings.gather(terms)
        found = columns.take(postings >> COUNT_BITS)
        wanted = found.nonzero()[0]
        source = sizes.cumsum().searchsorted(wanted, "right")
        np.maximum.at(matrix.ravel(), numbers.take(source) * width + found.take(wanted), closeness.take(source))
        return matrix

    def _strength(self, counts: NDArray[np.integer[Any]], lengths: NDArray[np.float32]) -> Floats:
        """1 for one occurrence in a row of the usual length."""
        damping = lengths * np.float64(_SATURATION * _LENGTH_WEIGHT / self._usual_length)
        return np.asarray(counts * (1 + _SATURATION) / (damping + counts + _SATURATION * (1 - _LENGTH_WEIGHT)))


def titled(rows: Rows, terms: list[str]) -> Slots:
    """The slots, visible or not, whose whole title is a run of these terms."""
    runs, known = [], rows.postings.terms
    for start in [start for start, term in enumerate(terms) if HEADING + term in known]:
        run = TITLE
        for term in terms[start : start + MAX_TITLE_TERMS]:
            if (run := run + term) in known:
                runs.append(run)
            run += " "
    return (rows.postings.gather(dict.fromkeys(runs))[0] >> COUNT_BITS).astype(np.intp)
