"""Estimates recall and restraint on requests that the weights were not fitted to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean

import numpy as np

from forebay.core.admission.offers import least_chance
from forebay.core.relevance import RelevancePolicy
from forebay.core.relevance.model import judge, with_given_scores
from forebay.schemas.candidate import Candidate
from forebay.tuning.lessons import Lesson

# What the text layout charges: a label for each source and day, and a gap between items.
_LABEL_TOKENS, _GAP_TOKENS = 10, 1


@dataclass(frozen=True)
class Figures:
    """`recall` is over the requests that need something, and `restraint` is the share of the others left empty."""

    suite: str
    variant: str
    requests: int
    shortlisted: float | None
    recall: float | None
    restraint: float | None
    budget_used: float


class Validator:
    """Packs greedily, as admission does with candidates that have one form and no links."""

    def __init__(self, candidates: Sequence[Candidate], count_tokens: Callable[[str], int]) -> None:
        self._candidates = candidates
        self._tokens = cache(lambda slot: count_tokens(candidates[slot].text) + _GAP_TOKENS)

    def figures(self, lessons: Sequence[Lesson], policy_of_fold: Sequence[RelevancePolicy]) -> list[Figures]:
        groups: dict[tuple[str, str], list[Lesson]] = {}
        for lesson in lessons:
            groups.setdefault((lesson.task.suite, lesson.task.variant), []).append(lesson)
        return [self._of_group(group, policy_of_fold) for group in groups.values()]

    def _of_group(self, lessons: list[Lesson], policy_of_fold: Sequence[RelevancePolicy]) -> Figures:
        shortlisted, recalls, empties, used = [], [], [], []
        for lesson in lessons:
            task = lesson.task
            admitted, tokens = self._pack(lesson, policy_of_fold[task.fold])
            used.append(tokens / max(task.budget, 1))
            if task.needed:
                shortlisted.append(int(lesson.needed.sum()) / len(task.needed))
                recalls.append(len(task.needed & admitted) / len(task.needed))
            else:
                empties.append(float(not admitted))
        in_shortlist, recall, restraint = (
            round(fmean(values), 3) if values else None for values in (shortlisted, recalls, empties)
        )
        return Figures(task.suite, task.variant, len(lessons), in_shortlist, recall, restraint, round(fmean(used), 3))

    def _pack(self, lesson: Lesson, policy: RelevancePolicy) -> tuple[set[int], int]:
        weights = policy.with_vectors if lesson.with_vectors else policy.words_only
        given = np.array([self._candidates[slot].score or 0.0 for slot in lesson.slots.tolist()])
        chances = with_given_scores(judge(lesson.evidence, weights, policy).probabilities, given, policy)
        room = lesson.task.budget - sum(self._tokens(turn.slot) for turn in lesson.task.context)
        offers = [
            (chance / (self._tokens(slot) + _LABEL_TOKENS / 2) ** policy.cost_exponent, slot)
            for slot, chance in zip(lesson.slots.tolist(), chances.tolist(), strict=True)
            if chance >= least_chance(self._tokens(slot), room, policy)
        ]
        admitted, labels, spent = set(), set(), 0
        for _, slot in sorted(offers, reverse=True):
            candidate = self._candidates[slot]
            label = candidate.source, candidate.time and candidate.time.date()
            cost = self._tokens(slot) + _LABEL_TOKENS * (label not in labels)
            if spent + cost <= room:
                admitted.add(slot)
                labels.add(label)
                spent += cost
        return admitted, spent
