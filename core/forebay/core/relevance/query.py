"""A request as the index reads it: its terms, its parts and the period that it names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import log
from typing import NamedTuple

import numpy as np

from forebay.core.relevance.arrays import Floats
from forebay.core.relevance.dates import named_period
from forebay.core.relevance.lexicon import load_lexicon
from forebay.core.relevance.parts import clipped, split_parts
from forebay.core.relevance.terms import split_words, terms_of_each
from forebay.schemas.ledger import Embedding

_MAX_QUERY_TERMS = 128
_MAX_CONTEXT_TERMS = 32
_CHARS_A_TURN = 600


class Turn(NamedTuple):
    """A row that led up to the request, and how much it counts. It need not be visible."""

    slot: int
    weight: float


@dataclass(frozen=True)
class Query:
    """The text to match, with its vectors and earlier turns. `at` is in microseconds since 1970."""

    text: str
    embedding: Embedding | None
    at: int
    context: tuple[Turn, ...] = ()


class QueryTerms:
    """Terms to search for, rarest first, and the share of a word that each stands for."""

    def __init__(self, shares: Mapping[str, float]) -> None:
        ranks = load_lexicon().ranks(shares)
        self.terms = sorted(shares, key=ranks.__getitem__, reverse=True)[:_MAX_QUERY_TERMS]
        self.shares: Floats = np.array([shares[term] for term in self.terms], np.float64)
        self.ranks: Floats = np.array([ranks[term] for term in self.terms], np.float64)


class Wording(QueryTerms):
    def __init__(self, query: Query) -> None:
        text = clipped(query.text)
        self.words = split_words(text)
        super().__init__(term_shares(self.words))
        in_parts = [term_shares(split_words(part)) for part in split_parts(query.text)]
        self.parts = [np.array([term in part for term in self.terms], np.bool_) for part in in_parts]
        self.period = named_period(text, query.at)
        self.length = sum(map(len, terms_of_each(self.words)))


def context_terms(turns: Sequence[tuple[str, float]], asked: QueryTerms) -> QueryTerms:
    """The most telling terms that the weighted turns have and the request lacks."""
    shares: dict[str, float] = {}
    for text, weight in turns:
        own = term_shares(split_words(text[:_CHARS_A_TURN]))
        # A long answer has many words, and each says less about the topic than a word of a short question.
        each = weight / (len(own) + 4) ** 0.5
        for term, share in own.items():
            shares[term] = shares.get(term, 0.0) + each * share
    for term in asked.terms:
        shares.pop(term, None)
    worths = {term: shares[term] * log(rank + 20) for term, rank in load_lexicon().ranks(shares).items()}
    telling = sorted(worths, key=worths.__getitem__, reverse=True)[:_MAX_CONTEXT_TERMS]
    return QueryTerms({term: shares[term] for term in telling})


def term_shares(words: list[str]) -> dict[str, float]:
    """Give each term its share of its word, so that a word with several terms does not count several times."""
    shares: dict[str, float] = {}
    for terms in filter(None, terms_of_each(words)):
        if len(terms) == 1:
            shares.setdefault(terms[0], 1.0)
            continue
        for term in terms:
            shares.setdefault(term, 1 / min(len(terms), 3 if len(term) > 1 else 5))
    return shares
