"""The frozen store, one task before it, and the contexts that can be built from what that task may see."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime

import numpy as np

from forebay.client.stamps import stamped
from forebay.client.transports.local import LocalBackend
from forebay.core.admission.admit import Admission, Question, admit, gate, inline_rows
from forebay.core.admission.view import View
from forebay.core.layouts.base import Placed
from forebay.core.layouts.text import TextLayout
from forebay.core.row import Row, decode_row
from forebay.core.tables.store import ROWS
from forebay.evaluation.baselines import Corpus
from forebay.evaluation.study import EvaluationTask
from forebay.schemas.candidate import Candidate
from forebay.schemas.errors import Refused, SetupError
from forebay.schemas.events import Event, Put
from forebay.schemas.fields import micros
from forebay.streams import clock
from forebay.streams.settings import Settings


@dataclass(frozen=True)
class Context:
    """What a reader would see. `sizes` holds each item's own tokens, in the order shown."""

    text: str
    tokens: int
    sizes: dict[str, int] = field(default_factory=dict)
    shortened: frozenset[str] = frozenset()

    def holds(self, alternatives: Iterable[str]) -> bool:
        """A shortened form may have lost what was needed, so it does not count."""
        return any(id in self.sizes and id not in self.shortened for id in alternatives)


class Scene:
    def __init__(
        self, task: EvaluationTask, question: Question, view: View, corpus: Corpus, admissions: dict[int, Admission]
    ) -> None:
        self.task, self.view, self.rows, self.admissions = task, view, corpus.rows, admissions
        self.counter, self.at = question.counter, question.request.at
        self.rankings = corpus.rank(task.query, question.embeddings.get(""))
        self.admission = admissions[task.ceiling]
        # The present, which every method and condition is given.
        self.pins = [item.id for item in self.admission.bundle.items if item.pinned and item.id in self.rows]
        self._layout = TextLayout(self.counter)

    def bundle(self, budget: int) -> Context:
        bundle = self.admissions[budget].bundle
        shortened = frozenset(item.id for item in bundle.items if item.form != "full")
        return Context(bundle.text, bundle.tokens, {item.id: item.tokens for item in bundle.items}, shortened)

    def top_k(self, method: str, budget: int) -> Context:
        """Bare text that pays for no labels, with the best last. What does not fit is passed over."""
        chosen, room = [], budget
        for id in dict.fromkeys([*self.pins, *self.rankings.get(method, ())]):
            if (size := self._size(id)) <= room:
                chosen.append(id)
                # A line break after punctuation usually joins its token.
                room -= size + self.rows[id].candidate.text[-1:].isalnum()
        while True:
            shown = [id for id in chosen if id in self.pins] + [id for id in reversed(chosen) if id not in self.pins]
            text = "\n".join(self.rows[id].candidate.text for id in shown)
            if (tokens := self.counter.count(text)) <= budget:
                return Context(text, tokens, {id: self._size(id) for id in shown})
            chosen.pop()

    def labelled(self, items: Sequence[Placed]) -> Context:
        """The items under Forebay's labels, in the order given."""
        shown = self._layout.lay_out(list(items), {})
        shortened = frozenset(item.candidate.id for item in items if item.form != "full")
        return Context(shown.text, shown.tokens, {item.candidate.id: item.tokens for item in items}, shortened)

    def whole(self, id: str) -> Placed:
        item = self.as_current(self.rows[id].candidate)
        return replace(item, status="historical") if self.view.is_historical(self.view.index.slots[id]) else item

    def as_current(self, candidate: Candidate) -> Placed:
        return Placed(
            candidate=candidate,
            form="full",
            text=candidate.text,
            tokens=self.counter.count(candidate.text),
            status="current",
            conflict=False,
            section="state" if candidate.source == "tool" else candidate.source,
            pinned=False,
            score=0.0,
        )

    def _size(self, id: str) -> int:
        row = self.rows[id]
        counts = row.counts.setdefault(self.counter.name, {})
        if "full" not in counts:
            counts["full"] = self.counter.count(row.candidate.text)
        return counts["full"]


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
