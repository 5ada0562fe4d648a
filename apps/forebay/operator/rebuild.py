"""Restores Redis from the ledger, beside running workers or without them."""

from collections.abc import Iterator
from dataclasses import dataclass
from time import monotonic

from forebay.core.audit.journal import in_order
from forebay.core.tables.store import WriteBatch
from forebay.operator import journal
from forebay.operator.servers import Progress, Servers
from forebay.schemas.errors import SetupError
from forebay.schemas.events import Erase
from forebay.streams.redis_tables import Partition, PartitionMoved, reaching_redis
from forebay.streams.table_writer import TableWriter

_ATTEMPTS = 5


@dataclass(frozen=True)
class Rebuilt:
    partition: int
    cursor: int
    seconds: float
    # How many erasures only Redis still knew, because Kafka had lost their records.
    erasures: int = 0


def rebuild(servers: Servers, force: bool, report: Progress) -> Iterator[Rebuilt]:
    """Rebuild one partition at a time, so that the others keep answering."""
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
