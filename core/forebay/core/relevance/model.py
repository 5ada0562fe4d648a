"""The model: P(needed) = P(the request needs a candidate of this kind) x P(it is this one, if so), each logistic."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import exp, log
from typing import TypeVar

import numpy as np

from forebay.core.relevance.arrays import Floats, Mask, Slots
from forebay.core.relevance.matches import Matches
from forebay.core.relevance.policy import BASE, COMPETITION, RelevancePolicy, Weights
from forebay.core.relevance.rows import Kind
from forebay.core.relevance.signals import CANDIDATE_SIGNALS, REQUEST_SIGNALS

_Values = TypeVar("_Values", float, Floats)
_DIGITS = 8
# Restraint leaves a request's candidates in order, for its explanation, and this far below the floor.
_RESTRAINT_MARGIN = 0.1
# Short facts are often needed without being named, so almost any request looks a little as if it needs one.
# An agent that is given no tool cannot act at all, so tools get the benefit of the doubt.
# A long passage resembles even its own question only a little, and a weak one is still priced out by its size.
_NEED_FLOORS = {"note": 1.6, "tool": 0.7, "passage": 0.4}
# Up to this many visible candidates, `share_of_best` holds in full.
_SMALL_SPACE = 50


@dataclass(frozen=True)
class Judgement:
    """One model's result. `values` has each signal's value for every slot, and `need` is the first probability."""

    weights: Mapping[str, float]
    values: Mapping[str, Floats]
    need: float
    is_restrained: bool
    probabilities: Floats


@dataclass(frozen=True)
class Scores:
    """The shortlist, then the other slots that were asked for. Every slot that is absent has a probability of 0.

    `strictness` is the policy's for each slot's kind. Each of `judgements` comes with the slots that it scored.
    """

    slots: Slots = field(default_factory=lambda: np.zeros(0, np.intp))
    probabilities: Floats = field(default_factory=lambda: np.zeros(0))
    shortlisted: Mask = field(default_factory=lambda: np.zeros(0, np.bool_))
    strictness: Floats = field(default_factory=lambda: np.zeros(0))
    given_scores: Floats = field(default_factory=lambda: np.zeros(0))
    judgements: tuple[tuple[Mask, Judgement], ...] = ()
    warnings: tuple[str, ...] = ()

    def is_restrained(self, slot: int) -> bool:
        """Whether the request was judged to need nothing of this slot's kind."""
        return any(judgement.is_restrained and slot in self.slots[scored] for scored, judgement in self.judgements)

    def signals(self, slot: int) -> dict[str, tuple[float, float]]:
        """Each signal that counted, with its value and its contribution. These add up to the slot's log-odds."""
        if not len(columns := (self.slots == slot).nonzero()[0]):
            return {}
        at = int(columns[0])
        judgement = next(judgement for scored, judgement in self.judgements if scored[at])
        values = {name: float(values[at]) for name, values in judgement.values.items() if values[at]}
        terms = {name: (value, value * judgement.weights.get(name, 0)) for name, value in values.items()}
        judged = _log_odds(judgement.probabilities[at])
        terms["need"] = judgement.need, judged - sum(contribution for _, contribution in terms.values())
        if given := float(self.given_scores[at]):
            terms["producer_score"] = given, _log_odds(self.probabilities[at]) - judged
        return {name: (round(value, 4), round(contribution, 4)) for name, (value, contribution) in terms.items()}


