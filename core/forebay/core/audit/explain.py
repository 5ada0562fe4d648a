"""Why a candidate entered a past bundle, or did not."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace

from forebay.core.admission.account import reason_for
from forebay.core.admission.admit import Admission, Question, decide, gate, inline_rows
from forebay.core.admission.view import View
from forebay.core.audit.listings import preview
from forebay.core.audit.reasons import Miss, grounds, moment, particulars
from forebay.core.audit.replay import Archive
from forebay.core.audit.space_audit import SpaceAudit
from forebay.core.index import SpaceIndex
from forebay.core.scopes import Labels, carries, values
from forebay.core.tokens import Counter
from forebay.schemas.codes import BreakCause, ErrorCode, Reason
from forebay.schemas.continuity import Manifest, Shown
from forebay.schemas.errors import Refused
from forebay.schemas.fields import EPOCH, from_micros
from forebay.schemas.ledger import Answer, Entry
from forebay.schemas.limits import MAX_BUDGET
from forebay.schemas.reports import Explanation, Signal, Story

_ROOM_REASONS = (Reason.OVER_BUDGET, Reason.SOURCE_CAP, Reason.SUPERSEDED)
_CAUSES_WITHOUT_ITEM = (None, BreakCause.RESTART, BreakCause.POLICY, BreakCause.BUDGET)


def explain(
    audit: SpaceAudit, counter_for: Callable[[str | None], Counter], entry: Entry, answer: Answer, id: str | None
) -> Explanation:
    """Explain one candidate, or all that the bundle lists. Only for one does it search for the budget needed."""
    if answer.erased:
        raise Refused(ErrorCode.NOT_FOUND, "this request was erased")
    archive, answer, replayer = audit.archive, audit.requests.steps.whole(answer), audit.replayer(answer, counter_for)
    question, request = replayer.reach(entry, answer), answer.request
    with replayer.index.with_inline_rows(inline_rows(question)) as displaced:
        view = gate(replayer.index, request, displaced)
        slot = None if id is None else view.find(id)
        if id is not None and slot is None:
            raise Refused(ErrorCode.NOT_FOUND, f"{unseen(id)}: {_absence(archive, replayer.index, entry, answer, id)}")
        admission = decide(view, question, slot)
        bundle = admission.bundle
        # What the step reported then is the truth. A replay without erased items would see a break where none was.
        continuity = answer.continuity or bundle.continuity
        cleared = [each for each in continuity.cleared if view.find(each) is not None] if continuity else []
        listed = [*(item.id for item in bundle.items), *cleared, *(drop.id for drop in bundle.dropped)]
        teller = _Teller(view, question, admission)
        stories = [teller.story(each, id is not None) for each in ([id] if id is not None else dict.fromkeys(listed))]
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
        pin=request.pin,
        candidates=tuple(each for each in request.candidates if carries(request.scope, each.scope)),
        broken_by=_broken_by(answer, answer.manifest or admission.manifest),
        bundle=bundle.model_copy(update={"watch": answer.watch, "continuity": continuity}),
    )


def _markers(admission: Admission) -> set[str]:
    """The turns of which only a marker is shown, bare or with the names that the text held."""
    shown = admission.manifest.items if admission.manifest else ()
    return {each.id for each in shown if each.place == "turn" and (each.spans == () or "n" in each.marks)}


def _broken_by(answer: Answer, manifest: Manifest | None) -> str | None:
    """The first item that left or changed, or else the first that was put in before the end."""
    if not (answer.continuity and answer.previous and manifest) or answer.continuity.cause in _CAUSES_WITHOUT_ITEM:
        return None

    def looks(shown: Shown) -> tuple[object, ...]:
        return shown.checksum, shown.form, shown.spans, shown.marks

    before, after = ({each.id: looks(each) for each in m.items} for m in (answer.previous, manifest))
    changed = [id for id in before if after.get(id) != before[id]]
    # What is cleared to make room may only have come along with a break that something else caused.
    own = [id for id in changed if id not in answer.continuity.cleared]
    added = [each.id for each in manifest.items if each.id not in before and each.place in ("pin", "tool")]
    suspects = changed if answer.continuity.cause is BreakCause.OVERFLOW else [*own, *added, *changed]
    return next(iter(suspects), None)


class _Teller:
    """Tells what became of each candidate in one admission."""

    def __init__(self, view: View, question: Question, admission: Admission) -> None:
        self._view, self._question, self._admission = view, question, admission
        self._items, self._markers = {item.id: item for item in admission.bundle.items}, _markers(admission)

    def story(self, id: str, in_full: bool) -> Story:
        view, question, admission = self._view, self._question, self._admission
        slot, need, error = view.index.slots[id], admission.need, admission.bundle.error
        item, is_marker = self._items.get(id), id in self._markers
        reason = None if item or error else reason_for(view, admission.misses, slot)
        lacks_room = is_marker or reason in _ROOM_REASONS or error is not None
        budget_needed = _budget_needed(view, question, id) if in_full and lacks_room else None
        if is_marker:
            summary = "Cleared to make room: the model sees only a marker, by which it can recall the text."
        elif item:
            summary = f"Admitted in the {item.form} form: {grounds(view, question, slot, item)}."
        elif reason is None:
            summary = f"Nothing was admitted: {error.message if error else ''}."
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
            outbid_by=self._outbid_by(slot) if reason in (*_ROOM_REASONS, Reason.REDUNDANT) else (),
            budget_needed=budget_needed,
            is_marker=is_marker,
        )

    def _outbid_by(self, slot: int) -> tuple[str, ...]:
        ids, ahead = self._view.ids, {item.id: None for item in self._items.values() if item.pinned}
        for offer in self._admission.offers:
            if slot in offer.members:
                break
            ahead.update((ids[member], None) for member in offer.members if ids[member] in self._items)
        return tuple(ahead)


def _budget_needed(view: View, question: Question, id: str) -> int | None:
    """Find by bisection a budget at which its text enters. Packing is greedy, so a smaller one may work too."""

    def enters(budget: int) -> bool:
        request = question.request.model_copy(update={"budget": budget, "window": None, "reserve": None})
        admission = decide(view, replace(question, request=request))
        return any(item.id == id for item in admission.bundle.items) and id not in _markers(admission)

    if not enters(MAX_BUDGET):
        return None
    low = question.request.ceiling
    while not enters(high := min(2 * low + 16, MAX_BUDGET)):
        low = high
    return bisect_left(range(high), True, low + 1, key=enters)


def unseen(id: str) -> str:
    """All that a scoped caller is told, whether the candidate exists or not."""
    return f"this request saw no candidate {id!r}"


def _absence(archive: Archive, index: SpaceIndex, entry: Entry, answer: Answer, id: str) -> str:
    """Say in words why the request did not see the id. The index must be at the answer's position.

    It tells of hidden rows, so it is not for a scoped caller.
    """
    if (slot := index.slots.get(id)) is not None:
        return f"it was out of scope. {_scope_mismatch(index.row(slot).candidate.scope, answer.request.scope)}"
    survey = archive.survey()
    puts = [offset for offset, _ in survey.puts.get(id, ())]
    won = [offset for offset in puts if offset in survey.won]
    standing = max((offset for offset in won if offset < answer.position), default=None)
    # A rejection changes no row, so it does not move the position, and only its time tells that it came first.
    verdicts = [
        verdict
        for offset, verdict in survey.verdicts
        if verdict.offset == standing
        and (offset < answer.position or survey.entries[offset].appended <= entry.appended)
        and verdict.decision != "graduated"
    ]
    if verdicts:
        last = verdicts[-1]
        fate = "held for review" if last.decision == "held" else "discarded"
        return f"it was {fate} ({last.reason}) since {moment(last.time)}, after the end of task {last.task!r}"
    if later := [offset for offset in won if offset >= answer.position]:
        written, answered = from_micros(survey.entries[later[0]].appended), from_micros(entry.appended)
        return f"it was written later, at {moment(written)}; the request was answered at {moment(answered)}"
    if id in survey.taken["erased"]:
        return "it was erased"
    if puts and not won:
        return f"its put never took effect: it was {survey.outcomes[puts[-1]]}"
    if id in survey.taken["revoked"]:
        return "it was revoked, and no version of it is stored"
    return "it was never written to this space, or it was refused as a dead letter, or it has left the replay window"


def _scope_mismatch(needed: Labels, given: Labels) -> str:
    def spelt(scope: Labels, label: str) -> str:
        return " or ".join(f"{label}={value}" for value in values(scope, label)) or f"no {label} label"

    unmet = [label for label in needed if not carries(given, {label: needed[label]})]
    return "It " + "; it ".join(
        f"needs {spelt(needed, label)}, and the request had {spelt(given, label)}" for label in unmet
    )
