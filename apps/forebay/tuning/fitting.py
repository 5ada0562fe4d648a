"""Fits the weights of a policy to lessons: the ranking, then its calibration, then the need for anything at all."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from forebay.core.relevance import RelevancePolicy
from forebay.core.relevance.arrays import Floats
from forebay.core.relevance.model import ranking_sums
from forebay.core.relevance.policy import Weights
from forebay.core.relevance.signals import CALIBRATION_SIGNALS, CANDIDATE_SIGNALS, REQUEST_SIGNALS, SignalSpec
from forebay.tuning.lessons import Lesson
from forebay.tuning.newton import Prior, fit_choice, fit_logistic

_PULL_TO_ZERO, _PULL_TO_FITTED = 6.0, 60.0
_WEIGHT_OF_RESTRAINT = 2.0
_LEAST_SPREAD = 0.15
_DECIMALS = 3


def fit_policy(lessons: Sequence[Lesson], start: RelevancePolicy, *, fresh: bool) -> RelevancePolicy:
    """Fit the weights. They are pulled towards `start`, so that a few labels cannot ruin them, or with `fresh` to 0."""
    fitted = {}
    for name, weights in (("with_vectors", start.with_vectors), ("words_only", start.words_only)):
        own = [lesson for lesson in lessons if lesson.with_vectors == (name == "with_vectors") and _teaches(lesson)]
        if own:
            learnt = _fit_weights(own, Weights() if fresh else weights, _PULL_TO_ZERO if fresh else _PULL_TO_FITTED)
            fitted[name] = Weights(
                candidate=learnt.candidate or weights.candidate, request=learnt.request or weights.request
            )
    return start.model_copy(update=fitted)


def _teaches(lesson: Lesson) -> bool:
    return bool(lesson.needed.any() if lesson.task.needed else len(lesson.slots))


def _fit_weights(lessons: list[Lesson], start: Weights, pull: float) -> Weights:
    importance = _importance(lessons)
    values = np.array([lesson.evidence.request for lesson in lessons])
    needs = np.array([bool(lesson.task.needed) for lesson in lessons], np.float64)
    request = start.request
    # Where every request needs something, or none does, there is nothing to learn about telling them apart.
    if 0 < needs.sum() < len(needs):
        # Suites mostly hold requests that need something, which says little about how often real ones do.
        balanced = importance * np.where(needs, 1, _WEIGHT_OF_RESTRAINT)
        prior = _prior(REQUEST_SIGNALS, start.request, values, pull)
        request = _named(REQUEST_SIGNALS, fit_logistic(values, needs, balanced, prior, np.zeros(len(needs))))

    found = needs > 0
    if not found.any():
        return Weights(candidate=start.candidate, request=request)
    answerable = [lesson for lesson in lessons if lesson.needed.any()]
    ranking = _fit_ranking(answerable, importance[found], start, pull)
    calibration = _fit_calibration(answerable, importance[found], Weights(candidate=ranking), start, pull)
    return Weights(candidate=ranking | calibration, request=request)


def _fit_ranking(lessons: list[Lesson], importance: Floats, start: Weights, pull: float) -> dict[str, float]:
    values = np.concatenate([lesson.evidence.candidates.T for lesson in lessons])
    truths = np.concatenate([lesson.needed / lesson.needed.sum() for lesson in lessons])
    sizes = np.array([len(lesson.slots) for lesson in lessons])
    prior = _prior(CANDIDATE_SIGNALS, start.candidate, values, pull)
    return _named(CANDIDATE_SIGNALS, fit_choice(values, truths, sizes, importance, prior))


def _fit_calibration(
    lessons: list[Lesson], importance: Floats, ranking: Weights, start: Weights, pull: float
) -> dict[str, float]:
    sums, calibrations = zip(*(ranking_sums(lesson.evidence, ranking) for lesson in lessons), strict=True)
    sizes = [len(lesson.slots) for lesson in lessons]
    values = np.concatenate(calibrations, axis=1).T
    truths = np.concatenate([lesson.needed for lesson in lessons]).astype(np.float64)
    prior = _prior(CALIBRATION_SIGNALS, start.candidate, values, pull)
    weights = fit_logistic(values, truths, importance.repeat(sizes), prior, np.concatenate(sums))
    return _named(CALIBRATION_SIGNALS, weights)


def _importance(lessons: list[Lesson]) -> Floats:
    """Weigh each lesson so that a suite counts as the square root of its size, and a small one still matters."""
    sizes = Counter(lesson.task.suite for lesson in lessons if not lesson.task.variant)
    scale = sizes.total() / max(sum(size**0.5 for size in sizes.values()), 1)
    of_suite = {suite: scale / max(size, 100) ** 0.5 for suite, size in sizes.items()}
    return np.array([of_suite.get(each.task.suite, 1) for each in lessons])


def _prior(signals: Mapping[str, SignalSpec], start: Mapping[str, float], values: Floats, pull: float) -> Prior:
    return Prior(
        weights=np.array([start.get(name, 0.0) for name in signals]),
        strengths=pull * np.maximum(values.std(axis=0), _LEAST_SPREAD) ** 2,
        signs=np.array([signal.sign for signal in signals.values()], np.float64),
    )


def _named(signals: Mapping[str, SignalSpec], weights: Floats) -> dict[str, float]:
    return {name: round(weight, _DECIMALS) + 0.0 for name, weight in zip(signals, weights.tolist(), strict=True)}
