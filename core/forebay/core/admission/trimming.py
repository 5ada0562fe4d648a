"""The ways to make a window smaller: remove, clear and shorten. `compaction.py` decides on what, and in which order."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from forebay.core.admission.usefulness import mentions
from forebay.core.admission.window import ContextWindow
from forebay.core.layouts.base import Placed
from forebay.schemas.codes import Reason


class Trimmer:
    """Shrinks a window. `size` is its last exact count, corrected by the estimated cost of each change since."""

    def __init__(self, window: ContextWindow) -> None:
        self._window = window
        self.size = 0

    def measure(self) -> int:
        self.size = self._window.render().tokens
        return self.size

    def until(self, mark: int, slots: Iterable[int], act: Callable[[int], None]) -> None:
        """Act on these in turn, until the window is down to the mark."""
        for slot in slots:
            if self.size <= mark:
                return
            if slot in self._window.items:
                act(slot)

    def remove(self, slot: int, reason: Reason = Reason.OVER_BUDGET) -> None:
        """Remove an item together with its group."""
        window, group = self._window, self._window.view.candidate(slot).group
        slots = [mate for mate in ([slot] if group is None else window.view.group(group)) if mate in window.items]
        self.size -= window.cost(slots)
        window.cleared += [window.view.ids[mate] for mate in slots]
        window.remove(slots, reason)

    def clear(self, slot: int) -> None:
        """Replace an item with its shortest form, which is often just a marker."""
        self._shorten(slot, 0)

    def share_out(self, slots: Iterable[int], room: int) -> None:
        """Shorten the largest of these until they fit the room together. The small ones stay whole."""
        window = self._window
        waiting = sorted((slot for slot in slots if slot in window.items), key=lambda slot: window.cost([slot]))
        for done, slot in enumerate(waiting):
            if window.cost([slot]) > (share := room // (len(waiting) - done)):
                self._shorten(slot, share)
            room -= window.cost([slot])

    def list_names(self, results: Iterable[int], tokens: int) -> None:
        """Let the markers list names that their results held. The agent keeps those facts, and sees what to recall."""
        window, items = self._window, self._window.items
        cleared = [slot for slot in results if slot in items and (items[slot].spans == () or items[slot].lists_names)]
        self.size -= window.cost(cleared)
        listed = mentions(window, cleared, tokens)
        for slot in cleared:
            marker = replace(items[slot], lists_names=slot in listed)
            window.put(slot, window.turn_forms.cut(slot, marker, listed.get(slot, ())))
        self.size += window.cost(cleared)

    def _shorten(self, slot: int, tokens: int) -> None:
        window, item = self._window, self._window.items[slot]
        short = self._shorter(slot, item, tokens)
        if (saved := window.layout.cost(item) - window.layout.cost(short)) > 0:
            self.size -= saved
            window.put(slot, short)
            window.cleared.append(item.candidate.id)

    def _shorter(self, slot: int, item: Placed, tokens: int) -> Placed:
        """A producer's own shorter form is preferred to a cut, and its `min_form` may forbid one."""
        window, forms = self._window, self._window.forms.stored(slot)[1:]
        own = [replace(item, form=form.form, text=form.text, tokens=form.tokens, spans=None) for form in forms]
        if fitting := [form for form in own if window.layout.cost(form) <= tokens]:
            return fitting[0]
        if item.place != "turn" or not window.forms.may_cut(slot) or (own and tokens <= 0):
            return own[-1] if own else item
        if tokens <= 0:
            return window.turn_forms.cleared(slot, item)
        return window.turn_forms.within(slot, item, tokens, window.focus)
