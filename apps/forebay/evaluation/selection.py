"""Admission metrics: what each method put in the context, and where Forebay lost the required items that it lacks."""

from collections.abc import Sequence
from dataclasses import dataclass

from forebay.core.admission.account import reason_for
from forebay.evaluation.baselines import BM25, DENSE, FUSED, NEWEST
from forebay.evaluation.intervals import Estimate, mean, paired_means
from forebay.evaluation.scene import Context, Scene

STAGES = ("never in the table", "not visible", "not shortlisted", "shortlisted but not admitted")
_ABSENT, _HIDDEN, _UNLISTED, _LEFT_OUT = STAGES


@dataclass(frozen=True)
class MissedItem:
    id: str
    stage: str
    reason: str
    text: str | None = None


def find_misses(scene: Scene) -> list[MissedItem]:
    """Of several ids that would do, the one that came furthest is named."""
    bundle = scene.bundle(scene.task.ceiling)
    return [
        max((_trace(scene, id) for id in alternatives), key=lambda miss: STAGES.index(miss.stage))
        for alternatives in scene.task.required
        if not bundle.holds(alternatives)
    ]


def _trace(scene: Scene, id: str) -> MissedItem:
    view, admission = scene.view, scene.admission
    if id not in view.index.slots:
        return MissedItem(id, _ABSENT, "unknown")
    if (slot := view.find(id)) is None:
        return MissedItem(id, _HIDDEN, "scope")
    if fault := view.fault(slot):
        return MissedItem(id, _HIDDEN, fault)
    text = view.candidate(slot).text
    if error := admission.bundle.error:
        return MissedItem(id, _LEFT_OUT, error.code, text)
    if any(item.id == id for item in admission.bundle.items):
        return MissedItem(id, _LEFT_OUT, "shortened", text)
    return MissedItem(
        id, _LEFT_OUT if id in admission.shortlisted else _UNLISTED, reason_for(view, admission.misses, slot), text
    )


FOREBAY = "Forebay"
METHODS = (FOREBAY, FUSED, BM25, DENSE, NEWEST)
ROLES = ("required", "helpful", "redundant", "stale", "irrelevant", "pinned", "labels")


@dataclass(frozen=True)
class Selected:
    """One method on one task. `recall` is None where nothing is required, and `precision` where nothing entered.

    `waste` counts the tokens, labels included, that are not the text of a required item, a pin or the task's state.
    """

    ids: list[str]
    recall: float | None
    precision: float | None
    tokens: int
    waste: int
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
    """Means over the tasks that require something, but `waste` is over all tasks and `restraint` over the others."""

    recall: float | None
    complete: float | None
    precision: float | None
    tokens: float | None
    waste: float | None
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
    state = {id for id in context.sizes if scene.rows[id].candidate.source == "state"}
    needed = sum(context.sizes[id] for id, role in roles.items() if role in ("required", "pinned") or id in state)
    waste = max(context.tokens - needed, 0)
    return Selected(list(context.sizes), _recall(scene, context), precision, context.tokens, waste, by_role, curve)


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
        waste=mean([task.methods[method].waste for task in tasks]),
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
