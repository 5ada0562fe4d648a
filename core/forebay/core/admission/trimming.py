"""The ways to make a window smaller: remove, clear and shorten. `compaction.py` decides on what, and in which order."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from forebay.core.admission.usefulness import Plan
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
        shown = (slot for slot in slots if slot in window.items)
        waiting = sorted(shown, key=lambda slot: (window.cost([slot]), window.view.ids[slot]))
        for done, slot in enumerate(waiting):
            if window.cost([slot]) > (share := room // (len(waiting) - done)):
                self._shorten(slot, share)
            room -= window.cost([slot])

    def carry_out(self, plan: Plan) -> None:
        window = self._window
        for slot in (slot for slot in plan.removed if slot in window.items):
            self.remove(slot)
        for slot, spans in plan.kept.items():
            if spans:
                bare = replace(window.items[slot], keeps_media=False, lists_names=True, is_thinned=False)
                self._put(slot, window.turn_forms.cut(slot, bare, spans))
            else:
                self.clear(slot)

    def _shorten(self, slot: int, tokens: int) -> None:
        window = self._window
        short = window.turn_forms.shorter(slot, window.items[slot], tokens, window.forms, window.focus)
        if window.layout.cost(short) < window.cost([slot]):
            self._put(slot, short)

    def _put(self, slot: int, item: Placed) -> None:
        window = self._window
        self.size += window.layout.cost(item) - window.cost([slot])
        window.put(slot, item)
        window.cleared.append(item.candidate.id)


def after_cleared_part(window: ContextWindow) -> int:
    """How many turns come before the cache mark that follows the last cleared one."""
    turns = enumerate(window.in_place("turn"), 1)
    return max((at for at, slot in turns if not window.items[slot].keeps_media), default=0)


def has_cache_lapsed(window: ContextWindow) -> bool:
    terms, previous = window.request.cache, window.previous
    return previous is None or bool(terms and window.view.at - previous.at > terms.seconds * 1_000_000)
