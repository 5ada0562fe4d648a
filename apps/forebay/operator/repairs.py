"""Repairs that can run beside the workers: rebuilding Redis, embedding again, and consuming a topic again."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from time import monotonic

from forebay.client.transports.sqlite import FileBackend
from forebay.core.audit.inventory import rows_to_embed
from forebay.core.audit.journal import in_order
from forebay.core.audit.survey import Survey
from forebay.core.row import Row
from forebay.core.tables.store import RECEIPTS, WriteBatch
from forebay.core.tables.vectors import vectors_entry
from forebay.operator import journal
from forebay.operator.servers import Progress, Servers
from forebay.schemas.codec import WireRecord
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import InvalidRecord, Refused, SetupError
from forebay.schemas.events import Erase
from forebay.schemas.ledger import NO_SPACE, Entry
from forebay.streams import clock
from forebay.streams.broker import EARLIEST, LATEST, Record, read_range
from forebay.streams.encoder import Encoder
from forebay.streams.intake import take_event, unpack
from forebay.streams.outputs import default_event_id
from forebay.streams.redis_stores import RedisStore
from forebay.streams.redis_tables import Partition, PartitionMoved, reaching_redis
from forebay.streams.sweeper import await_tables
from forebay.streams.table_writer import TableWriter
from forebay.streams.toolkit import Toolkit
from forebay.streams.topics import FOREIGN, SOURCES

_ATTEMPTS = 5
_ROWS_A_SEND = 100
_RECORDS_A_SEND = 500


@dataclass(frozen=True)
class Rebuilt:
    partition: int
    cursor: int
    seconds: float
    # How many erasures only Redis still knew, because Kafka had lost their records.
    erasures: int = 0


def rebuild(servers: Servers, force: bool, report: Progress) -> Iterator[Rebuilt]:
    """Restore Redis from the ledger, one partition at a time, so that the others keep answering."""
    ends = [servers.ledger.span(partition.number)[1] for partition in servers.partitions]
    for partition in servers.partitions:
        _check_meta(servers, partition, force)
    for partition in servers.partitions:
        started = monotonic()
        at_risk = _erasures_at_risk(servers, partition)
        cursor = _rebuild(servers, partition, report, sum(ends[: partition.number]), sum(ends))
        repeated = journal.repeat(servers, at_risk)
        yield Rebuilt(partition.number, cursor, round(monotonic() - started, 3), len(repeated))


def _erasures_at_risk(servers: Servers, partition: Partition) -> list[Erase]:
    """If Kafka has lost the ledger's end, the records that an erasure took may have outlived the erasure."""
    state = partition.read()[0]
    is_ahead = state.ledger == servers.ledger.id and state.cursor > servers.ledger.span(partition.number)[1]
    return in_order(journal.in_tables(partition)) if is_ahead else []


def _rebuild(servers: Servers, partition: Partition, report: Progress, done: int, total: int) -> int:
    def observe(_: WriteBatch | None) -> None:
        report(done + (writer.state.cursor if writer.state else 0), total)

    writer = TableWriter(servers.ledger, partition, servers.sender.send, observe)
    for _ in range(_ATTEMPTS):
        try:
            writer.rebuild()
        except PartitionMoved:  # A worker wrote a batch, or began a rebuild, at the same moment.
            continue
        return writer.state.cursor if writer.state else 0
    raise SetupError(f"something else keeps rebuilding partition {partition.number}; see `forebay status`")


def _check_meta(servers: Servers, partition: Partition, force: bool) -> None:
    redis = servers.tables.redis
    with reaching_redis():
        is_hash = redis.type(partition.meta) in (b"hash", b"none")
        ledger, *numbers = (
            redis.hmget(partition.meta, "ledger", "format", "epoch", "cursor", "touched") if is_hash else [None]
        )
        if ledger not in (None, servers.ledger.id.encode()) and not force:
            raise SetupError(
                "Redis holds the tables of another ledger topic, and may be their only copy. "
                "Check the address and prefix; to give those tables up, add --force"
            )
        if not is_hash or not all(number is None or number.isdigit() for number in numbers):
            redis.delete(partition.meta)


@dataclass(frozen=True)
class ReembedResult:
    space: str
    encoder: str
    embedded: int


