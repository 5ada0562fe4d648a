"""Measures the signals of each candidate. `signals.py` says what they mean; one that is left out is 0."""

from collections.abc import Iterator

import numpy as np

from forebay.core.relevance.arrays import Floats, Mask, distinct
from forebay.core.relevance.dates import DAY
from forebay.core.relevance.rows import Shape, name_number
from forebay.core.relevance.search import ShortlistSearch
from forebay.core.relevance.term_matches import TermMatches

Values = Iterator[tuple[str, Floats | Mask]]
_FULL_LENGTH = 40
_FAINT_COSINE = 0.2
_DAYS_TO_FADE_AFTER, _DAYS_TO_FADE_BEFORE = 10, 3


def word_signals(search: ShortlistSearch, term_matches: TermMatches) -> Values:
    # The root keeps a long request from making every match look decisive, or every match look slight.
    weights = search.words.weights[:, None] / np.sqrt(search.words.total_weight + 1)
    loose = term_matches.loose * weights
    totals, own = loose.sum(axis=0), loose[:, term_matches.own]
    own_totals = totals[term_matches.own]

    yield "any_words", np.minimum(own_totals * 8, 1) * ~term_matches.is_turn

    yield (
        "purpose_words",
        ((term_matches.heading[:, term_matches.own] > 0) * weights).sum(axis=0) * term_matches.is_tool,
    )

    exact = (term_matches.exact * weights).sum(axis=0)
    own_exact = exact[term_matches.own]
    if len(term_matches.rivals):
        best = term_matches.rivals[own_exact[term_matches.rivals].argmax()]
        yield "remaining_words", np.maximum(own - own[:, best, None], 0).sum(axis=0) * ~term_matches.is_turn
        if search.links:
            yield from _link_signals(search, term_matches, np.minimum(exact / (own_exact[best] + 0.2), 1))

    if term_matches.is_turn.any():
        preceding = np.maximum(loose[:, term_matches.before], loose[:, term_matches.earlier])
        yield "turn_words", own_totals * term_matches.is_turn
        yield "new_words", np.maximum(own - preceding, 0).sum(axis=0) * term_matches.is_turn
        yield "nearby_words", np.maximum(np.maximum(preceding, loose[:, term_matches.after]) - own, 0).sum(axis=0)
        yield "question_words", totals[term_matches.before] * term_matches.follows_question
        yield "earlier_words", totals[term_matches.earlier]
        yield "thread_words", np.maximum(_best_of_thread(term_matches, own_exact) - own_exact, 0) * term_matches.is_turn


def _link_signals(search: ShortlistSearch, term_matches: TermMatches, strengths: Floats) -> Values:
    """Yield the signals of links between documents. A link is as strong as the match that its chain began with."""
    named, near, far = signals = np.zeros((3, len(term_matches.context)))
    named[term_matches.columns[search.named]] = 1
    if len(search.named):
        strengths = strengths * (1 + named) / 2
    for link in search.links:
        source, targets = term_matches.columns[link.source], term_matches.columns[link.targets]
        strength = strengths[source] if link.steps == 1 else max(near[source], far[source])
        signal = near if link.steps == 1 else far
        signal[targets] = np.maximum(signal[targets], strength)
    # Where few documents have a title, a short first line is more often a stray heading than a subject.
    trust = term_matches.has(Shape.TITLED)[term_matches.rivals].sum() / max(
        (~term_matches.is_tool & ~term_matches.is_turn)[term_matches.rivals].sum(), 1
    )
    trust = min(trust, 1) ** 2 * ~term_matches.is_tool
    yield from zip(("named_title", "linked", "far_linked"), signals[:, term_matches.own] * trust, strict=True)


def meaning_signals(term_matches: TermMatches, cosines: Floats) -> Values:
    own = cosines[term_matches.own]
    yield "meaning", own
    yield "any_meaning", np.minimum(own, _FAINT_COSINE) * ~term_matches.is_turn
    neighbours = {
        "meaning_before": term_matches.before,
        "meaning_after": term_matches.after,
        "earlier_meaning": term_matches.earlier,
    }
    for name, columns in neighbours.items():
        # A cosine of exactly 0 is that of a missing neighbour, or of one with no vector.
        yield name, np.where(cosines[columns] != 0, cosines[columns] - own, 0)


def shape_signals(search: ShortlistSearch, term_matches: TermMatches) -> Values:
    yield "is_tool", term_matches.is_tool
    yield "is_turn", term_matches.is_turn
    yield "is_note", term_matches.is_note
    yield "opens_thread", term_matches.is_turn & (term_matches.before == 0)
    length = np.log((term_matches.lengths + 2) / (_FULL_LENGTH + 2))
    yield "turn_length", np.minimum(length, 0) * term_matches.is_turn
    yield "excess_length", np.maximum(length, 0) * ~term_matches.is_tool
    if search.wording.asks_time:
        yield "tells_time", term_matches.has(Shape.TELLS_TIME) & term_matches.is_turn
    if period := search.wording.period:
        times = search.rows.times[term_matches.slots]
        late, early = times - period[1], period[0] - times
        fading = np.maximum(late / _DAYS_TO_FADE_AFTER, early / _DAYS_TO_FADE_BEFORE) / DAY
        yield "date", np.exp(-np.clip(fading, 0, 30))


def producer_signals(search: ShortlistSearch, term_matches: TermMatches, named: list[str]) -> Values:
    producers = term_matches.details["producer"]
    if not named and (role := search.wording.role):
        producers = producers * term_matches.is_turn
        named = [role] if name_number(role) in producers[term_matches.rivals] else []
    if named:
        matches = producers == np.array([name_number(name.casefold()) for name in named])[:, None]
        yield "named_producer", matches[0]
        yield "other_producer", (producers != 0) & ~matches.any(axis=0)


def named_producers(search: ShortlistSearch, term_matches: TermMatches) -> list[str]:
    """The request's words that are the name of a shortlisted candidate's producer, in order."""
    known = set(term_matches.details["producer"][term_matches.rivals].tolist()) - {0}
    return [word for word in search.wording.words if name_number(word.casefold()) in known] if known else []


def _best_of_thread(term_matches: TermMatches, scores: Floats) -> Floats:
    threads = distinct(term_matches.details["thread"])
    places = threads.searchsorted(term_matches.details["thread"])
    best = np.zeros(len(threads))
    np.maximum.at(best, places[term_matches.rivals], scores[term_matches.rivals])
    return best[places]
