"""Gathers every signal of a request and its candidates: all that the model reads, and that tuning fits."""

from dataclasses import dataclass
from math import log

import numpy as np

from forebay.core.relevance.arrays import Floats, Slots
from forebay.core.relevance.candidate_signals import (
    meaning_signals,
    named_producers,
    producer_signals,
    shape_signals,
    word_signals,
)
from forebay.core.relevance.context_signals import context_signals
from forebay.core.relevance.meaning import MeaningMatch
from forebay.core.relevance.search import ShortlistSearch
from forebay.core.relevance.signals import CANDIDATE_SIGNALS, REQUEST_SIGNALS
from forebay.core.relevance.term_matches import TermMatches

_ROW_OF = {name: row for row, name in enumerate(CANDIDATE_SIGNALS)}
_LARGE_SPACE = 2000
# A match of about one fairly rare word. Added to a divisor, it keeps the best of poor matches from looking good.
_SLIGHT_MATCH = 3.0
# A rough model, in log-odds, which only has to say what each part of a request would choose if asked alone.
_ROUGH_WORDS_ALONE, _ROUGH_WORDS, _ROUGH_MEANING = 6, 4, 7


@dataclass(frozen=True)
class SignalValues:
    """The values of all signals. `candidates` has a row for each of CANDIDATE_SIGNALS and a column for each slot.

    `rivals` are the columns of the candidates against which the others are compared.
    """

    candidates: Floats
    request: Floats
    rivals: Slots
    breadth: float
    visible_count: int
    # Of each slot, where its producer rated it above neutral; otherwise 0.
    importance: Floats

    def values(self, signal: str) -> Floats:
        return np.asarray(self.candidates[_ROW_OF[signal]])


def gather_evidence(search: ShortlistSearch, term_matches: TermMatches, meaning: MeaningMatch | None) -> SignalValues:
    named = named_producers(search, term_matches)
    values = dict(
        [
            *word_signals(search, term_matches),
            *shape_signals(search, term_matches),
            *producer_signals(search, term_matches, named),
        ]
    )
    request = _request_words(search, term_matches, named)

    # From here on, row 0 is for the whole request and the others are for its parts.
    words = _relative_words(search, term_matches)
    values |= {
        "words": words[0],
        "tool_words": words[0] * term_matches.is_tool,
        "long_note_words": words[0] * values["excess_length"] * term_matches.is_note,
        "outdone": (1 - words[0]) * request["coverage"] * (term_matches.is_note & ~term_matches.is_personal),
    }
    if "linked" in values:
        # A document that is reached by a link is needed for what it adds, and seldom repeats the request's words.
        values |= {
            "only_linked": values["linked"] * (1 - words[0]),
            "far_linked": values["far_linked"] * (1 - words[0]),
        }
    rough = _ROUGH_WORDS_ALONE * words
    if meaning:
        if term_matches.is_turn.any():
            closest, first, typical = meaning.cosines_and_typical(
                term_matches.context, term_matches.slots[term_matches.rivals]
            )
            values["typical"] = typical[term_matches.own] * term_matches.is_turn
        else:
            closest, first = meaning.cosines(term_matches.context)
        cosines = closest[:, term_matches.own]
        of_tools = (cosines + first[:, term_matches.own]) / 2 * term_matches.is_tool
        values |= dict(meaning_signals(term_matches, closest[0])) | {"tool_meaning": of_tools[0]}
        best = cosines[:, term_matches.rivals].max(axis=1, initial=0)
        request |= {"best_meaning": best[0], "best_part_meaning": best.max()}
        # A supplied vector comes with none for the parts.
        rows = len(cosines) if len(cosines) == len(words) else 1
        rough = _ROUGH_WORDS * words + _ROUGH_MEANING * (cosines + of_tools)[:rows]
    if has_personal := term_matches.is_personal.any():
        values |= {
            "is_personal": term_matches.is_personal,
            "personal_request": term_matches.is_personal * search.wording.is_personal,
            "personal_words": words[0] * term_matches.is_personal,
            "personal_meaning": np.asarray(values.get("meaning", 0.0) * term_matches.is_personal),
        }
    if search.context:
        of_candidates, of_context = context_signals(
            search, search.context, term_matches, meaning, cosines[0] if meaning else None
        )
        values, request = values | of_candidates, request | of_context
        values["long_context"] = values["context_words"] * values["excess_length"]
    if len(term_matches.rivals):
        odds = np.exp(rough)
        shares = odds / odds[:, term_matches.rivals].sum(axis=1, keepdims=True)
        values["part"] = np.log(shares.sum(axis=0) / len(shares) / shares[0])
        request["tools_lead"] = (shares[0] * term_matches.is_tool)[term_matches.rivals].sum()
        if has_personal and search.wording.is_personal:
            request["personal_lead"] = (shares[0] * term_matches.is_personal)[term_matches.rivals].sum()
        request["turns_lead"] = (shares[0] * term_matches.is_turn)[term_matches.rivals].sum()

    candidates = np.zeros((len(CANDIDATE_SIGNALS), len(term_matches.slots)))
    for name, value in values.items():
        candidates[_ROW_OF[name]] = value
    of_request = np.array([request.get(name, 0.0) for name in REQUEST_SIGNALS])
    breadth, importance = (
        log(len(search.wording.parts) or 1),
        search.rows.importance[term_matches.slots].astype(np.float64),
    )
    return SignalValues(candidates, of_request, term_matches.rivals, breadth, search.visible_count, importance)


