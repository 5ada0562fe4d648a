"""Where Forebay lost each required item that its bundle lacks."""

from dataclasses import dataclass

from forebay.core.admission.account import reason_for
from forebay.evaluation.scene import Scene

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
    view, admission = scene.view, scene.admissions[scene.task.ceiling]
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
