"""Snapshots of large indexes in Redis, so that a cold space is restored and not indexed again.

A snapshot is one hash: its chunks, its `writer`, and a `head` that is written last. It holds content, so the step
that applies an erasure deletes it, and a writer that an erasure has overtaken is refused.
Only the code that wrote one can read it.
"""

import io
import logging
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from hashlib import blake2b
from importlib.metadata import version
from pathlib import Path
from secrets import token_hex
from types import SimpleNamespace
from typing import Any, BinaryIO, NamedTuple, cast

import orjson
from zstandard import ZstdCompressor, ZstdDecompressor

import forebay.core
import forebay.schemas
from forebay.core.index import SpaceIndex
from forebay.schemas.errors import Unavailable
from forebay.streams.redis_tables import CHANGE_LOG_SIZE, SNAPSHOT, Partition, reaching_redis

log = logging.getLogger(__name__)
# Redis rounds each value up to a size class of its allocator. Chunks that just fill one waste nothing.
_CHUNK_BYTES = (1 << 20) - 256
# Besides the core's own classes, which do no I/O, a stored index may name nothing but these.
_ALLOWED = {
    "array": ("array", "_array_reconstructor"),
    "collections": ("Counter",),
    "numpy": ("dtype", "ndarray", "float32", "float64"),
    "numpy._core.multiarray": ("_reconstruct", "scalar"),
    "numpy._core.numeric": ("_frombuffer",),
}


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


@cache
def code_digest() -> str:
    """Hash all the code that decides what an index holds. A version number would miss changes in a checkout."""
    digest = blake2b(" ".join([sys.version, *map(version, ("numpy", "pystemmer", "regex"))]).encode(), digest_size=12)
    for package in (forebay.core, forebay.schemas):
        for file in sorted(Path(package.__path__[0]).rglob("*")):
            if file.suffix in (".py", ".npz"):
                digest.update(file.read_bytes())
    return digest.hexdigest()


def encode_index(index: SpaceIndex) -> list[bytes]:
    with ZstdCompressor().stream_writer(packed := io.BytesIO(), closefd=False) as stream:
        pickle.dump(index, stream, protocol=5)
    packed.seek(0)
    return list(iter(lambda: packed.read(_CHUNK_BYTES), b""))


def decompressed(chunks: Iterable[bytes]) -> BinaryIO:
    """A chunk is fetched only when the one before it has been read."""
    rest = iter(chunks)
    source: Any = SimpleNamespace(read=lambda _: next(rest, b""))
    return io.BufferedReader(cast(io.RawIOBase, ZstdDecompressor().stream_reader(source, _CHUNK_BYTES)))


def decode_index(chunks: Iterable[bytes]) -> SpaceIndex:
    index = _Unpickler(decompressed(chunks)).load()
    if not isinstance(index, SpaceIndex):
        raise pickle.UnpicklingError("not an index")
    return index


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name in _ALLOWED.get(module, ()):
            return super().find_class(module, name)
        found = getattr(sys.modules.get(module), name, None)
        if module.startswith("forebay.core.") and isinstance(found, type) and found.__module__ == module:
            return found
        raise pickle.UnpicklingError(f"an index does not hold {module}.{name}")
