"""A task's end, and the verdicts that discard its state or change its role in place."""

from collections.abc import Collection, Iterable
from dataclasses import replace

import orjson

from forebay.core.row import Row, authority_of, decode_row, encode_row
from forebay.core.scopes import TASK, Labels, canonical, values, without_task
from forebay.core.tables import rights
from forebay.core.tables.records import FOREVER, Due, Head, Receipt, pack
from forebay.core.tables.space import Ending, Space, SpaceReader
from forebay.core.tables.store import (
    DUE,
    EARLIER,
    ENDED,
    HEADS,
    OF_TASK,
    RECEIPTS,
    REVIEWS,
    Store,
    compound,
)
from forebay.schemas.candidate import Candidate, Provenance
from forebay.schemas.codes import ErrorCode, GateReason, NoticeCode
from forebay.schemas.errors import Refused
from forebay.schemas.events import EndTask, Review
from forebay.schemas.fields import EPOCH
from forebay.schemas.ledger import NO_SPACE, Ended
from forebay.schemas.outputs import Verdict
from forebay.schemas.reports import Remembered


def ask_to_end(space: Space, receipt: str, event: EndTask, time: int) -> Receipt:
    rights.check_end(space, event)
    due = Due(space.name, "end", receipt, space.offset, event.task, time, event.scope, [*event.after])
    due = due._replace(deadline_ms=event.deadline_ms, owner=event.owner, discard=event.discard)
    space.write_batch.set(NO_SPACE, DUE, compound(space.name, "end", receipt), pack(due))
    return Receipt("pending", FOREVER)


def send_to_gate(space: Space, id: str, head: Head) -> None:
    due = Due(space.name, "late", id, head.offset, values(head.scope, TASK)[0], space.appended)
    space.write_batch.set(NO_SPACE, DUE, compound(space.name, "late", id), pack(due))


def end(space: Space, ended: Ended) -> None:
    space.write_batch.set(NO_SPACE, DUE, compound(space.name, "end", ended.receipt), None)
    if ended.error:
        receipt = Receipt("rejected", space.offset, None, ended.error.code, ended.error.message)
    else:
        receipt = Receipt("applied", FOREVER, ended.judged)
        if ended.unmet:
            message = f"the task has ended, although {ended.unmet.message}"
            receipt = receipt._replace(notice=NoticeCode.AFTER_UNMET, message=message)
        endings = [*space.endings(ended.task), Ending(ended.scope, ended.owner)]
        parts = sorted({(canonical(scope), canonical(owner or {})) for scope, owner in endings})
        stored = [[dict(scope), dict(owner)] if owner else dict(scope) for scope, owner in parts]
        space.set(ENDED, ended.task, orjson.dumps(stored))
        # What was put while the verdicts were being made.
        for id in sorted(space.store.scan(space.name, OF_TASK + ended.task)):
            if (head := space.head(id)) and space.has_ended(head.scope):
                send_to_gate(space, id, head)
    space.set(RECEIPTS, ended.receipt, pack(receipt))


def carry_out(space: Space, verdict: Verdict) -> None:
    """Only the first verdict on the version that was judged counts."""
    id, head = verdict.id, space.head(verdict.id)
    if head is None or head.offset != verdict.offset or head.state or not (row := space.row(id)):
        return
    if head.revoked and verdict.decision != "discarded":  # The revocation came while it was being judged.
        blank = dict.fromkeys(("unlinked", "keeps_earlier", "gained", "disputes"))
        verdict = verdict.model_copy(update={"decision": "discarded", "reason": GateReason.NOT_CURRENT, **blank})
    space.close(id, head, verdict.decision)
    space.drop_row(id)
    if verdict.keeps_earlier and (earlier := space.store.get(space.name, EARLIER, id)):
        space.set_row(id, raw := earlier.partition(b"\n")[2])
        space.remember(decode_row(raw).candidate)
    else:
        space.drop_earlier(id, head)
    _settle(space, head, row, verdict)


def review(space: Space, event: Review) -> Receipt:
    head, held = space.head(event.id), space.held(event.id)
    if head is None or held is None or event.verdict not in (None, held[1]["verdict_id"]):
        raise Refused(ErrorCode.NOT_FOUND, "`id`: no such item awaits a review; it may have been decided or replaced")
    row, first = held[0], Verdict.model_validate(held[1])
    change = {
        "verdict_id": f"{first.verdict_id}-review",
        "decision": "graduated" if event.decision == "approve" else "discarded",
        "reason": GateReason.REVIEWED,
        "time": event.time or EPOCH,
        "keeps_earlier": first.keeps_earlier if event.decision == "reject" and space.earlier(event.id) else None,
        "disputes": None,
    }
    space.release(event.id)
    if event.decision == "approve":
        space.drop_earlier(event.id, head)
    _settle(space, head, row, first.model_copy(update=change))
    return Receipt("applied", space.offset)


def graduated(candidate: Candidate, unlinked: Collection[str]) -> Candidate:
    """The same candidate in the role of a memory, which cannot require the working state that it outlives."""
    requires = tuple(id for id in candidate.requires if id not in unlinked)
    provenance = (candidate.provenance or Provenance()).model_copy(update={"task": candidate.scope[TASK]})
    role = {"source": "memory", "pin": False, "hold": False, "scope": without_task(candidate.scope)}
    # Its rank must not rise or fall with its source.
    kept = {"provenance": provenance, "requires": requires, "authority": authority_of(candidate)}
    return candidate.model_copy(update={**role, **kept})


def with_labels(candidate: Candidate, gained: Labels | None) -> Candidate:
    if not gained:
        return candidate
    return candidate.model_copy(update={"scope": {**candidate.scope, **without_task(gained)}})


def _settle(space: Space, head: Head, row: Row, verdict: Verdict) -> None:
    row = replace(row, candidate=with_labels(row.candidate, verdict.gained))
    if verdict.decision == "graduated":
        memory = graduated(row.candidate, set(verdict.unlinked or ()))
        space.set_row(verdict.id, encode_row(replace(row, candidate=memory)))
        space.remember(memory)
    elif verdict.decision == "held":
        space.hold(row, verdict.model_dump(mode="json", exclude_none=True))
    head = head._replace(state=verdict.decision, waiting=None, gained=verdict.gained)
    if verdict.decision == "discarded" and (earlier := space.earlier(verdict.id)):
        # Its row is already back, and now it is the id's version again.
        space.link(verdict.id, head, present=False)
        space.link(verdict.id, head := earlier[0])
        space.set(EARLIER, verdict.id, None)
    space.set(HEADS, verdict.id, pack(head))
    space.write_batch.verdicts.append((space.offset, verdict))


def held_items(store: Store, spaces: Iterable[str]) -> list[Remembered]:
    return [
        Remembered(verdict=Verdict.model_validate(held[1]), candidate=held[0].candidate)
        for space in sorted(spaces)
        for id in sorted(store.scan(space, REVIEWS))
        if (held := SpaceReader(store, space).held(id))
    ]


def graduate_of(store: Store, verdict: Verdict) -> Remembered | None:
    row = SpaceReader(store, verdict.space).row(verdict.id)
    if row is None or row.revoked or row.offset != verdict.offset or row.candidate.source != "memory":
        return None
    return Remembered(verdict=verdict, candidate=row.candidate)