def _relative_words(search: ShortlistSearch, term_matches: TermMatches) -> Floats:
    heading = term_matches.heading[:, term_matches.own]
    strengths = (
        np.maximum(term_matches.exact, term_matches.related / 2)[:, term_matches.own] + heading / (heading + 1) / 2
    )
    gains = strengths * search.words.weights[:, None]
    scores = np.array([gains.sum(axis=0), *(gains[part].sum(axis=0) for part in search.wording.parts)])
    relative = scores / (scores[:, term_matches.rivals].max(axis=1, initial=0, keepdims=True) + _SLIGHT_MATCH)
    return np.asarray(np.minimum(relative, 1))


def _request_words(search: ShortlistSearch, term_matches: TermMatches, named: list[str]) -> dict[str, float]:
    wording, weights, total = search.wording, search.words.weights, search.words.total_weight + 1
    loose = term_matches.loose * weights[:, None]
    own = nearby = loose[:, term_matches.own[term_matches.rivals]]
    for columns in (term_matches.before, term_matches.after, term_matches.earlier):
        nearby = np.maximum(nearby, loose[:, columns[term_matches.rivals]])
    coverage = own.sum(axis=0).max(initial=0) / total
    by_part = [own[part].sum(axis=0).max(initial=0) / (weights[part].sum() + _SLIGHT_MATCH) for part in wording.parts]
    # `user` and `planner` are producers, and ordinary words too.
    has_name = any(not word.islower() for word in named)
    return {
        "base": 1,
        "space_size": log(min(max(search.visible_count, 1), _LARGE_SPACE)),
        "coverage": coverage,
        "any_words": min(own.sum(axis=0).max(initial=0), 1),
        "part_coverage": max([coverage, *by_part]),
        "nearby_coverage": nearby.sum(axis=0).max(initial=0) / total,
        "best_words": log(own.sum(axis=0).max(initial=0) + 1),
        "names_producer": has_name / max(float(wording.shares.sum()), 1) ** 0.5,
        "first_person": wording.first_person,
        "refers_back": wording.refers_back,
        "about_self": wording.about_self and bool(term_matches.is_personal[term_matches.rivals].any()),
        "errand": wording.errand,
        "composes": wording.composes,
        "brings_material": wording.brings_material,
    }
