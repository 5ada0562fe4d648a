"""A task's next bundle: the last one, extended. The same index, request, policy and manifest give the same bytes."""

from dataclasses import dataclass

from forebay.core.admission.offers import Offer
from forebay.core.admission.question import Question
from forebay.core.admission.view import View
from forebay.core.continuity.compaction import Compactor
from forebay.core.continuity.manifest import carry_over, manifest_of
from forebay.core.continuity.recalling import Recalling
from forebay.core.continuity.thinking import drop_unbound_thinking, shared_segments
from forebay.core.continuity.toolset import Toolset
from forebay.core.continuity.turns import add_pins, append_turns, has_lost_its_present
from forebay.core.continuity.window import ContextWindow
from forebay.core.formats import calls_in, read_native
from forebay.core.layouts.base import Rendered
from forebay.schemas.codes import BreakCause, Reason
from forebay.schemas.continuity import RECALL_TOOL, Continuity, Manifest

# The most of the window that a compaction frees for data that is about to be recalled.
_MOST_RESERVE = 0.25


@dataclass
class Extension:
    window: ContextWindow
    rendered: Rendered
    offers: list[Offer]
    report: Continuity
    manifest: Manifest


def extend(view: View, question: Question, also: int | None = None) -> Extension:
    """Build the task's next bundle. Raises Refused if a pin is unavailable, or the pins and latest turn cannot fit."""
    window, previous = ContextWindow(view, question), question.previous
    toolset = Toolset(window)

    # 1. Keep what the reader has seen, less whatever it may no longer see.
    heirs = carry_over(window, previous)
    if has_lost_its_present(window):
        window.items, window.previous = {}, None
    # 2. Append the present: pins, turns and tools.
    add_pins(window)
    new_turns = append_turns(window)
    toolset.update(new_turns)
    window.mark_the_present()
    # 3. Score all else, and see how much room the likeliest of it wants.
    recalling = Recalling(window, new_turns, heirs, also)
    reserve = min(recalling.room_wanted(), int(window.limit * _MOST_RESERVE))
    # 4. If the window is full, make room once.
    rendered, was_compacted = _make_room(window, toolset, new_turns, reserve)
    # 5. Recall into what is left.
    if entered := recalling.add(window.limit - rendered.tokens):
        rendered = _keep_what_fits(window, entered)
    # 6. Say how the result relates to the last bundle.
    if drop_unbound_thinking(window, previous, rendered):
        rendered = window.render()
    recalls = (previous.recalls if previous else 0) + _recalls_among(window, new_turns, previous)
    manifest = manifest_of(window, rendered, was_compacted, recalls)
    _account_for_the_rest(window)
    return Extension(window, rendered, recalling.offers, _report(window, previous, rendered, recalls), manifest)


def _make_room(window: ContextWindow, toolset: Toolset, new_turns: list[int], reserve: int) -> tuple[Rendered, bool]:
    compactor = Compactor(window, toolset)
    for slot, item in window.items.items():
        native = item.candidate.native
        if item.place == "turn" and item.form == "full" and native and native.continuations:
            window.items[slot] = window.turn_forms.within(slot, item, window.limit * 3 // 4, window.focus)
            window.cleared.append(item.candidate.id)
    if compactor.hold_caps():
        window.causes.add(BreakCause.OVERFLOW)
    _offer_recall(window, is_about_to_cut=False)
    rendered = window.render()
    if rendered.tokens > window.limit:
        _offer_recall(window, is_about_to_cut=True)
        compactor.shorten_new_results(window.render().tokens, reserve)
        rendered = window.render()
    if rendered.tokens + reserve <= window.limit or (rendered.tokens <= window.limit and not _is_worth_it(window)):
        return rendered, False
    window.causes.add(BreakCause.OVERFLOW)
    _offer_recall(window, is_about_to_cut=True)
    compactor.compact(reserve, window.previous is None or any(map(window.is_users, new_turns)))
    return window.render(), True


def _is_worth_it(window: ContextWindow) -> bool:
    """Whether there are enough old turns and old data to justify a compaction that makes room for new data."""
    old = [slot for slot in (*window.in_place("data"), *window.in_place("turn")[:-2]) if slot not in window.pins.slots]
    return window.cost(old) > window.limit * _MOST_RESERVE


def _offer_recall(window: ContextWindow, is_about_to_cut: bool) -> None:
    """Offer the recall tool from the first step at which anything is left out, and at every step after it."""
    if not window.request.offer_recall or window.request.format == "text" or window.layout_options.offers_recall:
        return
    was_offered = window.previous is not None and window.previous.offers_recall
    lacks_some = len(window.in_place("tool")) < len(window.tools) or len(window.in_place("turn")) < len(window.turns)
    window.layout_options.offers_recall = was_offered or is_about_to_cut or lacks_some or bool(window.cleared)
    if window.layout_options.offers_recall and not was_offered:
        window.causes.add(BreakCause.TOOLS)


def _keep_what_fits(window: ContextWindow, entered: list[int]) -> Rendered:
    """Remove the weakest new data until the window fits. It was counted alone, and joining it can add tokens."""
    weakest_last = sorted(entered, key=lambda slot: -window.items[slot].score)
    while (rendered := window.render()).tokens > window.limit and weakest_last:
        window.remove([weakest_last.pop()], Reason.OVER_BUDGET)
        window.remove_incomplete()
    return rendered


def _recalls_among(window: ContextWindow, turns: list[int], previous: Manifest | None) -> int:
    candidates = (window.view.candidate(slot) for slot in turns if previous is None or window.previous)
    messages = (read_native(candidate) for candidate in candidates if RECALL_TOOL in candidate.text)
    return sum(call.name == RECALL_TOOL for message in messages if message for call in calls_in(message.parts))


def _account_for_the_rest(window: ContextWindow) -> None:
    """Give each turn that is not shown its reason, and say so if the user's latest turn is not whole."""
    window.misses = dict.fromkeys(window.turns, Reason.OVER_BUDGET) | window.misses
    asked = window.question_turn
    if asked is not None and (asked not in window.items or window.items[asked].form != "full"):
        window.warnings.append(f"the user's latest turn {window.view.ids[asked]!r} is not shown whole")


def _report(window: ContextWindow, previous: Manifest | None, rendered: Rendered, recalls: int) -> Continuity:
    shared = shared_segments(previous, rendered) if previous else 0
    if previous and shared < len(previous.segments):
        cause = next((cause for cause in BreakCause if cause in window.causes), BreakCause.LATE)
        reused = sum(segment.tokens for segment in rendered.segments[:shared])
    else:
        cause, reused = None, previous.tokens if previous else 0
    cleared = tuple(dict.fromkeys(window.cleared))
    return Continuity(
        step=window.step, reused=min(reused, rendered.tokens), cause=cause, cleared=cleared, recalls=recalls
    )
