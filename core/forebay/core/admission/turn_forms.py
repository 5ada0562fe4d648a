"""The shorter forms of a task's turn. All are verbatim, and carry the handle by which the whole can be recalled."""

from dataclasses import replace

from forebay.core.admission.excerpt import OUTPUT_EDGES, Excerpter, spliced
from forebay.core.admission.forms import Forms
from forebay.core.admission.view import View
from forebay.core.formats import as_text, native_value, read_message, read_native, with_short_strings
from forebay.core.layouts.base import Layout, Placed
from forebay.core.layouts.markers import (
    GAP,
    cleared_marker,
    cut_marker,
    names_marker,
    repeat_marker,
    with_fewer_numbers,
)
from forebay.core.layouts.providers.roles import has_fixed_shape
from forebay.core.row import continuation_id
from forebay.core.tokens import Counter
from forebay.schemas.continuity import Spans

LONGEST_NAME = 100
_CHARS_A_TOKEN = 4
_LEAST_STRING_CHARS = 120
_MOST_STRING_CHARS = 16_000


def whole_text(view: View, slot: int) -> str:
    """A candidate's text, also where that was too large for one record."""
    candidate = view.candidate(slot)
    if not (count := candidate.native.continuations if candidate.native else None):
        return candidate.text
    parts = (view.find(continuation_id(candidate.id, number)) for number in range(count))
    return "".join(view.candidate(part).text for part in parts if part is not None and not view.invalid[part])


class TurnForms:
    def __init__(self, view: View, counter: Counter, layout: Layout) -> None:
        self._view, self._counter, self._layout = view, counter, layout

    def cut(self, slot: int, item: Placed, spans: Spans, tokens: int | None = None) -> Placed:
        """The turn with just these spans. With none, only its marker is left."""
        id = item.candidate.id
        if self.has_fixed_shape(item) and spans:
            short = with_short_strings(native_value(item.candidate), spans[0][1], cut_marker(id))
            text = as_text(read_message(short).parts)
        elif item.is_thinned:
            marker = repeat_marker(id)
            text = with_fewer_numbers(spliced(whole_text(self._view, slot), spans, marker, marker), id)
        elif spans and not item.lists_names:
            text = spliced(whole_text(self._view, slot), spans, cut_marker(id))
        else:
            text = _digest(id, whole_text(self._view, slot) if spans else "", spans)
        count = self._counter.count(text) if tokens is None else tokens
        return replace(item, form="excerpt", text=text, tokens=count, spans=spans)

    def shorter(self, slot: int, item: Placed, tokens: int, forms: Forms, focus: str = "") -> Placed:
        """A producer's own shorter form is preferred to a cut, and its `min_form` may forbid one."""
        stored = forms.stored(slot)[1:]
        own = [replace(item, form=form.form, text=form.text, tokens=form.tokens, spans=None) for form in stored]
        if fitting := [form for form in own if self._layout.cost(form) <= tokens]:
            return fitting[0]
        if item.place != "turn" or not forms.may_cut(slot) or (own and tokens <= 0):
            return own[-1] if own else item
        return self.within(slot, item, tokens, focus) if tokens > 0 else self.cleared(slot, item)

    def cleared(self, slot: int, item: Placed) -> Placed:
        """Return the turn's shortest form, without its media."""
        spans = ((0, _LEAST_STRING_CHARS),) if self.has_fixed_shape(item) else ()
        return self.cut(slot, replace(item, keeps_media=False, lists_names=False, is_thinned=False), spans)

    def within(self, slot: int, item: Placed, cost: int, focus: str) -> Placed:
        """As much of the turn as the layout expects to fit in `cost`. Its images go only if they leave no room."""
        item = replace(item, lists_names=False, is_thinned=False)
        bare = self._layout.cost(self.cut(slot, replace(item, keeps_media=False), ()))
        if (floor := self._layout.cost(self.cut(slot, item, ()))) > cost - min(item.tokens, cost // 4):
            item, floor = replace(item, keeps_media=item.keeps_media and floor <= bare), min(bare, floor)
        is_fixed, text = self.has_fixed_shape(item), whole_text(self._view, slot)
        chars = min((cost - floor * (not is_fixed)) * _CHARS_A_TOKEN, _MOST_STRING_CHARS if is_fixed else len(text))
        excerpter = None if is_fixed else Excerpter(text, focus, OUTPUT_EDGES)
        while chars > (_LEAST_STRING_CHARS if is_fixed else 16):
            short = self.cut(slot, item, excerpter.spans(chars) if excerpter else ((0, chars),))
            if (actual := self._layout.cost(short)) <= cost:
                return short
            chars = int(chars * min(0.95 * max(cost - floor * (not is_fixed), 0) / max(actual - floor, 1), 0.9))
        return self.cleared(slot, item)

    def has_fixed_shape(self, item: Placed) -> bool:
        message = read_native(item.candidate)
        return message is not None and has_fixed_shape(native_value(item.candidate), message)


def _digest(id: str, text: str, spans: Spans) -> str:
    """What is left of an old result: some passages, and names from the rest. A name is a span of one word."""
    words = ((span, text[slice(*span)]) for span in spans if span[1] - span[0] <= LONGEST_NAME)
    names = {span: word for span, word in words if word.split() == [word]}
    if not (passages := tuple(span for span in spans if span not in names)):
        return cleared_marker(id, [*names.values()])
    shown = spliced(text, passages, cut_marker(id))
    if names:  # Their marker also stands for a gap at the end.
        shown = shown.removesuffix(f"\n{GAP}").removesuffix(f"\n{cut_marker(id)}")
        shown += f"\n{names_marker(id, [*names.values()])}"
    return with_fewer_numbers(shown, id)
