"""Makes room in a full window: once, and for many steps to come.

The order of the passes in `compact` is the order in which things go. What the user said goes last.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import takewhile

from forebay.core.admission.packing import too_many_pins
from forebay.core.continuity.toolset import Toolset
from forebay.core.continuity.turns import pack_pins
from forebay.core.continuity.window import Window
from forebay.core.index import OBSERVATION
from forebay.core.layouts.base import Placed
from forebay.core.messages import Sealed, read_native
from forebay.schemas.codes import Reason

# The share of what compaction keeps that goes to the latest turns, whole.
_RECENT = 0.6
# What an old result keeps at first: the lines that bear on the present work.
_OUTLINE_TOKENS = 120
_REMINDERS_KEPT = 3
_LEAST_TURN_TOKENS = 32


class Compactor:
    def __init__(self, window: Window, toolset: Toolset) -> None:
        self._window, self._toolset, self._view = window, toolset, window.view
        self.present = window.present
        self._size = 0

    def shorten_new_results(self, tokens: int, reserve: int) -> None:
        """A result that would crowd out the rest is shortened as it enters. That breaks no prefix."""
        window = self._window
        new = [
            slot for slot in window.newest_exchange if slot in window.items and window.items[slot].step == window.step
        ]
        room = window.limit - reserve - window.cost(self._standing())
        free = window.limit - reserve - tokens + window.cost(new)
        self._share_out(new, max(int(room * window.rules.result_share), int(free * 0.75)))

    def compact(self, reserve: int, is_new_question: bool) -> None:
        """Leave `reserve` tokens free at the least. Raises Refused if the pins and the present cannot fit."""
        window = self._window
        self._toolset.narrow()
        self._size = window.render().tokens
        standing = window.cost(self._standing()) + self._size - window.cost(window.items)
        room = window.limit - standing - reserve
        low_water = 1.0 if window.request.continuity == "off" else window.rules.low_water
        kept = max(room * low_water, window.cost(self.present - window.pins.slots) + room * low_water / 2)
        low, high = (standing + min(int(mark), room) for mark in (kept, max(kept, room * (1 + low_water) / 2)))
        recent = self._recent(int((low - standing - window.cost(self.present)) * _RECENT))
        old = [slot for slot in self._optional("turn") if slot not in recent]
        asked_about = window.asked_about([slot for slot in old if not window.is_users(slot)]) if is_new_question else {}
        old = sorted(old, key=lambda slot: slot in asked_about)
        data = sorted(self._optional("data", "pin"), key=lambda slot: window.need.of.get(slot, 0.0))
        floor, words = window.policy.relevance.floor, self._users_words()

        def is_brief(slot: int) -> bool:
            return self._view.candidate(slot).group is None and window.cost([slot]) < room / 4

        self._until(low, [slot for slot in data if window.need.of.get(slot, 0.0) < floor], self._remove)
        self._until(low, filter(self._is_result, old), self._outline)
        self._until(low, filter(self._is_answer, old), self._clear)
        self._until(low, (slot for slot in old if self._is_result(slot) and slot not in asked_about), self._clear)
        self._until(low, [slot for slot in old if slot not in words], self._remove)
        self._until(high, data, self._remove)
        self._until(high, [slot for slot in recent if slot not in words and not is_brief(slot)], self._clear)
        self._until(high, self._last_to_go(), self._remove)
        self._squeeze(window.limit - reserve)

    def hold_caps(self) -> bool:
        """Remove the oldest turns of a source that is over its cap. Tells whether any went."""
        window, count = self._window, len(self._window.items)
        for source, share in window.policy.packing.caps.items():
            turns = [slot for slot in self._optional("turn", "data") if self._view.index.source(slot) == source]
            if window.cost(turns) > (cap := share * window.request.ceiling):
                for slot in takewhile(lambda _: window.cost(turns) > cap * window.rules.low_water, turns):  # noqa: B023
                    self._remove(slot, Reason.SOURCE_CAP)
        window.remove_incomplete()
        return len(window.items) < count

    def _squeeze(self, wanted: int) -> None:
        """The passes work on estimates. This goes on until the exact count fits."""
        window = self._window
        window.remove_incomplete()
        steps: list[Callable[[int], object]] = [
            lambda over: self._until(
                self._size - over, [*self._optional("data", "pin"), *self._last_to_go()], self._remove
            ),
            lambda over: self._shorten_present(window.newest_exchange, over, least=window.limit // 8),
            lambda over: self._until(self._size - over, self._optional("tool")[::-1], self._remove),
            self._shorten_pins,
            lambda over: self._shorten_present(window.newest_exchange, over, least=0),
            self._withhold_recall,
            lambda over: self._shorten_present(self.present, over, least=_LEAST_TURN_TOKENS),
        ]
        for number, step in enumerate(steps):
            # Only what is optional makes way for the reserve.
            limit, last = window.limit if number else wanted, None
            while (size := window.render().tokens) > limit and size != last:
                self._size = last = size
                step(size - limit + 2)
                window.remove_incomplete()
            if size <= limit:
                return
        raise too_many_pins(size, window.request.ceiling, window.limit)

    def _shorten_present(self, slots: Iterable[int], over: int, least: int) -> None:
        shown = [slot for slot in slots if slot in self._window.items]
        self._share_out(shown, max(self._window.cost(shown) - over, least))

    def _shorten_pins(self, over: int) -> None:
        window = self._window
        if pins := {slot for slot in window.pins.slots if window.items[slot].place != "turn"}:
            size = window.layout.render([window.items[slot] for slot in pins]).tokens
            shorter = pack_pins(window, pins, size - over, or_shortest=True)
            window.items.update({slot: replace(item, step=window.items[slot].step) for slot, item in shorter.items()})

    def _withhold_recall(self, _: int) -> None:
        self._window.setting.offers_recall = False

    def _share_out(self, slots: list[int], room: int) -> None:
        """Shorten the largest of these until they fit the room together. The small ones stay whole."""
        window = self._window
        for left, slot in zip(
            range(len(slots), 0, -1), sorted(slots, key=lambda slot: window.cost([slot])), strict=True
        ):
            if window.cost([slot]) > (share := room // left):
                self._shorten(slot, lambda slot, item: window.turn_forms.within(slot, item, share, window.focus), share)
            room -= window.cost([slot])

    def _until(self, mark: int, slots: Iterable[int], act: Callable[[int], None]) -> None:
        for slot in slots:
            if self._size <= mark:
                return
            if slot in self._window.items:
                act(slot)

    def _remove(self, slot: int, reason: Reason = Reason.OVER_BUDGET) -> None:
        window, group = self._window, self._view.candidate(slot).group
        slots = [mate for mate in ([slot] if group is None else self._view.group(group)) if mate in window.items]
        self._size -= window.cost(slots)
        window.cleared += [self._view.ids[mate] for mate in slots]
        window.remove(slots, reason)

    def _outline(self, slot: int) -> None:
        window = self._window
        if window.cost([slot]) > 2 * _OUTLINE_TOKENS:
            self._shorten(
                slot,
                lambda slot, item: window.turn_forms.within(slot, item, _OUTLINE_TOKENS, window.focus),
                _OUTLINE_TOKENS,
            )

    def _clear(self, slot: int) -> None:
        self._shorten(slot, self._window.turn_forms.cleared, 0)

    def _shorten(self, slot: int, cut: Callable[[int, Placed], Placed], share: int) -> None:
        """A producer's own shorter form is preferred to a cut, and its `min_form` may forbid one."""
        window, item = self._window, self._window.items[slot]
        own = [
            replace(item, form=f.form, text=f.text, tokens=f.tokens, spans=None) for f in window.forms.stored(slot)[1:]
        ]
        fitting = [form for form in own if window.layout.cost(form) <= share]
        may_cut = item.place == "turn" and window.forms.may_cut(slot)
        short = (
            fitting[0] if fitting else cut(slot, item) if may_cut and (share or not own) else own[-1] if own else item
        )
        if (saved := window.layout.cost(item) - window.layout.cost(short)) > 0:
            self._size -= saved
            window.items[slot] = short
            window.cleared.append(item.candidate.id)

    def _standing(self) -> list[int]:
        window = self._window
        return [slot for slot, item in window.items.items() if item.place == "tool" or slot in window.pins.slots]

    def _optional(self, *places: str) -> list[int]:
        kept = self.present | self._window.pins.slots
        return [slot for slot, item in self._window.items.items() if item.place in places and slot not in kept]

    def _recent(self, room: int) -> list[int]:
        """The latest turns that fit the room whole, oldest first. The last answer always counts as recent."""
        recent: list[int] = []
        for slot in reversed(self._optional("turn")):
            cost = self._window.cost([slot])
            if cost > room and self._is_result(slot) and cost > _OUTLINE_TOKENS:
                continue  # One large result must not take the place of many small turns.
            if (room := room - cost) < 0 and (recent or self._view.candidate(slot).group):
                break
            recent.append(slot)
        return recent[::-1]

    def _users_words(self) -> set[int]:
        """With them stand the latest system messages among the turns, and a provider's summary of what went before."""
        turns = self._optional("turn")
        reminders = [slot for slot in turns if self._view.candidate(slot).kind == "instruction"]
        distinct = {self._view.candidate(slot).text: slot for slot in reminders}
        kept = sorted(distinct.values(), key=reminders.index)[-_REMINDERS_KEPT:]
        return {*kept, *filter(self._window.is_users, turns), *filter(self._is_summary, turns)}

    def _last_to_go(self) -> list[int]:
        """What is left of the turns. The first thing that the user said, which is often the task, outlasts the rest."""
        turns, words = self._optional("turn"), self._users_words()
        last_answer = [slot for slot in turns[-2:] if slot not in words and self._view.candidate(slot).group is None]
        users = [slot for slot in turns if slot in words]
        return [
            *(slot for slot in turns if slot not in words and slot not in last_answer),
            *users[1:],
            *last_answer,
            *users[:1],
        ]

    def _is_result(self, slot: int) -> bool:
        return bool(self._view.flags[slot] & OBSERVATION)

    def _is_answer(self, slot: int) -> bool:
        """Only an answer with calls is worth shortening: the calls stay readable, and their arguments are the bulk."""
        return not self._is_result(slot) and self._view.candidate(slot).group is not None and not self._is_summary(slot)

    def _is_summary(self, slot: int) -> bool:
        candidate = self._view.candidate(slot)
        message = read_native(candidate) if "compaction" in candidate.text[:200] else None
        return message is not None and any(
            isinstance(part, Sealed) and part.raw.get("type") == "compaction" for part in message.parts
        )
