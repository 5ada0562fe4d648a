"""Compacts a full window, freeing enough room that it need not be done again for many steps.

The passes in `compact` remove the least useful things first. What the user said is removed last, but for
what governs the agent, which goes only if the request cannot be sent with it.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property, partial
from itertools import takewhile

from forebay.core.admission.packing import too_many_pins
from forebay.core.admission.tools import Toolset
from forebay.core.admission.trimming import Trimmer, after_cleared_part, has_cache_lapsed
from forebay.core.admission.turns import pack_pins
from forebay.core.admission.usefulness import WORTH_ITS_ROOM, Plan, Usefulness
from forebay.core.admission.window import ContextWindow
from forebay.core.formats import Message, Text, governing, read_native
from forebay.core.index import OBSERVATION
from forebay.core.layouts.base import Rendered
from forebay.schemas.codes import BreakCause, Reason

# The share of the room that is kept for the latest calls.
_TRAIL = 0.05
# Old turns that are worth their room may stay up to this share of the high-water mark, or have this share of the room.
_USEFUL_SHARE, _LEAST_USEFUL_SHARE = 0.8, 0.2
# A small window would be full again after one large result, so there the first share falls as far as this one.
_LARGE_RESULT_TOKENS, _USEFUL_SHARE_IF_SMALL = 5200, 0.6
# The part that was compacted before stays in the cache, unless compacting it again would free this share of it.
_WORTH_REWRITING = 0.5
# The search for a plan that fits spans this factor in worth, and halves it so many times.
_WORTH_RANGE, _HALVINGS = 1000, 9
_USERS_SHARE = 0.5
_LATEST_TURNS = 2
# Past this share of the room, the oldest results that govern the agent are treated like any other.
_GOVERNING_SHARE = 0.7
# A turn of the user's with more than this share of the window is a paste.
_PASTE_SHARE, _LEAST_PASTE_TOKENS = 0.25, 250
# In a smaller window the recall tool would take too much room to be offered before it is needed.
_LEAST_FOR_EARLY_RECALL = 1000
# What text may take of a request's bytes: so many for each token, up to this share.
_BYTES_A_TOKEN, _TEXT_SHARE = 6, 0.25
_SIGN_TOKENS = 16
_LEAST_TURN_TOKENS = 32
# The most of the window that a compaction frees for data that is about to be recalled.
_MOST_RESERVE = 0.25


def make_room(window: ContextWindow, toolset: Toolset, new_turns: list[int], wanted: int) -> Rendered:
    """Make the window fit, with room for `wanted` tokens of new data if that is worth a break."""
    compactor, reserve = Compactor(window, toolset), min(wanted, int(window.limit * _MOST_RESERVE))
    split = [
        slot for slot in window.touched if (native := window.items[slot].candidate.native) and native.continuations
    ]
    for slot in window.view.oldest_first(split):
        if (item := window.items[slot]).place == "turn" and item.form == "full":
            window.put(slot, window.turn_forms.within(slot, item, window.limit * 3 // 4, window.focus))
            window.cleared.append(item.candidate.id)
    if compactor.hold_caps():
        window.causes.add(BreakCause.OVERFLOW)
    if _shed_media(window):
        window.causes.add(BreakCause.OVERFLOW)
    _offer_recall(window, is_about_to_cut=False)
    rendered = window.render()
    if rendered.tokens > window.limit:
        _offer_recall(window, is_about_to_cut=True)
        compactor.shorten_new_results(window.render().tokens, reserve)
        rendered = window.render()
    if rendered.tokens + reserve <= window.limit or (rendered.tokens <= window.limit and not _is_worth_it(window)):
        return rendered
    window.causes.add(BreakCause.OVERFLOW)
    _offer_recall(window, is_about_to_cut=True)
    compactor.compact(reserve, window.previous is None or any(map(window.is_users, new_turns)))
    window.was_compacted = True
    return window.render()


def _shed_media(window: ContextWindow) -> bool:
    """If new images or files take the request past its provider's size in bytes, drop the oldest, down to half."""

    def size(slot: int) -> int:
        item = window.items[slot]
        return (item.candidate.native.media_bytes or 0) if item.candidate.native and item.keeps_media else 0

    if window.provider_rules is None or not any(map(size, window.touched)):
        return False
    most = window.provider_rules.most_bytes
    room = most - min(window.limit * _BYTES_A_TOKEN, most * _TEXT_SHARE)
    holders = sorted(filter(size, window.in_place("turn")), key=lambda slot: window.items[slot].step == window.step)
    if (total := sum(map(size, holders))) <= room:
        return False
    for slot in holders:
        item = window.items[slot]
        if total > (room if slot in window.present else room / 2):
            total -= size(slot)
            spans = ((0, len(item.candidate.text)),) if item.spans is None else item.spans
            window.put(slot, window.turn_forms.cut(slot, replace(item, keeps_media=False), spans))
            window.cleared.append(item.candidate.id)
    return True


