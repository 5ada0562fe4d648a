"""Restores a window from the manifest of the last bundle, and writes the manifest of the next one."""

from dataclasses import replace
from typing import cast
from zlib import crc32

from forebay.core.admission.excerpt import with_cut_marks
from forebay.core.continuity.window import ContextWindow
from forebay.core.index import TURN
from forebay.core.layouts.base import Place, Placed, Rendered
from forebay.schemas.codes import BreakCause
from forebay.schemas.continuity import Manifest, Shown

# A budget that grows by less than this is not worth a cache miss.
_GROWTH_WORTH_A_BREAK = 1.25


def checksum(text: str) -> int:
    return crc32(text.encode())


def carry_over(window: ContextWindow, previous: Manifest | None) -> dict[int, float]:
    """Fill the window with what the reader has seen and may still see.

    Gives the rows that should take the place of what left, such as successors, with the score of what they replace.
    """
    if previous is None or (cause := _reason_to_restart(window, previous)):
        window.causes.update([cause] if previous and cause else [])
        return {}
    window.previous, view = previous, window.view
    heirs: dict[int, float] = {}
    for shown in previous.items:
        slot = view.find(shown.id)
        if slot is None or view.invalid[slot] or (window.claims.has_lost(slot) and slot not in window.pins.slots):
            window.causes.add(BreakCause.WITHDRAWN)
        elif view.is_historical(slot) and "h" not in shown.marks:
            window.causes.add(BreakCause.WITHDRAWN)
            if (successor := view.successor(slot)) is not None:
                heirs[successor] = shown.score
        elif item := _as_shown(window, slot, shown):
            window.items[slot] = item
        else:
            window.causes.add(BreakCause.REPLACED)
            heirs[slot] = shown.score
    if window.remove_incomplete():
        window.causes.add(BreakCause.WITHDRAWN)
    if previous.tokens > window.limit:
        window.causes.add(BreakCause.BUDGET)
    return heirs


def manifest_of(window: ContextWindow, rendered: Rendered, was_compacted: bool, recalls: int) -> Manifest:
    view, previous, request = window.view, window.previous, window.request
    known = {shown.id: shown for shown in previous.items} if previous else {}
    items = []
    for slot, item in window.items.items():
        id, offset = item.candidate.id, view.index.column("offset").item(slot)
        is_same_put = id in known and known[id].offset == offset >= 0
        text_sum = known[id].checksum if is_same_put else _checksum_of(item)
        items.append(
            Shown(
                id,
                offset,
                text_sum,
                item.form,
                item.step,
                item.place,
                item.spans,
                _marks(item),
                item.score,
                item.tokens,
            )
        )
    return Manifest.model_construct(
        step=window.step,
        position=view.index.position,
        shared_positions=dict(view.index.shared),
        at=view.at,
        budget=previous.budget if previous and not was_compacted else request.ceiling,
        policy=window.policy.stamp.hash,
        # What had to wait for the end of a paused turn is then weighed as for a new query.
        query=-1 if window.is_paused else checksum(request.query),
        recalls=recalls,
        offers_recall=window.layout_options.offers_recall,
        is_compacted=was_compacted or bool(previous and previous.is_compacted),
        tokens=rendered.tokens,
        items=tuple(items),
        segments=tuple((segment.digest, segment.tokens) for segment in rendered.segments),
    )


def _reason_to_restart(window: ContextWindow, previous: Manifest) -> BreakCause | None:
    if window.request.continuity == "restart":
        return BreakCause.RESTART
    if previous.policy != window.policy.stamp.hash:
        return BreakCause.POLICY
    has_grown = window.request.ceiling > previous.budget * _GROWTH_WORTH_A_BREAK
    return BreakCause.BUDGET if has_grown and _left_something_out(window, previous) else None


def _left_something_out(window: ContextWindow, previous: Manifest) -> bool:
    whole = {shown.id for shown in previous.items if shown.form == "full"}
    old = (
        slot
        for slot in (*window.turns, *window.tools)
        if window.view.index.row(slot).offset < window.position_for(slot, previous)
    )
    return len(whole) < len(previous.items) or any(window.view.ids[slot] not in whole for slot in old)


def _as_shown(window: ContextWindow, slot: int, shown: Shown) -> Placed | None:
    """Restore an item as the reader saw it. Changed data gives None, so that it is added again at the end."""
    view, forms = window.view, window.forms.allowed(slot)
    is_same_put = 0 <= shown.offset == view.index.column("offset").item(slot)
    is_same = is_same_put or _checksum_of(forms[0]) == shown.checksum
    is_same = is_same and (forms[0].conflict, forms[0].status == "historical") == (
        "c" in shown.marks,
        "h" in shown.marks,
    )
    place = cast(Place, shown.place)
    if place != "data" and (place == "turn") != bool(view.flags[slot] & TURN and view.is_current(slot)):
        return None
    item = next((form for form in forms if form.form == shown.form), forms[0])
    item = replace(item, place=place, step=shown.step, score=shown.score)
    if not is_same:
        window.causes.add(BreakCause.INSTRUCTIONS if place == "pin" else BreakCause.REPLACED)
        return None if place == "data" else replace(window.placed(slot, place, shown.score), step=shown.step)
    item.keeps_media, item.keeps_thinking = "m" not in shown.marks, "t" not in shown.marks
    item.lists_names = "n" in shown.marks
    if shown.spans is None:
        return item
    if place == "turn":
        return window.turn_forms.cut(slot, item, shown.spans, shown.tokens)
    text = with_cut_marks(item.candidate.text, *shown.spans[0])
    return replace(item, form="excerpt", text=text, tokens=shown.tokens, spans=shown.spans)


def _checksum_of(item: Placed) -> int:
    candidate = item.candidate
    digest = candidate.native.digest if candidate.native else None
    return checksum(digest or "\0".join([candidate.text, *candidate.forms.values()]))


def _marks(item: Placed) -> str:
    marks = {
        "h": item.status == "historical",
        "c": item.conflict,
        "n": item.lists_names,
        "m": not item.keeps_media,
        "t": not item.keeps_thinking,
    }
    return "".join(letter for letter, holds in marks.items() if holds)
