"""Every signal that the model weighs. Each is one function, and its docstring is its entry in the reference."""

from collections.abc import Callable
from math import log
from typing import Generic, Literal, NamedTuple, TypeVar

import numpy as np

from forebay.core.relevance.arrays import Floats, Mask
from forebay.core.relevance.dates import DAY
from forebay.core.relevance.matches import Matches
from forebay.core.relevance.rows import KINDS, Kind

_Measure = TypeVar("_Measure")
_DAYS_TO_FADE_AFTER, _DAYS_TO_FADE_BEFORE = 10, 3
_LARGE_SPACE = 2000
_SURELY_SELF_CONTAINED = 0.3


class Signal(NamedTuple, Generic[_Measure]):
    """Fitting keeps a weight to its `sign`, so that more evidence never counts for less. 0 allows either sign."""

    measure: _Measure
    sign: Literal[-1, 0, 1]
    kinds: tuple[Kind, ...]
    needs_vectors: bool


# Which candidates of a kind the request needs, if it needs any. Each gives a value for every slot.
CANDIDATE_SIGNALS: dict[str, Signal[Callable[[Matches], Floats]]] = {}
# Whether the request needs any candidate of a kind. The mask marks the candidates of that kind.
REQUEST_SIGNALS: dict[str, Signal[Callable[[Matches, Mask], float]]] = {}


def _signal(
    table: dict[str, Signal[_Measure]], sign: Literal[-1, 0, 1], *kinds: Kind, vectors: bool = False
) -> Callable[[_Measure], _Measure]:
    def add(measure: _Measure) -> _Measure:
        table[measure.__name__] = Signal(measure, sign, kinds or KINDS, vectors)  # type: ignore[attr-defined]
        return measure

    return add


@_signal(CANDIDATE_SIGNALS, 1, "tool", "passage", "note")
def words(m: Matches) -> Floats:
    """BM25, as a share of the best candidate's. A title and a tool's purpose count extra."""
    return np.asarray(m.bm25[0])


@_signal(CANDIDATE_SIGNALS, 1, "tool", "turn", "note")
def rare_words(m: Matches) -> Floats:
    """The rarity of the request's words that it has, or has a related word for."""
    return m.strength


@_signal(CANDIDATE_SIGNALS, 1, "turn")
def window_words(m: Matches) -> Floats:
    """The same for two turns on each side, and less for its thread. An answer seldom repeats its question's words."""
    window = np.maximum(m.found, 0.25 * m.found_in_thread)
    for columns, share in ((m.before, 0.8), (m.earlier, 0.7), (m.after, 0.6), (m.later, 0.5)):
        window = np.maximum(window, share * m.found_around[:, columns])
    return m.summed(window)


@_signal(CANDIDATE_SIGNALS, 1)
def part_words(m: Matches) -> Floats:
    """How much better it matches one sentence or clause of the request than the whole."""
    return np.asarray(m.bm25.max(axis=0) - m.bm25[0])


@_signal(CANDIDATE_SIGNALS, 1, "tool", "passage", "note", vectors=True)
def meaning(m: Matches) -> Floats:
    """The cosine of its closest passage."""
    return np.asarray(m.cosines[0])


@_signal(CANDIDATE_SIGNALS, 1, "tool", vectors=True)
def purpose_meaning(m: Matches) -> Floats:
    """The cosine of a tool's name and purpose."""
    return m.first_cosines


@_signal(CANDIDATE_SIGNALS, 1, "passage", "note", vectors=True)
def distinct_meaning(m: Matches) -> Floats:
    """Its cosine with what sets the request apart from the rest of the space. Small talk resembles everything."""
    return m.distinct_cosines


@_signal(CANDIDATE_SIGNALS, 1, "turn", vectors=True)
def window_meaning(m: Matches) -> Floats:
    """The mean cosine of it, two turns before and one after, with what is typical of each speaker taken out."""
    columns = np.array([m.earlier, m.before, m.own, m.after])
    return np.asarray(m.topic_cosines_around[columns].sum(axis=0) / np.maximum((columns > 0).sum(axis=0), 1))


@_signal(CANDIDATE_SIGNALS, 1, "tool", "note", vectors=True)
def part_meaning(m: Matches) -> Floats:
    """How much nearer it comes to the best cosine for one part of the request than for the whole."""
    behind = m.cosines - m.best(m.cosines)
    return np.asarray(behind.max(axis=0) - behind[0])


@_signal(CANDIDATE_SIGNALS, -1, "turn", "note")
def other_producer(m: Matches) -> Floats:
    """The request names a producer or speaker, and not this one."""
    producers = m.details["producer"]
    is_named = (producers == np.array([0, *m.named_producers])[:, None]).any(axis=0)
    return np.asarray(~is_named * float(bool(m.named_producers)))


@_signal(CANDIDATE_SIGNALS, 1, "turn", "note")
def date(m: Matches) -> Floats:
    """It was said in, or soon after, a period that the request names, and the others were not."""
    if not (period := m.search.wording.period):
        return np.zeros(len(m.slots))
    times = m.search.rows.times[m.slots]
    fading = np.maximum((times - period[1]) / _DAYS_TO_FADE_AFTER, (period[0] - times) / _DAYS_TO_FADE_BEFORE) / DAY
    nearness = np.exp(-np.clip(fading, 0, 30))
    return np.asarray(nearness - m.mean(nearness, m.rivals))


@_signal(CANDIDATE_SIGNALS, -1, "passage")
def length(m: Matches) -> Floats:
    """The logarithm of its length. A long text matches more by chance."""
    return np.log((m.lengths + 2) / 20)


@_signal(CANDIDATE_SIGNALS, 1, "passage")
def named_title(m: Matches) -> Floats:
    """The request mentions its title."""
    return np.asarray(m.links[0])


