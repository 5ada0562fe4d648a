"""Source records on their way to the ledger. In the queue, spaces take turns, so one import cannot stall the rest.

The outbox sends a backlog in batches, and a fresh record at once. Each send costs the worker, the broker and Redis
about as much CPU time as one embedding does.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from math import inf

from forebay.schemas.limits import MIB
from forebay.streams.broker import Place, Record
from forebay.streams.topics import Outgoing

# A lane is somebody's live traffic, and not a backlog, if it has this few records and none has waited this long.
_LIVE_RECORDS, _LIVE_SECONDS = 16, 0.25
# What a waiting record takes in memory besides its value.
_RECORD_OVERHEAD_BYTES = 500
# A finished record may wait for others for half as long as it had waited in the queue, within these bounds.
_LEAST_HOLD_SECONDS, _MOST_HOLD_SECONDS = 0.003, 0.2
# A steady stream is batched too: once a burst of sends is used up, they are spaced by this long.
_SEND_SECONDS, _BURST_SENDS = 0.03, 10
# Results must not pile up behind a broker that is down.
_MOST_BYTES = 4 * MIB


@dataclass(slots=True)
class Waiting:
    record: Record
    on_done: Callable[[], None]
    since: float

    @property
    def nbytes(self) -> int:
        return len(self.record.value or b"") + _RECORD_OVERHEAD_BYTES


@dataclass
class Lane:
    """One space's records from one partition of one topic. They reach the ledger in this order."""

    space: str
    place: Place
    waiting: deque[Waiting] = field(default_factory=deque)
    nbytes: int = 0

    def is_live(self, now: float) -> bool:
        return len(self.waiting) <= _LIVE_RECORDS and now - self.waiting[0].since < _LIVE_SECONDS


class IntakeQueue:
    """A round-robin queue over spaces, and over the lanes of each space. It is not thread-safe."""

    def __init__(self) -> None:
        self._spaces: OrderedDict[str, OrderedDict[Place, Lane]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._spaces)

    def lanes(self, excluding: Collection[Place] = ()) -> Iterator[Lane]:
        """Yield the lanes in the order in which they will be served."""
        return (lane for lanes in self._spaces.values() for lane in lanes.values() if lane.place not in excluding)

    def add(self, space: str, place: Place, waiting: Waiting) -> None:
        lanes = self._spaces.get(space) or self._spaces.setdefault(space, OrderedDict())
        lane = lanes.get(place) or lanes.setdefault(place, Lane(space, place))
        lane.waiting.append(waiting)
        lane.nbytes += waiting.nbytes

    def take(self, lane: Lane) -> Waiting:
        """Remove and return the lane's oldest record, and move the lane and its space to the back of the queue."""
        taken = lane.waiting.popleft()
        lane.nbytes -= taken.nbytes
        lanes = self._spaces[lane.space]
        lanes.move_to_end(lane.place)
        self._spaces.move_to_end(lane.space)
        if not lane.waiting:
            del lanes[lane.place]
        if not lanes:
            del self._spaces[lane.space]
        return taken


@dataclass(slots=True)
class Taken:
    """A record that a thread has taken. Its `outputs` are None until the thread has finished."""

    lane: tuple[str, Place]
    waiting: Waiting
    hold_seconds: float
    outputs: list[Outgoing] | None = None


class Outbox:
    """Keeps each lane's records in order, although threads finish them out of order. It is not thread-safe."""

    def __init__(self) -> None:
        self._taken: list[Taken] = []
        self._nbytes = 0
        self._due = inf
        # When the sends so far would have ended, had they all been spaced.
        self._paced_until = -inf

    @property
    def is_full(self) -> bool:
        return self._nbytes >= _MOST_BYTES

    def reserve(self, lane: Lane, waiting: Waiting, now: float) -> Taken:
        """Give a record its place in the order."""
        hold = min(max((now - waiting.since) / 2, _LEAST_HOLD_SECONDS), _MOST_HOLD_SECONDS)
        self._taken.append(taken := Taken((lane.space, lane.place), waiting, hold))
        self._nbytes += waiting.nbytes
        return taken

    def finish(self, taken: Taken, outputs: list[Outgoing], now: float) -> bool:
        """Store a record's outputs. Returns whether they are due before all the others, and so need a timer."""
        taken.outputs, due = outputs, now + taken.hold_seconds
        is_first, self._due = due < self._due, min(due, self._due)
        return is_first

    def pause(self, now: float) -> float:
        """Return the seconds to wait before the next send. It is 0 unless sends have been frequent."""
        return max(self._paced_until - _BURST_SENDS * _SEND_SECONDS - now, 0)

    def take_ready(self, now: float) -> list[Taken]:
        """Remove and return the finished records that have no unfinished one before them in their lane."""
        ready, kept, blocked = list[Taken](), list[Taken](), set()
        for taken in self._taken:
            if taken.outputs is None:
                blocked.add(taken.lane)
            (kept if taken.lane in blocked else ready).append(taken)
        self._taken, self._due = kept, inf
        self._nbytes -= sum(taken.waiting.nbytes for taken in ready)
        if ready:
            self._paced_until = max(self._paced_until, now) + _SEND_SECONDS
        return ready
