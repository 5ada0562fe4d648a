"""Turns suites into tasks, each in a fold for cross-validation, and measures them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from zlib import crc32

import numpy as np

from forebay.core.admission.task_context import earlier_turns
from forebay.core.relevance import Query, RelevanceIndex, RelevancePolicy, Turn
from forebay.core.relevance.arrays import Mask, Slots
from forebay.core.tuning.fitting import Lesson, lessons_in
from forebay.schemas.candidate import Candidate, Vectored
from forebay.schemas.fields import micros
from forebay.schemas.ledger import Embedding
from forebay.streams.encoder import Encoder, supplied_embedding
from forebay.tuning.suite import Suite

Report = Callable[[int, int | None], None]
# A restated task counts for less than a given one, and one whose vectors were only left out for less again.
_RESTATED, _WITHOUT_ITS_VECTORS = 0.5, 0.1


@dataclass(frozen=True)
class TuningTask:
    """A request to learn from. `variant` is empty if it is as its suite gave it."""

    suite: str
    variant: str
    fold: int
    query: str
    at: int
    budget: int
    visible: Slots
    needed: frozenset[int]
    embedding: Embedding | None = None
    by_words_only: bool = False
    context: tuple[Turn, ...] = ()


@dataclass(frozen=True)
class TaskLesson(Lesson):
    """`is_main` is false if the task was measured without its vectors."""

    task: TuningTask
    is_main: bool


class Pool:
    """All the suites' candidates in one index. A space is only a set of visible slots, so any can be made up."""

    def __init__(self, encoder: Encoder | None) -> None:
        self.encoder = encoder
        self.candidates: list[Candidate] = []
        self.index = RelevanceIndex(self.candidates.__getitem__)
        self._by_text: dict[str, Embedding] = {}

    def add(self, candidate: Candidate, space: str, *, by_words_only: bool = False) -> int:
        embedding = None if by_words_only else _own_embedding(candidate)
        if embedding is None and self.encoder and not by_words_only:
            if candidate.text not in self._by_text:
                self._by_text[candidate.text] = self.encoder.embed_candidate(candidate)
            embedding = self._by_text[candidate.text]
        if candidate.thread:
            candidate = candidate.model_copy(update={"thread": f"{space}\n{candidate.thread}"})
        self.index.add(len(self.candidates), candidate, embedding)
        self.candidates.append(candidate)
        return len(self.candidates) - 1

    def mask(self, slots: Slots | Sequence[int]) -> Mask:
        visible = np.zeros(len(self.candidates), np.bool_)
        visible[slots] = True
        return visible


def _own_embedding(record: Vectored) -> Embedding | None:
    return supplied_embedding(record.vector, record.encoder) if record.vector and record.encoder else None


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
                    embedding=_own_embedding(request),
                    context=earlier_turns([(at + first, suite.candidates[at]) for at in labelled.state], request.query),
                )
            )
    return tasks


def measure_lessons(
    tasks: Sequence[TuningTask], pool: Pool, policy: RelevancePolicy, report: Report
) -> Iterator[TaskLesson]:
    embed = cache(pool.encoder.embed_query) if pool.encoder else None
    sizes = Counter(task.suite for task in tasks if not task.variant)

    def measured(task: TuningTask, embedding: Embedding | None, is_main: bool) -> list[TaskLesson]:
        # A suite counts as the square root of its size, so that a small one still matters.
        weight = _RESTATED if task.variant else (300 / max(sizes[task.suite], 100)) ** 0.5
        weight *= 1 if is_main and not task.by_words_only else _WITHOUT_ITS_VECTORS
        query = Query(task.query, embedding, task.at, task.context)
        matches = pool.index.matches(query, pool.mask(task.visible), policy)
        needed = np.isin(matches.slots, list(task.needed)).astype(np.float64)
        lessons = lessons_in(matches, needed, bool(task.needed), weight)
        return [TaskLesson(**vars(lesson), task=task, is_main=is_main) for lesson in lessons]

    for done, task in enumerate(tasks, 1):
        embedding = task.embedding or (embed(task.query) if embed and not task.by_words_only else None)
        yield from (lessons := measured(task, embedding, True))
        if any(lesson.model == "with_vectors" for lesson in lessons):
            yield from measured(task, None, False)
        report(done, len(tasks))
