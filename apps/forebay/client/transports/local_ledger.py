"""A ledger and its tables in this process's memory, with a bound on what it keeps of the past."""

import threading
from collections import deque
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from forebay.client.transports.local_outputs import Outputs
from forebay.core.answers import entry_of
from forebay.core.audit.settled import SettledErasures, bystanders
from forebay.core.audit.sweep import Sweep, plan_sweep
from forebay.core.graduation import Judge, Settler
from forebay.core.index import SpaceIndex
from forebay.core.scopes import TASK, values
from forebay.core.sharing import IndexPart, index_for
from forebay.core.tables.fold import Logged, fold, memory_changes, spared_in, stand_ins_in, with_stand_ins
from forebay.core.tables.grants import granted
from forebay.core.tables.records import FOREVER, read_receipt
from forebay.core.tables.store import (
    ENDED,
    GRANTS,
    HEADS,
    MARKS,
    RECEIPTS,
    ROWS,
    UNSWEPT,
    MemoryStore,
    Store,
    WriteBatch,
    trimmed,
)
from forebay.schemas.events import EndTask, Put
from forebay.schemas.ledger import NO_SPACE, Ended, Entry, Swept, decode_entry, encode_entry
from forebay.schemas.outputs import DeadLetter, MemoryChange
from forebay.streams import clock
from forebay.streams.forking import held_during_fork
from forebay.streams.settings import Settings

# A client waits for a receipt for this long, so none is forgotten sooner, however much history there is.
RECEIPT_MICROSECONDS = 3600 * 1_000_000
# A put into a task that ended before the latest this many is treated as a put into a new task.
ENDED_TASKS_KEPT = 10_000
_CHECKPOINTS_A_LIMIT = 16
_RECORDS_A_FOLD = 200


class Checkpoint(NamedTuple):
    """A place in the ledger. `written` is how many bytes of history had been written before it."""

    time: int
    offset: int
    written: int


class HistoryMeter:
    """Counts the bytes that are, or will become, history, and says where to cut when there are too many."""

    def __init__(self, limit: int) -> None:
        self._limit = self._allowance = limit
        self._written = 0
        self._checkpoints = deque([Checkpoint(0, 0, 0)])
        self._cuts: deque[Checkpoint] = deque()
        self._receipts_before = 0

    def count(self, store: Store, offset: int, entry: Entry, size: int) -> None:
        """Count an entry before it is saved. A new lasting candidate is not history, so bulk loads are free."""
        body = entry.body
        is_lasting = isinstance(body, Put) and TASK not in body.scope and body.expires_at is None
        if is_lasting and store.get(entry.space, HEADS, getattr(body, "id", "")) is None:
            return
        if self._written - self._checkpoints[-1].written >= self._limit / _CHECKPOINTS_A_LIMIT:
            self._checkpoints.append(Checkpoint(entry.appended, offset, self._written))
        self._written += size

    @property
    def is_over_limit(self) -> bool:
        return len(self._checkpoints) > 1 and self._written - self._checkpoints[0].written > self._allowance

    def cut(self) -> int:
        """The time before which history must go, so that about half of the limit stays."""
        while len(self._checkpoints) > 1 and self._written - self._checkpoints[0].written > self._limit / 2:
            self._checkpoints.popleft()
        self._cuts.append(self._checkpoints[0])
        return self._checkpoints[0].time

    def note_sweep(self, remaining: int) -> None:
        """A sweep reads all that remains, so a store with many current candidates is swept less often."""
        self._allowance = max(self._limit, remaining - (self._written - self._checkpoints[0].written))

    def receipts_before(self, now: int) -> int:
        """The offset below which receipts have left the history, and no client still waits for them."""
        while self._cuts and self._cuts[0].time < now - RECEIPT_MICROSECONDS:
            self._receipts_before = self._cuts.popleft().offset
        return self._receipts_before


class EndedTask(NamedTuple):
    """A task of which nothing is left but the records of its end, and their receipts."""

    offsets: list[int]
    receipts: list[str]
    space: str
    name: str


