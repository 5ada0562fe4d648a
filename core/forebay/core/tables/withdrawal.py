"""Applies revocations and erasures to their targets, to what was derived from those, and to puts that arrive later."""

from collections.abc import Collection
from dataclasses import replace
from typing import Literal

import orjson

from forebay.core.row import encode_row
from forebay.core.scopes import TASK, Labels, canonical, carries, values
from forebay.core.tables import rights
from forebay.core.tables.records import FOREVER, Erasure, Head, Receipt, labels_of, pack, read_receipt
from forebay.core.tables.space import Space, SpaceReader
from forebay.core.tables.store import (
    DERIVED,
    ERASURE,
    EVERYTHING,
    FENCES,
    HEADS,
    LATEST,
    MARKS,
    RECEIPTS,
    WRITERS,
    compound,
)
from forebay.schemas.codes import NoticeCode
from forebay.schemas.events import Erase, Revoke, Watch
from forebay.schemas.fields import micros
from forebay.schemas.ledger import Markers
from forebay.schemas.request import Request

How = Literal["revoked", "erased"]
HOWS: tuple[How, ...] = ("erased", "revoked")


def revoke(space: Space, event: Revoke, time: int) -> Receipt:
    head = space.head(event.id)
    rights.check_withdrawal(head, event)
    # A row dated after the revocation was appended comes from a clock that runs ahead, and is meant.
    if head and time < head.time <= space.appended:
        take(space, "revoked", [event.id], time, spare=True)
        if (earlier := space.earlier(event.id)) and earlier[0].time > space.appended:
            space.drop_earlier(event.id, head)
        return Receipt("outdated", FOREVER, 0, notice=NoticeCode.OUTDATED)
    return Receipt("applied", FOREVER, take(space, "revoked", [event.id], time))


def erase(space: Space, event: Erase, time: int) -> Receipt:
    if event.id is not None:
        rights.check_withdrawal(space.head(event.id), event)
        ids, drafts = [event.id], []
    else:
        wanted = event.scope or {}
        heads = ((id, Head(*orjson.loads(raw))) for id, raw in space.store.scan(space.name, HEADS).items())
        matching = {id: head for id, head in heads if carries(head.labels, wanted)}
        earlier = {id: head for id, head in space.earlier_heads() if carries(head.labels, wanted)}
        rights.check_scope([*matching.values(), *earlier.values()], event)
        ids = sorted(matching)
        drafts = [id for id in ids if id not in earlier]
        _raise_fence(space, wanted, time)
        for id in earlier:
            _drop_earlier(space, id, "erased")
    note_erasure(space)
    return Receipt("applied", FOREVER, take(space, "erased", ids, time, drafts=set(drafts)))


def restore(space: Space, markers: Markers) -> None:
    """Set again what revocations and erasures resolved. It changes nothing unless their puts have been compacted."""
    for how in HOWS:
        for id, taken in getattr(markers, how).items():
            head = space.head(id)
            is_newer = head is not None and head.offset > taken.offset and head.time > taken.time
            take(space, how, [id], taken.time, spare=is_newer)
    position = max((taken.offset + 1 for taken in markers.erased.values()), default=0)
    if position > space.latest_erasure().position:  # The erasure's own record may be gone.
        space.set(ERASURE, LATEST, pack(Erasure(position, space.appended)))
        space.write_batch.positions[space.name] = space.offset + 1
    erased = set(markers.erased_events)
    for event_id in markers.events:
        known = space.store.get(space.name, RECEIPTS, event_id)
        receipt = read_receipt(known) if known else Receipt("applied", FOREVER)
        if event_id in erased and receipt.status != "rejected":
            receipt = receipt._replace(notice=NoticeCode.ERASED)
        space.set(RECEIPTS, event_id, pack(receipt._replace(offset=FOREVER)))


def held_against(space: Space, how: How, id: str, time: int, parents: tuple[str, ...]) -> int | None:
    """The time of the revocation or erasure that stops a put, by its own id or through a parent."""
    own: int | None = getattr(space.mark(id), how)
    if own is not None and time <= own:
        return own
    for parent in () if space.is_spared(how, space.offset) else parents:
        if parent != id and (until := getattr(space.mark(parent), how)) is not None:
            head = space.head(parent)
            if time <= until or head is None or (how == "revoked" and head.revoked):
                return max(int(until), time)
    return None


def fence_keys(labels: Labels) -> list[str]:
    return [EVERYTHING, *(compound(label, value) for label in labels for value in values(labels, label))]


def fenced_until(space: SpaceReader, labels: Labels, time: int) -> int | None:
    fences = (fence for key in fence_keys(labels) for fence in _fences(space, key))
    return max((until for scope, until in fences if time <= until and carries(labels, scope)), default=None)


def is_erased_ask(space: SpaceReader, ask: Watch | Request) -> bool:
    """Whether an erasure holds against a watch that began at its `time`, however often it has been renewed since."""
    time = micros(ask.time) if ask.time else 0
    scopes = [ask.scope, *map(labels_of, ask.candidates)]
    marks = (space.mark(id).erased for inline in ask.candidates for id in (inline.id, *inline.derived_from))
    return any(fenced_until(space, scope, time) is not None for scope in scopes) or any(
        until is not None and time <= until for until in marks
    )


