"""Tuning from end to end: suites in, a fitted policy and its cross-validated figures out."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from statistics import fmean

import numpy as np

from forebay.core.relevance import RelevancePolicy
from forebay.core.relevance.model import judge, with_given_scores
from forebay.core.tuning.fitting import fit_policy
from forebay.schemas.errors import SetupError
from forebay.streams.encoder import Encoder
from forebay.tuning.suite import Suite
from forebay.tuning.tasks import Pool, Report, TaskLesson, TuningTask, given_tasks, measure_lessons
from forebay.tuning.variants import Variants

FOLDS = 3
Progress = Callable[[str], AbstractContextManager[Report]]
# What the text layout charges for the label of each source and day.
_LABEL_TOKENS = 10


@dataclass(frozen=True)
class Figures:
    """`recall` is over the requests that need something, and `restraint` is the share of the others left empty."""

    suite: str
    variant: str
    requests: int
    shortlisted: float | None
    recall: float | None
    restraint: float | None
    budget_used: float | None
    waste: float | None


@dataclass(frozen=True)
class Tuned:
    """`before` is for the starting policy. `after` scores each request with weights fitted on the other folds."""

    policy: RelevancePolicy
    before: list[Figures]
    after: list[Figures]


class Course:
    """The suites' tasks and their variants, measured once so that many policies can be fitted and judged."""

    def __init__(
        self,
        suites: Sequence[Suite],
        policy: RelevancePolicy,
        encoder: Encoder | None,
        count_tokens: Callable[[str], int],
        progress: Progress,
    ) -> None:
        if len({suite.name for suite in suites}) < len(suites):
            raise SetupError("two suites' folders have one name; their figures could not be told apart")
        pool = Pool(encoder)
        with progress("candidates") as report:
            self.tasks = given_tasks(suites, pool, FOLDS, report)
        with progress("variants") as report:
            for variant in Variants(pool, self.tasks.copy()):
                self.tasks.append(variant)
                report(len(self.tasks), None)
        with progress("requests") as report:
            self.lessons = list(measure_lessons(self.tasks, pool, policy, report))
        self._candidates = pool.candidates
        self._tokens = cache(lambda slot: count_tokens(pool.candidates[slot].text))

    def figures(self, policy_of_fold: Sequence[RelevancePolicy]) -> list[Figures]:
        of_task: dict[int, list[TaskLesson]] = {id(task): [] for task in self.tasks}
        for lesson in self.lessons:
            of_task[id(lesson.task)] += [lesson] if lesson.is_main else []
        groups: dict[tuple[str, str], list[tuple[float | None, ...]]] = {}
        for task in self.tasks:
            marks = self._marks(task, of_task[id(task)], policy_of_fold[task.fold])
            groups.setdefault((task.suite, task.variant), []).append(marks)
        return [Figures(*name, len(rows), *map(_mean, zip(*rows, strict=True))) for name, rows in groups.items()]

    def _marks(self, task: TuningTask, lessons: list[TaskLesson], policy: RelevancePolicy) -> tuple[float | None, ...]:
        """Pack greedily, as admission does with candidates that have one form and no links."""
        chances = {slot: chance for lesson in lessons for slot, chance in self._likely(lesson, policy).items()}
        order = sorted(chances, key=lambda slot: -chances[slot] / (self._tokens(slot) + 6) ** policy.cost_exponent)
        order = sorted(order, key=lambda slot: -chances[slot])[:1] + order
        room = task.budget - sum(self._tokens(turn.slot) for turn in task.context)
        admitted, labels, spent = set(), set(), 0
        for slot in dict.fromkeys(order):
            candidate = self._candidates[slot]
            label = candidate.source, candidate.time and candidate.time.date()
            if spent + (cost := self._tokens(slot) + _LABEL_TOKENS * (label not in labels)) <= room:
                admitted.add(slot)
                labels.add(label)
                spent += cost
        sizes = spent / max(task.budget, 1), spent - sum(map(self._tokens, admitted & task.needed))
        if not task.needed:
            return None, None, float(not admitted), *sizes
        shortlisted = sum(int(lesson.needed.sum()) for lesson in lessons)
        return shortlisted / len(task.needed), len(task.needed & admitted) / len(task.needed), None, *sizes

    def _likely(self, lesson: TaskLesson, policy: RelevancePolicy) -> dict[int, float]:
        slots, weights = lesson.slots.tolist(), getattr(policy, lesson.model)[lesson.kind]
        measured = lesson.request, lesson.candidates, np.ones(len(slots), np.bool_), lesson.kind, lesson.visible_count
        judged = judge(*measured, weights, policy).probabilities
        chances = with_given_scores(judged, np.array([self._candidates[slot].score or 0.0 for slot in slots]), policy)
        strictness = policy.strictness.of(lesson.kind, bool(lesson.task.context))
        return {
            slot: chance
            for slot, chance in zip(slots, chances.tolist(), strict=True)
            if chance >= policy.floor and chance >= strictness * policy.least_chance(self._tokens(slot))
        }


def tune(
    course: Course, start: RelevancePolicy, progress: Progress, *, fresh: bool = False, trust_in_chats: float = 1
) -> Tuned:
    fitted = []
    with progress("fits") as report:
        # No task is in the last fold, so the last fit sees them all.
        for held_out in range(FOLDS + 1):
            lessons = [lesson for lesson in course.lessons if lesson.task.fold != held_out]
            fitted.append(fit_policy(lessons, start, fresh=fresh, trust_in_chats=trust_in_chats))
            report(len(fitted), FOLDS + 1)
    return Tuned(fitted[-1], course.figures([start] * FOLDS), course.figures(fitted))


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(fmean(known), 3) if known else None
