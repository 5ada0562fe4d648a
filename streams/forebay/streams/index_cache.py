"""An admission worker's indexes, one a space, kept current from the change log and bounded in memory."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from cachetools import LRUCache

from forebay.core.index import SpaceIndex
from forebay.streams.following import Follower, Held, Page
from forebay.streams.redis_tables import Look

_INDEXED = b""
# More rows than this are a load, which goes in slices.
_FEW_ROWS, _SLICE_ROWS = 256, 32


@dataclass
class _Cached:
    index: SpaceIndex = field(default_factory=SpaceIndex)
    epoch: int = -1
    size: int = 0


class IndexCache:
    """Thread-safe, as long as only one thread at a time works on one space."""

    def __init__(self, follower: Follower, capacity: int, give_way: Callable[[], None] = lambda: None) -> None:
        """`give_way` is called before each slice of a load. It may wait, or raise."""
        self._give_way = give_way
        self._follower, room = follower, max(capacity, 1)
        self._lock = threading.Lock()
        # A space that alone is over the capacity counts as filling it, so that the space in use always stays.
        self._spaces = LRUCache[str, _Cached](room, lambda cached: min(cached.size, room))

    @property
    def nbytes(self) -> int:
        with self._lock:
            is_alone = len(self._spaces) == 1
            return next(iter(self._spaces.values())).size if is_alone else int(self._spaces.currsize)

    def __contains__(self, space: str) -> bool:
        return space in self._spaces

    def refresh(self, space: str, event_id: str = "", receipts: Sequence[str] = ()) -> tuple[SpaceIndex, Look]:
        with self._lock:
            cached = self._spaces.get(space) or _Cached()
        index, held = cached.index, Held(cached.epoch, cached.index.position)

        def digest(page: Page) -> Page:
            """So that a large space is never in memory twice: the process would keep that room."""
            self._give_way()
            self.drop(space)
            index.update(self._in_slices(page))
            return dict.fromkeys(page, _INDEXED)

        look = self._follower.look(self._follower.partition_of(space), space, held, event_id, receipts, digest)
        rows = {id: raw for id, raw in look.rows.items() if raw != _INDEXED}
        if len(rows) > _FEW_ROWS:
            self._give_way()
        self.drop(space)  # If the update fails half way, nothing half updated is left.
        if look.mode == "all":
            index.update([(id, None) for id in index.slots.keys() - look.rows.keys()])
        index.update(self._in_slices(rows) if len(rows) > _FEW_ROWS else rows.items())
        index.position, cached.epoch, cached.size = look.position, look.state.epoch, index.nbytes
        with self._lock:
            self._spaces[space] = cached
        return index, look

    def _in_slices(self, rows: Mapping[str, bytes | None]) -> Iterator[tuple[str, bytes | None]]:
        for number, pair in enumerate(rows.items(), 1):
            yield pair
            if number % _SLICE_ROWS == 0:
                self._give_way()

    def drop(self, space: str) -> None:
        with self._lock:
            self._spaces.pop(space, None)
