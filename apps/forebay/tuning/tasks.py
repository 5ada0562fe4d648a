"""Turns suites into tasks, each in a fold for cross-validation."""

from collections.abc import Callable, Sequence
from zlib import crc32

import numpy as np

from forebay.core.admission.task_context import earlier_turns
from forebay.core.relevance.arrays import Slots
from forebay.schemas.fields import micros
from forebay.tuning.pool import Pool, TuningTask, own_embedding
from forebay.tuning.suite import Suite

Report = Callable[[int, int | None], None]


def given_tasks(suites: Sequence[Suite], pool: Pool, folds: int, report: Report) -> list[TuningTask]:
    """Turn the suites into tasks. Folds are assigned by space, or by request if there are too few spaces."""
    tasks: list[TuningTask] = []
    total = sum(len(suite.candidates) for suite in suites)
    for suite in suites:
        first = len(pool.candidates)
        for candidate in suite.candidates:
            pool.add(candidate, f"{suite.name}\n{getattr(candidate, 'space', '')}")
            report(len(pool.candidates), total)
        spaces = list(dict.fromkeys(labelled.request.space for labelled in suite.requests))
        latest = max((micros(candidate.time) for candidate in suite.candidates if candidate.time), default=0)
        views: dict[int, Slots] = {}
        for labelled in suite.requests:
            request = labelled.request
            if id(labelled.visible) not in views:
                views[id(labelled.visible)] = np.array(labelled.visible, np.intp) + first
            place = spaces.index(request.space) if len(spaces) >= folds else crc32(request.query.encode())
            time = request.at or request.time
            tasks.append(
                TuningTask(
                    suite=suite.name,
                    variant="",
                    fold=place % folds,
                    query=request.query,
                    at=micros(time) if time else latest,
                    budget=request.ceiling,
                    visible=views[id(labelled.visible)],
                    needed=frozenset(position + first for position in labelled.needed),
                    embedding=own_embedding(request),
                    context=earlier_turns([(at + first, suite.candidates[at]) for at in labelled.state], request.query),
                )
            )
    return tasks