def score_matches(matches: Matches, policy: RelevancePolicy, warnings: tuple[str, ...]) -> Scores:
    """Judge each kind of candidate by its own weights: those with vectors where it has one to compare."""
    slots, compared = matches.slots, matches.search.compared(matches.slots)
    probabilities, strictness, judgements = np.zeros(len(slots)), np.ones(len(slots)), []
    visible = matches.search.visible_count
    for kind, of_kind in matches.kinds.items():
        strictness[of_kind] = policy.strictness.of(kind, matches.search.context_scores is not None)
        rivals = of_kind & matches.rivals
        for scored, model in ((of_kind & compared, policy.with_vectors), (of_kind & ~compared, policy.words_only)):
            if scored.any():
                weights = model[kind]
                of_request, of_candidates = weights.signals
                request = measure(matches, rivals, of_request, [])[0]
                if (matches.rivals & ~of_kind).any() and _need(request, kind, weights, policy)[1]:
                    of_candidates = of_candidates[:1]  # None can enter, so one signal is enough to put them in order.
                values = measure(matches, rivals, [], of_candidates)[1]
                judgements.append((scored, judgement := judge(request, values, rivals, kind, visible, weights, policy)))
                probabilities[scored] = judgement.probabilities[scored]
    given = matches.search.rows.given_scores[slots].astype(np.float64)
    probabilities = with_given_scores(probabilities, given, policy).round(_DIGITS)
    shortlisted = np.arange(len(slots)) < len(matches.search.shortlist)
    return Scores(slots, probabilities, shortlisted, strictness, given, tuple(judgements), warnings)


def measure(
    matches: Matches, rivals: Mask, of_request: list[str], of_candidates: list[str]
) -> tuple[dict[str, float], dict[str, Floats]]:
    return (
        {name: REQUEST_SIGNALS[name].measure(matches, rivals) for name in of_request},
        {name: CANDIDATE_SIGNALS[name].measure(matches) for name in of_candidates},
    )


def judge(
    request: Mapping[str, float],
    values: Mapping[str, Floats],
    rivals: Mask,
    kind: Kind,
    visible_count: int,
    weights: Weights,
    policy: RelevancePolicy,
) -> Judgement:
    of_candidate, (need, is_restrained) = weights.candidate, _need(request, kind, weights, policy)
    # Not a matrix product, whose last digits vary with a column's position.
    sums = sum((value * of_candidate.get(name, 0) for name, value in values.items()), np.zeros(len(rivals)))
    of_rivals = np.logaddexp.reduce(sums[rivals], initial=-np.inf)
    competition = np.where(rivals, of_rivals, np.logaddexp(of_rivals, sums))
    chances = sigmoid(sums + of_candidate.get(BASE, 0) + of_candidate.get(COMPETITION, 0) * competition)
    is_out = np.full(len(rivals), is_restrained)
    if kind == "passage":
        # A probability of 0.05 is promising among thousands of passages, and poor among ten.
        share = policy.share_of_best * min(1, _SMALL_SPACE / max(visible_count, 1))
        is_out |= chances < share * chances.max(initial=0, where=rivals)
    scale = np.where(is_out, need * policy.floor * _RESTRAINT_MARGIN, need)
    values = {**values, BASE: np.ones(len(rivals)), COMPETITION: competition}
    return Judgement(of_candidate, values, need, is_restrained, scale * chances)


def _need(request: Mapping[str, float], kind: Kind, weights: Weights, policy: RelevancePolicy) -> tuple[float, bool]:
    """The probability that the request needs this kind, and whether that is too low for any to enter."""
    log_odds = sum(value * weights.request.get(name, 0) for name, value in request.items())
    need = round(1 / (1 + exp(min(-log_odds - weights.request.get(BASE, 0), 500))), 9)
    return need, need < policy.need_floor * _NEED_FLOORS.get(kind, 1)


def with_given_scores(probabilities: Floats, given: Floats, policy: RelevancePolicy) -> Floats:
    """A producer's score is a second, independent reason to admit."""
    if not given.any():
        return probabilities
    alone = sigmoid(policy.score_slope * (given - policy.score_midpoint)) * (given > 0)
    return probabilities + (1 - probabilities) * alone


def sigmoid(log_odds: _Values) -> Floats:
    return np.asarray(1 / (1 + np.exp(np.minimum(-log_odds, 500))))


def _log_odds(probability: float) -> float:
    return log(max(probability, 1e-300)) - log(max(1 - probability, 1e-16))
