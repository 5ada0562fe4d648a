"""Admission metrics: what each method put in the context, set against the task's labels."""

from collections.abc import Sequence
from dataclasses import dataclass

from forebay.evaluation.baselines import BM25, DENSE, FUSED, NEWEST
from forebay.evaluation.intervals import Estimate, mean, paired_means
from forebay.evaluation.misses import MissedItem, find_misses
from forebay.evaluation.scene import Context, Scene

FOREBAY = "Forebay"
METHODS = (FOREBAY, FUSED, BM25, DENSE, NEWEST)
ROLES = ("required", "helpful", "redundant", "stale", "irrelevant", "pinned", "labels")


@dataclass(frozen=True)
class Selected:
    """One method on one task. `recall` is None where nothing is required, and `precision` where nothing entered."""

    ids: list[str]
    recall: float | None
    precision: float | None
    tokens: int
    tokens_by_role: dict[str, int]
    recall_by_budget: list[float | None]


@dataclass(frozen=True)
class TaskSelection:
    space: str
    id: str
    category: str
    query: str
    budget: int
    required: tuple[tuple[str, ...], ...]
    methods: dict[str, Selected]
    misses: list[MissedItem]


@dataclass(frozen=True)
class MethodSummary:
    """Means over the tasks that require something, but for `restraint`, which is over the others."""

    recall: float | None
    complete: float | None
    precision: float | None
    tokens: float | None
    items: float | None
    tokens_by_role: dict[str, float]
    restraint: float | None
    recall_by_budget: list[float | None]
    forebay_lead: Estimate | None


def measure_selection(scene: Scene, budgets: Sequence[int], methods: Sequence[str]) -> TaskSelection:
    task = scene.task
    selected = {method: _select(scene, method, budgets) for method in methods}
    return TaskSelection(
        task.space, task.id, task.category, task.query, task.ceiling, task.required, selected, find_misses(scene)
    )


def summarise_selection(tasks: Sequence[TaskSelection]) -> dict[str, MethodSummary]:
    return {method: _summarise(tasks, method) for method in tasks[0].methods}


def _select(scene: Scene, method: str, budgets: Sequence[int]) -> Selected:
    contexts = {
        budget: scene.bundle(budget) if method == FOREBAY else scene.top_k(method, budget)
        for budget in scene.admissions
    }
    context = contexts[scene.task.ceiling]
    roles = _roles(scene, context)
    by_role = dict.fromkeys(ROLES, 0)
    for id, role in roles.items():
        by_role[role] += context.sizes[id]
    by_role["labels"] = max(context.tokens - sum(by_role.values()), 0)
    precision = mean([role in ("required", "helpful") for role in roles.values() if role != "pinned"])
    curve = [_recall(scene, contexts[budget]) for budget in budgets]
    return Selected(list(context.sizes), _recall(scene, context), precision, context.tokens, by_role, curve)


def _recall(scene: Scene, context: Context) -> float | None:
    return mean([context.holds(alternatives) for alternatives in scene.task.required])


def _roles(scene: Scene, context: Context) -> dict[str, str]:
    task = scene.task
    firsts = [next((id for id in ids if context.holds([id])), "") for ids in task.required]
    known = (
        ("pinned", scene.pins),
        ("stale", task.stale),
        ("helpful", [*task.helpful, *task.decisive]),
        ("redundant", [id for ids in task.required if context.holds(ids) for id in ids]),
        ("required", firsts),
    )
    roles = {id: role for role, ids in known for id in ids}
    return {id: roles.get(id, "irrelevant") for id in context.sizes}


def _summarise(tasks: Sequence[TaskSelection], method: str) -> MethodSummary:
    needy = [task for task in tasks if task.required]
    chosen = [task.methods[method] for task in needy]
    leads = [(task.methods[FOREBAY].recall or 0) - (task.methods[method].recall or 0) for task in needy]
    return MethodSummary(
        recall=mean([each.recall or 0 for each in chosen]),
        complete=mean([each.recall == 1 for each in chosen]),
        precision=mean([each.precision for each in chosen if each.precision is not None]),
        tokens=mean([each.tokens for each in chosen]),
        items=mean([len(each.ids) for each in chosen]),
        tokens_by_role={role: mean([each.tokens_by_role[role] for each in chosen]) or 0.0 for role in ROLES},
        # With nothing but pins in it, a context has no precision.
        restraint=mean([task.methods[method].precision is None for task in tasks if not task.required]),
        recall_by_budget=[
            mean([recall or 0 for recall in column])
            for column in zip(*(each.recall_by_budget for each in chosen), strict=True)
        ],
        forebay_lead=None if method == FOREBAY else paired_means(leads),
    )
