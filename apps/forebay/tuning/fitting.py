"""Measures each task with the code that scores a request, and fits each kind's weights to what was measured."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.optimize import minimize

from forebay.core.relevance import Query, RelevancePolicy
from forebay.core.relevance.arrays import Floats, Mask, Slots
from forebay.core.relevance.model import measure, sigmoid
from forebay.core.relevance.policy import BASE, COMPETITION, Weights
from forebay.core.relevance.rows import KINDS, Kind
from forebay.core.relevance.signals import CANDIDATE_SIGNALS, REQUEST_SIGNALS, Signal
from forebay.tuning.tasks import Pool, Report, TuningTask

_PULL_TO_ZERO, _PULL_TO_FITTED = 2.0, 60.0
_LEAST_SPREAD = 0.1
# A restated task counts for less than a given one, and one whose vectors were only left out for less again.
_RESTATED, _WITHOUT_ITS_VECTORS = 0.5, 0.1
_BOUNDS = {1: (0, None), -1: (None, 0), 0: (None, None)}


@dataclass(frozen=True)
class Lesson:
    """The signals of one kind of candidate for one task. `is_main` is false if it was measured without its vectors."""

    task: TuningTask
    kind: Kind
    model: str
    is_main: bool
    slots: Slots
    needed: Mask
    visible_count: int
    request: dict[str, float]
    candidates: dict[str, Floats]


def measure_lessons(
    tasks: Sequence[TuningTask], pool: Pool, policy: RelevancePolicy, report: Report
) -> Iterator[Lesson]:
    embed = cache(pool.encoder.embed_query) if pool.encoder else None
    for done, task in enumerate(tasks, 1):
        embedding = task.embedding or (embed(task.query) if embed and not task.by_words_only else None)
        lessons = list(_measure(task, Query(task.query, embedding, task.at, task.context), pool, policy, True))
        yield from lessons
        if any(lesson.model == "with_vectors" for lesson in lessons):
            yield from _measure(task, Query(task.query, None, task.at, task.context), pool, policy, False)
        report(done, len(tasks))


def _measure(task: TuningTask, query: Query, pool: Pool, policy: RelevancePolicy, is_main: bool) -> Iterator[Lesson]:
    matches = pool.index.matches(query, pool.mask(task.visible), policy)
    needed = np.isin(matches.slots, list(task.needed))
    for kind, of_kind in matches.kinds.items():
        if (rivals := of_kind & matches.rivals).any():
            vectors = bool(matches.search.compared(matches.slots[rivals]).mean() > 0.5)
            names = _names(REQUEST_SIGNALS, kind, vectors), _names(CANDIDATE_SIGNALS, kind, vectors)
            request, values = measure(matches, rivals, *names)
            # What shares nothing with its request could only be guessed, and words alone should not guess.
            found = needed if vectors or kind == "turn" or task.context else needed & (matches.strength > 0)
            model, candidates = "with_vectors" if vectors else "words_only", {n: v[rivals] for n, v in values.items()}
            slots, count = matches.slots[rivals], matches.search.visible_count
            yield Lesson(task, kind, model, is_main, slots, found[rivals], count, request, candidates)


def _names(signals: Mapping[str, Signal[Any]], kind: Kind, vectors: bool) -> list[str]:
    return [name for name, signal in signals.items() if kind in signal.kinds and (vectors or not signal.needs_vectors)]


def fit_policy(lessons: Sequence[Lesson], start: RelevancePolicy, *, fresh: bool) -> RelevancePolicy:
    """Fit the weights. They are pulled towards `start`, so that a few labels cannot ruin them, or with `fresh` to 0."""
    sizes = Counter(lesson.task.suite for lesson in lessons if lesson.is_main and not lesson.task.variant)

    def counts(own: list[Lesson]) -> Floats:
        """A suite counts as the square root of its size, so that a small one still matters."""
        shares = [_RESTATED if each.task.variant else (300 / max(sizes[each.task.suite], 100)) ** 0.5 for each in own]
        is_as_given = [each.is_main and not each.task.by_words_only for each in own]
        return np.asarray(np.array(shares) * np.where(is_as_given, 1, _WITHOUT_ITS_VECTORS))

    fitted = {"with_vectors": dict(start.with_vectors), "words_only": dict(start.words_only)}
    for model, by_kind in fitted.items():
        for kind in KINDS:
            own = [lesson for lesson in lessons if (lesson.model, lesson.kind) == (model, kind)]
            request, candidate = by_kind[kind].request, by_kind[kind].candidate
            # Where every request needs something, or none does, there is nothing to learn about telling them apart.
            if len({bool(lesson.task.needed) for lesson in own}) == 2:
                request = _fit_request(own, counts(own), None if fresh else request)
            if answerable := [lesson for lesson in own if lesson.needed.any()]:
                candidate = _fit_candidates(answerable, counts(answerable), None if fresh else candidate)
            by_kind[kind] = Weights(candidate=candidate, request=request)
    return start.model_copy(update=fitted)


def _fit_request(lessons: list[Lesson], counts: Floats, start: Mapping[str, float] | None) -> dict[str, float]:
    names = list(lessons[0].request)
    values = np.array([[*lesson.request.values(), 1] for lesson in lessons])
    truths = np.array([lesson.needed.any() for lesson in lessons])

    def loss(weights: Floats) -> tuple[float, Floats]:
        total, errors = _log_loss(values @ weights, truths, counts)
        return total, errors @ values

    bounds = {name: _BOUNDS[REQUEST_SIGNALS[name].sign] for name in names} | {BASE: _BOUNDS[0]}
    return _minimise(loss, bounds, values[:, :-1], start)


def _fit_candidates(lessons: list[Lesson], counts: Floats, start: Mapping[str, float] | None) -> dict[str, float]:
    names = list(lessons[0].candidates)
    values = np.concatenate([np.array(list(lesson.candidates.values())).T for lesson in lessons])
    truths = np.concatenate([lesson.needed for lesson in lessons])
    sizes = np.array([len(lesson.slots) for lesson in lessons])
    starts = sizes.cumsum() - sizes
    # A request that needs many candidates would otherwise outweigh several that need one.
    counts = (counts / np.sqrt([lesson.needed.sum() for lesson in lessons])).repeat(sizes)

    def loss(weights: Floats) -> tuple[float, Floats]:
        sums, base, competition = values @ weights[:-2], weights[-2], weights[-1]
        rivals = np.logaddexp.reduceat(sums, starts).repeat(sizes)
        total, errors = _log_loss(sums + base + competition * rivals, truths, counts)
        through_rivals = competition * np.add.reduceat(errors, starts).repeat(sizes) * np.exp(sums - rivals)
        return total, np.append((errors + through_rivals) @ values, [errors.sum(), errors @ rivals])

    bounds = {name: _BOUNDS[CANDIDATE_SIGNALS[name].sign] for name in names} | {BASE: _BOUNDS[0], COMPETITION: (-1, 0)}
    return _minimise(loss, bounds, values, start)


def _log_loss(log_odds: Floats, truths: Mask, counts: Floats) -> tuple[float, Floats]:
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
    if not start:
        pulls[values.shape[1] :] = 0

    def penalised(scaled: Floats) -> tuple[float, Floats]:
        total, slopes = loss(scaled / spreads)
        return total + pulls @ (scaled - centre) ** 2 / 2, slopes / spreads + pulls * (scaled - centre)

    weights = minimize(penalised, centre, jac=True, bounds=list(bounds.values()), method="L-BFGS-B").x / spreads
    return {name: round(weight, 3) + 0.0 for name, weight in zip(bounds, weights.tolist(), strict=True)}
