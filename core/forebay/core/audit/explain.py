"""Why a candidate entered a past bundle, or did not."""

from collections.abc import Callable
from dataclasses import replace

from forebay.core.admission.account import reason_for
from forebay.core.admission.admit import Admission, Question, decide, gate, inline_rows
from forebay.core.admission.view import View
from forebay.core.audit.absence import absence, unseen
from forebay.core.audit.past_requests import preview
from forebay.core.audit.reasons import Miss, grounds, particulars
from forebay.core.audit.replay import Archive, Replayer
from forebay.core.tokens import Counter
from forebay.schemas.codes import ErrorCode, Reason
from forebay.schemas.errors import Refused
from forebay.schemas.fields import EPOCH
from forebay.schemas.ledger import Answer, Entry
from forebay.schemas.limits import MAX_BUDGET
from forebay.schemas.reports import Explanation, Signal, Story

_ROOM_REASONS = (Reason.OVER_BUDGET, Reason.SOURCE_CAP, Reason.SUPERSEDED)


def explain(
    archive: Archive, counter_for: Callable[[str | None], Counter], entry: Entry, answer: Answer, id: str | None
) -> Explanation:
    """Explain one candidate, or all that the bundle lists. Only for one does it search for the budget needed."""
    if answer.erased:
        raise Refused(ErrorCode.NOT_FOUND, "this request was erased")
    replayer = Replayer(archive, counter_for)
    question, request = replayer.reach(entry, answer), answer.request
    with replayer.index.with_inline_rows(inline_rows(question)) as displaced:
        view = gate(replayer.index, request, displaced)
        slot = None if id is None else view.find(id)
        if id is not None and slot is None:
            raise Refused(ErrorCode.NOT_FOUND, f"{unseen(id)}: {absence(archive, replayer.index, entry, answer, id)}")
        admission = decide(view, question, slot)
        bundle = admission.bundle
        ids = [id] if id is not None else [*(item.id for item in bundle.items), *(drop.id for drop in bundle.dropped)]
        stories = [_story(view, question, admission, replayer.index.slots[each], id is not None) for each in ids]
    return Explanation(
        space=archive.space,
        request=request.id,
        query=request.query,
        scope=request.scope,
        at=request.at or EPOCH,
        reproduction=replayer.judge(answer, bundle),
        budget=request.ceiling,
        tokens=bundle.tokens,
        floor=question.policy.relevance.floor,
        policy=question.policy.stamp,
        error=bundle.error,
        stories=tuple(stories),
        answer=entry.event_id,
        bundle=bundle.model_copy(update={"watch": answer.watch}),
    )


def _story(view: View, question: Question, admission: Admission, slot: int, in_full: bool) -> Story:
    id, need, bundle = view.ids[slot], admission.need, admission.bundle
    item = next((item for item in bundle.items if item.id == id), None)
    reason = None if item or bundle.error else reason_for(view, admission.misses, slot)
    lacks_room = reason in _ROOM_REASONS or bundle.error is not None
    budget_needed = _budget_needed(view, question, id) if in_full and lacks_room else None
    if item:
        summary = f"Admitted in the {item.form} form: {grounds(view, question, slot, item)}."
    elif reason is None:
        summary = f"Nothing was admitted: {bundle.error.message if bundle.error else ''}."
    else:
        summary = f"Left out as {reason}. {particulars(Miss(view, question, admission, slot), reason)}"
    signals = need.relevance.signals(slot) if slot in need.relevance.slots else {}
    return Story(
        id=id,
        source=view.candidate(slot).source,
        summary=summary + (f" It enters at a budget of {budget_needed:,}." if budget_needed else ""),
        text=preview(view.candidate(slot).text),
        scope=view.candidate(slot).scope,
        admitted=item is not None,
        form=item.form if item else None,
        reason=reason,
        score=need.of.get(slot, item.score if item else 0.0),
        signals={name: Signal(value=value, contribution=part) for name, (value, part) in signals.items()},
        adjustments=tuple(need.steps.get(slot, ())),
        outbid_by=_outbid_by(view, admission, slot) if reason in (*_ROOM_REASONS, Reason.REDUNDANT) else (),
        budget_needed=budget_needed,
    )


def _outbid_by(view: View, admission: Admission, slot: int) -> tuple[str, ...]:
    ahead = {item.id: None for item in admission.bundle.items if item.pinned}
    admitted = {item.id for item in admission.bundle.items}
    for offer in admission.offers:
        if slot in offer.members:
            break
        ahead.update((view.ids[member], None) for member in offer.members if view.ids[member] in admitted)
    return tuple(ahead)


def _budget_needed(view: View, question: Question, id: str) -> int | None:
    """Find by bisection a budget at which the id enters. Packing is greedy, so a smaller one may work too."""

    def enters(budget: int) -> bool:
        request = question.request.model_copy(update={"budget": budget, "window": None, "reserve": None})
        return any(item.id == id for item in decide(view, replace(question, request=request)).bundle.items)

    if not enters(MAX_BUDGET):
        return None
    low = question.request.ceiling
    while not enters(high := min(2 * low + 16, MAX_BUDGET)):
        low = high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if enters(middle) else (middle, high)
    return high
