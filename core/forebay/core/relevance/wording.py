"""What can be read from a request's text alone."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forebay.core.relevance.arrays import Floats
from forebay.core.relevance.dates import named_period
from forebay.core.relevance.lexicon import load_lexicon
from forebay.core.relevance.parts import clipped, split_parts
from forebay.core.relevance.terms import split_words, terms_of_each
from forebay.schemas.ledger import Embedding

_MAX_QUERY_TERMS = 128

# English cues. Each is one weighted signal among others: none decides alone, and other languages go without them.
_ASKS_TIME = re.compile(r"\b(?:when|how long|(?:what|which|how many) (?:year|month|week|day|date|time)s?)\b")
_FIRST_PERSON = re.compile(r"\b(?:i|my|we|our)\b")
_ASSISTANT_SAID = re.compile(r"\b(?:did you|you (?:\w\w+[^e]ed|said|told|gave|wrote|made))\b")
_BOTH_SAID = re.compile(r"\b(?:we (?:discussed|talked)|our (?:\w+ )?(?:chat|conversation|discussion))")
_REFERS_BACK = re.compile(
    r"\b(?:(?:did|have|had|was|were|am) (?:i|we)|(?:i|we) (?:said|told|mentioned|decided|agreed|chose)"
    r"|remind me|do you (?:remember|recall)|last time|earlier|previous(?:ly)?|usual|yesterday|continue|our)\b"
)
_VERB_POSITION = r"(?:^|[.?!:\n] ?|\b(?:please|you|me|to) )"
_ERRAND = re.compile(
    rf"{_VERB_POSITION}(?:book|reserve|order|buy|pay|schedule|plan|arrange|prepare|recommend|suggest|pick|choose|send"
    r"|email|call|cancel|deploy|install|upgrade|update|migrate|configure|set up|run|add|delete|find|search|play)\b"
    r"|\bshould (?:i|we)\b"
)
_COMPOSES = re.compile(
    rf"{_VERB_POSITION}(?:re)?(?:write|phrase|word|compose|translate|echo|repeat|paraphrase"
    r"|proofread|generate|invent|imagine|pretend|brainstorm|spell|expand|solve|convert|calculate|define)\b"
)
_BRINGS_MATERIAL = re.compile(
    r"\b(?:your (?:\w+ )?(?:response|answer|reply|output)|the following|this (?:sentence|paragraph|text|passage))"
    r"|\b(?:this|these)(?: \w+){0,4}:\s"
)
_SUM_TO_WORK_OUT = re.compile(r"[.,] .{0,80}?\bhow (?:many|much|old|long|far)\b")
_NUMBER = re.compile(r"\d+|\b(?:twice|half|two|three|four|five)\b")


_POINTS_BACK = re.compile(
    r"\b(?:it|its|they|them|their|he|him|his|she|her|this|that|these|those|ones?|there|else|others?|another|more|mean|meant"
    r"|next|continue|proceed|again|(?:go|carry) on|(?:what|how) about)\b|^(?:and|but|so|also|yes|no|ok|okay)\b"
)
# Each of these words in a question is likely to describe a thing by way of another, as in "the director of".
_RELATES = re.compile(r"(?<=\w )(?:of|that|where|who|whose|which|by|in the|from the)\b")
_ABOUT_SELF = re.compile(
    r"\b(?:(?:know|knows|remember|recall|learn\w*|stored?|saved?|have|told you|tell me)(?: \w+){0,2} (?:about|of|on)"
    r" (?:me|myself)|who am i|describe me|my (?:profile|preferences|details))\b"
)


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

        lowered = text.lower()
        self.first_person = bool(_FIRST_PERSON.search(lowered))
        assistant_said, both_said = _ASSISTANT_SAID.search(lowered), _BOTH_SAID.search(lowered)
        # Whose turns a question to an assistant is about.
        self.role = "assistant" if assistant_said else "user" if self.first_person and not both_said else None
        self.refers_back = bool(assistant_said or both_said or _REFERS_BACK.search(lowered))
        self.asks_time = bool(_ASKS_TIME.search(lowered))
        self._lowered = lowered
        self.about_self = bool(_ABOUT_SELF.search(lowered))
        self.errand = bool(_ERRAND.search(lowered))
        self.composes = bool(_COMPOSES.search(lowered))
        sets_a_sum = _SUM_TO_WORK_OUT.search(lowered) and len(_NUMBER.findall(lowered)) > 1 and not self.first_person
        self.brings_material = bool(sets_a_sum or _BRINGS_MATERIAL.search(lowered))
        # In a request that brings its own text, "it" and "this" point to that text.
        has_own_text = self.brings_material or ": " in text
        self.points_back = bool(query.context and not has_own_text and _POINTS_BACK.search(lowered))
        self.is_personal = self.first_person or self.errand or self.about_self or self.points_back

    @property
    def length(self) -> int:
        return sum(map(len, terms_of_each(self.words)))

    @property
    def steps(self) -> int:
        """Roughly how many documents lie between the request and its answer."""
        return max(len(_RELATES.findall(self._lowered)), 1)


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
