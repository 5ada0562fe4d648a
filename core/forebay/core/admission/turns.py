"""Puts the present into the window: the pins and the task's new turns."""

from dataclasses import replace
from itertools import takewhile

import numpy as np

from forebay.core.admission.packing import Packer
from forebay.core.admission.pins import Pins
from forebay.core.admission.threads import by_position
from forebay.core.admission.window import ContextWindow
from forebay.core.edits import common_prefix
from forebay.core.formats import native_value, without_thinking
from forebay.core.index import LEADING, TOOL, TURN
from forebay.core.layouts.base import Placed, Rendered
from forebay.schemas.codes import BreakCause, Reason
from forebay.schemas.continuity import Manifest


def pack_pins(window: ContextWindow, slots: set[int], limit: int, or_shortest: bool = False) -> dict[int, Placed]:
    """These pins in the richest forms that fit, in the layout's order.

    If no forms fit, it raises Refused, or with `or_shortest` gives the shortest.
    """
    view = window.view
    packer = Packer(view, window.forms, window.layout, window.policy.packing, window.request.ceiling, limit)
    packed = packer.pack(Pins(slots, window.pins.explicit), [], or_shortest)
    by_id = {view.ids[slot]: slot for slot in slots}
    order = {by_id[item.candidate.id]: item for item in packed.rendered.order}
    return {
        slot: replace(item, place="tool" if view.flags[slot] & TOOL else "pin", step=window.step, score=1.0)
        for slot, item in order.items()
    }


def add_pins(window: ContextWindow) -> None:
    """Append the pins that the window lacks. A new instruction or tool is noted as a cause of a break."""
    view = window.view
    missing = window.pins.slots - {slot for slot in window.pins.slots if slot in window.items or window.is_turn[slot]}
    for slot in window.pins.explicit & window.touched:
        if slot in window.items and window.items[slot].form not in {form.form for form in window.forms.allowed(slot)}:
            window.put(slot, window.placed(slot, window.items[slot].place))
            window.causes.add(BreakCause.INSTRUCTIONS)
    if missing:
        with window.without_recall_tool():  # It is no pin, so it must not be the reason that they do not fit.
            window.insert(pack_pins(window, missing, window.limit), None)
        window.causes.update(
            BreakCause.TOOLS if view.flags[slot] & TOOL else BreakCause.INSTRUCTIONS
            for slot in missing
            if window.previous and view.flags[slot] & (TOOL | LEADING)
        )


def has_lost_its_present(window: ContextWindow) -> bool:
    """Whether the transcript went back to a turn that had been shortened or removed.

    It has too if the user rewrote their latest turn, and earlier ones had gone, perhaps to make room for it.
    """
    asked = window.question_turn if BreakCause.REPLACED in window.causes else None
    is_rewritten = asked is not None and asked in window.shown and window.is_new(asked)
    if is_rewritten and any(window.is_users(s) and s not in window.items and s != asked for s in window.turns):
        return True
    if BreakCause.WITHDRAWN not in window.causes:
        return False
    old = (slot for slot in window.present if slot in window.items or not window.is_new(slot))
    return any(slot not in window.items or window.items[slot].form != "full" for slot in old)


def append_turns(window: ContextWindow) -> list[int]:
    """Append the turns that the reader has not had, each with all that must come along. Gives those turns."""
    view, added = window.view, list[int]()
    for slot in _unseen(window):
        if slot in window.items and window.items[slot].place == "turn":
            continue
        unit = window.units.gather(slot, most=window.request.ceiling + 1)
        if isinstance(unit, Reason) and slot not in window.pins.slots:
            window.misses[slot] = Reason.CONFLICT_LOST if window.claims.has_lost(slot) else unit
            continue
        # A member that is itself a new turn is left for the outer loop, which adds it in order.
        for member in [*([] if isinstance(unit, Reason) else unit[1:]), slot]:
            is_turn = bool(view.flags[member] & TURN) and view.is_current(member)
            if member == slot or (member not in window.items and not (is_turn and window.is_new(member))):
                window.remove([member])
                window.put(member, window.placed(member, "turn" if is_turn else "data"))
                added += [member] if is_turn else []
    window.remove_incomplete()
    _restore_positions(window)
    return [slot for slot in added if slot in window.items]


