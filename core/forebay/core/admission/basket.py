"""What has been chosen so far, and what the layout expects it to cost."""

from collections.abc import Hashable, Mapping

from forebay.core.layouts.base import Layout, Placed
from forebay.schemas.codes import Reason

# An item's own cost, and the key and size of the cost that it shares.
_Costs = tuple[int, tuple[Hashable, int]]


class Basket:
    """The items chosen so far, by slot, with their estimated cost against the budget and the caps on sources."""

    def __init__(self, layout: Layout, allowance: int, caps: Mapping[str, int]) -> None:
        self.items: dict[int, Placed] = {}
        self.allowance, self.spent = allowance, 0
        self._layout, self._caps = layout, caps
        self._costs: dict[int, _Costs] = {}
        self._sharers: dict[Hashable, int] = {}
        self._by_source: dict[str, int] = dict.fromkeys(caps, 0)

    @property
    def room(self) -> int:
        return self.allowance - self.spent

    def offer(self, choice: Mapping[int, Placed]) -> Reason | None:
        """Add all of these items, replacing other forms of them. If they do not fit, add none and return why."""
        before = [(slot, self.set(slot, item)) for slot, item in choice.items()]
        if self.spent > self.allowance:
            refusal = Reason.OVER_BUDGET
        elif self._caps and any(self._by_source[source] > cap for source, cap in self._caps.items()):
            refusal = Reason.SOURCE_CAP
        else:
            return None
        for slot, old in before:
            self.set(slot, old)
        return refusal

    def set(self, slot: int, item: Placed | None) -> Placed | None:
        """Place or remove an item, whether or not it fits. Returns the item that was there."""
        if (old := self.items.pop(slot, None)) is not None:
            self._book(old, self._costs.pop(slot), -1)
        if item is not None:
            self.items[slot] = item
            costs = self._costs[slot] = self._layout.cost(item), self._layout.shared(item)
            self._book(item, costs, 1)
        return old

    def _book(self, item: Placed, costs: _Costs, sign: int) -> None:
        cost, (key, shared) = costs
        sharers = self._sharers.get(key, 0)
        self._sharers[key] = sharers + sign
        is_alone = sharers + sign == 0 or sharers == 0
        self.spent += sign * (cost + shared if is_alone else cost)
        if self._caps and item.candidate.source in self._caps and not item.pinned:
            # Counted with its whole label, so that a cap holds however labels come to be shared.
            self._by_source[item.candidate.source] += sign * (cost + shared)
