"""Claude binds signed thinking to all that came before it, and refuses it once that has changed.

So at a break, the thinking after the break is left out for good. That is what the API's `drop_block` would do.
"""

from dataclasses import replace

from forebay.core.continuity.window import ContextWindow
from forebay.core.formats import native_value, without_thinking
from forebay.core.layouts.base import Rendered
from forebay.schemas.continuity import Manifest


def shared_segments(previous: Manifest, rendered: Rendered) -> int:
    """How many segments at the start equal those of the last bundle."""
    pairs = zip(previous.segments, rendered.segments, strict=False)
    return next(
        (at for at, (old, new) in enumerate(pairs) if old[0] != new.digest),
        min(len(previous.segments), len(rendered.segments)),
    )


def drop_unbound_thinking(window: ContextWindow, previous: Manifest | None, rendered: Rendered) -> bool:
    """Drop the signed thinking that follows a change in the prefix, and return whether there was any."""
    signed = [slot for slot, item in window.items.items() if item.keeps_thinking and _has_thinking(window, slot)]
    if not signed or window.request.format == "text":
        return False
    unbound = _after_the_first_change(window, previous, rendered)
    dropped = {s: replace(window.items[s], keeps_thinking=False) for s in signed if window.view.ids[s] in unbound}
    window.items.update(dropped)
    return bool(dropped)


def _after_the_first_change(window: ContextWindow, previous: Manifest | None, rendered: Rendered) -> set[str]:
    """The ids that follow the first place where the request differs from the one that the model answered.

    That is the last bundle with the new turns as they came or, with no last bundle, the transcript itself.
    """
    view, segments = window.view, rendered.segments
    at = shared_segments(previous, rendered) if previous else 0
    if previous is None:
        is_intact = not window.layout_options.offers_recall and window.brought_tools.issuperset(window.in_place("tool"))
        is_intact = is_intact and all(slot in window.items for slot in window.tools if slot in window.brought_tools)
    else:
        is_intact = at == len(previous.segments)
    seen = {shown.id for shown in previous.items} if previous else set()
    awaited = iter(view.ids[s] for s in window.turns if view.ids[s] not in seen and (not previous or window.is_new(s)))
    while is_intact and at < len(segments):
        items = [item for item in segments[at].items if previous or item.place not in ("tool", "pin")]
        is_intact = all(item.form == "full" and item.candidate.id == next(awaited, None) for item in items)
        at += 1
    # A change within an answer, such as to its call's arguments, comes after its own thinking.
    return {item.candidate.id for segment in segments[at:] for item in segment.items}


def _has_thinking(window: ContextWindow, slot: int) -> bool:
    candidate = window.view.candidate(slot)
    if candidate.native is None or not isinstance(candidate.native.value.get("content"), list):
        return False
    return without_thinking(value := native_value(candidate)) is not value
