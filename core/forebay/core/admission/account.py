"""Builds the bundle's account of what entered, and of why each other visible candidate did not."""

from collections import Counter
from collections.abc import Container, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forebay.core.admission.scoring import best_first
from forebay.core.admission.view import View
from forebay.core.index import TURN
from forebay.core.layouts.base import Placed
from forebay.core.row import digest
from forebay.schemas.bundle import Bundle, Problem
from forebay.schemas.codec import encode_bundle
from forebay.schemas.codes import Reason

_UNHASHED = ("position", "shared_positions", "watch", "edit")
_NO_CONTENT = {"items": (), **dict.fromkeys(("text", "system", "messages", "tools", "origins"))}


def seal(content: str = "", **fields: Any) -> Bundle:
    """Make a bundle with its hash. The hash leaves out the ledger position, which hidden rows also move.

    `content` is a digest that stands for the items and the output, so that an edit has the hash of its whole bundle.
    """
    bundle = Bundle(**fields)
    encoded = encode_bundle(bundle.model_copy(update=_NO_CONTENT) if content else bundle, without=_UNHASHED)
    return bundle.model_copy(update={"hash": digest(encoded + content.encode())})


def error_bundle(space: str, request: str, problem: Problem, **fields: Any) -> Bundle:
    return seal(space=space, request=request, status="error", error=problem, **fields)


def item_of(placed: Placed) -> dict[str, Any]:
    """An Item's fields. The bundle makes all its parts in one pass, which is quicker than one each."""
    candidate = placed.candidate
    return {
        "id": candidate.id,
        "source": candidate.source,
        "form": placed.form,
        "status": placed.status,
        "tokens": placed.tokens,
        "section": placed.section,
        "version": candidate.version,
        "pinned": placed.pinned,
        "conflict": placed.conflict,
        "score": placed.score,
    }


def replaced_by(view: View, admitted: Container[int], items: Iterable[Placed]) -> list[int]:
    """List the slots that were left out and whose successor entered. They are reported as superseded."""
    named = (view.find(id) for item in items for id in item.candidate.supersedes)
    left_out = (slot for slot in named if slot is not None and slot not in admitted)
    return [slot for slot in left_out if not view.invalid[slot] and view.successor(slot) is not None]


def reason_for(view: View, misses: dict[int, Reason], slot: int) -> Reason:
    if reason := view.fault(slot) or misses.get(slot):
        return reason
    return Reason.OVER_BUDGET if view.flags[slot] & TURN and slot in view.state_slots else Reason.IRRELEVANT


def list_misses(
    view: View, admitted: dict[int, Placed], misses: dict[int, Reason], need: dict[int, float], most: int
) -> tuple[list[dict[str, Any]], dict[Reason, int]]:
    """List the nearest misses and up to as many invalid candidates, and count the rest by reason."""
    need = dict.fromkeys(misses, 0.0) | need
    scored = {slot for slot in need if slot not in admitted}
    left_out = view.visible.copy()
    left_out[np.fromiter(admitted, np.intp, len(admitted))] = False
    # A turn that is not shown had no room. A long task has many, so they are counted without being named.
    turns = view.state_slots[left_out[view.state_slots] & (view.flags[view.state_slots] & TURN != 0)]
    turns = turns[~np.isin(turns, list(misses))] if misses and len(turns) else turns
    # Only those that can be among the best are sorted by id, which is slow.
    least = min(sorted(map(need.__getitem__, scored), reverse=True)[:most], default=0.0)
    listed = best_first([slot for slot in scored if need[slot] >= least], need, view.ids)[:most]
    listed += [slot for slot in turns[: -most - 1 : -1].tolist() if slot not in listed][: most - len(listed)]
    counts = Counter(view.fault_counts())
    if counts:
        invalid = best_first([slot for slot in scored.difference(listed) if view.invalid[slot]], need, view.ids)[:most]
        listed += invalid + _draw(view, view.invalid, list(scored), most - len(invalid))
    listed += _draw(view, left_out, listed, most - len(listed))

    counts.update(misses.values())
    counts[Reason.OVER_BUDGET] += len(turns)
    counts[Reason.IRRELEVANT] += int(np.count_nonzero(left_out)) - counts.total()
    reasons = [reason_for(view, misses, slot) for slot in listed]
    dropped = [
        {"id": view.ids[slot], "source": view.index.source(slot), "reason": reason, "score": need.get(slot, 0.0)}
        for slot, reason in zip(listed, reasons, strict=True)
    ]
    counts.subtract(reasons)
    return dropped, {reason: counts[reason] for reason in Reason if counts[reason]}


def _draw(view: View, mask: NDArray[np.bool_], taken: list[int], count: int) -> list[int]:
    """Pick some rows that have no score. They are chosen by a hash of the id, so that the choice is repeatable."""
    if count <= 0:
        return []
    left = mask.copy()
    left[taken] = False
    slots = np.flatnonzero(left)
    if len(slots) > count:
        slots = slots[np.argpartition(view.index.relevance.tie_breaks[slots], count)[:count]]
    return sorted(slots.tolist(), key=view.ids.__getitem__)