def _is_worth_it(window: ContextWindow) -> bool:
    """Whether there are enough old turns and old data to justify a compaction that makes room for new data."""
    old = [slot for slot in (*window.in_place("data"), *window.in_place("turn")[:-2]) if slot not in window.pins.slots]
    return window.cost(old) > window.limit * _MOST_RESERVE


def _offer_recall(window: ContextWindow, is_about_to_cut: bool) -> None:
    """Offer the recall tool from the first step on, since a change of tools would later rewrite the whole cache.

    A chat that has no tools gets it only from the first step at which anything is left out.
    """
    if not window.request.offer_recall or window.request.format == "text" or window.layout_options.offers_recall:
        return
    was_offered = window.previous is not None and window.previous.offers_recall
    lacks_some = is_about_to_cut or window.cleared or len(window.in_place("turn")) < len(window.turns)
    lacks_some = lacks_some or len(window.in_place("tool")) < len(window.tools)
    # Codex brings its tools as an item among its instructions.
    pins = (window.view.candidate(slot).native for slot in window.pins.slots)
    has_tools = window.tools or any(native and "tools" in native.value for native in pins)
    is_early = has_tools and window.request.ceiling >= _LEAST_FOR_EARLY_RECALL
    window.layout_options.offers_recall = bool(was_offered or is_early or lacks_some)
    if window.layout_options.offers_recall and not was_offered:
        window.causes.add(BreakCause.TOOLS)


def governing_turns(window: ContextWindow) -> list[int]:
    """The turns that govern the agent, oldest first."""
    turns = window.in_place("turn")
    messages = [
        read_native(each) or Message("system" if each.kind == "instruction" else "user", (Text(each.text),))
        for each in map(window.view.candidate, turns)
    ]
    return [turns[at] for at in sorted(governing(messages, window.rules.protect))]


