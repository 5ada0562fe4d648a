"""Finds erasures wherever they outlast a loss, and repeats those that a restored or rebuilt ledger lacks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from forebay.client.transports.local_ledger import LocalLedger
from forebay.core.answers import entry_of
from forebay.core.audit.journal import erasures_in_ledger, erasures_in_tables, is_effect, missing_from, time_of
from forebay.core.audit.sweep import has_erasure, without_erased
from forebay.core.tables.fold import Logged
from forebay.core.tables.space import SpaceReader
from forebay.core.tables.store import FENCES, MARKS, RECEIPTS, MemoryStore, Store
from forebay.core.withholding import Erasures
from forebay.ingest.files import read_values
from forebay.operator.backup_file import LedgerRecord, Saved
from forebay.operator.servers import Servers
from forebay.schemas.codec import check, decode
from forebay.schemas.errors import InvalidRecord, SetupError
from forebay.schemas.events import Erase
from forebay.schemas.ledger import Entry, Markers, decode_entry
from forebay.schemas.outputs import DeadLetter
from forebay.streams.ledger import Ledger
from forebay.streams.redis_stores import RedisStore
from forebay.streams.redis_tables import Partition, reaching_redis
from forebay.streams.table_writer import TableWriter


def in_ledger(ledger: Ledger) -> Iterator[Erase]:
    for _, records in _erased_spaces(ledger):
        yield from erasures_in_ledger(entry for _, entry in records)


def in_tables(partition: Partition) -> Iterator[Erase]:
    """It reads Redis directly, because these tables may be behind, damaged or those of a ledger that is gone."""
    redis: Any = partition.tables.redis
    store = MemoryStore()
    with reaching_redis():
        for space in map(bytes.decode, redis.zrange(partition.erasures, 0, -1)):
            for table in (FENCES, MARKS):
                stored = redis.hgetall(partition.key(space, table))
                store.tables[space, table] = {key.decode(): value for key, value in stored.items()}
            yield from erasures_in_tables(SpaceReader(store, space))


def in_store(ledger: LocalLedger) -> Iterator[Erase]:
    for space in ledger.spaces:
        yield from erasures_in_ledger(entry for _, entry in without_erased(space, ledger.records(space)))


def in_saved(saved: Saved) -> Iterator[Erase]:
    """From one record of a backup."""
    if isinstance(saved, LedgerRecord):
        if '"type":"erase"' in saved.value or '"type":"markers"' in saved.value:
            yield from erasures_in_ledger([decode_entry(saved.value.encode())])
    elif saved.topic != "dead-letter" and b'"type":"erase"' in saved.value:
        with suppress(InvalidRecord):  # It will get its dead letter from a worker.
            yield from [event] if isinstance(event := decode(saved.value), Erase) else []


def in_file(path: Path) -> Iterator[Erase]:
    """Read what `forebay erasures` or `forebay erase --json` printed. Any other line is an error, not to miss one."""
    for number, value in read_values(path):
        try:
            if isinstance(value, InvalidRecord):
                raise value
            if isinstance(value, dict) and value.keys() & {"deleted", "tombstoned"}:
                continue  # `erase --purge` prints its purge's report too.
            if isinstance(value, dict) and "receipt" in value and "erasure" not in value:
                raise InvalidRecord("this receipt does not say what was erased; erase that again after the restore")
            event = check(value.get("erasure", value)) if isinstance(value, dict) else None
            if not (isinstance(event, Erase) and event.event_id and event.time):
                raise InvalidRecord("it is not a receipt, nor an `erase` event with its `event_id` and `time`")
        except InvalidRecord as error:
            raise SetupError(f"{path}, line {number}: {error.message}") from None
        yield event


def repeat(servers: Servers, journal: Sequence[Erase], undone: Sequence[Erase] = ()) -> list[Erase]:
    return repeat_with(partial(_apply, servers), partial(_tables, servers), journal, undone)


def repeat_with(
    apply: Callable[[Sequence[Entry]], None],
    tables: Callable[[str, list[Erase]], Store],
    journal: Sequence[Erase],
    undone: Sequence[Erase],
) -> list[Erase]:
    """Apply the erasures that the tables lack, except the `undone`. Returns one event for each that it repeated."""
    # With their receipts known, neither this restore, a later one nor `reconsume` applies the undone ones.
    apply([entry_of(e.space, "undone", time_of(e), Markers(events=(e.event_id or "",))) for e in undone])
    repeated, times = list[Erase](), set[object]()
    # The events go first, since they bring about most of the effects again.
    for events in ([each for each in journal if not is_effect(each)], list(filter(is_effect, journal))):
        by_space: dict[str, list[Erase]] = {}
        for event in events:
            by_space.setdefault(event.space, []).append(event)
        missing = [e for name, own in by_space.items() for e in missing_from(SpaceReader(tables(name, own), name), own)]
        apply([entry_of(event.space, event.event_id or "", time_of(event), event) for event in missing])
        # An effect has the time of the erasure that caused it.
        for event in missing:
            if not is_effect(event) or (event.space, event.time) not in times:
                times.add((event.space, event.time))
                repeated.append(event)
    return repeated


def _apply(servers: Servers, entries: Sequence[Entry]) -> None:
    """Append the entries and bring Redis up to date, since no worker may be running."""
    servers.sender.send(map(servers.ledger.append, entries))
    for number in {servers.ledger.partition_of(entry.space) for entry in entries}:
        partition, end = servers.partitions[number], servers.ledger.span(number)[1]
        records = list(servers.ledger.raw(number, partition.read()[0].cursor, end))
        TableWriter(servers.ledger, partition, servers.sender.send).advance(records)


def erased_letters(ledger: Ledger) -> Callable[[bytes], bool]:
    """Make a test of whether an erasure touches an encoded dead letter. Its first call reads the ledger."""

    @cache
    def by_space() -> dict[str, Erasures]:
        return {space: Erasures(space, records) for space, records in _erased_spaces(ledger)}

    def is_erased(value: bytes) -> bool:
        try:
            letter = DeadLetter.model_validate_json(value, extra="ignore")
        except ValidationError:  # Forebay did not write it, so it might be anybody's.
            return bool(by_space())
        spaces = by_space().keys() & [letter.space] if letter.space else by_space()
        return any(by_space()[space].touch_letter(letter) for space in spaces)

    return is_erased


def _erased_spaces(ledger: Ledger) -> Iterator[tuple[str, Sequence[Logged]]]:
    for number in range(ledger.partitions):
        for log in ledger.spaces(number, ledger.span(number)[1], lambda: None):
            if has_erasure(log.records):
                yield log.space, without_erased(log.space, log.records)


def _tables(servers: Servers, space: str, events: list[Erase]) -> Store:
    store = RedisStore(servers.tables.partition(servers.ledger.partition_of(space)))
    ids, receipts = [event.id for event in events if event.id], [event.event_id or "" for event in events]
    store.prefetch({(space, MARKS): ids, (space, RECEIPTS): receipts})
    return store
