"""Removes erased content now from wherever it would otherwise wait for retention, compaction or a rewrite."""

from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic, sleep

from kafka.admin import ConfigResource

from forebay.operator.journal import erased_letters
from forebay.operator.servers import Servers
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Unavailable
from forebay.streams.broker import EARLIEST, LATEST, Admin, Place, reaching, read_range
from forebay.streams.sweeper import await_tables, rewrite_files, sweep_partition, unswept_spaces
from forebay.streams.topics import CLEARED, ROLES, SOURCES, Outgoing, config_of, named

_CONSUMER_SECONDS, _COMPACTION_SECONDS = 15, 300
_EAGER = {"segment.ms": "100", "max.compaction.lag.ms": "100", "min.cleanable.dirty.ratio": "0"}


@dataclass(frozen=True)
class Purged:
    deleted: dict[str, int]
    tombstoned: int
    # Left in place because no worker has processed them. They may hold erased content.
    unprocessed: int
    # Spaces whose ledger still holds erased content, such as the query of a watch that stands.
    unswept: int


def held_records(admin: Admin) -> dict[str, int]:
    places = admin.places(*CLEARED)
    return _by_topic(admin.offsets(places, EARLIEST), admin.offsets(places, LATEST))


def purge(servers: Servers, tell: Callable[[str], None]) -> Purged:
    admin = servers.admin
    tell("Waiting for the workers to finish what was sent")
    inboxes = admin.offsets(admin.places(*SOURCES, "requests"), LATEST)
    processed = _processed(admin, inboxes)
    tell("Tombstoning erased content in the ledger")
    tombstoned = 0
    for partition in servers.partitions:
        await_tables(partition, servers.ledger.span(partition.number)[1], lambda: None)
        tombstoned += sweep_partition(servers.ledger, partition, servers.sender.send, False, lambda: None)
    # A sweep's own records take lapsed watches out of Redis. With no worker to apply them, the space stays unswept.
    for partition in servers.partitions if admin.members("table") else ():
        await_tables(partition, servers.ledger.span(partition.number)[1], lambda: None)
    unswept = sum(len(unswept_spaces(partition)) for partition in servers.partitions)
    tell("Deleting processed records")
    outputs = admin.offsets(admin.places("bundles", "dead-letter"), LATEST)
    limits = processed | outputs
    starts = admin.offsets(limits, EARLIEST)
    deleted = _by_topic(starts, limits)
    deleted["dead-letter"] -= _keep_unrelated_letters(servers, starts, outputs)
    if doomed := {admin.partition(place): limit for place, limit in limits.items() if limit > starts[place]}:
        with reaching(admin.settings):
            admin.client.delete_records(doomed)
    tell("Waiting for Kafka to compact the ledger")
    _compact(servers)
    tell("Rewriting Redis's files")
    rewrite_files(servers.tables, lambda: None)
    return Purged(deleted, tombstoned, sum(end - processed[place] for place, end in inboxes.items()), unswept)


def _processed(admin: Admin, ends: dict[Place, int]) -> dict[Place, int]:
    """Up to where each inbox may be deleted: never past what its consumers have committed."""
    starts, give_up = admin.offsets(ends, EARLIEST), monotonic() + _CONSUMER_SECONDS
    while True:
        committed = {place: at for role in ROLES for place, at in admin.committed(role).items()}
        safe = {place: min(max(committed.get(place, 0), starts[place]), end) for place, end in ends.items()}
        if safe == ends or monotonic() > give_up:
            return safe
        sleep(0.2)


def _keep_unrelated_letters(servers: Servers, starts: dict[Place, int], ends: dict[Place, int]) -> int:
    """Append again the dead letters that no erasure touches: somebody may still want to resend them."""
    is_erased = erased_letters(servers.ledger)
    kept = 0
    for place in [place for place in ends if place[0] == "dead-letter"]:
        for record in read_range(servers.admin.settings, place, starts[place], ends[place]):
            if record.value and not is_erased(record.value):
                servers.sender.send([Outgoing("dead-letter", record.key, record.value, place[1])])
                kept += 1
    return kept


def _compact(servers: Servers) -> None:
    admin, ledger = servers.admin, servers.ledger
    if not (waiting := [number for number in range(ledger.partitions) if _holds_tombstoned(servers, number)]):
        return
    name, usual = named(admin.settings, "ledger"), config_of(admin.settings, "ledger")
    with reaching(admin.settings):
        own = admin.client.describe_configs([ConfigResource("TOPIC", name)])["topic"][name]
        # An interrupted purge must not have its eager settings taken for the operator's.
        before = {
            key: own[key]["value"] if own.get(key, {}).get("value", eager) != eager else usual.get(key)
            for key, eager in _EAGER.items()
        }
        admin.client.alter_configs([ConfigResource("TOPIC", name, _EAGER)])
    try:
        give_up = monotonic() + _COMPACTION_SECONDS
        while waiting := [number for number in waiting if _holds_tombstoned(servers, number)]:
            if monotonic() > give_up:
                message = "Kafka has not compacted the ledger yet; check its log cleaner, and purge again"
                raise Unavailable(ErrorCode.DEADLINE_EXCEEDED, message)
            servers.sender.send(map(ledger.roll, waiting))
            sleep(0.5)
    finally:
        restored = {key: ("DELETE", None) if value is None else value for key, value in before.items()}
        with reaching(admin.settings):
            admin.client.alter_configs([ConfigResource("TOPIC", name, restored)])


def _holds_tombstoned(servers: Servers, partition: int) -> bool:
    seen: set[bytes] = set()
    for record in servers.ledger.raw(partition, *servers.ledger.span(partition)):
        if record.value is not None:
            seen.add(record.key)
        elif record.key in seen:
            return True
    return False


def _by_topic(starts: dict[Place, int], ends: dict[Place, int]) -> dict[str, int]:
    return {topic: sum(max(end - starts[at], 0) for at, end in ends.items() if at[0] == topic) for topic in CLEARED}
