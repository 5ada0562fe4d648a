"""The ledger topic: its keys, which partition holds a space, and reading what has not been tombstoned.

A key reads `SPACE:COUNT:KIND:FRESH`: a hash of the space, the ledger's partition count, a letter for what the record
is, and a part that no other record has, so that compaction removes only what was tombstoned.
"""

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from itertools import count
from secrets import token_hex

from forebay.core.tables.fold import Logged
from forebay.schemas.errors import SetupError
from forebay.schemas.ledger import NO_SPACE, Answer, Entry, StoredPolicy, UnreadableEntry, decode_entry, encode_entry
from forebay.schemas.limits import MIB
from forebay.streams.broker import EARLIEST, LATEST, Admin, Record, no_topics, read_range
from forebay.streams.topics import Headers, Outgoing, named

# The tables need not even parse these.
_IGNORED, _FOLDED = b"i", b"f"
TAG_SIZE = 16
_BYTES_A_PASS = 256 * MIB
_run, _serial = token_hex(6).encode(), count()

Beat = Callable[[], None]


@lru_cache(maxsize=65_536)
def tag_of(space: str) -> bytes:
    return blake2b(space.encode(), digest_size=TAG_SIZE // 2).hexdigest().encode()


@dataclass(frozen=True)
class SpaceLog:
    space: str
    records: list[Logged]
    keys: dict[int, bytes]


class LedgerKeys:
    """Makes the records of a ledger with this many partitions."""

    def __init__(self, partitions: int) -> None:
        self.partitions = partitions

    def partition_of(self, space: str) -> int:
        return int(tag_of(space), 16) % self.partitions

    def append(self, entry: Entry, headers: Headers | None = None, partition: int | None = None) -> Outgoing:
        """Make the Kafka record that appends an entry. The caller sends it."""
        body = entry.body
        is_ignored = isinstance(body, StoredPolicy) or (isinstance(body, Answer) and body.watch is None)
        return self.append_bytes(entry.space, encode_entry(entry), is_ignored, headers, partition)

    def append_bytes(
        self, space: str, value: bytes | None, is_ignored: bool, headers: Headers | None, partition: int | None = None
    ) -> Outgoing:
        kind = _IGNORED if is_ignored else _FOLDED
        # A forked child inherits the run and the serial, and compaction would keep only one record of a shared key.
        key = b"%b:%d:%b:%b%06x%x" % (tag_of(space), self.partitions, kind, _run, os.getpid(), next(_serial))
        return Outgoing(
            "ledger", key, value, self.partition_of(space) if partition is None else partition, headers or []
        )

    def roll(self, partition: int) -> Outgoing:
        """Make a dummy tombstone. Kafka closes a segment, and so can compact it, only when a record is appended."""
        return self.append_bytes(NO_SPACE, None, True, None, partition)


class Ledger(LedgerKeys):
    def __init__(self, admin: Admin) -> None:
        self.admin, self.settings = admin, admin.settings
        if (found := admin.describe().get("ledger")) is None:
            raise no_topics(self.settings, "ledger")
        self.id = found[0]
        # Partitions added later are never used: a space must stay where its history is.
        first = next(self.raw(0, *self.span(0)), None)
        stated = (first.key or b"").split(b":")[1:2] if first else []
        super().__init__(int(stated[0]) if stated and stated[0].isdigit() else found[1])

    def span(self, partition: int) -> tuple[int, int]:
        place = ("ledger", partition)
        return self.admin.offsets([place], EARLIEST)[place], self.admin.offsets([place], LATEST)[place]

    def raw(self, partition: int, start: int, end: int) -> Iterator[Record]:
        return read_range(self.settings, ("ledger", partition), start, end)

    def to_fold(self, records: list[Record]) -> list[Logged]:
        return [
            (record.offset, self._decode(record))
            for record in records
            if record.value is not None and (record.key or b"").split(b":")[2:3] != [_IGNORED]
        ]

    def surviving(
        self,
        partition: int,
        end: int,
        beat: Beat,
        tags: Collection[bytes] | None = None,
        preview: Callable[[Record], None] = lambda _: None,
    ) -> Iterator[Record]:
        """Yield the records that are not tombstoned, whether or not Kafka has compacted the partition yet.

        `preview` sees every record before the first is yielded. A large partition is read twice.
        """
        kept: dict[bytes | int, Record] | None = {}
        tombstoned: set[bytes] = set()
        size = 0
        for record in self._of(partition, end, tags, beat):
            preview(record)
            if record.value is None:
                tombstoned.add(record.key)
            elif kept is not None and (size := size + len(record.value)) <= _BYTES_A_PASS:
                kept[record.offset] = record
            else:
                kept = None
        for record in self._of(partition, end, tags, beat) if kept is None else kept.values():
            if record.value is not None and record.key not in tombstoned:
                yield record

    def spaces(self, partition: int, end: int, beat: Beat, only: Collection[str] | None = None) -> Iterator[SpaceLog]:
        """Each space's surviving records, NO_SPACE's first. Spaces that do not fit in one pass wait for another."""
        wanted: set[bytes] | None = None if only is None else set(map(tag_of, only))
        while wanted is None or wanted:
            held: dict[bytes, list[Record]] = {tag_of(NO_SPACE): []}
            later: set[bytes] = set()
            size = 0
            for record in self.surviving(partition, end, beat, wanted):
                if (tag := (record.key or b"")[:TAG_SIZE]) not in later:
                    held.setdefault(tag, []).append(record)
                    size += len(record.value)
                    if size > _BYTES_A_PASS and len(held) > 2:
                        tag, dropped = held.popitem()
                        later.add(tag)
                        size -= sum(len(each.value) for each in dropped)
            for tag in list(held):
                yield from self.logs(held.pop(tag))
            wanted = later

    def logs(self, records: list[Record]) -> Iterator[SpaceLog]:
        logs: dict[str, SpaceLog] = {}  # Two spaces may share a hash.
        for record in records:
            entry = self._decode(record)
            log = logs.get(entry.space) or logs.setdefault(entry.space, SpaceLog(entry.space, [], {}))
            log.records.append((record.offset, entry))
            log.keys[record.offset] = record.key
        yield from logs.values()

    def _of(self, partition: int, end: int, tags: Collection[bytes] | None, beat: Beat) -> Iterator[Record]:
        for record in self.raw(partition, 0, end):
            beat()
            if tags is None or (record.key or b"")[:TAG_SIZE] in tags:
                yield record

    def _decode(self, record: Record) -> Entry:
        try:
            return decode_entry(record.value)
        except UnreadableEntry as error:
            where = f"{named(self.settings, 'ledger')}, partition {record.partition}, offset {record.offset}"
            remedy = "if Forebay did not write it, tombstone its key and run `forebay rebuild`"
            raise SetupError(f"{where}: {error}; {remedy}") from None
