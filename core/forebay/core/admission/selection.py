"""Adds to the window whatever is newly worth its room: memory, documents, the task's notes, and its old turns."""

from dataclasses import replace

from forebay.core.admission.manifest import checksum
from forebay.core.admission.offers import Offer, make_offers
from forebay.core.admission.packing import Packer
from forebay.core.admission.pins import Pins
from forebay.core.admission.scoring import score, standing_facts
from forebay.core.admission.window import ContextWindow
from forebay.core.layouts.base import Rendered
from forebay.core.layouts.labels import label
from forebay.core.row import squashed
from forebay.schemas.codes import Reason

# What the block around recalled data, and one label, are taken to cost.
_BLOCK_TOKENS, _LABEL_TOKENS = 25, 12


class Selection:
    """Scores the space when it is created, and then adds what is worth recalling.

    `heirs` maps the slots that replace items which have just left to the scores that they inherit.
    """

    def __init__(self, window: ContextWindow, new_turns: list[int], heirs: dict[int, float], also: int | None) -> None:
        self._window, self._new_turns, self._heirs = window, new_turns, heirs
        previous, request, view = window.previous, window.request, window.view
        self._is_new_question = (
            previous is None or previous.query != checksum(request.query) or any(map(window.is_users, new_turns))
        )
        self.offers: list[Offer] = []
        if (data := window.is_data).any():
            standing = standing_facts(view, window.claims, window.counter, window.policy, request.ceiling)
            explained = [also] if also is not None and data[also] else []
            need = score(view.narrowed(data), window.claims, window.query, window.policy, explained, standing)
            if data is not view.visible:
                need.of = {slot: chance for slot, chance in need.of.items() if data[slot]}
            window.need = need
            window.warnings += need.relevance.warnings
        for slot, inherited in heirs.items():
            window.need.lift(slot, inherited, "inherited")

    def room_wanted(self) -> int:
        """The tokens of the data that is so likely to be needed that it may cost a compaction."""
        window, floor = self._window, self._window.rules.recall_floor
        if not window.items:
            return 0
        strong = [
            slot for slot, chance in self._contenders().items() if chance >= floor and window.view.is_current(slot)
        ]
        tokens = sum(window.forms.stored(slot)[0].tokens + _LABEL_TOKENS for slot in strong)
        return tokens + _BLOCK_TOKENS if strong and not window.is_paused else 0

    def add(self, rendered: Rendered) -> Rendered:
        """Pack what is newly needed into the room that is left, and place it where it was recalled."""
        window, view, budget = self._window, self._window.view, self._window.request.ceiling
        if self._is_new_question and window.previous and window.request.format == "text":
            # Text has labels for a turn that is out of its order. A provider's model has the recall tool instead.
            for slot, chance in window.asked_about([slot for slot in window.turns if slot not in window.items]).items():
                window.need.lift(slot, chance, "relevance")
        # With no task, nothing has a place to keep, so the pins are packed and ordered together with the data.
        pins = Pins() if view.has_task else window.pins
        contenders, free = self._contenders(), window.limit - rendered.tokens
        if not contenders and view.has_task:
            return rendered
        if window.is_paused:
            window.misses |= dict.fromkeys(contenders, Reason.OVER_BUDGET)
            window.warnings.append("nothing was recalled, because the provider's turn is paused")
            return rendered
        need, placed = replace(window.need, of=contenders), Pins({*window.items, *pins.slots}, pins.explicit)
        forms = window.forms_for(pins, need)
        forms.place = "data" if view.has_task else "pin"
        offers, barred = make_offers(view, window.claims, window.units, forms, placed, need, window.policy, budget)
        repeats = self._repeats(offers)
        self.offers = [offer for offer in offers if offer.members[0] not in repeats]
        with window.without_recall_tool():
            packer = Packer(view, forms, window.layout, window.policy.packing, budget, self._room(free), self._spent())
            packed = packer.pack(pins, self.offers)
        window.misses |= barred | packed.misses | dict.fromkeys(repeats, Reason.REDUNDANT)
        if not view.has_task:
            window.insert(packed.items, None)
            return packed.rendered
        entering = {
            view.index.slots[item.candidate.id]: replace(item, step=window.step) for item in packed.rendered.order
        }
        if window.previous is None and (turns := window.in_place("turn")):
            window.insert({slot: item for slot, item in entering.items() if item.is_standing}, turns[0])
        window.insert({slot: item for slot, item in entering.items() if slot not in window.items}, self._place())
        return self._keep_what_fits(list(entering)) if entering else rendered

    def _repeats(self, offers: list[Offer]) -> set[int]:
        """The offers whose text the window has already. The same words on a later day are news."""
        items = map(self._window.items.__getitem__, self._window.in_place("data") if offers else ())
        if not (texts := {(squashed(item.candidate.text), label(item)) for item in items}):
            return set()
        return {offer.members[0] for offer in offers if (offer.text, label(offer.stored[offer.members[0]])) in texts}

    def _spent(self) -> dict[str, int]:
        """What each source with a cap has taken already."""
        window = self._window
        spent: dict[str, int] = dict.fromkeys(window.policy.packing.caps, 0)
        for slot, item in window.items.items() if spent else ():
            if item.candidate.source in spent and slot not in window.pins.slots:
                spent[item.candidate.source] += window.layout.cost(item) + _LABEL_TOKENS
        return spent

    def _keep_what_fits(self, entered: list[int]) -> Rendered:
        """Remove the weakest new data until the window fits. It was counted alone, and joining it can add tokens."""
        window = self._window
        weakest_last = sorted(entered, key=lambda slot: -window.items[slot].score)
        while (rendered := window.render()).tokens > window.limit and weakest_last:
            window.remove([weakest_last.pop()], Reason.OVER_BUDGET)
            window.remove_incomplete()
        return rendered

    def _contenders(self) -> dict[int, float]:
        """Return the slots that may enter now, with their probabilities.

        After a new question, anything may. Otherwise a candidate must be new, replace one that left, or score highly
        after a new turn.
        """
        window, floor = self._window, self._window.rules.recall_floor
        if window.previous is None and not window.items:
            return window.need.of
        # What has just been withdrawn, or removed to make room, does not come back in the same step.
        just_left = window.shown if window.previous else ()
        return {
            slot: chance
            for slot, chance in window.need.of.items()
            if slot not in window.items
            if slot in self._heirs or slot not in just_left
            if self._is_new_question
            or slot in self._heirs
            or slot in window.need.standing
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
