"""One ledger partition's tables in Redis.

Every read also returns the partition's state, and every write succeeds only if that state is still the expected one.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from ssl import SSLError
from typing import Any, NamedTuple

from redis import Redis
from redis.exceptions import (
    AuthenticationError,
    NoPermissionError,
    NoScriptError,
    OutOfMemoryError,
    RedisClusterException,
    RedisError,
)
from redis.sentinel import MasterNotFoundError

from forebay.core.edits import encode_manifest
from forebay.core.tables.grants import read_grant
from forebay.core.tables.store import GRANTS, RECEIPTS, ROWS, TABLES_FORMAT, Table, WriteBatch
from forebay.schemas.codes import ErrorCode
from forebay.schemas.continuity import Manifest
from forebay.schemas.errors import SetupError, Unavailable
from forebay.schemas.ledger import NO_SPACE
from forebay.streams import redis_scripts
from forebay.streams.connections import open_redis
from forebay.streams.settings import Settings

CHANGE_LOG_SIZE = 10_000
# No provider keeps a prompt cached for longer than a day.
MANIFEST_SECONDS = 25 * 3600
_SCRIPT_RETRIES = 5
FIRST_ANSWERS, FIRST_ANSWER_SECONDS = 1000, 600
SNAPSHOT = "snapshot"
# Lua's `unpack` takes fewer than 8,000 values.
_ARGUMENTS = 4000
_PAGE = 2000

# A name, a key and its arguments.
Command = tuple[str, str, Sequence[Any]]


class PartitionMoved(Exception):
    """The partition is not in the state that the caller last saw: read it again."""


@contextmanager
def reaching_redis() -> Iterator[None]:
    try:
        yield
    except (RedisError, RedisClusterException) as error:
        # The message is left out: Redis may quote a command's arguments in it.
        message = f"Redis did not answer or refused ({type(error).__name__}){_hint(error)}"
        raise Unavailable(ErrorCode.TABLES_NOT_READY, message) from None


def _hint(error: Exception) -> str:
    if isinstance(error, AuthenticationError):
        return "; check FOREBAY_REDIS_USERNAME and FOREBAY_REDIS_PASSWORD"
    if isinstance(error, NoPermissionError) or str(error).startswith("ACL failure"):
        return "; its ACL user lacks a command or the prefix's keys"
    if isinstance(error, MasterNotFoundError):
        return "; no Sentinel names a primary: unless one is failing over, check the FOREBAY_REDIS_SENTINEL settings"
    if isinstance(error, OutOfMemoryError):
        return "; raise its maxmemory"
    return "; check FOREBAY_REDIS_CA_FILE" if isinstance(error.__context__, SSLError) else ""


@dataclass(frozen=True)
class PartitionState:
    """Where a partition's tables stand.

    Each rebuild raises `epoch`, and `cursor` is the next ledger offset to apply.
    """

    ledger: str
    epoch: int  # 0 if Redis knows nothing of the partition.
    cursor: int
    is_built: bool
    is_same_run: bool  # If not, Redis has restarted or failed over, and may have lost its last writes.
    idle_seconds: int

    @property
    def is_ready(self) -> bool:
        return self.is_built and self.is_same_run


class RequestKeys(NamedTuple):
    """Names what a request reads together with its space's rows: its stored answer, receipts and reader's manifest."""

    event_id: str = ""
    receipts: Sequence[str] = ()
    reader: str = ""
    # The id of the manifest that the caller holds, which is then not read again.
    manifest: str = ""


NO_REQUEST = RequestKeys()


@dataclass(frozen=True)
class SpaceChanges:
    """One atomic read of a space: its changed rows, and what a request's `RequestKeys` name.

    `mode` says what `rows` holds: the `changes`, `all` rows, or nothing because the space needs a paged `scan`.
    """

    state: PartitionState
    position: int
    receipts: list[bytes | None]
    first_answer: bytes | None
    mode: str
    rows: dict[str, bytes | None]
    shared: tuple[str, ...]
    manifest: bytes | None
    is_manifest_held: bool = False


class RequestOrder(NamedTuple):
    """Where and when a request's record was written to the requests topic."""

    partition: int = 0
    offset: int = 0
    timestamp: int = 0