def note_erasure(space: Space) -> None:
    space.owe_sweep()
    space.set(ERASURE, LATEST, pack(Erasure(space.offset + 1, space.appended)))
    flush_copies(space)


def flush_copies(space: Space) -> None:
    """Have the space's first answers dropped, its caches refreshed and Redis's files rewritten."""
    space.write_batch.erased_spaces.add(space.name)
    space.write_batch.positions[space.name] = space.offset + 1


def take(space: Space, how: How, ids: list[str], time: int, spare: bool = False, drafts: Collection[str] = ()) -> int:
    """Revoke or erase the ids and everything derived from them, and return how many candidates that affected.

    With `spare`, the stored versions of the ids are newer and stay. Only children dated up to `time` are affected.

    A task's version that is taken as a descendant, or as one of `drafts`, gives way to the version that it replaced.
    """
    count, roots = 0, set(ids)
    reached = set(ids)
    for id in (queue := list(ids)):
        head, is_root = space.head(id), id in roots
        if head and (not is_root or id in drafts) and _has_innocent_earlier(space, id, head, reached):
            children = [child for child in _children(space, how, id, head.offset) if child not in reached]
            space.give_way(id, head)
            if how == "erased":
                note_erasure(space)
            # The earlier version may yet be reached through a parent of its own.
            reached.remove(id)
            reached.update(children)
            roots.discard(id)
            queue += children
            count += 1
            continue
        # A child's hold covers its own time, so that the same put cannot bring it back.
        until = time if is_root or head is None else max(time, head.time)
        mark = space.mark(id)
        if (before := getattr(mark, how)) is None or before < until:
            space.set(
                MARKS, id, pack(mark._replace(revoked=until) if how == "revoked" else mark._replace(erased=until))
            )
        if not (spare and is_root):
            space.write_batch.taken.append((how, id, until))
            if head is not None:
                versions = [] if how == "revoked" and head.revoked else space.versions(id)
                count += _withdraw(space, id, head) if how == "revoked" else _destroy(space, id, head)
                for version in versions:
                    space.announce(version, how)
            if how == "revoked" and head is not None and head.revoked:
                continue  # Its descendants went with it then, and a long chain must not be walked again.
        for child in _children(space, how, id):
            stays = spare and is_root and (found := space.head(child)) and found.time > time
            if child not in reached and not stays:
                reached.add(child)
                queue.append(child)
    for id, earlier in space.earlier_heads():
        causes = {id, *(() if space.is_spared(how, earlier.offset) else earlier.parents or ())} & reached
        if causes - roots or (causes and not (spare and earlier.time > time)):
            _drop_earlier(space, id, how)
            if how == "erased":
                note_erasure(space)
    return count


def _children(space: Space, how: How, id: str, after: int = -1) -> list[str]:
    """The ids that derive from this one and were put after an offset, but for those that a sweep has spared."""
    heads = {child: space.head(child) for child in sorted(space.store.scan(space.name, DERIVED + id))}
    return [
        child
        for child, head in heads.items()
        if head is None or (head.offset > after and not space.is_spared(how, head.offset))
    ]


def _has_innocent_earlier(space: Space, id: str, head: Head, taken: set[str]) -> bool:
    earlier = space.earlier(id) if TASK in head.scope else None
    return earlier is not None and taken.isdisjoint(earlier[0].parents or ())


def _drop_earlier(space: Space, id: str, how: How) -> None:
    if (head := space.head(id)) and (earlier := space.earlier(id)):
        space.drop_earlier(id, head)
        space.announce(earlier[1].candidate, how)


def _withdraw(space: Space, id: str, head: Head) -> bool:
    if head.revoked:
        return False
    space.drop_earlier(id, head)
    if head.state == "held":
        space.release(id)
        head = head._replace(state="discarded")
    elif row := space.row(id):
        space.set_row(id, encode_row(replace(row, revoked=True)))
    space.set(HEADS, id, pack(head._replace(revoked=True)))
    return True


def _destroy(space: Space, id: str, head: Head) -> bool:
    writer = space.store.get(space.name, WRITERS, id)
    space.remove(id, head)
    if writer:  # If the same event is published again it will be ignored, and its receipt must say why.
        space.set(RECEIPTS, writer.decode(), pack(Receipt("applied", FOREVER, notice=NoticeCode.ERASED)))
    note_erasure(space)
    return True


def _raise_fence(space: Space, wanted: Labels, time: int) -> None:
    """Record an erased scope under each value of one of its labels, so that a put need only check its own labels."""
    scope = canonical(wanted)
    choices = [[compound(label, value) for value in names] for label, names in scope] or [[EVERYTHING]]
    # Under a label that many erased scopes share, every put with that label would have to read them all.
    for key in min(choices, key=lambda keys: sum(len(space.store.get(space.name, FENCES, k) or b"") for k in keys)):
        fences = {canonical(labels): until for labels, until in _fences(space, key)}
        fences[scope] = max(time, fences.get(scope, time))
        space.set(FENCES, key, orjson.dumps([(dict(labels), until) for labels, until in sorted(fences.items())]))


def _fences(space: SpaceReader, key: str) -> list[tuple[Labels, int]]:
    return orjson.loads(raw) if (raw := space.store.get(space.name, FENCES, key)) else []
