"""Bounds what an in-process ledger keeps of the past. A pipeline keeps its past on Kafka's disks instead."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from forebay.core.scopes import TASK, values
from forebay.core.tables.fold import Logged
from forebay.core.tables.store import HEADS, Store
from forebay.schemas.events import EndTask, Put
from forebay.schemas.ledger import Ended, Entry

# A client waits for a receipt for this long, so none is forgotten sooner, however much history there is.
RECEIPT_MICROSECONDS = 3600 * 1_000_000
# A put into a task that ended before the latest this many is treated as a put into a new task.
ENDED_TASKS_KEPT = 10_000
_CHECKPOINTS_A_LIMIT = 16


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
