"""Runs a study from its first event to its report."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from statistics import median_low

from forebay.core.answers import code_version
from forebay.evaluation.baselines import DENSE, FUSED
from forebay.evaluation.behaviour import Behaviour, run_trials, summarise_behaviour
from forebay.evaluation.conditions import CHOICES
from forebay.evaluation.readers import CachedReader
from forebay.evaluation.scene import FrozenStore
from forebay.evaluation.selection import (
    METHODS,
    STAGES,
    MethodSummary,
    TaskSelection,
    measure_selection,
    summarise_selection,
)
from forebay.evaluation.study import EvaluationTask, Study
from forebay.schemas.limits import MAX_BUDGET

_CURVE = (0.25, 0.5, 1, 2, 4)


@dataclass(frozen=True)
class Report:
    """The content of report.json."""

    study: str
    version: str
    policy: dict[str, object]
    encoder: str | None
    budgets: list[int]
    warnings: list[str]
    admission: dict[str, MethodSummary]
    misses: dict[str, int]
    behaviour: Behaviour | None
    tasks: list[TaskSelection]
    format: int = 1


def evaluate(
    study: Study,
    store: FrozenStore,
    *,
    budgets: Sequence[int] = (),
    reader: CachedReader | None = None,
    conditions: Collection[str] = CHOICES,
    on_event: Callable[[int, int], None] = lambda done, total: None,
    on_task: Callable[[int, int], None] = lambda done, total: None,
) -> Report:
    tasks, encoder = study.tasks, store.toolkit.encoder
    usual = median_low(task.ceiling for task in tasks)
    budgets = sorted(set(budgets or (min(int(usual * share), MAX_BUDGET) for share in _CURVE)))
    has_vectors = encoder is not None or any(task.vector for task in tasks)
    methods = [method for method in METHODS if has_vectors or method not in (DENSE, FUSED)]
    selections: list[TaskSelection] = []
    trials = []
    for done, step in enumerate(study.steps, 1):
        if not isinstance(step, EvaluationTask):
            store.apply(step)
            on_event(done - len(selections), len(study.steps) - len(tasks))
            continue
        with store.scene(step, budgets) as scene:
            selections.append(measure_selection(scene, budgets, methods))
            if reader and step.expect:
                # Influence and improvement are measured against no memory.
                trials.append(run_trials(scene, {"A", *conditions}, reader))
        on_task(len(selections), len(tasks))

    stages = Counter(miss.stage for task in selections for miss in task.misses)
    warnings = list(store.warnings)
    if reader and len(trials) < len(tasks):
        warnings.append(f"{len(tasks) - len(trials)} tasks have no `expect`, and were not put to the reader.")
    if cut := sum(trial.cut_off for task in trials for trial in task.trials.values()):
        warnings.append(f"{cut} replies were cut off at --reply-tokens, and are scored as they stand.")
    return Report(
        study=study.name,
        version=code_version(),
        policy=store.toolkit.default_policy.stamp.model_dump(),
        encoder=encoder.name if encoder else None,
        budgets=budgets,
        warnings=warnings,
        admission=summarise_selection(selections),
        misses={stage: stages[stage] for stage in STAGES},
        behaviour=summarise_behaviour(reader.reader.name, reader.reader.window, trials) if reader else None,
        tasks=selections,
    )
