"""One task before the store, and the contexts that can be built for it from what it may see."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby

from forebay.core.admission.admit import Admission, Question
from forebay.core.admission.claims import Claims
from forebay.core.admission.excerpt import excerpt, with_cut_marks
from forebay.core.admission.pins import find_pins
from forebay.core.admission.units import Units
from forebay.core.admission.view import View
from forebay.core.layouts.base import Placed
from forebay.core.layouts.labels import escape, label
from forebay.evaluation.baselines import Corpus
from forebay.evaluation.tasks import EvaluationTask
from forebay.schemas.bundle import Item
from forebay.schemas.candidate import Candidate
from forebay.schemas.errors import Refused

_GAP = "\n\n"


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
        self.counter = question.counter
        self.at = question.request.at
        self.rankings = corpus.rank(task.query, question.embeddings.get(""))

    @cached_property
    def pins(self) -> list[str]:
        """The present, which every method and condition is given."""
        view = self.view
        try:
            slots = find_pins(view, Units(view, Claims(view, resolve=False)), self.task.pin).slots
        except Refused:
            return []
        return [view.ids[slot] for slot in view.oldest_first(slots) if view.ids[slot] in self.rows]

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
        text = _GAP.join(
            shown + "\n" + _GAP.join(escape(item.text) for item in block)
            for (_, shown), block in groupby(items, lambda item: (item.section, label(item)))
        )
        shortened = frozenset(item.candidate.id for item in items if item.form != "full")
        return Context(text, self.counter.count(text), {item.candidate.id: item.tokens for item in items}, shortened)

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

    def as_admitted(self, item: Item) -> Placed:
        whole = self.whole(item.id)
        if item.form == "excerpt":
            # A bundle does not say which stretch it took, so one of that length is cut again.
            found = excerpt(whole.text, self.task.query, item.tokens, self.counter)
            text = with_cut_marks(whole.text, *found[0]) if found else whole.text
        else:
            text = whole.text if item.form == "full" else whole.candidate.forms[item.form]
        return replace(
            whole, form=item.form, text=text, tokens=item.tokens, conflict=item.conflict, section=item.section
        )

    def _size(self, id: str) -> int:
        row = self.rows[id]
        counts = row.counts.setdefault(self.counter.name, {})
        if "full" not in counts:
            counts["full"] = self.counter.count(row.candidate.text)
        return counts["full"]
