"""Adds to the window whatever is newly worth recalling: memory, documents, the task's notes, and its old turns."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from forebay.core.admission.offers import Offer, make_offers
from forebay.core.admission.packing import Packer
from forebay.core.admission.pins import Pins
from forebay.core.admission.scoring import Need, score
from forebay.core.continuity.manifest import checksum
from forebay.core.continuity.window import ContextWindow
from forebay.core.layouts.labels import label
from forebay.core.row import squashed
from forebay.schemas.codes import Reason

# What the block around recalled data, and one label, are taken to cost.
_BLOCK_TOKENS, _LABEL_TOKENS = 25, 12


class Recalling:
    """Scores the space when it is created, and then adds what is worth recalling.

    `heirs` maps the slots that replace items which have just left to the scores that they inherit.
    """

    def __init__(self, window: ContextWindow, new_turns: list[int], heirs: dict[int, float], also: int | None) -> None:
        self._window, self._new_turns, self._heirs = window, new_turns, heirs
        previous = window.previous
        self._is_new_question = (
            previous is None or previous.query != checksum(window.request.query) or any(map(window.is_users, new_turns))
        )
        self.offers: list[Offer] = []
        if (data := window.is_data).any():
            window.need = self._score(data, [also] if also is not None and data[also] else [])
            window.warnings += window.need.relevance.warnings
        for slot, inherited in heirs.items():
            window.need.lift(slot, inherited, "inherited")

    def room_wanted(self) -> int:
        """The tokens of the data that is so likely to be needed that it may cost a compaction."""
        window, floor = self._window, self._window.rules.recall_floor
        strong = [
            slot for slot, chance in self._contenders().items() if chance >= floor and window.view.is_current(slot)
        ]
        tokens = sum(window.forms.stored(slot)[0].tokens + _LABEL_TOKENS for slot in strong)
        return tokens + _BLOCK_TOKENS if strong and not window.is_paused else 0

    def add(self, free: int) -> list[int]:
        """Pack what is newly needed into the free room, and place it where it was recalled. Gives what entered."""
        window = self._window
        if self._is_new_question and window.previous and window.request.format == "text":
            # Text has labels for a turn that is out of its order. A provider's model has the recall tool instead.
            for slot, chance in window.asked_about([slot for slot in window.turns if slot not in window.items]).items():
                window.need.lift(slot, chance, "relevance")
        if not (contenders := self._contenders()):
            return []
        if window.is_paused:
            window.misses |= dict.fromkeys(contenders, Reason.OVER_BUDGET)
            window.warnings.append("nothing was recalled, because the provider's turn is paused")
            return []
        shown, need = Pins(set(window.items)), replace(window.need, of=contenders)
        forms = window.forms_for(Pins(), need)
        forms.place = "data"
        offers, barred = make_offers(
            window.view, window.claims, window.units, forms, shown, need, window.policy, window.request.ceiling, free
        )
        # The same words on a later day are news.
        texts = {
            (squashed(item.candidate.text), label(item))
            for item in map(window.items.__getitem__, window.in_place("data"))
        }
        repeats = {offer.members[0] for offer in offers if (offer.text, label(offer.stored[offer.members[0]])) in texts}
        self.offers = [offer for offer in offers if offer.members[0] not in repeats]
        spent: dict[str, int] = dict.fromkeys(window.policy.packing.caps, 0)
        for slot, item in window.items.items():
            if item.candidate.source in spent and slot not in window.pins.slots:
                spent[item.candidate.source] += window.layout.cost(item) + _LABEL_TOKENS
        offers_recall, window.layout_options.offers_recall = window.layout_options.offers_recall, False
        rules, budget = window.policy.packing, window.request.ceiling
        packed = Packer(window.view, forms, window.layout, rules, budget, self._room(free), spent).pack(
            Pins(), self.offers
        )
        window.layout_options.offers_recall = offers_recall
        window.misses |= barred | packed.misses | dict.fromkeys(repeats, Reason.REDUNDANT)
        slots = {window.view.ids[slot]: slot for slot in packed.items}
        entering = {slots[item.candidate.id]: replace(item, step=window.step) for item in packed.rendered.order}
        window.insert(entering, self._place())
        return list(entering)

    def _score(self, among: NDArray[np.bool_], also: list[int]) -> Need:
        window = self._window
        need = score(window.view.narrowed(among), window.claims, window.query, window.policy, also)
        need.of = {slot: chance for slot, chance in need.of.items() if among[slot]}
        return need

    def _contenders(self) -> dict[int, float]:
        """Return the slots that may enter now, with their probabilities.

        After a new question, anything may. Otherwise a candidate must be new, replace one that left, or score highly
        after a new turn.
        """
        window, floor = self._window, self._window.rules.recall_floor
        # What has just been withdrawn, or removed to make room, does not come back in the same step.
        just_left = {shown.id for shown in window.previous.items} if window.previous else set()
        return {
            slot: chance
            for slot, chance in window.need.of.items()
            if slot not in window.items
            if slot in self._heirs or window.view.ids[slot] not in just_left
            if self._is_new_question
            or slot in self._heirs
            or window.is_new(slot)
            or (self._new_turns and chance >= floor)
        }

    def _room(self, free: int) -> int:
        """Return how many tokens new data may take. Unless it is very likely needed, room is kept for later turns."""
        window = self._window
        is_one_off = window.request.continuity == "off" or (window.previous is None and window.request.format == "text")
        if is_one_off or not window.in_place("turn"):
            return free
        return max(int(free * window.rules.recall_share), min(self.room_wanted(), free))

    def _place(self) -> int | None:
        """The slot before which the data goes. A new question stays last, and a first text begins with its data."""
        window, turns = self._window, self._window.in_place("turn")
        if window.previous is None and window.request.format == "text":
            return turns[0] if turns else None
        asked = window.question_turn
        if asked is None or asked not in self._new_turns or asked not in window.items:
            return None
        # Reminders may follow the question. An answer or a result after it means that it is not the last word.
        later = turns[turns.index(asked) + 1 :]
        if any(window.view.candidate(slot).kind != "instruction" for slot in later):
            return asked if not window.newest_exchange and not _has_reasoning(window, later) else None
        return asked


def _has_reasoning(window: ContextWindow, slots: list[int]) -> bool:
    return any(window.view.candidate(slot).group is not None for slot in slots)
