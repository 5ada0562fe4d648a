"""Snapshots of large indexes in Redis, so that a cold space is restored and not indexed again.

A snapshot is one hash: its chunks, its `writer`, and a `head` that is written last. It holds content, so the step
that applies an erasure deletes it, and a writer that an erasure has overtaken is refused.
"""

import logging
from collections.abc import Callable, Iterator
from secrets import token_hex
from typing import Any, NamedTuple

import orjson

from forebay.core.index import SpaceIndex
from forebay.schemas.errors import Unavailable
from forebay.streams.index_codec import code_digest, decode_index
from forebay.streams.redis_tables import CHANGE_LOG_SIZE, SNAPSHOT, Partition, reaching_redis

log = logging.getLogger(__name__)


class SnapshotHeader(NamedTuple):
    code: str
    writer: str
    epoch: int
    position: int
    chunks: int


def read_head(partition: Partition, space: str) -> SnapshotHeader | None:
    """None unless there is a whole snapshot that this code wrote, of the present tables."""
    state, (raw,) = partition.read([("HGET", partition.key(space, SNAPSHOT), ("head",))])
    head = SnapshotHeader(*orjson.loads(raw)) if raw and raw.startswith(b'["%b"' % code_digest().encode()) else None
    return head if head and head.epoch == state.epoch else None


def is_stale(partition: Partition, space: str) -> bool:
    """Whether a new snapshot is due. That is well before the change log stops reaching back to the old one."""
    if (head := read_head(partition, space)) is None:
        return True
    _, (changes,) = partition.read([("ZCOUNT", partition.key(space, "changes"), (f"({head.position}", "+inf"))])
    return bool(changes >= CHANGE_LOG_SIZE // 4)


def save(partition: Partition, space: str, epoch: int, position: int, chunks: list[bytes]) -> bool:
    writer, key = token_hex(8), partition.key(space, SNAPSHOT)
    seconds = max(int(partition.tables.settings.replay_window_seconds), 1)
    head = orjson.dumps([*SnapshotHeader(code_digest(), writer, epoch, position, len(chunks))])
    run, keys = partition.tables.run, [partition.meta, partition.erasures, key]
    if not run("BEGIN_SNAPSHOT", keys, [space, epoch, position, writer, seconds]):
        return False
    fields = [*((f"{writer}:{number}", chunk) for number, chunk in enumerate(chunks)), ("head", head)]
    try:
        return all(run("EXTEND_SNAPSHOT", [key], [writer, *field]) for field in fields)
    except Unavailable:  # Redis may be full, and half a snapshot must not keep it so.
        with reaching_redis():
            partition.tables.redis.unlink(key)
        raise


def restore(partition: Partition, space: str, head: SnapshotHeader, give_way: Callable[[], None]) -> SpaceIndex | None:
    """None if the snapshot was replaced or deleted meanwhile, or is damaged. The rows are then indexed as usual."""
    redis: Any = partition.tables.redis

    def chunks() -> Iterator[bytes]:
        for number in range(head.chunks):
            give_way()
            with reaching_redis():
                chunk = redis.hget(partition.key(space, SNAPSHOT), f"{head.writer}:{number}")
            yield chunk or b""

    give_way()
    try:
        return decode_index(chunks())
    except Unavailable:
        raise
    except Exception as error:  # Unpickling may raise nearly anything.
        give_way()  # It raises again if the worker's stopping was the cause.
        log.warning("could not restore a snapshot (%s)", type(error).__name__, extra={"partition": partition.number})
        with reaching_redis():
            if read_head(partition, space) == head:
                redis.unlink(partition.key(space, SNAPSHOT))
        return None