class Tables:
    """The thread-safe connection to Redis. It connects when it is first used."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @cached_property
    def redis(self) -> Redis:
        with reaching_redis():
            return open_redis(self.settings)

    def partition(self, number: int) -> "Partition":
        return Partition(self, number)

    def run(self, script: str, keys: Sequence[str], arguments: Sequence[Any]) -> Any:
        with reaching_redis():
            for _ in range(_SCRIPT_RETRIES):
                with suppress(NoScriptError):  # It was flushed between its loading and its run, so nothing ran.
                    return self._scripts[script](keys, arguments)
            return self._scripts[script](keys, arguments)

    def close(self) -> None:
        if "redis" in self.__dict__:
            self.redis.close()

    @cached_property
    def _scripts(self) -> dict[str, Any]:
        return {
            name: self.redis.register_script(getattr(redis_scripts, name))
            for name in ("READ", "WRITE", "LOOK", "REMEMBER", "BEGIN_SNAPSHOT", "EXTEND_SNAPSHOT")
        }


class Partition:
    def __init__(self, tables: Tables, number: int) -> None:
        self.tables, self.number = tables, number
        self.stem = f"{tables.settings.prefix}:{{{number}}}:"
        self.meta, self.positions, self.erasures = (self.stem + name for name in ("meta", "positions", "erasures"))

    def key(self, space: str, table: str) -> str:
        """Return a table's Redis key. The length of the space's name comes first, so that no two keys can collide."""
        return f"{self.stem}{len(space)}:{space}:{table}"

    def read(self, commands: Iterable[Command] = ()) -> tuple[PartitionState, list[Any]]:
        state, replies = self.tables.run("READ", *self._flatten(commands, []))
        return _state(state), replies

    def write(
        self, expected: PartitionState, new: PartitionState, commands: Iterable[Command] = (), vouch: bool = False
    ) -> PartitionState:
        """Run the commands atomically if the epoch and cursor are as expected, and raise otherwise."""
        head = [expected.epoch, expected.cursor, new.epoch, new.cursor, int(new.is_built), int(vouch)]
        if not self.tables.run("WRITE", *self._flatten(commands, head)):
            raise PartitionMoved
        return replace(new, is_same_run=new.is_same_run or vouch, idle_seconds=0)

    def commands_for(self, write_batch: WriteBatch) -> Iterator[Command]:
        for (space, table), written in write_batch.writes.items():
            key = self.key(space, table)
            yield from chunked("HSET", key, [part for pair in written.items() if pair[1] is not None for part in pair])
            yield from chunked("HDEL", key, [field for field, value in written.items() if value is None])
            if table == ROWS:
                log, position = self.key(space, "changes"), write_batch.positions[space]
                yield from chunked("ZADD", log, [part for id in written for part in (position, id)])
                yield "ZREMRANGEBYRANK", log, (0, -CHANGE_LOG_SIZE - 1)
        yield from chunked(
            "ZADD", self.positions, [part for s, at in write_batch.positions.items() for part in (at, s)]
        )
        for space in write_batch.erased_spaces:
            yield "ZADD", self.erasures, (write_batch.positions[space], space)
            yield "HSET", self.meta, ("files_hold_erased", 1)
            yield "UNLINK", self.key(space, SNAPSHOT), ()
            yield from (("DEL", key, ()) for key in self._answer_keys(space))
        for space in write_batch.writes.get((NO_SPACE, GRANTS), ()):
            yield from (("DEL", key, ()) for key in self._answer_keys(space))

    def grant(self, space: str) -> tuple[str, ...]:
        return read_grant(self.fetch({(NO_SPACE, GRANTS): [space]})[1][NO_SPACE, GRANTS, space])

    def forget_answers(self, space: str, event_id: str | None = None) -> None:
        """Delete the stored answer to one request, or all of the space's stored answers."""
        answers, order = self._answer_keys(space)
        with reaching_redis():
            self.tables.redis.hdel(answers, event_id) if event_id else self.tables.redis.delete(answers, order)

    def read_changes(self, space: str, epoch: int, position: int, request: RequestKeys = NO_REQUEST) -> SpaceChanges:
        """Atomically read what has changed in a space since a position, and all else that a request needs."""
        keys = [
            self.meta,
            self.positions,
            *(self.key(space, table) for table in ("changes", ROWS, RECEIPTS, "answers")),
            self.key(NO_SPACE, GRANTS),
            *(self.key(space, f"{name}:{request.reader}") for name in ("manifest", "edits") if request.reader),
        ]
        arguments = [space, epoch, position, CHANGE_LOG_SIZE, _PAGE, request.event_id, request.manifest]
        arguments += request.receipts
        state, position, outcomes, first, mode, rows, grant, manifest = self.tables.run("LOOK", keys, arguments)
        found = _state(state), position, outcomes, first, mode.decode(), as_dict(rows), read_grant(grant)
        return SpaceChanges(*found, None, is_manifest_held=True) if manifest == 1 else SpaceChanges(*found, manifest)

    def remember(
        self,
        space: str,
        position: int,
        event_id: str,
        answer: bytes,
        reader: str,
        manifest: Manifest | None,
        order: RequestOrder,
    ) -> bytes | None:
        """Store a request's answer for redeliveries, unless the space has had an erasure since `position`.

        If an answer is stored already, that one is returned and nothing changes. The manifest is stored too, unless a
        later request of the same reader has been answered first. If it is an edit, and Redis no longer
        holds its base, this raises PartitionMoved.
        """
        of_reader = [self.key(space, f"{name}:{reader}") for name in ("manifest", "latest-request", "edits")]
        keys = [self.meta, self.erasures, *self._answer_keys(space), *of_reader]
        kept = [
            FIRST_ANSWERS,
            FIRST_ANSWER_SECONDS,
            encode_manifest(manifest) if manifest else b"",
            MANIFEST_SECONDS,
            *order,
        ]
        kept += (manifest.base, manifest.id) if manifest else ()
        if (first := self.tables.run("REMEMBER", keys, [space, position, event_id, answer, *kept])) == 0:
            raise PartitionMoved
        return bytes(first) if first else None

    def since(self, key: str, position: int) -> tuple[PartitionState, dict[str, int]]:
        """The spaces in `positions` or `erasures` that moved past a position."""
        state, (moved,) = self.read([("ZRANGEBYSCORE", key, (f"({position}", "+inf", "WITHSCORES"))])
        return state, {space: int(float(at)) for space, at in as_dict(moved).items()}

    def pages(self, space: str, table: str) -> Iterator[tuple[PartitionState, dict[str, bytes]]]:
        cursor = b"0"
        while True:
            state, ((cursor, page),) = self.read([("HSCAN", self.key(space, table), (cursor, "COUNT", _PAGE))])
            yield state, as_dict(page)
            if cursor == b"0":
                return

    def fetch(
        self, wanted: Mapping[Table, Iterable[str]]
    ) -> tuple[PartitionState, dict[tuple[str, str, str], bytes | None]]:
        asked = [(name, chunk) for name, keys in wanted.items() for chunk in chunked("HMGET", self.key(*name), [*keys])]
        state, replies = self.read(command for _, command in asked)
        return state, {
            (*name, field): value
            for (name, command), values in zip(asked, replies, strict=True)
            for field, value in zip(command[2], values, strict=True)
        }

    def _answer_keys(self, space: str) -> list[str]:
        return [self.key(space, "answers"), self.key(space, "answer-order")]

    def _flatten(self, commands: Iterable[Command], arguments: list[Any]) -> tuple[list[str], list[Any]]:
        keys = {self.meta: 1}
        for name, key, values in commands:
            arguments += (name, keys.setdefault(key, len(keys) + 1), len(values), *values)
        return list(keys), arguments


def as_dict(flat: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True))


def chunked(name: str, key: str, arguments: list[Any]) -> Iterator[Command]:
    for start in range(0, len(arguments), _ARGUMENTS):
        yield name, key, arguments[start : start + _ARGUMENTS]


def _state(reply: Sequence[Any]) -> PartitionState:
    format, ledger, epoch, cursor, ready, same_run, idle = reply
    try:
        if int(format) > TABLES_FORMAT:
            raise SetupError(f"Redis holds tables of format {int(format)}, newer than {TABLES_FORMAT}; upgrade Forebay")
        return PartitionState(ledger.decode(), int(epoch), int(cursor), ready == b"1", bool(same_run), idle)
    except ValueError:
        raise SetupError("a partition's `meta` in Redis is damaged; run `forebay rebuild`") from None
