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
from forebay.core.relevance.field import Field
from forebay.core.relevance.meaning import MeaningMatch
from forebay.core.relevance.search import Search
from forebay.core.relevance.signals import CANDIDATE_SIGNALS, REQUEST_SIGNALS

_ROW_OF = {name: row for row, name in enumerate(CANDIDATE_SIGNALS)}
_LARGE_SPACE = 2000
# A match of about one fairly rare word. Added to a divisor, it keeps the best of poor matches from looking good.
_SLIGHT_MATCH = 3.0
# A rough model, in log-odds, which only has to say what each part of a request would choose if asked alone.
_ROUGH_WORDS_ALONE, _ROUGH_WORDS, _ROUGH_MEANING = 6, 4, 7


@dataclass(frozen=True)
class Evidence:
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


def gather_evidence(search: Search, field: Field, meaning: MeaningMatch | None) -> Evidence:
    named = named_producers(search, field)
    values = dict(
        [*word_signals(search, field), *shape_signals(search, field), *producer_signals(search, field, named)]
    )
    request = _request_words(search, field, named)

    # From here on, row 0 is for the whole request and the others are for its parts.
    words = _relative_words(search, field)
    values |= {
        "words": words[0],
        "tool_words": words[0] * field.is_tool,
        "long_note_words": words[0] * values["excess_length"] * field.is_note,
        "outdone": (1 - words[0]) * request["coverage"] * (field.is_note & ~field.is_personal),
    }
    if "linked" in values:
        # A document that is reached by a link is needed for what it adds, and seldom repeats the request's words.
        values |= {
            "only_linked": values["linked"] * (1 - words[0]),
            "far_linked": values["far_linked"] * (1 - words[0]),
        }
    rough = _ROUGH_WORDS_ALONE * words
    if meaning:
        if field.is_turn.any():
            closest, first, typical = meaning.cosines_and_typical(field.context, field.slots[field.rivals])
            values["typical"] = typical[field.own] * field.is_turn
        else:
            closest, first = meaning.cosines(field.context)
        cosines = closest[:, field.own]
        of_tools = (cosines + first[:, field.own]) / 2 * field.is_tool
        values |= dict(meaning_signals(field, closest[0])) | {"tool_meaning": of_tools[0]}
        best = cosines[:, field.rivals].max(axis=1, initial=0)
        request |= {"best_meaning": best[0], "best_part_meaning": best.max()}
        # A supplied vector comes with none for the parts.
        rows = len(cosines) if len(cosines) == len(words) else 1
        rough = _ROUGH_WORDS * words + _ROUGH_MEANING * (cosines + of_tools)[:rows]
    if has_personal := field.is_personal.any():
        values |= {
            "is_personal": field.is_personal,
            "personal_request": field.is_personal * search.wording.is_personal,
            "personal_words": words[0] * field.is_personal,
            "personal_meaning": np.asarray(values.get("meaning", 0.0) * field.is_personal),
        }
    if search.context:
        of_candidates, of_context = context_signals(
            search, search.context, field, meaning, cosines[0] if meaning else None
        )
        values, request = values | of_candidates, request | of_context
        values["long_context"] = values["context_words"] * values["excess_length"]
    if len(field.rivals):
        odds = np.exp(rough)
        shares = odds / odds[:, field.rivals].sum(axis=1, keepdims=True)
        values["part"] = np.log(shares.sum(axis=0) / len(shares) / shares[0])
        request["tools_lead"] = (shares[0] * field.is_tool)[field.rivals].sum()
        if has_personal and search.wording.is_personal:
            request["personal_lead"] = (shares[0] * field.is_personal)[field.rivals].sum()
        request["turns_lead"] = (shares[0] * field.is_turn)[field.rivals].sum()

    candidates = np.zeros((len(CANDIDATE_SIGNALS), len(field.slots)))
    for name, value in values.items():
        candidates[_ROW_OF[name]] = value
    of_request = np.array([request.get(name, 0.0) for name in REQUEST_SIGNALS])
    breadth, importance = log(len(search.wording.parts) or 1), search.rows.importance[field.slots].astype(np.float64)
    return Evidence(candidates, of_request, field.rivals, breadth, search.visible_count, importance)


def _relative_words(search: Search, field: Field) -> Floats:
    heading = field.heading[:, field.own]
    strengths = np.maximum(field.exact, field.related / 2)[:, field.own] + heading / (heading + 1) / 2
    gains = strengths * search.words.weights[:, None]
    scores = np.array([gains.sum(axis=0), *(gains[part].sum(axis=0) for part in search.wording.parts)])
    relative = scores / (scores[:, field.rivals].max(axis=1, initial=0, keepdims=True) + _SLIGHT_MATCH)
    return np.asarray(np.minimum(relative, 1))


def _request_words(search: Search, field: Field, named: list[str]) -> dict[str, float]:
    wording, weights, total = search.wording, search.words.weights, search.words.total_weight + 1
    loose = field.loose * weights[:, None]
    own = nearby = loose[:, field.own[field.rivals]]
    for columns in (field.before, field.after, field.earlier):
        nearby = np.maximum(nearby, loose[:, columns[field.rivals]])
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
        "about_self": wording.about_self and bool(field.is_personal[field.rivals].any()),
        "errand": wording.errand,
        "composes": wording.composes,
        "brings_material": wording.brings_material,
    }
