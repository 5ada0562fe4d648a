"""Admission: from a space's index and a question to a bundle. The same inputs give the same bytes.

Every request extends a window. A task's window is its reader's last one, so that the provider's prompt cache stays
valid. A request with no task extends an empty one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from forebay.core.admission.account import error_bundle, item_of, list_misses, replaced_by, seal
from forebay.core.admission.compaction import make_room
from forebay.core.admission.manifest import carry_over, entries_of, live_window, manifest_of
from forebay.core.admission.offers import Offer
from forebay.core.admission.recall import look_up
from forebay.core.admission.savings import clear_if_it_pays
from forebay.core.admission.scoring import Need
from forebay.core.admission.selection import Selection
from forebay.core.admission.thinning import thin_new_results
from forebay.core.admission.tools import Toolset
from forebay.core.admission.turns import add_pins, append_turns, drop_unbound_thinking, has_lost_its_present
from forebay.core.admission.view import View
from forebay.core.admission.window import ContextWindow, LiveWindow, Question
from forebay.core.edits import apply_to_bundle, by_item, common_prefix
from forebay.core.formats import calls_in, read_native
from forebay.core.index import SpaceIndex
from forebay.core.layouts.base import Placed, Rendered
from forebay.core.row import INLINE, Row
from forebay.schemas.bundle import Bundle
from forebay.schemas.codes import BreakCause, Reason
from forebay.schemas.continuity import RECALL_TOOL, Continuity, Edit, Manifest, Origins, Recall
from forebay.schemas.errors import Refused
from forebay.schemas.fields import micros
from forebay.schemas.request import Request

__all__ = ["Admission", "Question", "admit", "decide", "gate", "inline_rows"]


@dataclass
class Admission:
    """A whole bundle, with the details that the ledger and explanations need, and what the next step starts from.

    `edit` is the same bundle as an edit of the last one, if that was at hand.
    """

    bundle: Bundle
    offsets: dict[str, int] = field(default_factory=dict)
    shortlisted: tuple[str, ...] = ()
    need: Need = field(default_factory=Need)
    offers: list[Offer] = field(default_factory=list)
    misses: dict[int, Reason] = field(default_factory=dict)
    order: Sequence[Placed] = ()
    edit: Bundle | None = None
    manifest: Manifest | None = None
    live: LiveWindow | None = None


def admit(index: SpaceIndex, question: Question, live: LiveWindow | None = None) -> Admission:
    """Decide what enters the context window for one request. A refusal is returned as an error bundle."""
    with index.with_inline_rows(inline_rows(question)) as displaced:
        return decide(gate(index, question.request, displaced), question, live=live)


def inline_rows(question: Question) -> list[Row]:
    return [
        Row(candidate, embedding=question.embeddings.get(candidate.id)) for candidate in question.request.candidates
    ]


def gate(index: SpaceIndex, request: Request, displaced: list[int]) -> View:
    """Step 1: restrict the space to what this request may see."""
    return View(index, request.scope, micros(request.at) if request.at else 0, displaced, request.transcript)


def decide(view: View, question: Question, also: int | None = None, live: LiveWindow | None = None) -> Admission:
    """Run steps 2 to 6. `also` is a slot to score for an explanation, which does not change the bundle."""
    request = question.request
    try:
        if request.recall is not None:
            return _answer_recall(view, question, request.recall)
        return _extend(view, question, also, live)
    except Refused as refusal:
        return Admission(error_bundle(request.space, request.id, refusal.problem, **_terms(view, question)))


def _extend(view: View, question: Question, also: int | None, live: LiveWindow | None) -> Admission:
    window, previous = ContextWindow(view, question), question.previous
    toolset, new_turns = Toolset(window), list[int]()
    # 2. Keep what the reader has seen and may still see, and append the present: pins, turns and tools.
    heirs = carry_over(window, previous, live)
    if view.has_task:
        if has_lost_its_present(window):
            window.start_afresh()
        add_pins(window)
        new_turns = append_turns(window)
        thin_new_results(window, new_turns)
        toolset.update(new_turns)
        window.mark_the_present()
    # 3. Score all else.
    selection = Selection(window, new_turns, heirs, also)
    # 4 and 5. Make room if the window is full, or if that pays. Then pack, with history and conflicts marked.
    rendered = make_room(window, toolset, new_turns, selection.room_wanted()) if view.has_task else Rendered()
    rendered = selection.add(clear_if_it_pays(window, previous, rendered))
    # 6. Render, and account for all that was visible.
    if view.has_task and drop_unbound_thinking(window, previous, rendered):
        rendered = window.render()
    is_kept = view.has_task and question.request.continuity != "off"
    admission = _account(
        window, question, rendered, _report(window, previous, rendered, new_turns) if is_kept else None
    )
    admission.offers, admission.order = selection.offers, rendered.order
    if is_kept:
        shown, bundle = entries_of(window), admission.bundle
        admission.manifest = manifest_of(window, shown, rendered, bundle)
        admission.live = live_window(window, shown, rendered, bundle, admission.manifest, admission.offsets)
    return admission


def _report(window: ContextWindow, previous: Manifest | None, rendered: Rendered, new_turns: list[int]) -> Continuity:
    """Say how the result relates to the last bundle."""
    shared = common_prefix(previous.segments, rendered.counts) if previous else 0
    if previous and shared < len(previous.segments):
        cause = next((cause for cause in BreakCause if cause in window.causes), BreakCause.LATE)
        reused = sum(tokens for _, tokens in rendered.counts[:shared])
    else:
        cause, reused = None, previous.tokens if previous else 0
    candidates = map(window.view.candidate, new_turns if previous is None or window.previous else ())
    messages = (read_native(candidate) for candidate in candidates if RECALL_TOOL in candidate.text)
    recalls = sum(call.name == RECALL_TOOL for message in messages if message for call in calls_in(message.parts))
    return Continuity(
        step=window.step,
        reused=min(reused, rendered.tokens),
        cause=cause,
        cleared=tuple(dict.fromkeys(window.cleared)),
        recalls=recalls + (previous.recalls if previous else 0),
    )


def _account(window: ContextWindow, question: Question, output: Rendered, report: Continuity | None) -> Admission:
    """Build the bundle from the rendered output, with a reason for every visible candidate that was left out."""
    view, request, admitted, need, live = window.view, window.request, window.items, window.need, window.live
    if (asked := window.question_turn) is not None and (asked not in admitted or admitted[asked].form != "full"):
        window.warnings.append(f"the user's latest turn {view.ids[asked]!r} is not shown whole")
    misses = {slot: reason for slot, reason in window.misses.items() if slot not in admitted}
    shortlisted = tuple(sorted(view.ids[slot] for slot in misses if slot in need.of or not view.has_task))
    # Whatever has a claim or supersedes another is touched at every step.
    superseded = replaced_by(view, admitted, map(admitted.__getitem__, window.touched))
    misses = dict.fromkeys(superseded, Reason.SUPERSEDED) | misses
    dropped, dropped_counts = list_misses(view, admitted, misses, need.of, window.policy.nearest_misses)

    # Only what follows the part that is the same as in the last bundle is written out.
    kept, kept_messages = output.shares_with(live.rendered) if live else (0, 0)
    new = [view.index.slots[item.candidate.id] for item in output.order[kept:]]
    bundle = seal(
        content=output.digest if view.has_task else "",
        space=request.space,
        request=request.id,
        status="ok",
        tokens=output.tokens,
        items=tuple(map(item_of, output.order[kept:])),
        dropped=dropped,
        dropped_counts=dropped_counts,
        conflicts=window.claims.report(list(window.touched)),
        shares=output.shares,
        exact=window.layout.exact,
        margin=request.ceiling - window.limit,
        warnings=window.warnings,
        continuity=report,
        edit=Edit(base=live.bundle.hash or "", items=kept, messages=kept_messages) if live else None,
        **output.fields(kept, kept_messages, _digests(view, new) if request.transcript else {}),
        **_terms(view, question),
    )
    if live is None:
        return Admission(bundle, _offsets(view, new), shortlisted, need, misses=misses)
    offsets = by_item(live.offsets, live.bundle.items[kept:], _offsets(view, new))
    return Admission(apply_to_bundle(live.bundle, bundle), offsets, shortlisted, need, misses=misses, edit=bundle)


def _answer_recall(view: View, question: Question, recall: Recall) -> Admission:
    request = question.request
    own = {"space": request.space, "request": request.id, "status": "ok", **_terms(view, question)}
    if recall.stored:
        thread = hash(request.transcript.thread) if request.transcript else -1
        slots = np.flatnonzero(view.visible & (view.index.column("thread") == thread)).tolist()
        slots += [
            slot
            for id in (request.transcript.tools if request.transcript else ())
            if (slot := view.find(id)) is not None
        ]
        return Admission(seal(origins=Origins(digests=_digests(view, sorted(slots, key=view.ids.__getitem__))), **own))
    found = look_up(view, question, recall)
    items = tuple(map(item_of, found.order))
    bundle = seal(text=found.text, tokens=found.tokens, shares=found.shares, items=items, **own)
    return Admission(bundle, _offsets(view, [view.index.slots[item.id] for item in bundle.items]))


def _offsets(view: View, slots: list[int]) -> dict[str, int]:
    offsets = view.index.column("offset")[slots].tolist()
    return {view.ids[slot]: offset for slot, offset in zip(slots, offsets, strict=True) if offset != INLINE}


def _digests(view: View, slots: list[int]) -> dict[str, str]:
    natives = ((view.ids[slot], view.candidate(slot).native) for slot in slots)
    return {id: native.digest for id, native in natives if native and native.digest}


def _terms(view: View, question: Question) -> dict[str, Any]:
    return {
        "budget": question.request.ceiling,
        "tokenizer": question.counter.name,
        "format": question.request.format,
        "position": view.index.position,
        "shared_positions": dict(view.index.shared) or None,
        "policy": question.policy.stamp,
    }
