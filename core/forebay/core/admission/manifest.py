"""Restores a window from the manifest of the last bundle, and writes the manifest of the next one."""

from collections.abc import Iterable
from dataclasses import replace
from typing import cast
from zlib import crc32

import numpy as np
import orjson

from forebay.core.admission.excerpt import spliced
from forebay.core.admission.window import ContextWindow, LiveWindow
from forebay.core.index import TURN
from forebay.core.layouts.base import Place, Placed, Rendered
from forebay.core.row import digest
from forebay.core.scopes import TASK, canonical
from forebay.schemas.bundle import Bundle
from forebay.schemas.codes import BreakCause
from forebay.schemas.continuity import Manifest, Shown
from forebay.schemas.request import Request

# A budget that grows by less than this is not worth a cache miss.
_GROWTH_WORTH_A_BREAK = 1.25


def reader_of(request: Request) -> str | None:
    """Return the key of the request's manifest, or None if it keeps none. Its tokenizer must be resolved."""
    if TASK not in request.scope or request.continuity == "off":
        return None
    thread = request.transcript.thread if request.transcript else None
    return digest(orjson.dumps([canonical(request.scope), request.format, request.tokenizer, request.reader or thread]))


def checksum(text: str) -> int:
    return crc32(text.encode())


def carry_over(window: ContextWindow, previous: Manifest | None, live: LiveWindow | None) -> dict[int, float]:
    """Fill the window with what the reader has seen and may still see.

    Gives the rows that should take the place of what left, such as successors, with the score of what they replace.
    """
    if previous is None or (cause := _reason_to_restart(window, previous)):
        window.causes.update([cause] if previous and cause else [])
        return {}
    window.previous, view = previous, window.view
    entries: Iterable[tuple[int | None, Shown]]
    if live and (doubtful := _in_doubt(window, live)) is not None:
        window.resume(live)
        entries = ((slot, live.shown[slot]) for slot in doubtful)
    else:
        entries = [(view.find(shown.id), shown) for shown in previous.items]
        window.shown = {slot: shown for slot, shown in entries if slot is not None}
    heirs: dict[int, float] = {}
    for slot, shown in entries:
        item, heir = None, None
        if slot is None or view.invalid[slot] or (window.claims.has_lost(slot) and slot not in window.pins.slots):
            window.causes.add(BreakCause.WITHDRAWN)
        elif view.is_historical(slot) and "h" not in shown.marks:
            window.causes.add(BreakCause.WITHDRAWN)
            heir = view.successor(slot)
        elif not (item := _as_shown(window, slot, shown)):
            window.causes.add(BreakCause.REPLACED)
            heir = slot
        if slot is not None:
            window.put(slot, item) if item else window.remove([slot])
        if heir is not None:
            heirs[heir] = max(shown.score, heirs.get(heir, 0.0))
    if window.remove_incomplete():
        window.causes.add(BreakCause.WITHDRAWN)
    if previous.tokens > window.limit:
        window.causes.add(BreakCause.BUDGET)
    return heirs


def _in_doubt(window: ContextWindow, live: LiveWindow) -> set[int] | None:
    """The items that the space's changes or the passing of time may have affected. None stands for all."""
    view, index = window.view, window.view.index
    if window.pins != live.pins or not view.visible[live.slots].all():
        return None
    doubtful = live.unsettled.union(live.slots[index.column("valid_until")[live.slots] < view.at].tolist())
    has_changed = view.invalid.copy()
    has_changed[live.invalid] ^= True
    # A row supersedes from the time it becomes valid, even if it is disputed or has expired by now.
    has_changed |= (index.column("valid_from") > view.at) != (index.column("valid_from") > live.manifest.at)
    for slot in np.flatnonzero(view.visible & (has_changed | (index.column("added") > live.clock))).tolist():
        candidate = view.candidate(slot)
        mates = view.linked("group", candidate.group) if candidate.group is not None else ()
        affected = (slot, *mates, *map(index.slots.get, candidate.supersedes))
        doubtful.update(other for other in affected if other is not None and other in live.items)
    return doubtful


