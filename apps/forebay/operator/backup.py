"""Copies a whole pipeline or store to a backup. Of a pipeline it reads only Kafka, so it needs no Redis or worker."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import chain
from pathlib import Path
from time import monotonic, sleep

from forebay.client.transports.sqlite import FileBackend
from forebay.core.audit.sweep import Sweep, has_erasure, plan_sweep
from forebay.core.tables.fold import Logged
from forebay.operator.backup_file import Header, LedgerRecord, Saved, WaitingRecord, writing_backup
from forebay.operator.journal import erased_letters
from forebay.operator.servers import Progress
from forebay.schemas.codec import encode
from forebay.schemas.errors import InvalidRecord, SetupError
from forebay.schemas.fields import from_micros
from forebay.schemas.ledger import NO_SPACE, Entry
from forebay.streams import clock
from forebay.streams.broker import EARLIEST, LATEST, Admin, Place, Record, is_being_restored, read_range, read_topic
from forebay.streams.intake import unpack
from forebay.streams.ledger import Ledger, LedgerKeys
from forebay.streams.outputs import default_event_id, letter_record, timestamp_of
from forebay.streams.topics import SOURCES, Outgoing

_WORKER_SECONDS = 10


@dataclass(frozen=True)
class Contents:
    """What a backup holds, and when it was taken."""

    time: datetime
    ledger_records: int
    waiting_events: int
    dead_letters: int

    @classmethod
    def of(cls, header: Header, topics: Counter[str]) -> "Contents":
        return cls(header.time, topics["ledger"], sum(topics[name] for name in SOURCES), topics["dead-letter"])


def back_up(admin: Admin, path: Path, report: Progress) -> Contents:
    if is_being_restored(admin):
        raise SetupError("a restore of this pipeline has not finished, so its ledger is incomplete")
    ledger, time = Ledger(admin), from_micros(clock.now())
    # In this order, an event that leaves its source topic meanwhile is in the ledger's part.
    inboxes, announced = _unprocessed(admin), admin.committed("table")
    spans = [ledger.span(number) for number in range(ledger.partitions)]
    if any(start for start, _ in spans):
        raise SetupError("records were deleted from the ledger, so a copy of it could not be restored whole")
    header = Header(time=time, announced=tuple(announced.get(("ledger", n), 0) for n in range(ledger.partitions)))
    records = (record for number, (_, end) in enumerate(spans) for record in _ledger_records(ledger, number, end))
    return _write(path, header, chain(records, _waiting_events(admin, inboxes), _dead_letters(ledger)), report)


def back_up_file(store: FileBackend, path: Path, report: Progress) -> Contents:
    """Its spaces are shared out among partitions, so that the backup suits a pipeline too. They keep their offsets."""
    file, time = store.ledger.file, from_micros(clock.now())
    if path.resolve() == file.path:
        raise SetupError("the backup would replace the store itself; name another file")
    with file.transaction("DEFERRED"):
        state, stored = file.state(), file.since(0)
        sweeps = {space: _next_sweep(space, store.ledger.records(space)) for space in store.ledger.spaces}
        letters = store.ledger.letters(None)
    keys = LedgerKeys(state.partitions or store.settings().partitions)
    omitted = {(space, offset) for space, sweep in sweeps.items() for offset in sweep.tombstones}
    markers = [entry for sweep in sweeps.values() for entry in (*sweep.before, *sweep.after)]

    def saved() -> Iterator[Saved]:
        for space, offset, raw in stored:
            # Each partition has every policy.
            for number in range(keys.partitions) if space == NO_SPACE else [keys.partition_of(space)]:
                if (space, offset) not in omitted:
                    yield _saved(number, offset, keys.append_bytes(space, raw, space == NO_SPACE, None))
        for offset, entry in enumerate(markers, state.next):
            yield _saved(keys.partition_of(entry.space), offset, keys.append(entry))
        for record in (letter_record(letter) for letter in map(store._screen.letter, letters) if not letter.withheld):
            yield WaitingRecord(topic="dead-letter", key=record.key, value=record.value or b"")

    return _write(path, Header(time=time, announced=(state.next,) * keys.partitions), saved(), report)


def _write(path: Path, header: Header, records: Iterable[Saved], report: Progress) -> Contents:
    topics: Counter[str] = Counter()
    with writing_backup(path, header) as write:
        for record in records:
            write(record)
            topics[record.topic] += 1
            report(topics["ledger"], None)
    return Contents.of(header, topics)


def _next_sweep(space: str, records: Sequence[Logged]) -> Sweep:
    return plan_sweep(space, records if has_erasure(records) else [], clock.now(), None)


def _saved(partition: int, offset: int, record: Record | Outgoing) -> LedgerRecord:
    key, value = (record.key or b"").decode(), (record.value or b"").decode()
    return LedgerRecord(partition=partition, offset=offset, key=key, value=value)


def _unprocessed(admin: Admin) -> dict[Place, tuple[int, int]]:
    """The offsets of the events that were accepted and are not in the ledger yet. Running workers get time first."""
    places = admin.places(*SOURCES)
    starts, ends = admin.offsets(places, EARLIEST), admin.offsets(places, LATEST)
    give_up = monotonic() + (_WORKER_SECONDS if admin.members("source") else 0)
    while True:
        committed = admin.committed("source")
        spans = {place: (max(committed.get(place, 0), starts[place]), ends[place]) for place in places}
        if all(start >= end for start, end in spans.values()) or monotonic() >= give_up:
            return spans
        sleep(0.2)


def _ledger_records(ledger: Ledger, number: int, end: int) -> Iterator[LedgerRecord]:
    """The partition as the next sweep will leave it, so that the copy holds nothing that has been erased."""
    omitted: set[int] = set()
    markers: list[Entry] = []
    for log in ledger.spaces(number, end, lambda: None):
        sweep = _next_sweep(log.space, log.records)
        omitted.update(sweep.tombstones)
        markers += [*sweep.before, *sweep.after]
    for record in ledger.surviving(number, end, lambda: None):
        if record.offset not in omitted:
            yield _saved(number, record.offset, record)
    for offset, entry in enumerate(markers, end):
        yield _saved(number, offset, ledger.append(entry))


def _waiting_events(admin: Admin, spans: dict[Place, tuple[int, int]]) -> Iterator[WaitingRecord]:
    for place, (start, end) in spans.items():
        for record in read_range(admin.settings, place, start, end):
            [event] = unpack(admin.settings, record)
            value = record.value or b""
            if not isinstance(event, InvalidRecord):
                # The defaults come from the record's place and timestamp, which a restore does not keep.
                stamps = {"event_id": event.event_id or default_event_id(record)}
                value = encode(event.model_copy(update=stamps | {"time": event.time or _time_of(record)}))
            yield WaitingRecord.model_validate({"topic": place[0], "key": record.key, "value": value})


def _time_of(record: Record) -> datetime:
    return from_micros(timestamp_of(record))


def _dead_letters(ledger: Ledger) -> Iterator[WaitingRecord]:
    is_erased = erased_letters(ledger)
    for record in read_topic(ledger.admin, "dead-letter"):
        if record.value and not is_erased(record.value):
            yield WaitingRecord(topic="dead-letter", key=record.key, value=record.value)