def reembed(servers: Servers, space: str | None, encoder: Encoder, report: Progress) -> Iterator[ReembedResult]:
    """Embed one space, or all, again. It can be stopped at any point, and a second run does only what is left."""
    ledger, found, done = servers.ledger, False, 0
    for partition in servers.partitions if space is None else [servers.partitions[ledger.partition_of(space)]]:
        number = partition.number
        for log in ledger.spaces(number, ledger.span(number)[1], lambda: None, None if space is None else [space]):
            if log.space == NO_SPACE or space not in (None, log.space):
                continue
            rows, found = list(rows_to_embed(Survey(log.space, log.records), encoder.name)), True
            for start in range(0, len(rows), _ROWS_A_SEND):
                batch = rows[start : start + _ROWS_A_SEND]
                servers.sender.send([ledger.append(new_vectors(log.space, row, encoder)) for row in batch])
                report(done + start + len(batch), done + len(rows))
            if rows:
                await_tables(partition, ledger.span(number)[1], lambda: None)
            done += len(rows)
            yield ReembedResult(log.space, encoder.name, len(rows))
    if space is not None and not found:
        raise Refused(ErrorCode.NOT_FOUND, f"the ledger has no space {space!r}")


def reembed_file(store: FileBackend, space: str | None, encoder: Encoder, report: Progress) -> Iterator[ReembedResult]:
    if space not in (None, *store.ledger.spaces):
        raise Refused(ErrorCode.NOT_FOUND, f"the ledger has no space {space!r}")
    for name in store.ledger.spaces if space is None else [space]:
        rows = list(rows_to_embed(Survey(name, store.ledger.records(name)), encoder.name))
        for start in range(0, len(rows), _ROWS_A_SEND):
            entries = {row.offset: new_vectors(name, row, encoder) for row in rows[start : start + _ROWS_A_SEND]}
            with store.ledger.turn():
                # Another process may have erased some of them meanwhile.
                store.apply([entry for offset, entry in entries.items() if store.ledger.file.has(name, offset)])
            report(start + len(entries), len(rows))
        yield ReembedResult(name, encoder.name, len(rows))


def new_vectors(space: str, row: Row, encoder: Encoder) -> Entry:
    return vectors_entry(space, row, encoder.embed_candidate(row.candidate), clock.now())


@dataclass
class Reconsumed:
    read: int = 0
    known: int = 0
    appended: int = 0
    malformed: int = 0


def reconsume(
    servers: Servers, topic: str, partition: int | None, offset: int | None, milliseconds: int | None, report: Progress
) -> Reconsumed:
    """Run the source step again over part of a source topic. No consumer group moves."""
    admin, settings = servers.admin, servers.admin.settings
    if topic in settings.named_topics:
        topic = FOREIGN + topic
    elif (topic := topic.lower().removeprefix(settings.prefix.lower() + ".")) not in SOURCES:
        raise SetupError(f"the topic must be one of {', '.join(SOURCES)}, or be named in FOREBAY_TOPICS")
    if not (places := [place for place in admin.places(topic) if partition in (None, place[1])]):
        raise SetupError(f"the topic has no partition {partition}")
    ends, earliest = admin.offsets(places, LATEST), admin.offsets(places, EARLIEST)
    wanted = dict.fromkeys(places, offset or 0) if milliseconds is None else admin.offsets(places, milliseconds)
    starts = {at: ends[at] if start < 0 else min(max(start, earliest[at]), ends[at]) for at, start in wanted.items()}
    toolkit, counts = Toolkit(settings), Reconsumed()
    toolkit.counters.check()
    for place in places:
        records = read_range(settings, place, starts[place], ends[place])
        while batch := list(islice(records, _RECORDS_A_SEND)):
            counts.read += len(batch)
            fresh = list(_unknown(servers, batch, counts))
            servers.sender.send(output for pair in fresh for output in take_event(toolkit, servers.ledger, *pair))
            counts.appended += len(fresh)
            report(counts.read, sum(ends.values()) - sum(starts.values()))
    for each in servers.partitions if counts.appended else ():
        await_tables(each, servers.ledger.span(each.number)[1], lambda: None)
    return counts


def _unknown(servers: Servers, records: list[Record], counts: Reconsumed) -> Iterator[tuple[Record, WireRecord]]:
    """Yield the events that have no receipt. Appending the others again could bring erased content back."""
    by_space: dict[str, list[tuple[str, Record, WireRecord]]] = {}
    for record in records:
        for event in unpack(servers.admin.settings, record):
            if isinstance(event, InvalidRecord):  # It has its dead letter.
                counts.malformed += 1
            else:
                by_space.setdefault(event.space, []).append((event.event_id or default_event_id(record), record, event))
    for space, events in by_space.items():
        store = RedisStore(servers.tables.partition(servers.ledger.partition_of(space)))
        store.prefetch({(space, RECEIPTS): [receipt for receipt, _, _ in events]})
        fresh = [(record, event) for receipt, record, event in events if store.get(space, RECEIPTS, receipt) is None]
        counts.known += len(events) - len(fresh)
        yield from fresh
