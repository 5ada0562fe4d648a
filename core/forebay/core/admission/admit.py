"""Admission, in its six steps. The same index, request and policy give the same bytes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from forebay.core.admission.account import error_bundle, item_of, list_misses, replaced_by, seal
from forebay.core.admission.claims import Claims
from forebay.core.admission.forms import Forms
from forebay.core.admission.offers import Offer, make_offers
from forebay.core.admission.packing import Packer
from forebay.core.admission.pins import find_pins
from forebay.core.admission.scoring import Need, score
from forebay.core.admission.units import Units
from forebay.core.admission.view import View
from forebay.core.index import SpaceIndex
from forebay.core.layouts import layout_for
from forebay.core.policy import Policy
from forebay.core.relevance import Query
from forebay.core.row import INLINE, Row
from forebay.core.tokens import Counter
from forebay.schemas.bundle import Bundle
from forebay.schemas.codes import Reason
from forebay.schemas.errors import Refused
from forebay.schemas.fields import micros
from forebay.schemas.ledger import Embedding
from forebay.schemas.request import Request


@dataclass(frozen=True)
class Question:
    """All that decides a bundle but the table. The request has its `at`, and its inline candidates their times."""

    request: Request
    embeddings: Mapping[str, Embedding]
    policy: Policy
    counter: Counter


@dataclass
class Admission:
    """A bundle, with the working that the ledger and explanations need."""

    bundle: Bundle
    offsets: dict[str, int] = field(default_factory=dict)
    shortlisted: tuple[str, ...] = ()
    need: Need | None = None
    offers: list[Offer] = field(default_factory=list)
    misses: dict[int, Reason] = field(default_factory=dict)


def admit(index: SpaceIndex, question: Question) -> Admission:
    with index.lent(inline_rows(question)) as displaced:
        return decide(gate(index, question.request, displaced), question)


def inline_rows(question: Question) -> list[Row]:
    return [
        Row(candidate, embedding=question.embeddings.get(candidate.id)) for candidate in question.request.candidates
    ]


def gate(index: SpaceIndex, request: Request, displaced: list[int]) -> View:
    return View(index, request.scope, micros(request.at) if request.at else 0, displaced, request.transcript)


def decide(view: View, question: Question, also: int | None = None) -> Admission:
    """`also` is a slot whose signals are wanted even if it is not shortlisted. It changes nothing."""
    request, policy, counter = question.request, question.policy, question.counter
    layout = layout_for(request.format, counter, policy.packing)
    claims = Claims(view, resolve=policy.conflicts == "resolve")
    units = Units(view, claims)
    query = Query(request.query, question.embeddings.get(""), view.at)
    need = score(view, claims, query, policy, [] if also is None else [also])
    try:
        pins = find_pins(view, units, request.pin)
        forms = Forms(view, claims, pins, need, request.query, counter, policy.packing)
        offers, barred = make_offers(view, claims, units, forms, pins, need, policy, request.ceiling)
        packed = Packer(view, forms, layout, policy.packing, request.ceiling).pack(pins, offers)
    except Refused as refusal:
        return Admission(error_bundle(request.space, request.id, refusal.problem, **_terms(view, question)), need=need)

    output, admitted = packed.rendered, packed.items
    misses = {slot: reason for slot, reason in (barred | packed.misses).items() if slot not in admitted}
    shortlisted = tuple(sorted(view.ids[slot] for slot in misses))
    misses = dict.fromkeys(replaced_by(view, admitted), Reason.SUPERSEDED) | misses
    dropped, dropped_counts = list_misses(view, set(admitted), misses, need.of, policy.nearest_misses)
    bundle = seal(
        space=request.space,
        request=request.id,
        status="ok",
        text=output.text,
        system=output.system,
        messages=output.messages,
        tools=output.tools,
        tokens=output.tokens,
        exact=layout.exact,
        margin=layout.margin(request.ceiling),
        items=tuple(map(item_of, output.order)),
        dropped=dropped,
        dropped_counts=dropped_counts,
        conflicts=claims.report(list(admitted)),
        shares=output.shares,
        warnings=need.relevance.warnings,
        **_terms(view, question),
    )
    offsets = {view.ids[slot]: offset for slot in admitted if (offset := view.index.row(slot).offset) != INLINE}
    return Admission(bundle, offsets, shortlisted, need, offers, misses)


def _terms(view: View, question: Question) -> dict[str, Any]:
    return {
        "budget": question.request.ceiling,
        "tokenizer": question.counter.name,
        "format": question.request.format,
        "position": view.index.position,
        "policy": question.policy.stamp,
    }