def entries_of(window: ContextWindow) -> dict[int, Shown]:
    """The next manifest's entries by slot. Only those of the items that this step touched are made again."""
    shown, offsets = window.shown.copy(), window.view.index.column("offset")
    for slot in window.touched:
        item, offset, known = window.items[slot], offsets.item(slot), shown.get(slot)
        text_sum = known.checksum if known and known.offset == offset >= 0 else _checksum_of(item)
        facts = item.form, item.step, item.place, item.spans, _marks(item), item.score, item.tokens
        shown[slot] = Shown(item.candidate.id, offset, text_sum, *facts)
    return shown if len(shown) == len(window.items) else {slot: shown[slot] for slot in window.items}


def manifest_of(window: ContextWindow, shown: dict[int, Shown], rendered: Rendered, bundle: Bundle) -> Manifest:
    view, previous, request = window.view, window.previous, window.request
    removed = {*window.cleared, previous and previous.last_removed}
    # A larger budget that needed no break must not be the reason for one later, when something else is left out.
    is_refitted = window.was_compacted or (previous and _has_grown(window, previous))
    return Manifest.model_construct(
        step=window.step,
        position=view.index.position,
        shared_positions=dict(view.index.shared),
        at=view.at,
        budget=previous.budget if previous and not is_refitted else request.ceiling,
        policy=window.policy.stamp.hash,
        # What had to wait for the end of a paused turn is then weighed as for a new query.
        query=-1 if window.is_paused else checksum(request.query),
        recalls=bundle.continuity.recalls if bundle.continuity else 0,
        offers_recall=window.layout_options.offers_recall,
        is_compacted=window.was_compacted or bool(previous and previous.is_compacted),
        last_removed=next(filter(removed.__contains__, window.trailing_turns()), ""),
        tokens=rendered.tokens,
        items=tuple(map(shown.__getitem__, window.items)),
        segments=rendered.counts,
        base="",
        kept=(0, 0),
        id=digest(
            f"{previous and previous.id} {bundle.hash} {view.at} {view.index.position} {view.index.shared}".encode()
        ),
    )


def live_window(
    window: ContextWindow,
    shown: dict[int, Shown],
    rendered: Rendered,
    bundle: Bundle,
    manifest: Manifest,
    offsets: dict[str, int],
) -> LiveWindow | None:
    """None if the window holds an inline candidate, whose row goes with the request."""
    view, items = window.view, window.items
    if any(shown[slot].offset < 0 for slot in window.touched):
        return None
    unsettled = {
        slot
        for slot in window.touched
        if slot in window.present or shown[slot] != window.shown.get(slot) or is_linked(items[slot])
    }
    places = {place: window.in_place(place) for place in ("turn", "tool", "data")}
    slots, invalid = np.fromiter(items, np.intp, len(items)), np.flatnonzero(view.invalid)
    kept = items, cast(dict[Place, list[int]], places), shown, offsets, unsettled, window.pins, slots, invalid
    return LiveWindow(manifest, bundle, rendered, *kept, view.index.clock, view.index.bytes_of(items))


def is_linked(item: Placed) -> bool:
    """Whether other rows decide how it is shown. Every step checks such an item."""
    candidate = item.candidate
    is_split = candidate.native and candidate.native.continuations
    return bool(candidate.claim or candidate.supersedes or candidate.requires or is_split or item.status != "current")


def _reason_to_restart(window: ContextWindow, previous: Manifest) -> BreakCause | None:
    if window.request.continuity == "restart":
        return BreakCause.RESTART
    if previous.policy != window.policy.stamp.hash:
        return BreakCause.POLICY
    return BreakCause.BUDGET if _has_grown(window, previous) and _left_something_out(window, previous) else None


def _has_grown(window: ContextWindow, previous: Manifest) -> bool:
    return window.request.ceiling > previous.budget * _GROWTH_WORTH_A_BREAK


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
    item.lists_names, item.is_thinned = "n" in shown.marks, "l" in shown.marks
    if shown.spans is None:
        return item
    if place == "turn":
        return window.turn_forms.cut(slot, item, shown.spans, shown.tokens)
    text = spliced(item.candidate.text, shown.spans)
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
        "l": item.is_thinned,
        "m": not item.keeps_media,
        "t": not item.keeps_thinking,
    }
    return "".join(letter for letter, holds in marks.items() if holds)
