"""Measures a request with the code that scores it, and fits each kind's weights to what was measured."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize

from forebay.core.policy import Policy
from forebay.core.relevance import RelevancePolicy
from forebay.core.relevance.arrays import Floats, Slots
from forebay.core.relevance.matches import Matches
from forebay.core.relevance.model import measure, sigmoid
from forebay.core.relevance.policy import BASE, COMPETITION, MODELS, Weights
from forebay.core.relevance.rows import KINDS, Kind
from forebay.core.relevance.signals import CANDIDATE_SIGNALS, REQUEST_SIGNALS, Signal

_PULL_TO_ZERO, _PULL_TO_FITTED, _PULL_ON_BASE = 2.0, 60.0, 0.2
_LEAST_SPREAD = 0.1
_BOUNDS = {1: (0, None), -1: (None, 0), 0: (None, None)}


@dataclass(frozen=True)
class Lesson:
    """The signals of one kind of candidate for one request, and the probability that each candidate was needed.

    `known` is how much each of those probabilities counts, and `weight` is how much the request does.
    `is_answerable` tells whether the request is known to need anything.
    """

    kind: Kind
    model: str
    slots: Slots
    needed: Floats
    known: Floats
    is_answerable: bool
    weight: float
    visible_count: int
    request: dict[str, float]
    candidates: dict[str, Floats]

    @property
    def need(self) -> float:
        """The probability that any of these candidates was needed."""
        return min(float(self.needed.sum()), 1)


def lessons_in(matches: Matches, needed: Floats, is_answerable: bool, weight: float = 1) -> Iterator[Lesson]:
    """Yield a lesson for each kind. `needed` has a probability for each of `matches.slots`."""
    for kind, of_kind in matches.kinds.items():
        if (rivals := of_kind & matches.rivals).any():
            vectors = bool(matches.search.compared(matches.slots[rivals]).mean() > 0.5)
            names = _names(REQUEST_SIGNALS, kind, vectors), _names(CANDIDATE_SIGNALS, kind, vectors)
            request, values = measure(matches, rivals, *names)
            # What shares nothing with its request could only be guessed, and words alone should not guess.
            has_clue = vectors or kind == "turn" or matches.search.context_scores is not None
            found = needed if has_clue else needed * (matches.strength > 0)
            model, candidates = "with_vectors" if vectors else "words_only", {n: v[rivals] for n, v in values.items()}
            slots, count = matches.slots[rivals], matches.search.visible_count
            labels = found[rivals], np.ones(len(slots)), is_answerable, weight
            yield Lesson(kind, model, slots, *labels, count, request, candidates)


def _names(signals: Mapping[str, Signal[Any]], kind: Kind, vectors: bool) -> list[str]:
    return [name for name, signal in signals.items() if kind in signal.kinds and (vectors or not signal.needs_vectors)]


def fit_policy(
    lessons: Sequence[Lesson], start: RelevancePolicy, *, fresh: bool = False, trust_in_chats: float = 1
) -> RelevancePolicy:
    """Fit the weights. They are pulled towards `start`, so that a few labels cannot ruin them, or with `fresh` to 0.

    `trust_in_chats` is how much a lesson counts that ranks a chat's turns by their vectors.
    """
    fitted = {"with_vectors": dict(start.with_vectors), "words_only": dict(start.words_only)}
    for model, by_kind in fitted.items():
        for kind in KINDS:
            own = [lesson for lesson in lessons if (lesson.model, lesson.kind) == (model, kind)]
            request, candidate = by_kind[kind].request, by_kind[kind].candidate
            # Where every request needs something, there is nothing to learn about which do not.
            if not all(lesson.is_answerable for lesson in own):
                request = _fit_request(own, None if fresh else request)
            if (model, kind) == ("with_vectors", "turn"):
                own = [replace(lesson, weight=lesson.weight * trust_in_chats) for lesson in own]
            if answerable := [lesson for lesson in own if lesson.need]:
                candidate = _fit_candidates(answerable, None if fresh else candidate)
            by_kind[kind] = Weights(candidate=candidate, request=request)
    return start.model_copy(update=fitted)


def policy_values(start: Policy, fitted: RelevancePolicy) -> dict[str, Any]:
    """What the starting policy's file said, with the fitted weights."""
    values = start.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    return values | {"relevance": values.get("relevance", {}) | fitted.model_dump(mode="json", include=set(MODELS))}