def bare_ended_tasks(records: Iterable[Logged]) -> list[EndedTask]:
    """Find, in one space's records, the ended tasks that have no puts left."""
    ended: dict[str, EndedTask] = {}
    in_use: set[str] = set()
    for offset, entry in records:
        match entry.body:
            case Ended(task=name, receipt=receipt):
                task = ended.setdefault(name, EndedTask([], [], entry.space, name))
                task.offsets.append(offset)
                task.receipts.append(receipt)
            case EndTask(task=name):
                in_use.add(name)
            case Put(scope=scope):
                in_use.update(values(scope, TASK))
    return [task for name, task in ended.items() if name not in in_use]


class LocalLedger:
    """Stands in for the ledger topic and Redis. Tests pass `now` to move time by hand.

    Hold a `turn` to use it, except for `records`, `load_index` and `sweep_if_due`, which take one only for moments.
    """

    def __init__(
        self, settings: Settings, now: Callable[[], int] = clock.now, lock: threading.Condition | None = None
    ) -> None:
        self.clear_tables()
        self.memory_changes = Outputs[MemoryChange]()
        self._letters = Outputs[DeadLetter](lambda letter: len(letter.text or letter.base64 or ""))
        # Is told what the records of other processes have done.
        self.on_news: Callable[[WriteBatch], None] = lambda _: None
        self.lock = lock or held_during_fork(threading.Condition())
        self._sweeping = held_during_fork(threading.RLock())
        # The encoded records of each space, by offset.
        self.log: dict[str, dict[int, bytes]] = {}
        self._settings, self._now = settings, now
        self._settled: dict[str, SettledErasures] = {}
        self._next = 0
        self._history = HistoryMeter(settings.local_history_bytes)
        self._aged = self._scrubbed = now()

    def clear_tables(self) -> None:
        self.store, self._settler = MemoryStore(), Settler()
        self._indexes: dict[str, SpaceIndex] = {}
        # For each shared space, the spaces whose indexes hold its rows.
        self._drawing: dict[str, set[str]] = {}

    def turn(self) -> AbstractContextManager[object]:
        """While it is held, the tables are up to date and nobody else changes them."""
        return self.lock

    @property
    def spaces(self) -> list[str]:
        with self.turn():
            return [space for space in self.log if space != NO_SPACE]

    def encoded(self, space: str) -> dict[int, bytes]:
        with self.turn():
            return self.log.get(space, {}).copy()

    def decode(self, raw: bytes) -> Entry:
        return decode_entry(raw)

    def records(self, space: str) -> list[Logged]:
        return [(at, self.decode(raw)) for at, raw in self.encoded(space).items()]

    def mark(self, space: str | None) -> Any:
        """For each space, how many records it has, and the offset of the last."""
        with self.turn():
            names = self.log if space is None else self.log.keys() & [space]
            return {name: (len(log := self.log[name]), next(reversed(log), -1)) for name in names}

    def since(self, space: str | None, mark: Any) -> tuple[list[Logged], Any] | None:
        with self.turn():
            if (new := self.mark(space)).keys() != mark.keys():
                return None
            found: list[tuple[int, bytes]] = []
            for name, (count, last) in mark.items():
                # The last record that was seen is this far from the end, unless a sweep has removed some since.
                tail = list(islice(reversed(self.log[name].items()), max(new[name][0] - count, 0) + 1))
                if new[name][0] < count or [offset for offset, _ in tail[-1:]] != [last]:
                    return None
                found += reversed(tail[:-1])
        return [(offset, decode_entry(raw)) for offset, raw in found], new

    def add_letter(self, letter: DeadLetter) -> None:
        self._letters.add(letter.space, letter)

    def letters(self, space: str | None) -> list[DeadLetter]:
        return self._letters.kept(space)

    def load_index(self, space: str) -> None:
        with self.turn():
            if space in self._indexes:
                return
            index = index_for(shared := granted(self.store, space))
            rows = {name: dict(self.store.scan(name, ROWS)) for name in (space, *shared)}
        for name, own in rows.items():
            IndexPart(index, name).update(own.items())
        with self.turn():
            if space not in self._indexes and granted(self.store, space) == shared:
                self._catch_up(space, index, rows)

    def index(self, space: str) -> SpaceIndex:
        return self._indexes.get(space) or self._catch_up(space, index_for(granted(self.store, space)), {})

    def drop_windows(self, space: str) -> None:
        if index := self._indexes.get(space):
            index.windows.clear()

    def _catch_up(self, space: str, index: SpaceIndex, rows: Mapping[str, Mapping[str, bytes]]) -> SpaceIndex:
        """Bring an index of these earlier rows, by space, up to date, and keep it so."""
        for name in (space, *index.shared):
            then, now = rows.get(name, {}), self.store.scan(name, ROWS)
            self._update(index, name, [id for id in {**then, **now} if then.get(id) is not now.get(id)])
        if index.slots:  # A program may use a new space for every task, so an empty index is not kept.
            self._indexes[space] = index
            for name in index.shared:
                self._drawing.setdefault(name, set()).add(space)
        return index

    def append(self, entries: Iterable[Entry], encoded: bytes | None = None) -> WriteBatch:
        """`encoded` saves encoding a lone entry again."""
        records = list(enumerate(entries, self._next))
        write_batch = fold(self.store, records)
        self._store(records, [encoded or encode_entry(entry) for _, entry in records])
        self._next += len(records)
        self._save(write_batch)
        return write_batch

    def fold_encoded(self, stored: Sequence[tuple[int, bytes]], is_news: bool) -> None:
        """Fold records that were appended elsewhere, a few at a time so that few are ever decoded."""
        # What a sweep has recorded about a record must be known before that record is folded.
        ahead = [self.decode(raw) for _, raw in stored if b'"type":"markers"' in raw]
        spared, stand_ins = spared_in(ahead), stand_ins_in(ahead)
        for start in range(0, len(stored), _RECORDS_A_FOLD):
            records = [(offset, self.decode(raw)) for offset, raw in stored[start : start + _RECORDS_A_FOLD]]
            due = {offset: stand_ins.pop(offset) for offset in list(stand_ins) if offset <= records[-1][0]}
            self._save(write_batch := fold(self.store, with_stand_ins(records, due), spared), is_news)
            if is_news:
                self._tell(records, write_batch)

    def _tell(self, records: Sequence[Logged], write_batch: WriteBatch) -> None:
        self.on_news(write_batch)

    def _store(self, records: Sequence[Logged], encoded: Sequence[bytes]) -> None:
        for (offset, entry), raw in zip(records, encoded, strict=True):
            self.log.setdefault(entry.space, {})[offset] = trimmed(raw)
            self._history.count(self.store, offset, entry, len(raw))

    def _remove(self, space: str, offsets: Sequence[int]) -> None:
        for offset in offsets:
            del self.log[space][offset]

    def _save(self, write_batch: WriteBatch, is_news: bool = True) -> None:
        self.store.save(write_batch)
        for change in memory_changes(write_batch) if is_news else ():
            self.memory_changes.add(change.space, change)
        for space in write_batch.writes.get((NO_SPACE, GRANTS), ()):
            self._drop_index(space)
        for name in write_batch.positions:
            for space in self._indexes.keys() & {name, *self._drawing.get(name, ())}:
                self._update(self._indexes[space], name, write_batch.writes.get((name, ROWS), ()))
                if not self._indexes[space].slots:
                    self._drop_index(space)

    def graduate(self, judge: Judge) -> list[WriteBatch]:
        """Append the verdicts and task ends that are ready. Call it until it returns an empty list."""
        entries = self._settler.settle(judge, self.store, self._now())
        return [self.append(entries)] if entries else []

    def sweep_if_due(self, screen: Callable[[DeadLetter], DeadLetter] = lambda letter: letter) -> bool:
        """Returns whether it swept every space for old records. It does nothing while another thread sweeps."""
        if not self._sweeping.acquire(blocking=False):
            return False
        try:
            if has_swept := self._sweep_if_due():
                self._letters.rewrite(screen)
            return has_swept
        finally:
            self._sweeping.release()

    def _sweep_if_due(self) -> bool:
        now, settings = self._now(), self._settings
        window_start = now - int(settings.replay_window_seconds * 1e6)
        with self.lock:
            cut = self._history.cut() if self._history.is_over_limit else None
        if cut is not None:
            self._age(max(cut, window_start), keeps_receipts=True)
            return True
        if now - self._aged >= settings.sweep_seconds * 1e6:
            self._aged = now
            self._age(window_start, keeps_receipts=False)
            return True
        if now - self._scrubbed >= settings.erasure_sweep_seconds * 1e6:
            self._scrubbed = now
            for space in list(self.store.scan(NO_SPACE, UNSWEPT)):
                self.carry_out(space, self.plan_sweep(space, None))
        return False

    def plan_sweep(self, space: str, cutoff: int | None) -> Sweep:
        with self.turn():
            encoded, heads, marks = self.encoded(space), *(dict(self.store.scan(space, t)) for t in (HEADS, MARKS))
        idle = bystanders(encoded, heads, marks, cutoff)

        def read(skipped: Container[int] = ()) -> list[Logged]:
            return [(at, self.decode(raw)) for at, raw in encoded.items() if at not in idle and at not in skipped]

        records = self._settled.setdefault(space, SettledErasures()).needed(read) if cutoff is None else read()
        return plan_sweep(space, records, self._now(), cutoff)

    def carry_out(self, space: str, sweep: Sweep) -> None:
        with self.turn():
            self.append([*sweep.before, *sweep.after])
            self._remove(space, sweep.tombstones)

    def _age(self, cutoff: int, keeps_receipts: bool) -> None:
        """Remove what was over before the cutoff. Receipts that a client may still wait for can be kept longer."""
        now, ended = self._now(), list[EndedTask]()
        self._settled.clear()  # Some of their records are about to go.
        for space in self.spaces:
            records = self.records(space)
            sweep = plan_sweep(space, records, now, cutoff)
            if keeps_receipts:
                sweep = replace(sweep, before=[e for e in sweep.before if not getattr(e.body, "receipts_before", 0)])
            self.carry_out(space, sweep)
            with self.lock:
                self._forget_receipts(space, self._history.receipts_before(now))
            # The end of a task with any record that is younger than its receipt's life must stay.
            kept = [(offset, entry) for offset, entry in records if offset in self.log[space]]
            young = {offset for offset, entry in kept if entry.appended >= now - RECEIPT_MICROSECONDS}
            ended += (task for task in bare_ended_tasks(kept) if young.isdisjoint(task.offsets))
        with self.lock:
            for task in sorted(ended, key=lambda task: task.offsets[-1])[:-ENDED_TASKS_KEPT]:
                self._forget_task(task)
            for space in self.spaces:
                self._drop_if_empty(space)
            self._history.note_sweep(sum(len(raw) for log in self.log.values() for raw in log.values()))

    def _forget_receipts(self, space: str, before: int) -> None:
        offsets = (read_receipt(raw).offset for raw in self.store.scan(space, RECEIPTS).values())
        if any(offset != FOREVER and offset < before for offset in offsets):
            swept = Swept(upto=self._next, receipts_before=before)
            self.append([entry_of(space, f"sweep-{self._next}", self._now(), swept)])

    def _forget_task(self, task: EndedTask) -> None:
        write_batch = WriteBatch(self.store)
        write_batch.set(task.space, ENDED, task.name, None)
        for offset, receipt in zip(task.offsets, task.receipts, strict=True):
            del self.log[task.space][offset]
            write_batch.set(task.space, RECEIPTS, receipt, None)
        self.store.save(write_batch)

    def _drop_if_empty(self, space: str) -> None:
        """Forget a space that has nothing left but the notes of its sweeps."""
        has_receipts = bool(self.store.scan(space, RECEIPTS))
        if not has_receipts and all(isinstance(decode_entry(raw).body, Swept) for raw in self.log[space].values()):
            del self.log[space]
            self.store.positions.pop(space, None)

    def _update(self, index: SpaceIndex, space: str, ids: Iterable[str]) -> None:
        part, rows = IndexPart(index, space), self.store.scan(space, ROWS)
        part.update((id, rows.get(id)) for id in ids)
        part.move_to(self.store.positions.get(space, 0))

    def _drop_index(self, space: str) -> None:
        for name in self._indexes.pop(space).shared if space in self._indexes else ():
            self._drawing[name].remove(space)
