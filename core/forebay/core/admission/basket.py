"""What has been chosen so far, and what the layout expects it to cost."""

from collections.abc import Hashable, Mapping

from forebay.core.layouts.base import Layout, Placed
from forebay.schemas.codes import Reason


class Basket:
    """The items chosen so far, by slot, with their estimated cost against the budget and the caps on sources."""

    def __init__(self, layout: Layout, allowance: int, caps: Mapping[str, int]) -> None:
        self.items: dict[int, Placed] = {}
        self.allowance, self.spent = allowance, 0
        self._layout, self._caps = layout, caps
        self._costs: dict[int, tuple[int, Hashable, int]] = {}
        self._sharers: dict[Hashable, int] = {}
        self._by_source: dict[str, int] = dict.fromkeys(caps, 0)

    @property
    def room(self) -> int:
        return self.allowance - self.spent

    def offer(self, choice: Mapping[int, Placed]) -> Reason | None:
        """Add all of these items, replacing other forms of them. If they do not fit, add none and return why."""
        before = {slot: self.items.get(slot) for slot in choice}
        for slot, item in choice.items():
            self.set(slot, item)
        if any(self._by_source[source] > cap for source, cap in self._caps.items()):
            refusal = Reason.SOURCE_CAP if self.room >= 0 else Reason.OVER_BUDGET
        elif self.room < 0:
            refusal = Reason.OVER_BUDGET
        else:
            return None
        for slot, old in before.items():
            self.set(slot, old)
        return refusal

    def set(self, slot: int, item: Placed | None) -> None:
        """Place or remove an item, whether or not it fits."""
        if slot in self.items:
            self._book(self.items.pop(slot), *self._costs.pop(slot), sign=-1)
        if item is not None:
            self.items[slot], self._costs[slot] = item, (self._layout.cost(item), *self._layout.shared(item))
            self._book(item, *self._costs[slot], sign=1)

    def _book(self, item: Placed, cost: int, key: Hashable, shared: int, sign: int) -> None:
        sharers = self._sharers.get(key, 0)
        self._sharers[key] = sharers + sign
        is_alone = sharers + sign == 0 or sharers == 0
        self.spent += sign * (cost + shared * is_alone)
        if item.candidate.source in self._caps and not item.pinned:
            # Counted with its whole label, so that a cap holds however labels come to be shared.
            self._by_source[item.candidate.source] += sign * (cost + shared)
