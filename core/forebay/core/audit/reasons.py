"""The particulars of why a visible candidate entered or was left out, in plain words that say what to change."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from forebay.core.admission.admit import Admission, Question
from forebay.core.admission.claims import Claims
from forebay.core.admission.view import View
from forebay.core.index import TURN
from forebay.core.row import authority_of, is_tool, squashed
from forebay.core.scopes import TASK
from forebay.schemas.bundle import Item
from forebay.schemas.candidate import Candidate
from forebay.schemas.codes import Reason
from forebay.schemas.fields import from_micros

_MOST_LINKS_FOLLOWED = 1000
_ADJUSTMENTS = {
    "confidence": "Its `confidence`, which decays with age, lowered the score from {before:.3f}.",
    "importance": "Its low `importance` lowered the score from {before:.3f}.",
}


def moment(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC" if time else "an unknown time"


@dataclass(frozen=True)
class Miss:
    """A visible candidate that an admission left out."""

    view: View
    question: Question
    admission: Admission
    slot: int

    @property
    def candidate(self) -> Candidate:
        return self.view.candidate(self.slot)


def grounds(view: View, question: Question, slot: int, item: Item) -> str:
    """Why an item entered, as the end of a sentence. In a task, most of a bundle does not enter on its score."""
    request, earlier = question.request, question.previous.items if question.previous else ()
    if request.recall is not None:
        return "this recall returned it"
    if item.pinned:
        return "it is pinned, or a pin needs it"
    if TASK in request.scope:
        if step := next((shown.step for shown in earlier if shown.id == item.id), None):
            return f"it entered at step {step}, and a task's bundle keeps what the model has seen"
        if view.flags[slot] & TURN:
            return "it is a turn of the task's conversation"
        if is_tool(view.candidate(slot)):
            return "it is one of the tools chosen for the task"
    is_weak = item.score < question.policy.relevance.floor
    return f"its score is {item.score:.3f}" + (
        ", and it came with its group or with what requires it" if is_weak else ""
    )


def particulars(miss: Miss, reason: Reason) -> str:
    """Explain a miss. It names only candidates that the request could see, and ids that those name themselves."""
    told = _PARTICULARS[reason](miss) if reason in _PARTICULARS else None
    return told or reason.meaning


def _revoked(miss: Miss) -> str:
    view = miss.view
    for parent in miss.candidate.derived_from:
        if (slot := view.find(parent)) is not None and view.fault(slot) is Reason.REVOKED:
            return f"It derives from {parent!r}, which was revoked."
    if not view.index.row(miss.slot).revoked:
        return "The task's transcript no longer has this turn."
    return "It was withdrawn. A new put with a later `time` brings it back."


def _expired(miss: Miss) -> str:
    return f"It expired at {moment(miss.candidate.expires_at)}, and the request was for {_asked_at(miss)}."


def _not_yet_valid(miss: Miss) -> str:
    return f"It is valid from {moment(miss.candidate.valid_from)}, and the request was for {_asked_at(miss)}."


def _conflict_lost(miss: Miss) -> str | None:
    dispute = Claims(miss.view, resolve=True).dispute(miss.slot)
    if dispute is None or dispute.winner is None:
        return None
    winner, loser = miss.view.candidate(dispute.winner), miss.candidate
    high, low = authority_of(winner), authority_of(loser)
    ground = f"its authority, {high}, outranks {low}" if high != low else "it has the same authority and is no older"
    return f"{winner.id!r} claims another value for {dispute.key!r}, and won because {ground}."


def _irrelevant(miss: Miss) -> str:
    if miss.question.request.recall is not None:
        return "This page of the recall did not return it. Ask for its handle, for the next page, or with its words."
    need, slot, floor = miss.admission.need, miss.slot, miss.question.policy.relevance.floor
    if need.of.get(slot, 0.0) >= floor > 0:
        return (
            f"Its score of {need.of[slot]:.3f} clears the floor, but is too low for its kind and size; no budget "
            "would let it in. Give it a shorter form, or lower `relevance.price` or its kind's `relevance.strictness`."
        )
    standing = f"Its score is {need.of[slot]:.3f}" if slot in need.of else "It was not shortlisted"
    sentences = [f"{standing}, and the floor is {floor:g}; no budget would let it in."]
    signals = need.relevance.signals(slot) if slot in need.relevance.slots else {}
    before = dict(zip(need.relevance.slots.tolist(), need.relevance.probabilities.tolist(), strict=True)).get(slot, 0.0)
    for cause, after in need.steps.get(slot, ()):
        if cause in _ADJUSTMENTS and after < floor <= before:
            return " ".join([*sentences, _ADJUSTMENTS[cause].format(before=before), f"Raise its `{cause}`."])
        before = after
    if signals:
        shares_words = any(value > 0 for name, (value, _) in signals.items() if name in ("words", "rare_words"))
        is_restrained = need.relevance.is_restrained(slot)
        weakness = "The request seems to need nothing of its kind." if is_restrained else "It matches the query weakly."
        sentences.append(weakness if shares_words else "It shares no word with the query.")
    lower = f", or lower `relevance.floor` below {need.of[slot]:.2g}" if need.of.get(slot, 0) >= 0.001 else ""
    sentences.append(f"To let it in, use more of its words in the query, or name it in the request's `pin`{lower}.")
    return " ".join(sentences)


def _superseded(miss: Miss) -> str | None:
    if (successor := miss.view.successor(miss.slot)) is None:
        return None
    id = miss.view.ids[successor]
    if any(item.id == id for item in miss.admission.bundle.items):
        return f"{id!r} supersedes it, and entered in its place."
    return f"{id!r} supersedes it and did not enter, and history never enters without its successor."


def _requirement_missing(miss: Miss) -> str | None:
    """Follow its requirements and its group to the first one that cannot enter."""
    view = miss.view
    claims = Claims(view, resolve=miss.question.policy.conflicts == "resolve")
    queue, reached = [miss.slot], {miss.slot}
    for slot in queue:
        candidate = view.candidate(slot)
        subject = "It" if slot == miss.slot else f"It needs {candidate.id!r}, which"
        mates = view.group(candidate.group) if candidate.group else []
        links = [("requires", id) for id in candidate.requires] + [("is grouped with", view.ids[m]) for m in mates]
        for relation, id in links:
            if (other := view.find(id)) is None:
                return f"{subject} {relation} {id!r}, and this request saw no candidate with that id."
            if fault := view.fault(other) or (Reason.CONFLICT_LOST if claims.has_lost(other) else None):
                return f"{subject} {relation} {id!r}, which cannot enter: {fault.replace('_', ' ')}."
            if other not in reached and len(reached) < _MOST_LINKS_FOLLOWED:
                reached.add(other)
                queue.append(other)
    return None


def _redundant(miss: Miss) -> str | None:
    view, text = miss.view, squashed(miss.candidate.text)
    for item in miss.admission.bundle.items:
        if (slot := view.find(item.id)) is not None and squashed(view.candidate(slot).text) == text:
            return f"{item.id!r} has the same text, and is already in the bundle."
    return None


def _source_cap(miss: Miss) -> str | None:
    source = miss.candidate.source
    if (cap := miss.question.policy.packing.caps.get(source)) is None:
        return None
    return f"The policy's `packing.caps` gives {source} at most {cap:.0%} of the budget, and it did not fit in that."


def _over_budget(miss: Miss) -> str:
    if TASK in miss.question.request.scope and miss.view.flags[miss.slot] & TURN:
        return "This turn was cleared to make room for later ones. `forebay_recall` can give it back."
    bundle, tokens = miss.admission.bundle, miss.question.counter.count(miss.candidate.text)
    left = miss.question.request.ceiling - bundle.tokens - bundle.margin
    return f"Its full text has {tokens:,} tokens before its label, and no allowed form fitted in the {left:,} left."


def _asked_at(miss: Miss) -> str:
    return moment(from_micros(miss.view.at))


_PARTICULARS: dict[Reason, Callable[[Miss], str | None]] = {
    Reason.REVOKED: _revoked,
    Reason.EXPIRED: _expired,
    Reason.NOT_YET_VALID: _not_yet_valid,
    Reason.CONFLICT_LOST: _conflict_lost,
    Reason.IRRELEVANT: _irrelevant,
    Reason.SUPERSEDED: _superseded,
    Reason.REQUIREMENT_MISSING: _requirement_missing,
    Reason.REDUNDANT: _redundant,
    Reason.SOURCE_CAP: _source_cap,
    Reason.OVER_BUDGET: _over_budget,
}
