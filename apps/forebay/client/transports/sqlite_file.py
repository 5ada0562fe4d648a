"""The SQLite file that holds a ledger and its dead letters. The tables are not stored: a process folds its own."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic, sleep
from typing import Any, NamedTuple
from zlib import crc32

from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import SetupError, Unavailable
from forebay.streams import clock
from forebay.streams.forking import held_during_fork

FILE_FORMAT = 1
BUSY_SECONDS = 60
_APPLICATION = int.from_bytes(b"4bay")
_SCHEMA = f"""
    PRAGMA application_id = {_APPLICATION};
    PRAGMA user_version = {FILE_FORMAT};
    BEGIN;
    CREATE TABLE ledger (space TEXT, offset INTEGER, record BLOB, checksum INTEGER, PRIMARY KEY (space, offset));
    CREATE INDEX by_offset ON ledger (offset);
    CREATE TABLE letters (number INTEGER PRIMARY KEY, space TEXT, letter BLOB);
    CREATE TABLE state (epoch, next, removals, wiped, aged, partitions);
    INSERT INTO state VALUES (random(), 0, 0, 0, {{now}}, NULL);
    COMMIT;
    PRAGMA journal_mode = WAL;
"""
# A space, an offset and an encoded ledger record.
Stored = tuple[str, int, bytes]


class State(NamedTuple):
    # It changes at a restore.
    epoch: int
    # The offset of the next record.
    next: int
    # How often something was deleted, and how many of those deletions have left no byte.
    removals: int
    wiped: int
    # When the replay window was last enforced.
    aged: int
    # Those of the pipeline that it was restored from. Spaces of different partitions may share an offset.
    partitions: int | None


class LedgerFile:
    """It is thread-safe, and any number of processes on one machine may have the same file open."""

    def __init__(self, path: Path) -> None:
        self.path, self.lock = path, threading.Condition()
        self._connection: sqlite3.Connection | None = None
        self._wal_inode: int | None = None
        held_during_fork(self)
        try:
            with self._explained():
                _create_if_missing(path)
                self._check_header()
                self._inode = _inode_of(path)
            if self.run("PRAGMA quick_check(1)") != [("ok",)]:
                raise self.damaged("its pages do not fit together")
            self.epoch = self._state().epoch
        except BaseException:
            self.close()
            raise

    def run(self, sql: str, *values: object) -> list[Any]:
        with self.lock, self._explained():
            return self._connected().execute(sql, values).fetchall()

    @property
    def in_transaction(self) -> bool:
        return self._connection is not None and self._connection.in_transaction

    @contextmanager
    def transaction(self, kind: str = "IMMEDIATE") -> Iterator[None]:
        """An immediate one keeps all other writers out, and is on the disk when it ends. One may enclose another."""
        with self.lock:
            if self.in_transaction:
                yield
                return
            try:
                self.run(f"BEGIN {kind}")
                yield
                self.run("COMMIT")
            finally:
                if self.in_transaction:
                    self.run("ROLLBACK")

    def state(self) -> State:
        if (state := self._state()).epoch != self.epoch:
            raise SetupError(f"{self.path} was restored or replaced while this program had it open; start it again")
        return state

    def spaces(self) -> list[str]:
        return [space for (space,) in self.run("SELECT DISTINCT space FROM ledger")]

    def of_space(self, space: str) -> list[Stored]:
        return self._read("space = ?", space)

    def since(self, offset: int) -> list[Stored]:
        return self._read("offset >= ?", offset)

    def has(self, space: str, offset: int) -> bool:
        return bool(self.run("SELECT 1 FROM ledger WHERE space = ? AND offset = ?", space, offset))

    def add(self, records: Iterable[Stored]) -> None:
        rows = ((space, offset, raw, crc32(raw, offset)) for space, offset, raw in records)
        with self.transaction(), self._explained():
            self._connected().executemany("INSERT INTO ledger VALUES (?, ?, ?, ?)", rows)

    def remove(self, space: str, offsets: Iterable[int]) -> None:
        with self.transaction():
            # The last record may be among them, and its offset must not be used again.
            self.run("UPDATE state SET removals = removals + 1, next = ?", self.state().next)
            for offset in offsets:
                self.run("DELETE FROM ledger WHERE space = ? AND offset = ?", space, offset)

    def empty(self, partitions: int) -> None:
        """Make room for a restore, in its transaction. Other processes refuse the file from then on."""
        self.run("DELETE FROM ledger")
        self.run("DELETE FROM letters")
        self.run("UPDATE state SET epoch = random(), next = 0, removals = removals + 1, partitions = ?", partitions)
        self.epoch = self._state().epoch

    def wipe(self) -> None:
        """Leave no byte of what was deleted. Only a rewrite removes the copies that SQLite made as it moved rows."""
        if (state := self.state()).wiped < state.removals:
            self.run("VACUUM")
            give_up = monotonic() + BUSY_SECONDS
            # It waits for readers by itself, but not for another process's checkpoint.
            while self.run("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
                if monotonic() > give_up:
                    message = f"another program is reading {self.path}, so erased content stays in it until that ends"
                    raise Unavailable(ErrorCode.UNAVAILABLE, message)
                sleep(0.01)
            self.run("UPDATE state SET wiped = max(wiped, ?)", state.removals)

    def close(self) -> None:
        """The next use opens it again."""
        with self.lock:
            if self._connection:
                if not os.path.exists(self.path):  # SQLite would leave a moved file's last writes under the old name.
                    with suppress(sqlite3.Error):
                        self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                self._connection.close()
            self._connection = None

    def acquire(self) -> None:
        """A fork calls this. With a connection open, the child's SQLite would believe it held the parent's locks."""
        self.lock.acquire()
        self.close()

    def release(self) -> None:
        self.lock.release()

    def damaged(self, cause: object) -> SetupError:
        return SetupError(f"{self.path} is damaged ({cause}); move it away, and restore a backup")

    def _state(self) -> State:
        end = "max(next, coalesce((SELECT max(offset) + 1 FROM ledger), 0))"
        if not (rows := self.run(f"SELECT epoch, {end}, removals, wiped, aged, partitions FROM state")):
            raise self.damaged("its state is missing")
        return State(*rows[0])

    def _read(self, condition: str, value: object) -> list[Stored]:
        rows = self.run(f"SELECT * FROM ledger WHERE {condition} ORDER BY offset", value)
        for _, offset, raw, checksum in rows:
            if not (isinstance(raw, bytes) and isinstance(offset, int) and crc32(raw, offset) == checksum):
                raise self.damaged(f"the record at offset {offset} has changed")
        return [row[:3] for row in rows]

    def _check_header(self) -> None:
        # Opened in any other way, even for reading, SQLite may recover the file or put others beside it.
        with closing(sqlite3.connect(f"{self.path.as_uri()}?immutable=1", uri=True)) as probe:
            probe.execute("PRAGMA writable_schema = ON")  # Or a checkpoint that is under way would pass for damage.
            [application] = probe.execute("PRAGMA application_id").fetchone()
            [format] = probe.execute("PRAGMA user_version").fetchone()
        if application != _APPLICATION:
            raise SetupError(f"{self.path} is not a Forebay store, and was left as it is")
        if format > FILE_FORMAT:
            raise SetupError(f"{self.path} has format {format}, which a newer release wrote; upgrade Forebay")

    def _connected(self) -> sqlite3.Connection:
        if not self.in_transaction:
            if _inode_of(self.path) != self._inode:
                self.close()
                raise SetupError(f"{self.path} was moved, replaced or deleted while this program had it open")
            # A program that reads or copies the file drops its own locks by closing it. Another process then takes
            # itself for the last, and deletes the write-ahead log, in which further writes would be lost.
            if _inode_of(f"{self.path}-wal") != self._wal_inode:
                self.close()
        if self._connection is None:
            address = f"{self.path.as_uri()}?mode=rw"
            connection = sqlite3.connect(address, BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
            self._connection, self._wal_inode = connection, -1  # Until it is set up, the next use begins again.
            connection.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA schema_version")
            self._wal_inode = _inode_of(f"{self.path}-wal")
        return self._connection

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SetupError(f"cannot use {self.path}: {error.strerror}") from None
        except sqlite3.DatabaseError as error:
            match getattr(error, "sqlite_errorcode", 0) & 0xFF:
                case sqlite3.SQLITE_NOTADB:
                    raise SetupError(f"{self.path} is not a Forebay store, and was left as it is") from None
                case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                    raise Unavailable(ErrorCode.UNAVAILABLE, f"{self.path}: {error}") from None
                case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_PERM:
                    raise SetupError(f"cannot use {self.path}: {error}; it and its folder must be writable") from None
            raise self.damaged(error) from None


def _inode_of(path: Path | str) -> int | None:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return None


def _create_if_missing(path: Path) -> None:
    """The file appears whole, and only its owner can read it. SQLite gives its log the same mode."""
    if path.exists() and not path.is_file():
        raise SetupError(f"{path} is not a file")
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        if path.exists() and path.stat().st_size:
            return
        if Path(f"{path}-wal").exists():
            raise SetupError(f"{path} is gone, but {path.name}-wal is not; stop what uses it, and delete that too")
        with TemporaryDirectory(dir=path.parent, prefix=".forebay-") as scratch:
            (new := Path(scratch, "new")).touch(0o600)
            with closing(sqlite3.connect(new)) as connection:
                connection.executescript(_SCHEMA.format(now=clock.now()))
            new.replace(path)
        os.fsync(folder)
    finally:
        fcntl.flock(folder, fcntl.LOCK_UN)  # A child that was forked meanwhile would keep it.
        os.close(folder)
