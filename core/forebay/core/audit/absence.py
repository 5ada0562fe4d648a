"""Why a past request did not see a candidate at all. It tells of hidden rows, so it is not for a scoped caller."""

from forebay.core.audit.reasons import moment
from forebay.core.audit.replay import Archive
from forebay.core.audit.survey import Survey
from forebay.core.index import SpaceIndex
from forebay.core.scopes import Labels, carries, values
from forebay.schemas.fields import from_micros
from forebay.schemas.ledger import Answer, Entry


def unseen(id: str) -> str:
    """All that a scoped caller is told, whether the candidate exists or not."""
    return f"this request saw no candidate {id!r}"


def absence(archive: Archive, index: SpaceIndex, entry: Entry, answer: Answer, id: str) -> str:
    """Say in words why the request did not see the id. The index must be at the answer's position."""
    if (slot := index.slots.get(id)) is not None:
        return f"it was out of scope. {_scope_mismatch(index.row(slot).candidate.scope, answer.request.scope)}"
    survey = Survey(archive.space, archive.records)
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
