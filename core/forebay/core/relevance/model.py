"""The model: P(needed) = P(the request needs anything) x P(this candidate is needed, if so), each of them logistic."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import repeat
from math import log
from typing import TypeVar

import numpy as np

from forebay.core.relevance.arrays import Floats, Mask
from forebay.core.relevance.evidence import SignalValues
from forebay.core.relevance.policy import RelevancePolicy, Weights
from forebay.core.relevance.rows import NEUTRAL_IMPORTANCE
from forebay.core.relevance.signals import CALIBRATION_SIGNALS, CANDIDATE_SIGNALS, REQUEST_SIGNALS

_Values = TypeVar("_Values", float, Floats)
# An importance of 1 multiplies the odds by this, and one of 0 divides them by it.
MOST_LIFT = 5.0
# The same for the odds that the request needs anything. An errand seldom names the allergy that it depends on.
_MOST_LIFT_OF_NEED, _MOST_LIFT_OF_PERSONAL_NEED = 1.3, 10.0
# Restraint leaves a request's candidates in order, for its explanation, and this far below the floor.
_RESTRAINT_MARGIN = 0.1
# A tool is no substitute for a fact, nor a fact for a tool, so each counts this much as a rival of the other.
_RIVAL_OF_ANOTHER_KIND = 0.15
# Up to this many visible candidates, `share_of_best` holds in full.
_SMALL_SPACE = 20
# A job often takes several tools, and a missing one stops it, where a spare one only costs tokens.
_TOOL_LENIENCE = 1 / 3


@dataclass(frozen=True)
class Judgement:
    evidence: SignalValues
    weights: Weights
    calibration: Floats
    need: float
    probabilities: Floats
    # The same, before those that fall far short of the best were put under the floor.
    before_outclassed: Floats

    def terms(self, column: int) -> dict[str, tuple[float, float]]:
        """Each signal's value and its contribution to the log-odds, given that something is needed."""
        values = [*self.evidence.candidates[:, column].tolist(), *self.calibration[:, column].tolist()]
        named = zip([*CANDIDATE_SIGNALS, *CALIBRATION_SIGNALS], values, strict=True)
        terms = {name: (value, value * self.weights.candidate.get(name, 0)) for name, value in named}
        return {name: term for name, term in terms.items() if term[1]}


def judge(evidence: SignalValues, weights: Weights, policy: RelevancePolicy) -> Judgement:
    sums, calibration = ranking_sums(evidence, weights)
    log_odds = sums + _weighted_sum(calibration, CALIBRATION_SIGNALS, weights.candidate)
    need = round(sigmoid(_weighted_sum(evidence.request[:, None], REQUEST_SIGNALS, weights.request)).item(), 9)
    scale: Floats | float = need
    if need < policy.need_floor:
        # An important candidate is worth a smaller chance that the request needs anything.
        most = np.where(evidence.values("personal_request") > 0, _MOST_LIFT_OF_PERSONAL_NEED, _MOST_LIFT_OF_NEED)
        raised = lifted(need, np.maximum(evidence.importance, NEUTRAL_IMPORTANCE), most)
        scale = np.where(raised >= policy.need_floor, need, need * policy.floor * _RESTRAINT_MARGIN)
    chances = sigmoid(log_odds)
    outclassed = np.where(_falls_short(evidence, chances, policy), policy.floor * _RESTRAINT_MARGIN, 1.0)
    return Judgement(evidence, weights, calibration, need, scale * chances * outclassed, scale * chances)


def _falls_short(evidence: SignalValues, chances: Floats, policy: RelevancePolicy) -> Mask:
    """Mark the candidates that are far less likely than the best. The bar is lower in a larger space.

    A probability of 0.01 is promising among thousands of candidates and poor among ten, so no fixed floor suits both.
    """
    share = policy.share_of_best * min(1, _SMALL_SPACE / max(evidence.visible_count, 1))
    is_tool, rivals = evidence.values("is_tool") > 0, evidence.rivals
    best_other, best_tool = (chances[rivals][is_tool[rivals] == kind].max(initial=0) for kind in (False, True))
    for_tools = max(best_tool * _TOOL_LENIENCE, best_other * _RIVAL_OF_ANOTHER_KIND)
    bar = share * np.where(is_tool, for_tools, best_other)
    # The producer's word that something matters outweighs its being outclassed.
    return np.asarray((chances < bar) & (evidence.importance == 0))


def lifted(probability: float, importance: _Values, most: _Values | float = MOST_LIFT) -> _Values:
    """The probability with its odds raised or lowered by the producer's `importance`."""
    lift: _Values = most ** (2 * importance - 1)
    return probability * lift / (1 - probability + probability * lift)


def ranking_sums(evidence: SignalValues, weights: Weights) -> tuple[Floats, Floats]:
    """Each candidate's weighted sum of signals, and the rows of CALIBRATION_SIGNALS that follow from those sums."""
    sums = _weighted_sum(evidence.candidates, CANDIDATE_SIGNALS, weights.candidate)
    calibration = np.zeros((len(CALIBRATION_SIGNALS), len(sums)))
    calibration[0], calibration[2] = 1, evidence.breadth
    if len(evidence.rivals):
        is_tool, highest = evidence.values("is_tool") > 0, sums[evidence.rivals].max()
        others, tools = np.bincount(is_tool[evidence.rivals], np.exp(sums[evidence.rivals] - highest), minlength=2)
        of_tools, of_others = tools + _RIVAL_OF_ANOTHER_KIND * others, others + _RIVAL_OF_ANOTHER_KIND * tools
        calibration[1] = highest + np.where(is_tool, log(of_tools), log(of_others))
    return sums, calibration


def _weighted_sum(values: Floats, names: Iterable[str], weights: Mapping[str, float]) -> Floats:
    # Not a matrix product, whose last digits vary with a column's position.
    return np.asarray((values * np.fromiter(map(weights.get, names, repeat(0.0)), float)[:, None]).sum(axis=0))


def with_given_scores(probabilities: Floats, given: Floats, policy: RelevancePolicy) -> Floats:
    """A producer's score is a second, independent reason to admit."""
    alone = sigmoid(policy.score_slope * (given - policy.score_midpoint)) * (given > 0)
    return probabilities + (1 - probabilities) * alone


def sigmoid(log_odds: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(np.minimum(-log_odds, 500))))
