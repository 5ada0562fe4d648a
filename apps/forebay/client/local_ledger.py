"""A ledger and its tables in this process's memory."""

from collections.abc import Callable, Iterable

from forebay.core.audit.sweep import Sweep, plan_sweep
from forebay.core.graduation import Judge
from forebay.core.index import SpaceIndex
from forebay.core.settling import Settler
from forebay.core.tables.fold import Logged, fold
from forebay.core.tables.store import ROWS, UNSWEPT, Draft, MemoryStore
from forebay.schemas.ledger import NO_SPACE, Entry, decode_entry, encode_entry
from forebay.streams import clock
from forebay.streams.settings import Settings


class LocalLedger:
    """It is not thread-safe. Tests pass their own `now`, to move time by hand."""

    def __init__(self, settings: Settings, now: Callable[[], int] = clock.now) -> None:
        self.store = MemoryStore()
        # The encoded records of each space, by offset.
        self.log: dict[str, dict[int, bytes]] = {}
        self._settings, self._now = settings, now
        self._indexes: dict[str, SpaceIndex] = {}
        self._next = 0
        self._settler = Settler()
        self._aged = self._scrubbed = now()

    @property
    def spaces(self) -> list[str]:
        return list(self.log)

    def records(self, space: str) -> list[Logged]:
        return [(offset, decode_entry(raw)) for offset, raw in self.log.get(space, {}).items()]

    def index(self, space: str) -> SpaceIndex:
        if space not in self._indexes:
            self._indexes[space] = SpaceIndex()
            self._indexes[space].update(self.store.scan(space, ROWS).items())
        self._indexes[space].position = self.store.positions.get(space, 0)
        return self._indexes[space]

    def append(self, entries: Iterable[Entry]) -> Draft:
        records = list(enumerate(entries, self._next))
        draft = fold(self.store, records)
        for offset, entry in records:
            self.log.setdefault(entry.space, {})[offset] = encode_entry(entry)
        self._next += len(records)
        self.store.save(draft)
        for space in draft.positions.keys() & self._indexes.keys():
            self._indexes[space].update(draft.writes.get((space, ROWS), {}).items())
        return draft

    def graduate(self, judge: Judge) -> list[Draft]:
        """Settle what is due and no longer waits. Call it until it gives nothing."""
        entries = self._settler.settle(judge, self.store, self._now())
        return [self.append(entries)] if entries else []

    def sweep_if_due(self) -> None:
        now, settings = self._now(), self._settings
        if now - self._aged >= settings.sweep_seconds * 1e6:
            self._aged = now
            self._sweep(self.spaces, now - int(settings.replay_window_seconds * 1e6))
        elif now - self._scrubbed >= settings.erasure_sweep_seconds * 1e6:
            self._scrubbed = now
            self._sweep(list(self.store.scan(NO_SPACE, UNSWEPT)), None)

    def plan_sweep(self, space: str, cutoff: int | None) -> Sweep:
        return plan_sweep(space, self.records(space), self._now(), cutoff)

    def carry_out(self, space: str, sweep: Sweep) -> None:
        self.append([*sweep.before, *sweep.after])
        for offset in sweep.tombstones:
            del self.log[space][offset]

    def _sweep(self, spaces: list[str], cutoff: int | None) -> None:
        for space in spaces:
            self.carry_out(space, self.plan_sweep(space, cutoff))
