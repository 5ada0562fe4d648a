"""Runs the source step again over part of a source topic. No consumer group moves, so the workers need not stop."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from forebay.core.tables.store import RECEIPTS
from forebay.operator.servers import Progress, Servers
from forebay.schemas.codec import WireRecord
from forebay.schemas.errors import InvalidRecord, SetupError
from forebay.streams.broker import EARLIEST, LATEST, Record, read_range
from forebay.streams.intake import take_event
from forebay.streams.outputs import default_event_id
from forebay.streams.redis_stores import RedisStore
from forebay.streams.sweeper import await_tables
from forebay.streams.toolkit import Toolkit
from forebay.streams.topics import FOREIGN, SOURCES
from forebay.streams.unpacking import unpack

_BATCH = 500


@dataclass
class Reconsumed:
    read: int = 0
    known: int = 0
    appended: int = 0
    malformed: int = 0


def reconsume(
    servers: Servers, topic: str, partition: int | None, offset: int | None, milliseconds: int | None, report: Progress
) -> Reconsumed:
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
        while batch := list(islice(records, _BATCH)):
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
