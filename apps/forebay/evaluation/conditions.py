"""The context that the reader gets under each condition. The task and the pins are the same in all of them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property

from forebay.core.layouts.base import Placed
from forebay.evaluation.baselines import BM25, FUSED, NEWEST
from forebay.evaluation.scene import Context, Scene
from forebay.schemas.candidate import Candidate

POOL_SIZE = 10
CONDITIONS = {
    "A": "no memory",
    "B": "all memory",
    "C": f"BM25's best {POOL_SIZE}, whole",
    "D": "Forebay's selection",
    "top-k": "plain, same budget",
    "control": "D's size, not decisive",
    "E": "minimal oracle",
    "F": "wrong or stale memory",
}
EXPERIMENTS = ("removal", "position", "pollution")
CHOICES = (*CONDITIONS, *EXPERIMENTS)
REMOVED, RESTORED = "removed", "restored"
POSITIONS = {"position first": 0.0, "position middle": 0.5, "position last": 1.0}
POLLUTIONS = {f"pollution {share:g}": share for share in (0, 0.5, 1, 2)}
_MOST_FILLERS_TRIED = 2000


class Conditions:
    def __init__(self, scene: Scene) -> None:
        self._scene, self._task, self._budget = scene, scene.task, scene.task.ceiling

    def build(self, chosen: Collection[str]) -> Iterator[tuple[str, Context]]:
        """A condition that the task's labels cannot furnish is left out."""
        scene = self._scene
        single: dict[str, Callable[[], Context]] = {
            "A": lambda: self._show([]),
            "B": lambda: self._show(map(scene.whole, reversed(scene.rankings[NEWEST]))),
            "C": lambda: self._show(map(scene.whole, reversed(scene.rankings[BM25][:POOL_SIZE]))),
            "D": lambda: scene.bundle(self._budget),
            "top-k": lambda: scene.top_k(FUSED, self._budget),
        }
        if self._task.required:
            single["control"] = lambda: self._show(self._fillers(scene.bundle(self._budget).tokens, []))
        if self._oracle:
            single["E"] = lambda: self._show(self._oracle)
        if misleading := self._misleading():
            single["F"] = lambda: self._show(misleading)
        yield from ((name, build()) for name, build in single.items() if name in chosen)
        if self._oracle and "removal" in chosen:
            yield from self._remove_and_restore()
        if self._oracle and "position" in chosen:
            fillers = self._fillers(self._budget, self._oracle)
            yield from ((name, self._among(fillers, place)) for name, place in POSITIONS.items())
        if self._oracle and "pollution" in chosen:
            for name, share in POLLUTIONS.items():
                yield name, self._among(self._fillers(int(share * self._budget), self._oracle), 0.5)

    @cached_property
    def _oracle(self) -> list[Placed]:
        """Empty if anything required is out of the task's sight: not even the oracle may pass the gate."""
        ids = [next((id for id in ids if id in self._scene.rows), "") for ids in self._task.required]
        return [self._scene.whole(id) for id in dict.fromkeys(ids)] if all(ids) else []

    def _show(self, items: Iterable[Placed]) -> Context:
        pins = self._scene.pins
        rest = [item for item in items if item.candidate.id not in pins]
        return self._scene.labelled([*map(self._scene.whole, pins), *rest])

    def _among(self, fillers: Sequence[Placed], place: float) -> Context:
        cut = round(place * len(fillers))
        return self._show([*fillers[:cut], *self._oracle, *fillers[cut:]])

    def _fillers(self, tokens: int, beside: Sequence[Placed]) -> list[Placed]:
        """The nearest items that no label names, as many as bring the context up to so many tokens."""
        scene, task = self._scene, self._task
        named = {*task.decisive, *task.helpful, *task.stale, *scene.pins}
        ids = [id for id in dict.fromkeys([*scene.rankings[FUSED], *scene.rankings[NEWEST]]) if id not in named]
        fillers: list[Placed] = []
        room = tokens - self._show(beside).tokens
        for item in map(scene.whole, ids[:_MOST_FILLERS_TRIED]):
            if item.status == "current" and item.tokens < room and scene.labelled([item]).tokens <= room:
                fillers.append(item)
                room = tokens - self._show([*beside, *fillers]).tokens
        return fillers

    def _misleading(self) -> list[Placed]:
        """Shown as current, as by a store that never learnt better."""
        scene = self._scene
        stale = [scene.rows[id].candidate for id in self._task.stale if id in scene.rows]
        time = self._oracle[0].candidate.time if self._oracle else scene.at
        wrong = [
            Candidate(id=f"(wrong {number})", source="memory", text=text, time=time)
            for number, text in enumerate(self._task.wrong, 1)
        ]
        return [scene.as_current(candidate) for candidate in [*stale, *wrong]]

    def _remove_and_restore(self) -> Iterator[tuple[str, Context]]:
        """Forebay's bundle without every decisive item, and with them. One that it lacked is put last."""
        scene, bundle = self._scene, self._scene.bundle(self._budget)
        admitted = list(scene.admission.order)
        lacking = [item for item in self._oracle if not self._is_covered(item, bundle)]
        kept = [item for item in admitted if all(item.candidate.id != other.candidate.id for other in lacking)]
        yield REMOVED, scene.labelled([item for item in admitted if item.candidate.id not in self._task.decisive])
        yield RESTORED, scene.labelled([*kept, *lacking])

    def _is_covered(self, item: Placed, context: Context) -> bool:
        return all(context.holds(ids) for ids in self._task.required if item.candidate.id in ids)
