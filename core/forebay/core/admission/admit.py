"""Admission: from a space's index and a question to a bundle. The same inputs give the same bytes."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from forebay.core.admission.account import error_bundle, item_of, list_misses, replaced_by, seal
from forebay.core.admission.claims import Claims
from forebay.core.admission.forms import Forms
from forebay.core.admission.offers import Offer, make_offers
from forebay.core.admission.packing import Packer
from forebay.core.admission.pins import find_pins
from forebay.core.admission.question import Question
from forebay.core.admission.scoring import Need, score
from forebay.core.admission.units import Units
from forebay.core.admission.view import View
from forebay.core.continuity.extend import extend
from forebay.core.continuity.lookup import look_up
from forebay.core.continuity.window import no_need
from forebay.core.index import SpaceIndex
from forebay.core.layouts import layout_for
from forebay.core.layouts.base import Placed, Rendered
from forebay.core.relevance import Query
from forebay.core.row import INLINE, Row
from forebay.core.scopes import TASK
from forebay.schemas.bundle import Bundle
from forebay.schemas.codes import Reason
from forebay.schemas.continuity import Manifest, Origins, Recall
from forebay.schemas.errors import Refused
from forebay.schemas.fields import micros
from forebay.schemas.request import Request

__all__ = ["Admission", "Question", "admit", "decide", "gate", "inline_rows"]


@dataclass
class Admission:
    """A bundle, with the details that the ledger and explanations need, and the manifest for the next step."""

    bundle: Bundle
    offsets: dict[str, int] = field(default_factory=dict)
    shortlisted: tuple[str, ...] = ()
    need: Need = field(default_factory=no_need)
    offers: list[Offer] = field(default_factory=list)
    misses: dict[int, Reason] = field(default_factory=dict)
    manifest: Manifest | None = None


def admit(index: SpaceIndex, question: Question) -> Admission:
    """Decide what enters the context window for one request. A refusal is returned as an error bundle."""
    with index.with_inline_rows(inline_rows(question)) as displaced:
        return decide(gate(index, question.request, displaced), question)


def inline_rows(question: Question) -> list[Row]:
    return [
        Row(candidate, embedding=question.embeddings.get(candidate.id)) for candidate in question.request.candidates
    ]


def gate(index: SpaceIndex, request: Request, displaced: list[int]) -> View:
    """Step 1: restrict the space to what this request may see."""
    return View(index, request.scope, micros(request.at) if request.at else 0, displaced, request.transcript)


def decide(view: View, question: Question, also: int | None = None) -> Admission:
    """Run steps 2 to 6. `also` is a slot to score for an explanation, which does not change the bundle."""
    request = question.request
    try:
        if request.recall is not None:
            return _answer_recall(view, question, request.recall)
        return (_continue_task if TASK in request.scope else _select)(view, question, also)
    except Refused as refusal:
        return Admission(error_bundle(request.space, request.id, refusal.problem, **_terms(view, question)))


def _select(view: View, question: Question, also: int | None) -> Admission:
    """Choose the bundle of a request that names no task."""
    request, policy, counter = question.request, question.policy, question.counter
    layout = layout_for(request.format, counter, policy)
    claims = Claims(view, resolve=policy.conflicts == "resolve")
    units = Units(view, claims)
    # 2. Pin.
    pins = find_pins(view, units, request.pin)
    # 3. Score.
    query = Query(request.query, question.embeddings.get(""), view.at)
    need = score(view, claims, query, policy, [] if also is None else [also])
    # 4 and 5. Pack, with history and conflicts marked.
    forms = Forms(view, claims, pins, need, request.query, counter, policy.packing)
    offers, barred = make_offers(view, claims, units, forms, pins, need, policy, request.ceiling)
    margin = layout.margin(request.ceiling)
    packed = Packer(view, forms, layout, policy.packing, request.ceiling, request.ceiling - margin).pack(pins, offers)
    # 6. Render, and account for all that was visible.
    fields = {"exact": layout.exact, "margin": margin, "warnings": need.relevance.warnings}
    admission = _account(view, question, claims, packed.rendered, packed.items, barred | packed.misses, need, fields)
    return replace(admission, offers=offers)


def _continue_task(view: View, question: Question, also: int | None) -> Admission:
    """Choose the bundle of a task's request, by extending the last one that its reader got."""
    extension, request = extend(view, question, also), question.request
    window, rendered = extension.window, extension.rendered
    by_id = {item.candidate.id: item for item in window.items.values()}
    rendered = replace(rendered, order=[by_id[item.candidate.id] for item in rendered.order])
    if request.transcript and rendered.origins:
        digests = _digests(view, list(window.items))
        rendered = replace(rendered, origins=rendered.origins.model_copy(update={"digests": digests}))
    is_kept = request.continuity != "off"
    fields = {
        "exact": window.layout.exact,
        "margin": request.ceiling - window.limit,
        "warnings": window.warnings,
        "continuity": extension.report if is_kept else None,
    }
    admission = _account(view, question, window.claims, rendered, window.items, window.misses, window.need, fields)
    contenders = tuple(id for id in admission.shortlisted if view.index.slots[id] in window.need.of)
    manifest = extension.manifest if is_kept else None
    return replace(admission, shortlisted=contenders, offers=extension.offers, manifest=manifest)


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
        return Admission(seal(origins=Origins(digests=_digests(view, slots)), **own))
    found = look_up(view, question, recall)
    items = tuple(map(item_of, found.order))
    bundle = seal(text=found.text, tokens=found.tokens, shares=found.shares, items=items, **own)
    return Admission(bundle, _offsets(view, [view.index.slots[item.id] for item in bundle.items]))


def _account(
    view: View,
    question: Question,
    claims: Claims,
    output: Rendered,
    admitted: dict[int, Placed],
    misses: dict[int, Reason],
    need: Need,
    fields: dict[str, Any],
) -> Admission:
    """Build the bundle from the rendered output, with a reason for every visible candidate that was left out."""
    misses = {slot: reason for slot, reason in misses.items() if slot not in admitted}
    shortlisted = tuple(sorted(map(view.ids.__getitem__, misses)))
    misses = dict.fromkeys(replaced_by(view, admitted), Reason.SUPERSEDED) | misses
    dropped, dropped_counts = list_misses(view, set(admitted), misses, need.of, question.policy.nearest_misses)
    bundle = seal(
        space=question.request.space,
        request=question.request.id,
        status="ok",
        text=output.text,
        system=output.system,
        messages=output.messages,
        tools=output.tools,
        origins=output.origins,
        tokens=output.tokens,
        items=tuple(map(item_of, output.order)),
        dropped=dropped,
        dropped_counts=dropped_counts,
        conflicts=claims.report(list(admitted)),
        shares=output.shares,
        **fields,
        **_terms(view, question),
    )
    return Admission(bundle, _offsets(view, list(admitted)), shortlisted, need, misses=misses)


def _offsets(view: View, slots: list[int]) -> dict[str, int]:
    offsets = view.index.column("offset")[slots].tolist()
    return {view.ids[slot]: offset for slot, offset in zip(slots, offsets, strict=True) if offset != INLINE}


def _digests(view: View, slots: list[int]) -> dict[str, str]:
    natives = sorted((view.ids[slot], view.candidate(slot).native) for slot in set(slots))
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
