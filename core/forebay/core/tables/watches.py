"""Stores watches (standing requests) as the rows of NO_SPACE, so that a worker follows them like any space's rows."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import orjson

from forebay.core.tables.records import LastWatchBundle, pack
from forebay.core.tables.space import Space
from forebay.core.tables.store import ROWS, SENT, compound
from forebay.core.tables.withdrawal import flush_copies, is_erased_ask
from forebay.schemas.bundle import Item, Problem, WatchChange
from forebay.schemas.events import Watch
from forebay.schemas.ledger import NO_SPACE, Answer, Entry, decode_entry, encode_entry


class StoredWatch(NamedTuple):
    """A watch as the tables hold it, with the ledger offsets at which it began and was last renewed."""

    began: int  # The offset at which it began; a renewal keeps it.
    renewed: int
    entry: Entry


def lease_end(entry: Entry) -> int:
    return entry.appended + int(entry.body.lease_seconds * 1e6) if isinstance(entry.body, Watch) else 0


def set_watch(space: Space, id: str, entry: Entry | None) -> None:
    key = compound(space.name, id)
    old = read_watch(raw) if (raw := space.store.get(NO_SPACE, ROWS, key)) else None
    if entry and _is_erased(space, entry):
        space.owe_sweep()
    elif old and _is_erased(space, old.entry):  # Its query leaves Redis only now.
        flush_copies(space)
    if old and entry and lease_end(old.entry) >= entry.appended:
        began = old.began
    else:
        began = space.offset
        space.write_batch.set(NO_SPACE, SENT, key, None)
    space.write_batch.set(
        NO_SPACE, ROWS, key, b"%d %d %b" % (began, space.offset, encode_entry(entry)) if entry else None
    )
    space.write_batch.positions[NO_SPACE] = space.offset + 1


def _is_erased(space: Space, entry: Entry) -> bool:
    return isinstance(entry.body, Watch) and is_erased_ask(space, entry.body)


def read_watch(raw: bytes) -> StoredWatch:
    began, renewed, entry = raw.split(b" ", 2)
    return StoredWatch(int(began), int(renewed), decode_entry(entry))


def note_sent(space: Space, answer: Answer) -> None:
    key = compound(space.name, answer.request.id)
    if answer.watch and is_erased_ask(space, answer.request):
        space.owe_sweep()
    if answer.watch and space.store.get(NO_SPACE, ROWS, key):
        last = read_sent(space.store.get(NO_SPACE, SENT, key))
        if last is None or last.sequence <= answer.watch.sequence:
            sent = summarise(answer.watch.sequence, answer.error, answer.items, answer.offsets)
            space.write_batch.set(NO_SPACE, SENT, key, pack(sent))


def read_sent(raw: bytes | None) -> LastWatchBundle | None:
    return LastWatchBundle(*orjson.loads(raw)) if raw else None


def summarise(
    sequence: int, error: Problem | None, items: Iterable[Item], offsets: Mapping[str, int]
) -> LastWatchBundle:
    """Describe a watch's bundle for comparison with the next. Scores are left out, since every put shifts them."""
    signatures = {i.id: f"{offsets.get(i.id)} {i.source} {i.form} {i.status} {i.conflict:d}" for i in items}
    return LastWatchBundle(sequence, error.code if error else None, signatures)


def difference(last: LastWatchBundle | None, now: LastWatchBundle) -> WatchChange | None:
    if last is not None and (last.error, last.items) == (now.error, now.items):
        return None
    before = last.items if last else {}
    return WatchChange(
        sequence=now.sequence,
        entered=tuple(id for id in now.items if id not in before),
        left=tuple(id for id in before if id not in now.items),
        changed=tuple(id for id, signature in now.items.items() if before.get(id, signature) != signature),
    )