@_signal(CANDIDATE_SIGNALS, 1, "passage", "note")
def linked(m: Matches) -> Floats:
    """A good match mentions its title or, if a note, shares a rare name, times how far its own `words` falls short."""
    return np.asarray(m.links[1] * (1 - m.bm25[0]))


@_signal(CANDIDATE_SIGNALS, 1, "passage")
def far_linked(m: Matches) -> Floats:
    """The same for a document that is two or three mentions away."""
    return np.asarray(m.links[2] * (1 - m.bm25[0]))


@_signal(CANDIDATE_SIGNALS, 1, "passage")
def linked_words(m: Matches) -> Floats:
    """For a linked document, the request's words that it has and the best match lacks."""
    return np.asarray(m.links[1:].max(axis=0) * m.summed(np.maximum(m.found - m.found[:, m.leader, None], 0)))


@_signal(CANDIDATE_SIGNALS, 1)
def context_words(m: Matches) -> Floats:
    """BM25 for the task's earlier turns, times how little the request's own words say."""
    if m.search.context_scores is None:
        return np.zeros(len(m.slots))
    scores = m.search.context_scores[m.slots]
    return np.asarray(np.minimum(scores / (m.best(scores) + 1), 1) * m.vagueness)


@_signal(CANDIDATE_SIGNALS, 1, vectors=True)
def context_meaning(m: Matches) -> Floats:
    """Its cosine with those turns, times how poorly the request itself is matched."""
    return np.asarray(m.context_cosines * (1 - m.best(m.cosines[0])))


@_signal(CANDIDATE_SIGNALS, 1)
def needed_before(m: Matches) -> Floats:
    """The logarithm of one plus the policy's `uses` of it. Only `forebay tune --space` gives this a weight."""
    return np.log1p([m.uses.get(str(hash), 0) for hash in m.search.rows.tie_breaks[m.slots].tolist()])


@_signal(REQUEST_SIGNALS, 1, vectors=True)
def best_meaning(m: Matches, among: Mask) -> float:
    """The highest cosine with the request, averaged with the highest for any of its parts."""
    best = m.cosines.max(axis=1, initial=0, where=among)
    return float(best[0] + best.max()) / 2


@_signal(REQUEST_SIGNALS, 1)
def best_words(m: Matches, among: Mask) -> float:
    """The highest `rare_words`."""
    return float(m.strength.max(initial=0, where=among))


@_signal(REQUEST_SIGNALS, 1, "passage", vectors=True)
def best_of_both(m: Matches, among: Mask) -> float:
    """The highest product of a candidate's cosine and its `words`: a chance match seldom has both."""
    return float((m.cosines[0] * m.bm25[0]).max(initial=0, where=among))


@_signal(REQUEST_SIGNALS, 1)
def any_words(m: Matches, among: Mask) -> float:
    """Some candidate has a word of the request, or a related one."""
    return min(4 * best_words(m, among), 1)


@_signal(REQUEST_SIGNALS, 1, vectors=True)
def lead_meaning(m: Matches, among: Mask) -> float:
    """How far the highest cosine falls behind that of another kind."""
    return float(m.cosines[0].max(initial=0, where=among) - m.best(m.cosines[0]).item())


@_signal(REQUEST_SIGNALS, 1)
def lead_words(m: Matches, among: Mask) -> float:
    """The same for `words`."""
    return float(m.bm25[0].max(initial=0, where=among) - m.best(m.bm25[0]).item())


@_signal(REQUEST_SIGNALS, 1, vectors=True)
def shared_meaning(m: Matches, among: Mask) -> float:
    """The best cosine that one candidate has with both the request and the task's earlier turns."""
    return float((np.maximum(m.context_cosines, 0) * m.cosines[0]).max(initial=0, where=among) ** 0.5)


@_signal(REQUEST_SIGNALS, 1)
def follows_up(m: Matches, among: Mask) -> float:
    """How little the request's own words say, if it has earlier turns. It falls to 0 as `self_contained` rises."""
    if m.search.context_scores is None:
        return 0.0
    alone = self_contained(m, among) / _SURELY_SELF_CONTAINED if m.search.meaning else 0
    return m.vagueness * (1 - min(max(alone, 0), 1) ** 2)


@_signal(REQUEST_SIGNALS, 1, "turn", "note")
def names_producer(m: Matches, among: Mask) -> float:
    """A producer's name, as a share of the request."""
    return float(bool(m.named_producers) / max(m.search.wording.shares.sum(), 1) ** 0.5)


@_signal(REQUEST_SIGNALS, 1, "passage")
def names_title(m: Matches, among: Mask) -> float:
    """The request mentions a document's title."""
    return float(m.links[0].max(initial=0, where=among))


@_signal(REQUEST_SIGNALS, -1, "tool", "turn", "note", vectors=True)
def self_contained(m: Matches, among: Mask) -> float:
    """How much the request's vector resembles those of requests that need nothing, such as sums and trivia."""
    return m.meaning.self_contained()


@_signal(REQUEST_SIGNALS, -1)
def request_length(m: Matches, among: Mask) -> float:
    """The logarithm of the weight of its words. Chance matches grow with it, and with the next two."""
    return log((1 + m.search.words.total_weight) / 20)


@_signal(REQUEST_SIGNALS, -1)
def space_size(m: Matches, among: Mask) -> float:
    """The logarithm of the number of visible candidates, up to 2,000."""
    return log(min(max(m.search.visible_count, 1), _LARGE_SPACE) / 50)


@_signal(REQUEST_SIGNALS, -1, "passage")
def text_length(m: Matches, among: Mask) -> float:
    """The logarithm of the candidates' mean length."""
    return log((m.mean(m.lengths, among) + 2) / 20)
