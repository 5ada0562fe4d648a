"""Restores Redis from the ledger, beside running workers or without them."""

from collections.abc import Iterator
from dataclasses import dataclass
from time import monotonic

from forebay.client.backend import Progress
from forebay.core.tables.store import WriteBatch
from forebay.operator.servers import Servers
from forebay.schemas.errors import SetupError
from forebay.streams.redis_tables import Partition, PartitionMoved, reaching_redis
from forebay.streams.table_writer import TableWriter

_ATTEMPTS = 5


@dataclass(frozen=True)
class Rebuilt:
    partition: int
    cursor: int
    seconds: float


def rebuild(servers: Servers, force: bool, report: Progress) -> Iterator[Rebuilt]:
    """Rebuild one partition at a time, so that the others keep answering."""
    ends = [servers.ledger.span(partition.number)[1] for partition in servers.partitions]
    for partition in servers.partitions:
        _check_meta(servers, partition, force)
    for partition in servers.partitions:
        started = monotonic()
        cursor = _rebuild(servers, partition, report, sum(ends[: partition.number]), sum(ends))
        yield Rebuilt(partition.number, cursor, round(monotonic() - started, 3))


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
