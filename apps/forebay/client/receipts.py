"""The receipts that this client has not yet seen resolved, from which it fills in `after`."""

import threading
from collections.abc import Iterable, Sequence
from time import monotonic
from typing import NamedTuple

from cachetools import FIFOCache, LRUCache

from forebay.core.scopes import TASK, values
from forebay.schemas.events import Event, Put
from forebay.streams.forking import held_during_fork

# A space's events keep their order within one source topic, so the latest receipts of a lane stand for the rest.
_PER_LANE = 1000
_SPACES = 10_000
# The tables forget receipts after the replay window; waiting for one of those would never end.
_SECONDS = 3600
# Events that must not overtake, or be overtaken by, the puts around them.
ORDERED = frozenset({"revoke", "erase", "review", "grant"})
# Threads may add their receipts in another order than the one in which they sent them.
_LATEST = 8
_OTHER_LANES = ("ordered", "other", "warned")


class _Sent(NamedTuple):
    expiry: float
    tasks: Sequence[str]


class Receipts:
    def __init__(self) -> None:
        self._lock = held_during_fork(threading.RLock())
        self._spaces = LRUCache[str, dict[str, FIFOCache[str, _Sent]]](_SPACES)

    def add(self, events: Iterable[Event]) -> None:
        with self._lock:
            for event in events:
                name = event.source if isinstance(event, Put) else "ordered" if event.type in ORDERED else "other"
                tasks = values(event.scope, TASK) if isinstance(event, Put) else ()
                self._lane(event.space, name)[event.event_id or ""] = _Sent(monotonic() + _SECONDS, tasks)

    def pending(self, space: str, ordered: bool | None = None) -> list[str]:
        """List a space's unresolved receipts. `ordered` keeps only the events that are, or are not, in ORDERED."""
        with self._lock:
            lanes, now = self._spaces.get(space, {}).items(), monotonic()
            chosen = (lane for name, lane in lanes if ordered in (None, name == "ordered"))
            return [receipt for lane in chosen for receipt, sent in lane.items() if sent.expiry > now]

    def before_end(self, space: str, task: str) -> list[str]:
        """What a task's end waits for: the task's own puts, and enough others to stand for all earlier puts.

        It never waits for another end, or a row of ends would be judged one at a time.
        """
        with self._lock:
            now, awaited = monotonic(), []
            for name, lane in self._spaces.get(space, {}).items():
                if name not in _OTHER_LANES:
                    own = [receipt for receipt, sent in lane.items() if task in sent.tasks]
                    awaited += [id for id in (*own, *list(lane)[: -_LATEST - 1 : -1]) if lane[id].expiry > now]
            return awaited

    def set_aside(self, space: str, receipts: Iterable[str]) -> None:
        """Keep resolved receipts for the next request or `wait` to report, without making any write wait for them."""
        with self._lock:
            lanes = self._spaces.get(space, {})
            for receipt in receipts:
                for sent in [lane.pop(receipt) for lane in lanes.values() if receipt in lane]:
                    self._lane(space, "warned")[receipt] = sent

    def forget(self, space: str, receipts: Iterable[str]) -> None:
        with self._lock:
            lanes = self._spaces.get(space, {}).values()
            for receipt in receipts:
                for lane in lanes:
                    lane.pop(receipt, None)
            if not any(lanes):
                self._spaces.pop(space, None)

    def _lane(self, space: str, name: str) -> FIFOCache[str, _Sent]:
        if name not in (lanes := self._spaces.setdefault(space, {})):
            lanes[name] = FIFOCache(_PER_LANE)
        return lanes[name]
