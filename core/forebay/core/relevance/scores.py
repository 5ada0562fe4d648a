"""The result of scoring, and its explanation."""

from dataclasses import dataclass
from math import log

from forebay.core.relevance.arrays import Floats, Mask, Slots
from forebay.core.relevance.model import Judgement

DIGITS = 8


@dataclass(frozen=True)
class ScoreDetails:
    """What is kept to explain the scores. `judgements` has, for each slot, the model's result that scored it."""

    judgements: list[Judgement]
    given_scores: Floats
    before_outclassed: Floats


@dataclass(frozen=True)
class Scores:
    """The shortlist, then the other slots that were asked for. Every slot that is absent has a probability of 0."""

    slots: Slots
    probabilities: Floats
    shortlisted: Mask
    warnings: tuple[str, ...]
    details: ScoreDetails

    def signals(self, slot: int) -> dict[str, tuple[float, float]]:
        """Each signal that counted, with its value and its contribution. These add up to the slot's log-odds."""
        if not len(columns := (self.slots == slot).nonzero()[0]):
            return {}
        column = int(columns[0])
        judgement = self.details.judgements[column]
        terms = judgement.terms(column)
        judged = _log_odds(judgement.probabilities[column])
        if (before := self.details.before_outclassed[column]) > judgement.probabilities[column]:
            terms["outclassed"] = 1, judged - _log_odds(before)
        terms["need"] = judgement.need, judged - sum(contribution for _, contribution in terms.values())
        if given := float(self.details.given_scores[column]):
            terms["producer_score"] = given, _log_odds(self.probabilities[column]) - judged
        return {name: (round(value, 4), round(contribution, 4)) for name, (value, contribution) in terms.items()}


def _log_odds(probability: float) -> float:
    return log(max(probability, 1e-300)) - log(max(1 - probability, 1e-16))
