"""Refits the shipped weights without each signal in turn: `python -m training.ablation SUITES_FOLDER`.

It prints, for each signal, the suites and restated variants that miss it. The figures are on the fitted requests,
except for `conversations`.
"""

import sys
from dataclasses import replace
from pathlib import Path

from forebay.core.policy import Policy
from forebay.core.tuning.fitting import fit_policy
from forebay.tuning.suite import read_suite
from forebay.tuning.tasks import TaskLesson
from forebay.tuning.tune import FOLDS, Course
from training.weights import TRUST_IN_WRITTEN_CHATS, measured, open_suites

_LEAST_SHARE_LOST, _LEAST_WASTE_FACTOR = 0.005, 1.1


def _without(signal: str, lesson: TaskLesson) -> TaskLesson:
    """A signal that is always 0 gets no weight in a fresh fit."""
    request = {name: value * (name != signal) for name, value in lesson.request.items()}
    candidates = {name: values * (name != signal) for name, values in lesson.candidates.items()}
    return replace(lesson, request=request, candidates=candidates)


def _figures(signal: str, fitted: Course, unseen: Course) -> dict[str, tuple[float, float]]:
    """Each suite's recall and waste. Where no request needs anything, the share left empty stands for recall."""
    lessons = [_without(signal, lesson) for lesson in fitted.lessons]
    policy = fit_policy(lessons, Policy().relevance, fresh=True, trust_in_chats=TRUST_IN_WRITTEN_CHATS)
    rows = (row for course in (fitted, unseen) for row in course.figures([policy] * FOLDS))
    return {f"{row.suite} {row.variant}".strip(): (row.recall or row.restraint or 0, row.waste or 0) for row in rows}


def main(folder: Path) -> None:
    courses = measured(open_suites(folder)), measured([read_suite(folder / "conversations")])
    whole = _figures("", *courses)
    print("with all", whole)
    for signal in sorted({name for lesson in courses[0].lessons for name in (*lesson.candidates, *lesson.request)}):
        worse = {
            suite: (share, waste)
            for suite, (share, waste) in _figures(signal, *courses).items()
            if share <= whole[suite][0] - _LEAST_SHARE_LOST or waste > whole[suite][1] * _LEAST_WASTE_FACTOR + 1
        }
        print("without", signal, worse, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
