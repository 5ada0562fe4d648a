"""A put: the highest (version, time, content hash) of an id wins, in any order of arrival.

A put that is a `part` keeps its document or tool list equal to the latest import, whose importer knows no earlier one.
"""

import re
from collections.abc import Iterator
from itertools import count, takewhile
from typing import Any

import orjson

from forebay.core.row import Row, candidate_data, digest, encode_row, time_of, with_dispute
from forebay.core.scopes import TASK, canonical, without_task
from forebay.core.sharing import shared_prefix
from forebay.core.tables import rights
from forebay.core.tables.grants import granted
from forebay.core.tables.records import Head, Mark, Receipt, labels_of, pack, read_receipt
from forebay.core.tables.space import Space
from forebay.core.tables.store import EARLIER, HEADS, RECEIPTS, ROWS, WRITERS
from forebay.core.tables.tasks import send_to_gate
from forebay.core.tables.withdrawal import fenced_until, held_against, take
from forebay.schemas import exact_json
from forebay.schemas.codes import ErrorCode, NoticeCode
from forebay.schemas.errors import Refused
from forebay.schemas.events import Part, Put
from forebay.schemas.ledger import Entry

_NUMBERED = re.compile(r"(.*:part)([0-9]{1,9})", re.DOTALL)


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


def withdraw_rest(space: Space, event: Put) -> None:
    """If this put has just taken its id, revoke the older parts that its document or tool list no longer has."""
    if event.part is None or (own := space.head(event.id)) is None or own.offset != space.offset:
        return
    for id in _others(space, event.id, event.part):
        head = space.head(id)
        # With the same labels, whoever may write this part may revoke that one.
        if head and head.time <= own.time and canonical(head.scope) == canonical(event.scope):
            space.set(WRITERS, id, None)  # So that importing the longer version again puts it back.
            if not head.revoked:
                take(space, "revoked", [id], own.time)


def is_put_back(space: Space, entry: Entry) -> bool:
    """Whether a part whose event id is known must count again, because an import has changed it back.

    An import's event ids follow from its content. A second delivery of one event differs in having the old time.
    """
    if not isinstance(event := entry.body, Put) or event.part is None or (head := space.head(event.id)) is None:
        return False
    receipt = space.store.get(space.name, RECEIPTS, entry.event_id)
    return space.is_spared("conflict", space.offset) or (
        time_of(event) > max(head.time, space.mark(event.id).revoked or head.time)
        and space.store.get(space.name, WRITERS, event.id) != entry.event_id.encode()
        and not (receipt and read_receipt(receipt).notice == NoticeCode.ERASED)
    )


def _others(space: Space, id: str, part: Part) -> Iterator[str]:
    if part.is_last and (found := _NUMBERED.fullmatch(id)):
        later = (f"{found[1]}{number}" for number in count(int(found[2]) + 1))
        yield from takewhile(lambda other: space.head(other) or space.mark(other) != Mark(), later)
    if part.tools:
        ending, kept = f":{id.rpartition(':')[2]}", {id, *part.tools}
        yield from sorted(
            other for other in space.store.scan(space.name, HEADS) if other.endswith(ending) and other not in kept
        )