class Compactor:
    def __init__(self, window: ContextWindow, toolset: Toolset) -> None:
        self._window, self._toolset, self._view = window, toolset, window.view
        self.present = window.present
        self._trim = Trimmer(window)

    @cached_property
    def governing(self) -> list[int]:
        window, slots = self._window, governing_turns(self._window)
        fixed = [*window.in_place("tool"), *window.pins.slots]
        over = window.cost(slots) - (window.limit - window.cost(fixed)) * _GOVERNING_SHARE
        for slot in list(filter(self._is_result, slots)):
            if over > 0:
                over -= window.cost([slot])
                slots.remove(slot)
        return slots

    def shorten_new_results(self, tokens: int, reserve: int) -> None:
        """Shorten new results that would crowd out the rest. They are new, so the cached prefix survives."""
        window = self._window
        shown = (slot for slot in window.newest_exchange if slot in window.items and slot not in self.governing)
        new = [slot for slot in shown if window.items[slot].step == window.step]
        room = window.limit - reserve - window.cost(self._standing()) - (tokens - window.cost(window.items))
        asked = window.present - window.pins.slots - set(window.newest_exchange)
        free = window.limit - reserve - tokens + window.cost(new)
        share = min(
            room * window.rules.result_share, room * (1 - _TRAIL) - self._users_claim(room) - window.cost(asked)
        )
        self._trim.share_out(new, int(max(share, room * _TRAIL * 4, free * 0.75, window.limit / 8)))

    def compact(self, reserve: int, is_new_question: bool) -> None:
        """Free at least `reserve` tokens. Raises Refused if the pins and the present cannot fit."""
        window, trim = self._window, self._trim
        self._toolset.narrow()
        trim.measure()
        turns, words, rules = self._optional("turn"), self._users_words(), window.rules
        # The marks are sizes of the whole window, and the room is what the pins and tools leave.
        standing = window.cost(self._standing()) + trim.size - window.cost(window.items)
        room, present = window.limit - standing - reserve, window.cost(self.present - set(self._standing()))
        # A request that leaves no manifest has no later step to keep room for.
        low_water = 1.0 if window.request.continuity == "off" else rules.low_water
        high = standing + int(
            max(room * max(rules.high_water, low_water), present + self._users_claim(room) + room * _TRAIL)
        )
        needed = standing + present + window.cost(words) + room * _LEAST_USEFUL_SHARE
        low = int(min(max(standing + room * low_water, needed), high, standing + room))
        least, most = (room * rules.high_water * share for share in (_USEFUL_SHARE_IF_SMALL, _USEFUL_SHARE))
        useful = min(max(standing + min(max(room - _LARGE_RESULT_TOKENS, least), most), low), high)
        data = [slot for slot in self._optional("data", "pin") if slot not in window.need.standing]
        data.sort(key=lambda slot: window.need.of.get(slot, 0.0))
        stale = [slot for slot in data if window.need.of.get(slot, 0.0) < window.policy.relevance.floor]

        trim.until(low, stale, trim.remove)
        if trim.size > low:
            old, spare = [slot for slot in turns if slot not in words], int(high - needed)
            trim.carry_out(self._plan(old, low, useful, high, spare, is_new_question))
        trim.until(high, data, trim.remove)
        trim.until(high, (slot for slot in turns if slot not in words and window.cost([slot]) > room / 4), trim.clear)
        last = self._last_to_go()
        trim.until(high, takewhile(lambda slot: slot not in words, last), trim.remove)
        self._shorten_pastes(words, trim.size - high, least=room // 8)
        trim.until(high, last, trim.remove)
        self._squeeze(window.limit - reserve)

    def _plan(self, old: list[int], low: int, useful: float, high: int, spare: int, is_new_question: bool) -> Plan:
        """Keep what is worth its room, but fill the window to `low` at least, and to `useful` at most.

        What was just read or is asked about stays whole within `spare` tokens, and may take the window up to `high`.
        """
        window, size, usefulness = self._window, self._trim.size, Usefulness(self._window, old)
        whole = self._fitting([*(window.asked_about(old) if is_new_question else ()), *usefulness.just_read()], spare)
        useful = max(useful, high - spare + window.cost(whole))
        whole.update(self._last_answer(old, set()))

        removable = set(self._removable("turn", but_for=whole))
        worth, left = WORTH_ITS_ROOM, size - usefulness.plan(WORTH_ITS_ROOM, whole, removable).saved
        if not low <= left <= useful:
            mark, worth = (low, worth) if left < low else (useful, worth * _WORTH_RANGE)
            for halving in range(1, _HALVINGS + 1):
                lower = worth / _WORTH_RANGE ** (0.5**halving)
                worth = lower if size - usefulness.plan(lower, whole, removable).saved <= mark else worth
        anew = usefulness.plan(worth, whole, removable)
        if not has_cache_lapsed(window) and (cached := window.in_place("turn")[: after_cleared_part(window)]):
            whole.update(cached)
            rest = usefulness.plan(worth, whole, set(self._removable("turn", but_for=whole)))
            if size - rest.saved <= high and anew.saved - rest.saved < window.cost(cached) * _WORTH_REWRITING:
                return rest
        return anew

    def _users_claim(self, room: int) -> float:
        """Return the tokens reserved for the user's earlier turns, which no tool result may take."""
        return min(self._window.cost(self._users_words()), room * _USERS_SHARE)

    def hold_caps(self) -> bool:
        """Remove the oldest items of each source that is over its cap, and return whether any were removed."""
        window, count = self._window, len(self._window.items)
        kept = self.present | window.pins.slots
        for source, share in window.policy.packing.caps.items():
            own = (slot for slot in window.in_place("turn") + window.in_place("data") if slot not in kept)
            turns = [slot for slot in own if self._view.index.source(slot) == source]
            if window.cost(turns) > (cap := share * window.request.ceiling):
                mark = self._trim.size - window.cost(turns) + int(cap * window.rules.low_water)
                oldest_first = [slot for slot in self._removable("turn", "data") if slot in turns]
                self._trim.until(mark, oldest_first, partial(self._trim.remove, reason=Reason.SOURCE_CAP))
        window.remove_incomplete()
        return len(window.items) < count

    def _squeeze(self, wanted: int) -> None:
        """Shrink the window until its exact count fits. The earlier passes worked only on estimates."""
        window = self._window
        window.remove_incomplete()
        trim, optional = self._trim, [*self._optional("data", "pin"), *self._last_to_go()]
        words = self._users_words() | set(window.need.standing)
        asked = self.present - set(window.newest_exchange)
        catalogued = [slot for slot in self._optional("tool") if slot not in window.brought_tools]
        steps: list[Callable[[int], object]] = [
            lambda over: trim.until(trim.size - over, (slot for slot in optional if slot not in words), trim.remove),
            lambda over: self._shorten_present(window.newest_exchange, over, least=window.limit // 4),
            lambda over: trim.until(trim.size - over, self._optional("turn"), self._clear_log),
            lambda over: self._shorten_pastes(words, over, least=0),
            lambda over: self._shorten_pastes(asked, over, least=window.limit // 2),
            lambda over: trim.until(trim.size - over, optional, trim.remove),
            lambda over: trim.until(trim.size - over, catalogued[::-1], trim.remove),
            lambda over: self._shorten_pastes(asked, over, least=window.limit // 4),
            lambda over: self._shorten_present(window.newest_exchange, over, least=window.limit // 8),
            lambda over: trim.until(trim.size - over, self._optional("tool")[::-1], trim.remove),
            self._drop_governing,
            self._shorten_pins,
            lambda over: self._shorten_present(window.newest_exchange, over, least=0),
            self._withhold_recall,
            lambda over: self._shorten_present(self.present, over, least=_LEAST_TURN_TOKENS),
        ]
        for number, step in enumerate(steps):
            # Only what is least needed makes way for the reserve.
            limit, last = window.limit if number else wanted, None
            while (size := trim.measure()) > limit and size != last:
                last = size
                step(size - limit + 2)
                window.remove_incomplete()
            if size <= limit:
                return
        raise too_many_pins(size, window.request.ceiling, window.limit)

    def _shorten_present(self, slots: Collection[int], over: int, least: int) -> None:
        self._trim.share_out(slots, max(self._window.cost(slots) - over, least))

    def _shorten_pastes(self, slots: Collection[int], over: int, least: int) -> None:
        """A paste is cut before it costs the user's other turns, and by enough that the next steps fit too."""
        window = self._window
        if over > 0:
            most = max(window.limit * _PASTE_SHARE, _LEAST_PASTE_TOKENS)
            pastes = [slot for slot in sorted(slots) if window.cost([slot]) > most]
            self._shorten_present(
                list(filter(window.is_users, pastes)), over + window.limit // 8, max(least, _LEAST_TURN_TOKENS)
            )

    def _clear_log(self, slot: int) -> None:
        """Clear what could not be removed, because it is part of an exchange that governs the agent."""
        if self._is_result(slot) or self._is_answer(slot):
            self._trim.clear(slot)

    def _drop_governing(self, over: int) -> None:
        window, trim = self._window, self._trim
        held = [
            slot for slot in self.governing if slot in window.items and slot not in self.present | window.pins.slots
        ]
        trim.until(trim.size - over, sorted(held, key=lambda slot: -window.cost([slot])), trim.remove)
        if lost := [window.view.ids[slot] for slot in held if slot not in window.items]:
            window.warnings.append(f"{lost[0]!r} governs the agent, and did not fit; raise the budget")

    def _shorten_pins(self, over: int) -> None:
        window = self._window
        if pins := {slot for slot in window.pins.slots if window.items[slot].place != "turn"}:
            size = window.layout.render([window.items[slot] for slot in pins]).tokens
            shorter = pack_pins(window, pins, size - over, or_shortest=True)
            for slot, item in shorter.items():
                window.put(slot, replace(item, step=window.items[slot].step))

    def _withhold_recall(self, _: int) -> None:
        self._window.layout_options.offers_recall = False

    def _standing(self) -> list[int]:
        window = self._window
        fixed = window.pins.slots.union(window.need.standing, self.governing)
        return [slot for slot, item in window.items.items() if item.place == "tool" or slot in fixed]

    def _optional(self, *places: str) -> list[int]:
        kept = self.present.union(self._window.pins.slots, self.governing)
        return [slot for slot, item in self._window.items.items() if item.place in places and slot not in kept]

    def _removable(self, *places: str, but_for: Collection[int] = ()) -> list[int]:
        """An item goes with its group, so one that shares a group with what governs the agent can only be cleared."""
        groups = {self._view.candidate(slot).group for slot in (*self.governing, *but_for)} - {None}
        return [slot for slot in self._optional(*places) if self._view.candidate(slot).group not in groups]

    def _fitting(self, slots: list[int], room: int) -> set[int]:
        """The first of these that fit the room."""
        chosen: set[int] = set()
        for slot in dict.fromkeys(slots):
            if (cost := self._window.cost([slot])) <= room:
                chosen.add(slot)
                room -= cost
        return chosen

    def _users_words(self) -> set[int]:
        """The user's turns, and the answers that are shorter than the sign that would stand in their place."""
        window, turns = self._window, self._optional("turn")
        answers = (slot for slot in turns if self._view.candidate(slot).group is None and not self._is_result(slot))
        return {*filter(window.is_users, turns), *(slot for slot in answers if window.cost([slot]) <= _SIGN_TOKENS)}

    def _last_to_go(self) -> list[int]:
        """Order the remaining turns for removal. The user's first turn often states the task, so it goes last."""
        turns, words = self._removable("turn"), self._users_words()
        last_answer = self._last_answer(turns, words)
        users = [slot for slot in turns if slot in words]
        first = [slot for slot in users if self._window.is_users(slot)][:1]
        return [
            *(slot for slot in turns if slot not in words and slot not in last_answer),
            *(slot for slot in users if slot not in first),
            *last_answer,
            *first,
        ]

    def _last_answer(self, turns: list[int], but_for: set[int]) -> list[int]:
        """Find the latest answer, without which the user's latest turn may make no sense."""
        latest = (slot for slot in turns[-_LATEST_TURNS:] if slot not in but_for)
        return [slot for slot in latest if self._view.candidate(slot).group is None][-1:]

    def _is_result(self, slot: int) -> bool:
        return bool(self._view.flags[slot] & OBSERVATION)

    def _is_answer(self, slot: int) -> bool:
        """Whether it is an answer with tool calls, whose arguments can be shortened and stay readable."""
        return not self._is_result(slot) and self._view.candidate(slot).group is not None