def _fit_request(lessons: list[Lesson], start: Mapping[str, float] | None) -> dict[str, float]:
    names = list(lessons[0].request)
    values = np.array([[*lesson.request.values(), 1] for lesson in lessons])
    # Uncentred, a signal that is the same in all of these requests would stand in for the base, and lose its meaning.
    means = dict(zip(names, values.mean(axis=0).tolist(), strict=False))
    values[:, :-1] -= list(means.values())

    def shifted(weights: Mapping[str, float], sign: int) -> dict[str, float]:
        base = weights.get(BASE, 0) + sign * sum(weights.get(name, 0) * mean for name, mean in means.items())
        return {**weights, BASE: round(base, 3)}

    truths, counts = np.array([(lesson.need, lesson.weight * lesson.known.max()) for lesson in lessons]).T

    def loss(weights: Floats) -> tuple[float, Floats]:
        total, errors = _log_loss(values @ weights, truths, counts)
        return total, errors @ values

    bounds = {name: _BOUNDS[REQUEST_SIGNALS[name].sign] for name in names} | {BASE: _BOUNDS[0]}
    return shifted(_minimise(loss, bounds, values[:, :-1], start and shifted(start, 1)), -1)


def _fit_candidates(lessons: list[Lesson], start: Mapping[str, float] | None) -> dict[str, float]:
    names = list(lessons[0].candidates)
    values = np.concatenate([np.array(list(lesson.candidates.values())).T for lesson in lessons])
    truths = np.concatenate([lesson.needed / lesson.need for lesson in lessons])
    sizes = np.array([len(lesson.slots) for lesson in lessons])
    starts = sizes.cumsum() - sizes
    # A request that needs many candidates would otherwise outweigh several that need one.
    counts = np.repeat([each.weight * each.need / max(each.needed.sum(), 1) ** 0.5 for each in lessons], sizes)
    counts *= np.concatenate([lesson.known for lesson in lessons])

    def loss(weights: Floats) -> tuple[float, Floats]:
        sums, base, competition = values @ weights[:-2], weights[-2], weights[-1]
        rivals = np.logaddexp.reduceat(sums, starts).repeat(sizes)
        total, errors = _log_loss(sums + base + competition * rivals, truths, counts)
        through_rivals = competition * np.add.reduceat(errors, starts).repeat(sizes) * np.exp(sums - rivals)
        return total, np.append((errors + through_rivals) @ values, [errors.sum(), errors @ rivals])

    bounds = {name: _BOUNDS[CANDIDATE_SIGNALS[name].sign] for name in names} | {BASE: _BOUNDS[0], COMPETITION: (-1, 0)}
    return _minimise(loss, bounds, values, start)


def _log_loss(log_odds: Floats, truths: Floats, counts: Floats) -> tuple[float, Floats]:
    """The weighted loss, and its slope for each example's log-odds."""
    return float(counts @ (np.logaddexp(0, log_odds) - truths * log_odds)), counts * (sigmoid(log_odds) - truths)


def _minimise(
    loss: Callable[[Floats], tuple[float, Floats]],
    bounds: Mapping[str, tuple[int | None, int | None]],
    values: Floats,
    start: Mapping[str, float] | None,
) -> dict[str, float]:
    """Minimise the loss plus a pull to `start`. Each weight is measured in the spread of its column of `values`."""
    spreads = np.ones(len(bounds))
    spreads[: values.shape[1]] = np.maximum(values.std(axis=0), _LEAST_SPREAD)
    centre = np.array([(start or {}).get(name, 0.0) for name in bounds]) * spreads
    pulls = np.full(len(bounds), _PULL_TO_FITTED if start else _PULL_TO_ZERO)
    pulls[values.shape[1]] = _PULL_ON_BASE  # A few labels can settle that one.
    if not start:
        pulls[values.shape[1] :] = 0

    def penalised(scaled: Floats) -> tuple[float, Floats]:
        total, slopes = loss(scaled / spreads)
        return total + pulls @ (scaled - centre) ** 2 / 2, slopes / spreads + pulls * (scaled - centre)

    weights = minimize(penalised, centre, jac=True, bounds=list(bounds.values()), method="L-BFGS-B").x / spreads
    return {name: round(weight, 3) + 0.0 for name, weight in zip(bounds, weights.tolist(), strict=True)}
