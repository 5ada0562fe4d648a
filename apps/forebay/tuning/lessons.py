"""Measures each task with the same code that scores a request, and keeps what fitting needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from forebay.core.relevance import Query, RelevancePolicy
from forebay.core.relevance.arrays import Mask, Slots
from forebay.core.relevance.evidence import SignalValues, gather_evidence
from forebay.core.relevance.term_matches import TermMatches
from forebay.tuning.pool import Pool, TuningTask
from forebay.tuning.tasks import Report


@dataclass(frozen=True)
class Lesson:
    """One training example: a task's signals for one of the two models, with or without vectors.

    `is_main` marks the model that would score it. `needed` marks the slots that the task needs and that the model has a
    way to find.
    """

    task: TuningTask
    with_vectors: bool
    is_main: bool
    slots: Slots
    evidence: SignalValues
    needed: Mask


def measure_lessons(
    tasks: Sequence[TuningTask], pool: Pool, policy: RelevancePolicy, report: Report
) -> Iterator[Lesson]:
    embed = cache(pool.encoder.embed_query) if pool.encoder else None
    for done, task in enumerate(tasks, 1):
        embedding = task.embedding or (embed(task.query) if embed and not task.by_words_only else None)
        lesson = _measure(task, Query(task.query, embedding, task.at, task.context), pool, policy)
        yield lesson
        if lesson.with_vectors:
            yield replace(_measure(task, Query(task.query, None, task.at, task.context), pool, policy), is_main=False)
        report(done, len(tasks))


def _measure(task: TuningTask, query: Query, pool: Pool, policy: RelevancePolicy) -> Lesson:
    search = pool.index.search(query, pool.mask(task.visible), policy)
    slots = search.shortlist
    with_vectors = 2 * int(search.compared(slots).sum()) > len(slots)
    evidence = gather_evidence(search, TermMatches(search, slots), search.meaning if with_vectors else None)
    needed = np.isin(slots, list(task.needed))
    if not with_vectors:
        # What shares nothing with its request could only be guessed, and words alone should not guess.
        needed &= (evidence.values("any_words") + evidence.values("is_turn")) > 0
    return Lesson(task, with_vectors, True, slots, evidence, needed)
