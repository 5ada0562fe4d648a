"""Keeps an imported document or tool list equal to its latest import, although the importer knows of no earlier one."""

import re
from collections.abc import Iterator
from itertools import count, takewhile

from forebay.core.row import time_of
from forebay.core.scopes import canonical
from forebay.core.tables.records import Mark, read_receipt
from forebay.core.tables.space import Space
from forebay.core.tables.store import HEADS, RECEIPTS, WRITERS
from forebay.core.tables.withdrawal import take
from forebay.schemas.codes import NoticeCode
from forebay.schemas.events import Part, Put
from forebay.schemas.ledger import Entry

_NUMBERED = re.compile(r"(.*:part)([0-9]{1,9})", re.DOTALL)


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