def _unseen(window: ContextWindow) -> list[int]:
    if (previous := window.previous) is None:
        return window.turns
    index, turns = window.view.index, window.turn_slots
    offsets = index.column("offset")[turns]
    is_unseen = (offsets >= previous.position) | (offsets < 0) | (index.column("valid_from")[turns] > previous.at)
    # A transcript that was shortened may have grown again.
    is_unseen[len(turns) - sum(1 for _ in takewhile(previous.last_removed.__ne__, window.trailing_turns())) :] = True
    for slot in window.pins.slots | window.present:
        if window.is_turn[slot] and (slot not in window.items or window.items[slot].place != "turn"):
            is_unseen |= turns == slot
    return list(turns[is_unseen].tolist())


def _restore_positions(window: ContextWindow) -> None:
    """Move a turn that arrived late, or was edited, to its own position in its thread."""
    shown = window.in_place("turn")
    if (
        shown != window.turns
        and (ordered := by_position(window.view.index, np.array(shown, np.intp)).tolist()) != shown
    ):
        swaps = dict(zip(shown, ordered, strict=True))
        window.reorder([swaps.get(slot, slot) for slot in window.items])


def drop_unbound_thinking(window: ContextWindow, previous: Manifest | None, rendered: Rendered) -> bool:
    """Drop the signed thinking that follows a change in the prefix, and return whether there was any.

    The newest Claude models bind it to all that came before it, and refuse it once that has changed.
    """
    if not (window.provider_rules and window.provider_rules.binds_thinking):
        return False
    after = rendered.segments[_first_change(window, previous, rendered) :]
    slots = (window.view.index.slots[item.candidate.id] for segment in after for item in segment.items)
    signed = [slot for slot in slots if window.items[slot].keeps_thinking and _has_thinking(window, slot)]
    for slot in signed:
        window.put(slot, replace(window.items[slot], keeps_thinking=False))
    return bool(signed)


def _first_change(window: ContextWindow, previous: Manifest | None, rendered: Rendered) -> int:
    """The first segment after the place where the request differs from the one that the model answered.

    That is the last bundle with the new turns as they came or, with no last bundle, the transcript itself.
    """
    view, segments = window.view, rendered.segments
    at = common_prefix(previous.segments, rendered.counts) if previous else 0
    if previous is None:
        is_intact = not window.layout_options.offers_recall and window.brought_tools.issuperset(window.in_place("tool"))
        is_intact = is_intact and all(slot in window.items for slot in window.tools if slot in window.brought_tools)
    else:
        is_intact = at == len(previous.segments)
    new = _new_turns(window, previous) if is_intact else []
    awaited = (view.ids[slot] for slot in new)
    while is_intact and at < len(segments):
        items = [item for item in segments[at].items if previous or item.place not in ("tool", "pin")]
        is_intact = all(item.form == "full" and item.candidate.id == next(awaited, None) for item in items)
        at += 1  # A change within an answer, such as to its call's arguments, comes after its own thinking.
    return at


def _new_turns(window: ContextWindow, previous: Manifest | None) -> list[int]:
    if previous is None or window.previous is None:
        seen = {shown.id for shown in previous.items} if previous else ()
        return [slot for slot in window.turns if window.view.ids[slot] not in seen]
    offsets = window.view.index.column("offset")[window.turn_slots]
    stored_since = window.turn_slots[(offsets >= previous.position) | (offsets < 0)]
    return [slot for slot in stored_since.tolist() if slot not in window.shown]


def _has_thinking(window: ContextWindow, slot: int) -> bool:
    candidate = window.view.candidate(slot)
    if candidate.native is None or not isinstance(candidate.native.value.get("content"), list):
        return False
    return without_thinking(value := native_value(candidate)) is not value
