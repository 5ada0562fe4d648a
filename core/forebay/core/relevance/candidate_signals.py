"""Measures the signals of each candidate. `signals.py` says what they mean; one that is left out is 0."""

from collections.abc import Iterator

import numpy as np

from forebay.core.relevance.arrays import Floats, Mask, distinct
from forebay.core.relevance.dates import DAY
from forebay.core.relevance.field import Field
from forebay.core.relevance.rows import Shape, name_number
from forebay.core.relevance.search import Search

Values = Iterator[tuple[str, Floats | Mask]]
_FULL_LENGTH = 40
_FAINT_COSINE = 0.2
_DAYS_TO_FADE_AFTER, _DAYS_TO_FADE_BEFORE = 10, 3


def word_signals(search: Search, field: Field) -> Values:
    # The root keeps a long request from making every match look decisive, or every match look slight.
    weights = search.words.weights[:, None] / np.sqrt(search.words.total_weight + 1)
    loose = field.loose * weights
    totals, own = loose.sum(axis=0), loose[:, field.own]
    own_totals = totals[field.own]

    yield "any_words", np.minimum(own_totals * 8, 1) * ~field.is_turn

    yield "purpose_words", ((field.heading[:, field.own] > 0) * weights).sum(axis=0) * field.is_tool

    exact = (field.exact * weights).sum(axis=0)
    own_exact = exact[field.own]
    if len(field.rivals):
        best = field.rivals[own_exact[field.rivals].argmax()]
        yield "remaining_words", np.maximum(own - own[:, best, None], 0).sum(axis=0) * ~field.is_turn
        if search.links:
            yield from _link_signals(search, field, np.minimum(exact / (own_exact[best] + 0.2), 1))

    if field.is_turn.any():
        preceding = np.maximum(loose[:, field.before], loose[:, field.earlier])
        yield "turn_words", own_totals * field.is_turn
        yield "new_words", np.maximum(own - preceding, 0).sum(axis=0) * field.is_turn
        yield "nearby_words", np.maximum(np.maximum(preceding, loose[:, field.after]) - own, 0).sum(axis=0)
        yield "question_words", totals[field.before] * field.follows_question
        yield "earlier_words", totals[field.earlier]
        yield "thread_words", np.maximum(_best_of_thread(field, own_exact) - own_exact, 0) * field.is_turn


def _link_signals(search: Search, field: Field, strengths: Floats) -> Values:
    """Yield the signals of links between documents. A link is as strong as the match that its chain began with."""
    named, near, far = signals = np.zeros((3, len(field.context)))
    named[field.columns[search.named]] = 1
    if len(search.named):
        strengths = strengths * (1 + named) / 2
    for link in search.links:
        source, targets = field.columns[link.source], field.columns[link.targets]
        strength = strengths[source] if link.steps == 1 else max(near[source], far[source])
        signal = near if link.steps == 1 else far
        signal[targets] = np.maximum(signal[targets], strength)
    # Where few documents have a title, a short first line is more often a stray heading than a subject.
    trust = field.has(Shape.TITLED)[field.rivals].sum() / max((~field.is_tool & ~field.is_turn)[field.rivals].sum(), 1)
    trust = min(trust, 1) ** 2 * ~field.is_tool
    yield from zip(("named_title", "linked", "far_linked"), signals[:, field.own] * trust, strict=True)


def meaning_signals(field: Field, cosines: Floats) -> Values:
    own = cosines[field.own]
    yield "meaning", own
    yield "any_meaning", np.minimum(own, _FAINT_COSINE) * ~field.is_turn
    neighbours = {"meaning_before": field.before, "meaning_after": field.after, "earlier_meaning": field.earlier}
    for name, columns in neighbours.items():
        # A cosine of exactly 0 is that of a missing neighbour, or of one with no vector.
        yield name, np.where(cosines[columns] != 0, cosines[columns] - own, 0)


def shape_signals(search: Search, field: Field) -> Values:
    yield "is_tool", field.is_tool
    yield "is_turn", field.is_turn
    yield "is_note", field.is_note
    yield "opens_thread", field.is_turn & (field.before == 0)
    length = np.log((field.lengths + 2) / (_FULL_LENGTH + 2))
    yield "turn_length", np.minimum(length, 0) * field.is_turn
    yield "excess_length", np.maximum(length, 0) * ~field.is_tool
    if search.wording.asks_time:
        yield "tells_time", field.has(Shape.TELLS_TIME) & field.is_turn
    if period := search.wording.period:
        times = search.rows.times[field.slots]
        late, early = times - period[1], period[0] - times
        fading = np.maximum(late / _DAYS_TO_FADE_AFTER, early / _DAYS_TO_FADE_BEFORE) / DAY
        yield "date", np.exp(-np.clip(fading, 0, 30))


def producer_signals(search: Search, field: Field, named: list[str]) -> Values:
    producers = field.details["producer"]
    if not named and (role := search.wording.role):
        producers = producers * field.is_turn
        named = [role] if name_number(role) in producers[field.rivals] else []
    if named:
        matches = producers == np.array([name_number(name.casefold()) for name in named])[:, None]
        yield "named_producer", matches[0]
        yield "other_producer", (producers != 0) & ~matches.any(axis=0)


def named_producers(search: Search, field: Field) -> list[str]:
    """The request's words that are the name of a shortlisted candidate's producer, in order."""
    known = set(field.details["producer"][field.rivals].tolist()) - {0}
    return [word for word in search.wording.words if name_number(word.casefold()) in known] if known else []


def _best_of_thread(field: Field, scores: Floats) -> Floats:
    threads = distinct(field.details["thread"])
    places = threads.searchsorted(field.details["thread"])
    best = np.zeros(len(threads))
    np.maximum.at(best, places[field.rivals], scores[field.rivals])
    return best[places]
