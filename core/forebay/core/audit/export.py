"""A space as events that, published in order, make the same tables."""

from collections.abc import Iterator

from forebay.core.audit.replay import Archive
from forebay.core.audit.survey import Survey
from forebay.core.row import Row, candidate_data
from forebay.core.scopes import TASK, carries, is_owned
from forebay.core.tables.grants import granted
from forebay.core.tables.records import Head
from forebay.core.tables.store import HEADS, MARKS
from forebay.core.tables.tasks import graduated, with_labels
from forebay.schemas.candidate import Candidate
from forebay.schemas.events import EndTask, Erase, Event, GrantAccess, Put, Revoke
from forebay.schemas.fields import from_micros
from forebay.schemas.ledger import Ended


def export(archive: Archive, with_erasures: bool) -> Iterator[Event]:
    """Yield the space as events. Erasures are optional, since they would destroy content in a space that has some."""
    space, survey = archive.space, archive.survey()
    for offset, entry in archive.records:
        if with_erasures and isinstance(entry.body, Erase) and survey.outcomes.get(offset) == "applied":
            yield entry.body.model_copy(update={"event_id": entry.event_id, "within": None, "owner": None, "meta": {}})
    revoked = {id: survey.tables.mark(id).revoked for id in survey.store.scan(space, MARKS)}
    heads = {id: head for id in survey.store.scan(space, HEADS) if (head := survey.tables.head(id))}
    ends = list(_ends(survey))
    # An end with an owner is refused while the task has state that is somebody else's too, so it goes before that.
    shared = [head for head in heads.values() if head.state in ("", "held")]
    blocked = [end for end in ends if end.owner and any(_blocks(head, end) for head in shared)]
    yield from blocked
    for id, head in sorted(heads.items(), key=lambda pair: pair[1].offset):
        if earlier := survey.tables.earlier(id):
            # Only a higher version may bring the id back into a task.
            version = min(earlier[0].version, max(head.version - 1, 0))
            yield _put(survey, *earlier).model_copy(update={"version": version})
        if head.state != "discarded":
            yield _put(survey, head, survey.tables.row(id))
            if head.revoked:
                revoked[id] = max(head.time, revoked.get(id) or 0)
    # A parent that was put again and then discarded is not exported, so its old revocation would take its children.
    standing = {id: head for id, head in heads.items() if head.state != "discarded" and not head.revoked}
    outlived = {parent for head in standing.values() for parent in head.parents or ()} - standing.keys()
    for id, time in sorted(revoked.items()):
        if time is not None and id not in outlived:
            yield Revoke(space=space, id=id, time=from_micros(time))
    # Held items pass the gate again here, and their `hold` has them held again.
    yield from (end for end in ends if end not in blocked)
    if shared_spaces := granted(survey.store, space):
        yield GrantAccess(space=space, shared=shared_spaces)


def _put(survey: Survey, head: Head, row: Row | None) -> Put:
    """Rebuild a put from its ledger record, since a row does not keep the producer's vector."""
    put = survey.entries[head.offset].body
    assert isinstance(put, Candidate)
    candidate = with_labels(put, head.gained)
    if head.state == "graduated" and row:
        candidate = graduated(candidate, set(candidate.requires) - set(row.candidate.requires))
    elif head.state == "held":  # What had it held, such as a parent or a policy, may not be there in the copy.
        candidate = candidate.model_copy(update={"retain": True, "hold": True})
    return Put.model_validate({**candidate_data(candidate), "space": survey.space})


def _ends(survey: Survey) -> Iterator[EndTask]:
    for offset, entry in survey.records:
        if isinstance(ended := entry.body, Ended) and ended.error is None and offset not in survey.repeats:
            stamps = {"space": survey.space, "event_id": ended.receipt, "time": from_micros(entry.appended)}
            yield EndTask.model_validate({**stamps, "task": ended.task, "scope": ended.scope, "owner": ended.owner})


def _blocks(head: Head, end: EndTask) -> bool:
    return carries(head.scope, {**end.scope, TASK: end.task}) and not is_owned(head.labels, end.owner)
