"""An admission worker's indexes, one a space, kept current from the change log and bounded in memory."""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import orjson

from forebay.core.caches import BytesLRU
from forebay.core.index import SpaceIndex
from forebay.core.sharing import IndexPart, index_for
from forebay.streams import snapshots
from forebay.streams.redis_stores import Follower, Page, SpacePosition
from forebay.streams.redis_tables import NO_REQUEST, RequestKeys, SpaceChanges
from forebay.streams.snapshots import encode_index

_INDEXED = b""
# More rows than this are a load, which goes in slices.
_FEW_ROWS, _SLICE_ROWS = 256, 32


class Encoded(NamedTuple):
    epoch: int
    position: int
    chunks: list[bytes]


@dataclass
class _Cached:
    space: str
    index: SpaceIndex
    # Of the space's partition, and of each shared space's.
    epochs: dict[str, int] = field(default_factory=dict)
    size: int = 0


class IndexCache:
    """An LRU cache of indexes. It is thread-safe, as long as only one thread at a time works on each space."""

    def __init__(self, follower: Follower, capacity: int, give_way: Callable[[], None] = lambda: None) -> None:
        """`give_way` is called before each slice of a load. It may wait, or raise."""
        self._follower, self._give_way, room = follower, give_way, max(capacity, 1)
        self._lock = threading.Lock()
        self._spaces = BytesLRU[str, _Cached](room, lambda cached: cached.size)

    @property
    def nbytes(self) -> int:
        with self._lock:
            is_alone = len(self._spaces) == 1
            return next(iter(self._spaces.values())).size if is_alone else int(self._spaces.currsize)

    def __contains__(self, space: str) -> bool:
        return space in self._spaces

    def holding(self, spaces: Collection[str]) -> list[str]:
        """The cached spaces whose indexes hold rows of any of these."""
        with self._lock:
            return [space for space, cached in self._spaces.items() if any(map(spaces.__contains__, cached.epochs))]

    def larger_than(self, rows: int) -> list[str]:
        with self._lock:
            return [space for space, cached in self._spaces.items() if len(cached.index.slots) >= rows]

    def encode(self, space: str) -> Encoded:
        """Encode the space's own rows for a snapshot. Shared rows are left out, as their erasure would miss it."""
        self._give_way()
        cached = self._get(space) or self._begin(space)
        self._follow(cached, space)
        for shared in cached.index.shared:
            cached.epochs.pop(shared, None)  # The next refresh reads it again.
            IndexPart(cached.index, shared).keep_only(())
        return Encoded(cached.epochs[space], cached.index.position, encode_index(cached.index))

    def refresh(self, space: str, request: RequestKeys = NO_REQUEST) -> tuple[SpaceIndex, SpaceChanges]:
        """Bring the space's index up to date with Redis, and return it with the result of that read."""
        cached = self._get(space) or self._begin(space)
        while (changes := self._follow(cached, space, request)).shared != tuple(cached.index.shared):
            self.drop(space)
            cached = _Cached(space, index_for(changes.shared))
        for shared in changes.shared:
            self._follow(cached, shared)
        if changes.shared and changes.first_answer and self._holds_erased(changes.first_answer):
            self._follower.partition_of(space).forget_answers(space, request.event_id)
            changes = replace(changes, first_answer=None)
        return cached.index, changes

    def drop(self, space: str) -> None:
        with self._lock:
            self._spaces.pop(space, None)

    def _begin(self, space: str) -> _Cached:
        partition = self._follower.partition_of(space)
        head = snapshots.read_head(partition, space)
        if head and (index := snapshots.restore(partition, space, head, self._give_way)):
            return _Cached(space, index, {space: head.epoch})
        return _Cached(space, index_for(partition.grant(space)))

    def _follow(self, cached: _Cached, space: str, request: RequestKeys = NO_REQUEST) -> SpaceChanges:
        """Bring the rows of one space, the index's own or a shared one, up to date."""
        part = IndexPart(cached.index, space)

        def digest(page: Page) -> Page:
            """Index each page as it arrives, so that a large space is never in memory twice."""
            self._apply(cached, part, page)
            return dict.fromkeys(page, _INDEXED)

        held = SpacePosition(cached.epochs.get(space, -1), part.position)
        changes = self._follower.read_changes(self._follower.partition_of(space), space, held, request, digest)
        self._apply(cached, part, {id: raw for id, raw in changes.rows.items() if raw != _INDEXED})
        if changes.mode == "all":
            part.keep_only(changes.rows)
        part.move_to(changes.position)
        cached.epochs[space] = changes.state.epoch
        self._keep(cached)
        return changes

    def _apply(self, cached: _Cached, part: IndexPart, rows: Mapping[str, bytes | None]) -> None:
        if is_load := len(rows) > _FEW_ROWS:
            self._give_way()
        self.drop(cached.space)  # If the update fails half way, nothing half updated is left.
        part.update(self._in_slices(rows) if is_load else rows.items())

    def _in_slices(self, rows: Mapping[str, bytes | None]) -> Iterator[tuple[str, bytes | None]]:
        for number, pair in enumerate(rows.items(), 1):
            yield pair
            if number % _SLICE_ROWS == 0:
                self._give_way()

    def _get(self, space: str) -> _Cached | None:
        with self._lock:
            return self._spaces.get(space)

    def _keep(self, cached: _Cached) -> None:
        cached.size = cached.index.nbytes
        with self._lock:
            self._spaces[cached.space] = cached

    def _holds_erased(self, first_answer: bytes) -> bool:
        """Whether a shared space has had an erasure since. The space's own erasures delete its first answers."""
        for shared, position in orjson.loads(first_answer.partition(b"\n")[0]).get("shared_positions", {}).items():
            partition = self._follower.partition_of(shared)
            if shared in partition.since(partition.erasures, position)[1]:
                return True
        return False
