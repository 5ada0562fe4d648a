"""Where each space's records lie in a ledger partition, so that an audit reads only those.

Redis holds a hash for each space, from record key to offset, and the offset up to which the hashes are complete.
It holds no content, and a tombstone removes its record's entry.
"""

from collections.abc import Collection, Container, Iterable, Iterator

from forebay.schemas.errors import Unavailable
from forebay.streams.broker import Record, read_offsets
from forebay.streams.ledger import TAG_SIZE, Beat, Ledger
from forebay.streams.redis_stores import not_ready
from forebay.streams.redis_tables import Command, Partition, PartitionState, chunked

_TABLE = "ledger-index"
# The index's own progress is filed as if under a space. No space's hash is this short.
_PROGRESS, _UPTO = "", "upto"


def indexed_upto(partition: Partition) -> tuple[PartitionState, int]:
    """Return the tables' state and the offset up to which the index is complete, or 0 if it was never built."""
    state, (upto,) = partition.read([("HGET", partition.key(_PROGRESS, _TABLE), (_UPTO,))])
    return state, int(upto or 0)


def index_commands(partition: Partition, records: Iterable[Record], upto: int) -> Iterator[Command]:
    """Yield the commands that index these records. They must be all those from the index's end to `upto`."""
    added: dict[bytes, list[bytes | int]] = {}
    removed: dict[bytes, list[bytes]] = {}
    for record in records:
        tag, rest = (record.key or b"")[:TAG_SIZE], (record.key or b"")[TAG_SIZE:]
        if record.value is None:
            removed.setdefault(tag, []).append(rest)
        else:
            added.setdefault(tag, []).extend((rest, record.offset))
    for tag, pairs in added.items():
        yield from chunked("HSET", partition.key(_name(tag), _TABLE), pairs)
    for tag, fields in removed.items():
        yield from chunked("HDEL", partition.key(_name(tag), _TABLE), fields)
    yield "HSET", partition.key(_PROGRESS, _TABLE), (_UPTO, upto)


def indexed_records(
    ledger: Ledger,
    partition: Partition,
    tags: Collection[bytes],
    skipped: Container[int] = (),
    beat: Beat = lambda: None,
) -> list[Record] | None:
    """The surviving records of the spaces with these hashes, or None while Redis cannot say where they are."""
    try:
        offsets, upto = _offsets(ledger, partition, tags)
    except Unavailable:
        return None
    # The end is read last: a sweep appends its markers before the tombstones whose effect the index may show.
    end = ledger.span(partition.number)[1]
    found = []
    for record in read_offsets(ledger.settings, ("ledger", partition.number), [n for n in offsets if n not in skipped]):
        beat()
        found.append(record)
    found += (r for r in ledger.raw(partition.number, upto, end) if (r.key or b"")[:TAG_SIZE] in tags)
    tombstoned = {record.key for record in found if record.value is None}
    return [record for record in found if record.key not in tombstoned]


def _offsets(ledger: Ledger, partition: Partition, tags: Collection[bytes]) -> tuple[list[int], int]:
    first, upto = indexed_upto(partition)
    offsets: set[int] = set()
    for tag in tags:
        for state, page in partition.pages(_name(tag), _TABLE):
            if not (upto and state.is_ready and state.ledger == ledger.id and state.epoch == first.epoch):
                raise not_ready()
            offsets.update(map(int, page.values()))
    return sorted(offset for offset in offsets if offset < upto), upto


def _name(tag: bytes) -> str:
    return tag.decode("latin-1")
