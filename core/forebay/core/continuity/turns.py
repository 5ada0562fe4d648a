"""Puts the pins and the task's new turns into the window."""

from dataclasses import replace

import numpy as np

from forebay.core.admission.packing import Packer
from forebay.core.admission.pins import Pins
from forebay.core.admission.threads import by_position
from forebay.core.continuity.window import ContextWindow
from forebay.core.index import LEADING, TOOL, TURN
from forebay.core.layouts.base import Placed
from forebay.schemas.codes import BreakCause, Reason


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
    missing = window.pins.slots - window.items.keys() - set(window.turns)
    for slot in window.pins.explicit & window.items.keys():
        if window.items[slot].form not in {form.form for form in window.forms.allowed(slot)}:
            window.items[slot] = window.placed(slot, window.items[slot].place)
            window.causes.add(BreakCause.INSTRUCTIONS)
    if missing:
        # The recall tool is no pin, so it must not be the reason that they do not fit.
        offers_recall, window.layout_options.offers_recall = window.layout_options.offers_recall, False
        window.insert(pack_pins(window, missing, window.limit), None)
        window.layout_options.offers_recall = offers_recall
        window.causes.update(
            BreakCause.TOOLS if view.flags[slot] & TOOL else BreakCause.INSTRUCTIONS
            for slot in missing
            if window.previous and view.flags[slot] & (TOOL | LEADING)
        )


def has_lost_its_present(window: ContextWindow) -> bool:
    """Whether the transcript went back to a turn that had been shortened or removed."""
    old = (slot for slot in window.present if slot in window.items or not window.is_new(slot))
    is_gone = any(slot not in window.items or window.items[slot].form != "full" for slot in old)
    return is_gone and BreakCause.WITHDRAWN in window.causes


def append_turns(window: ContextWindow) -> list[int]:
    """Append the turns that the reader has not had, each with all that must come along. Gives those turns."""
    view, shown = window.view, window.in_place("turn")
    added: list[int] = []
    for slot in _unseen(window, shown):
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
                window.items.pop(member, None)
                window.items[member] = window.placed(member, "turn" if is_turn else "data")
                added += [member] if is_turn else []
    window.remove_incomplete()
    _restore_positions(window)
    return [slot for slot in added if slot in window.items]


def _unseen(window: ContextWindow, shown: list[int]) -> list[int]:
    if (previous := window.previous) is None or not shown:
        return window.turns
    index, turns = window.view.index, np.array(window.turns, np.intp)
    offsets = index.column("offset")[turns]
    is_unseen = (offsets >= previous.position) | (offsets < 0) | (index.column("valid_from")[turns] > previous.at)
    is_unseen |= np.isin(turns, [*window.pins.slots, *window.newest_exchange])
    # A transcript that was shortened may have grown again.
    is_unseen[np.flatnonzero(np.isin(turns, shown)).max(initial=-1) + 1 :] = True
    return list(turns[is_unseen].tolist())


def _restore_positions(window: ContextWindow) -> None:
    """Move a turn that arrived late, or was edited, to its own position in its thread."""
    shown = window.in_place("turn")
    if (ordered := by_position(window.view.index, np.array(shown, np.intp))) != shown:
        swaps = dict(zip(shown, ordered, strict=True))
        window.items = {(moved := swaps.get(slot, slot)): window.items[moved] for slot in window.items}
