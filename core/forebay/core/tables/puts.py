"""A put: the highest (version, time, content hash) of an id wins, in any order of arrival."""

from typing import Any

import orjson

from forebay.core.row import Row, candidate_data, digest, encode_row, time_of, with_dispute
from forebay.core.scopes import TASK, canonical, without_task
from forebay.core.sharing import shared_prefix
from forebay.core.tables import rights
from forebay.core.tables.grants import granted
from forebay.core.tables.records import Head, Receipt, labels_of, pack
from forebay.core.tables.space import Space
from forebay.core.tables.store import EARLIER, HEADS, ROWS, WRITERS
from forebay.core.tables.tasks import send_to_gate
from forebay.core.tables.withdrawal import fenced_until, held_against, take
from forebay.schemas import exact_json
from forebay.schemas.codes import ErrorCode, NoticeCode
from forebay.schemas.errors import Refused
from forebay.schemas.events import Put
from forebay.schemas.ledger import Entry


def put(space: Space, entry: Entry, event: Put) -> Receipt:
    id, time, old = event.id, time_of(event), space.head(event.id)
    if _stopped_by_erasure(space, event, time, old):
        return Receipt("outdated", space.offset, notice=NoticeCode.ERASED)
    rights.check_put(space, event, old)
    _check_version(space, event, old)

    data = candidate_data(event)
    head = Head(
        event.version,
        time,
        digest(exact_json.dumps(data, option=orjson.OPT_SORT_KEYS))[:12],
        space.offset,
        event.scope,
        parents=[parent for parent in event.derived_from if parent != id] or None,
        outside=_is_from_outside(event),
        former_task=data.get("provenance", {}).get("task"),
    )
    if old is not None:
        if not _replaces(head, old):
            return _receipt_of_loser(space, data, head, old)
        earlier = _memory_behind(space, id, old) if TASK in event.scope else None
        if earlier and held_against(space, "revoked", id, time, event.derived_from) is not None:
            # Revoking this draft would take the id's memory with it, so it is dropped unstored.
            space.write_batch.stopped.append(space.offset)
            return Receipt("outdated", space.offset, notice=NoticeCode.REVOKED)
        space.remove(id, old)
        if earlier:
            space.set(EARLIER, id, earlier)

    space.link(id, head)
    space.remember(event)
    space.set_row(id, encode_row(Row(event, space.offset, entry.counts, entry.embeddings.get("")), data))
    if is_late := space.has_ended(event.scope):
        head = head._replace(waiting=entry.event_id)
        send_to_gate(space, id, head)
    space.set(HEADS, id, pack(head))
    space.set(WRITERS, id, entry.event_id.encode())
    if (until := held_against(space, "revoked", id, time, event.derived_from)) is not None:
        take(space, "revoked", [id], until)
    if is_late:
        return Receipt("pending", space.offset)
    if until is not None:
        return Receipt("outdated", space.offset, notice=NoticeCode.REVOKED)
    if (unknown := _unknown_predecessor(space, event)) is not None:
        message = f"`supersedes` names {unknown!r}, which the space does not have; check the spelling"
        return Receipt("applied", space.offset, message=message, notice=NoticeCode.UNKNOWN_ID)
    return Receipt("applied", space.offset)


def repeat(space: Space, event: Put) -> None:
    """Handle a second copy of a put. It changes no row, but may bring erased content back into the ledger."""
    is_marked = any(space.mark(id).erased is not None for id in (event.id, *event.derived_from))
    if is_marked or fenced_until(space, labels_of(event), -(2**63)) is not None:
        space.owe_sweep()


def _stopped_by_erasure(space: Space, event: Put, time: int, old: Head | None) -> bool:
    until = held_against(space, "erased", event.id, time, event.derived_from)
    if until is None and (until := fenced_until(space, labels_of(event), time)) is None:
        return False
    space.owe_sweep()
    space.write_batch.stopped.append(space.offset)
    if old is None:  # Its children may have come before it.
        take(space, "erased", [event.id], until)
    return True


def _check_version(space: Space, event: Put, old: Head | None) -> None:
    if event.expected_version is None or space.is_spared("conflict", space.offset):
        return
    present = 0 if old is None or old.state == "discarded" else old.version
    if present != event.expected_version:
        found = f"is at version {present}" if present else "has no version"
        message = f"`expected_version`: the id {found}, not {event.expected_version}; read it again before you write"
        raise Refused(ErrorCode.VERSION_CONFLICT, message)


def _unknown_predecessor(space: Space, event: Put) -> str | None:
    """Such a put still applies, since its predecessor may arrive later. An exported graduate is no new statement."""
    if not event.supersedes or (event.provenance and event.provenance.task):
        return None
    unknown = [id for id in event.supersedes if space.head(id) is None]
    # A shared space may be in another partition, so only its name can be checked here.
    shared = tuple(map(shared_prefix, granted(space.store, space.name))) if unknown else ()
    return next((id for id in unknown if not id.startswith(shared)), None)


def _receipt_of_loser(space: Space, data: dict[str, Any], new: Head, old: Head) -> Receipt:
    """Make the receipt of a put that did not replace the stored version. Equal content gets no warning."""
    if new.rank == old.rank and old.revoked:
        return Receipt("outdated", space.offset, notice=NoticeCode.REVOKED)
    if new.rank == old.rank and old.state == "discarded":
        return Receipt("applied", space.offset, notice=NoticeCode.TASK_ENDED, decision="discarded")
    if new.rank == old.rank:
        return Receipt("applied", space.offset)
    row = None if old.revoked else space.row(data["id"])
    stamps = {"time": None, "version": None, "vector": None, "encoder": None}
    is_same = row is not None and candidate_data(row.candidate) | stamps == data | stamps
    return Receipt("outdated", space.offset, notice=None if is_same else NoticeCode.OUTDATED)


def _memory_behind(space: Space, id: str, old: Head) -> bytes | None:
    """Return the memory, document or tool to restore if a task's version of this id does not graduate."""
    if old.revoked or old.state == "discarded":
        return None
    if TASK in old.scope and old.state != "graduated":
        return space.store.get(space.name, EARLIER, id)
    raw = space.store.get(space.name, ROWS, id)
    return pack(old) + b"\n" + with_dispute(raw, False) if raw else None


def _replaces(new: Head, old: Head) -> bool:
    scopes = [old.scope, without_task(old.present_scope)] if old.state == "graduated" else [old.scope]
    moves = new.scope != old.scope and canonical(new.scope) not in map(canonical, scopes)
    if moves and old.state == "discarded":  # The write gate has freed the id.
        return new.time > old.time or new.version > old.version
    if moves and new.version == old.version:
        message = "`scope`: this id is held under another scope; use another id, or a higher `version` to move it"
        raise Refused(ErrorCode.SCOPE_CHANGE, message)
    return new.rank > old.rank


def _is_from_outside(event: Put) -> bool:
    if event.source == "memory":
        return False
    return event.source != "state" or event.kind == "observation" or event.authority in ("live", "document")
