"""The frozen store: events folded by the real in-process back end, and the scene that each task finds there."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime

import numpy as np

from forebay.client.local import LocalBackend
from forebay.client.stamps import stamped
from forebay.core.admission.admit import Question, admit, gate, inline_rows
from forebay.core.admission.view import View
from forebay.core.row import Row, decode_row
from forebay.core.tables.store import ROWS
from forebay.evaluation.baselines import Corpus
from forebay.evaluation.scene import Scene
from forebay.evaluation.tasks import EvaluationTask
from forebay.schemas.errors import Refused, SetupError
from forebay.schemas.events import Event, Put
from forebay.schemas.fields import micros
from forebay.streams import clock
from forebay.streams.settings import Settings


class FrozenStore:
    def __init__(self, settings: Settings) -> None:
        self._backend = LocalBackend(settings)
        self.toolkit = self._backend.toolkit
        self.toolkit.counters.check()
        self.warnings: dict[str, None] = {}
        self._newest: dict[str, datetime] = {}
        self._last_corpus: tuple[object, Corpus] | None = None

    def apply(self, event: Event) -> None:
        # Receipts of another pipeline mean nothing here, and the order of the lines stands for them.
        event = stamped(event, after=()) if event.type == "end_task" else stamped(event)
        self._backend.send([event])
        receipt = event.event_id or ""
        if error := self._backend.confirm(event.space, [receipt], 0)[receipt].error:
            name = getattr(event, "id", None) or event.space
            self.warnings[f"The `{event.type}` of {name!r} was refused: {error.message}"] = None
        elif isinstance(event, Put) and event.time:
            self._newest[event.space] = max(event.time, self._newest.get(event.space, event.time))

    @contextmanager
    def scene(self, task: EvaluationTask, budgets: Iterable[int]) -> Iterator[Scene]:
        question = self._pose(task)
        index = self._backend.ledger.index(task.space)
        admissions = {budget: admit(index, _with_budget(question, budget)) for budget in {task.ceiling, *budgets}}
        bundle = admissions[task.ceiling].bundle
        self.warnings |= dict.fromkeys(bundle.warnings)
        if bundle.error:
            self.warnings[f"Task {task.id!r} got no bundle: {bundle.error.message}"] = None
        inline = inline_rows(question)
        with index.with_inline_rows(inline) as displaced:
            view = gate(index, question.request, displaced)
            yield Scene(task, question, view, self._corpus(task.space, view, inline), admissions)

    def _pose(self, task: EvaluationTask) -> Question:
        # Time is frozen with the store, so that a later run gives the same figures.
        newest = self._newest.get(task.space)
        try:
            return self.toolkit.resolve_request(task, micros(newest) if newest else clock.now())
        except Refused as refusal:
            raise SetupError(f"task {task.id!r}: {refusal}") from None

    def _corpus(self, space: str, view: View, inline: list[Row]) -> Corpus:
        usable = view.visible & ~view.invalid
        key = (space, view.index.position, usable.tobytes(), inline)
        if self._last_corpus is None or self._last_corpus[0] != key:
            # The index keeps its vectors to itself, so they are read from the table.
            inline_by_id, table = {row.candidate.id: row for row in inline}, self._backend.ledger.store
            ids = [view.ids[slot] for slot in np.flatnonzero(usable).tolist()]
            self._last_corpus = (
                key,
                Corpus([inline_by_id.get(id) or decode_row(table.get(space, ROWS, id) or b"") for id in ids]),
            )
        return self._last_corpus[1]


def _with_budget(question: Question, budget: int) -> Question:
    request = question.request.model_copy(update={"budget": budget, "window": None, "reserve": None})
    return Question(request, question.embeddings, question.policy, question.counter)
