"""Two small regressions, both penalised towards prior weights and kept to given signs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from forebay.core.relevance.arrays import Floats, Slots
from forebay.core.relevance.model import sigmoid

# The loss at some weights, with its gradient and Hessian.
Objective = Callable[[Floats], tuple[float, Floats, Floats]]
_MAX_STEPS = 50
_SWEEPS_A_STEP = 400
_SETTLED = 1e-3


@dataclass(frozen=True)
class Prior:
    weights: Floats
    strengths: Floats
    signs: Floats


def fit_logistic(values: Floats, truths: Floats, importance: Floats, prior: Prior, offsets: Floats) -> Floats:
    """Fit a logistic regression. Each row of `values` is one example, whose truth is 0 or 1."""

    def objective(weights: Floats) -> tuple[float, Floats, Floats]:
        log_odds = values @ weights + offsets
        chances = sigmoid(log_odds)
        loss = importance @ (np.logaddexp(0, log_odds) - truths * log_odds)
        curvature = (values * (importance * chances * (1 - chances))[:, None]).T @ values
        return float(loss), (importance * (chances - truths)) @ values, curvature

    return _minimise(objective, prior)


def fit_choice(values: Floats, truths: Floats, sizes: Slots, importance: Floats, prior: Prior) -> Floats:
    """Fit a softmax over groups of rows. `sizes` gives the groups' lengths, and each group's truths add up to 1."""
    starts, of_rows = sizes.cumsum() - sizes, importance.repeat(sizes)

    def objective(weights: Floats) -> tuple[float, Floats, Floats]:
        logs = values @ weights
        logs -= np.maximum.reduceat(logs, starts).repeat(sizes)
        logs -= np.log(np.add.reduceat(np.exp(logs), starts)).repeat(sizes)
        chances = np.exp(logs)
        expected = values * chances[:, None]
        means = np.add.reduceat(expected, starts)
        expected *= of_rows[:, None]
        curvature = expected.T @ values - (means * importance[:, None]).T @ means
        return float(-(of_rows * truths) @ logs), (of_rows * (chances - truths)) @ values, curvature

    return _minimise(objective, prior)


def _minimise(objective: Objective, prior: Prior) -> Floats:
    def penalised(weights: Floats) -> tuple[float, Floats, Floats]:
        loss, gradient, curvature = objective(weights)
        pull = prior.strengths * (weights - prior.weights)
        return loss + float(pull @ (weights - prior.weights)) / 2, gradient + pull, curvature + np.diag(prior.strengths)

    weights = np.where(prior.weights * prior.signs < 0, 0, prior.weights)
    loss, gradient, curvature = penalised(weights)
    for _ in range(_MAX_STEPS):
        step = _signed_step(weights, gradient, curvature, prior.signs)
        while (trial := penalised(weights + step))[0] > loss + _SETTLED:
            step /= 2
        weights, gain = weights + step, loss - trial[0]
        loss, gradient, curvature = trial
        if gain < _SETTLED:
            break
    return weights


def _signed_step(weights: Floats, gradient: Floats, curvature: Floats, signs: Floats) -> Floats:
    """Newton's step, found a coordinate at a time so that each weight can stop at zero."""
    step = np.zeros(len(weights))
    for _ in range(_SWEEPS_A_STEP):
        before = step.copy()
        for at in range(len(weights)):
            step[at] -= (gradient[at] + curvature[at] @ step) / curvature[at, at]
            if (weights[at] + step[at]) * signs[at] < 0:
                step[at] = -weights[at]
        if np.abs(step - before).max() < 1e-5:
            break
    return step
