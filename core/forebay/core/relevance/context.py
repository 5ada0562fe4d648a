"""Reads the turns that led up to a request, so that "how do I create one?" finds what "one" stands for."""

from collections.abc import Callable, Sequence
from math import log

import numpy as np

from forebay.core.relevance.arrays import Floats, Mask
from forebay.core.relevance.lexicon import load_lexicon
from forebay.core.relevance.meaning import MeaningMatch
from forebay.core.relevance.rows import Rows
from forebay.core.relevance.terms import split_words
from forebay.core.relevance.wording import QueryTerms, Turn, Wording, term_shares
from forebay.core.relevance.words import WordMatch
from forebay.schemas.candidate import Candidate

_CHARS_A_TURN = 600
_MOST_TERMS = 32


class ContextMatch:
    """Matches candidates with the earlier turns.

    `scores` is each slot's BM25 for the words that the turns have and the request lacks. `vector` blends their vectors.
    """

    def __init__(
        self,
        rows: Rows,
        candidate_at: Callable[[int], Candidate],
        turns: Sequence[Turn],
        wording: Wording,
        visible: Mask,
        meaning: MeaningMatch | None,
    ) -> None:
        shares: dict[str, float] = {}
        for slot, weight in turns:
            own = term_shares(split_words(candidate_at(slot).text[:_CHARS_A_TURN]))
            # A long answer has many words, and each says less about the topic than a word of a short question.
            each = weight / (len(own) + 4) ** 0.5
            for term, share in own.items():
                shares[term] = shares.get(term, 0.0) + each * share
        for term in wording.terms:
            shares.pop(term, None)
        worths = {term: shares[term] * log(rank + 20) for term, rank in load_lexicon().ranks(shares).items()}
        telling = sorted(worths, key=worths.__getitem__, reverse=True)[:_MOST_TERMS]
        terms = QueryTerms({term: shares[term] for term in telling})
        scores, self.matched = WordMatch(rows, terms, visible, int(np.count_nonzero(visible))).scores()
        self.scores: Floats = np.zeros(len(visible))
        self.scores[self.matched] = scores
        slots, weights = zip(*turns, strict=True)
        self.vector = meaning.blend(np.array(slots), np.array(weights)) if meaning else None
