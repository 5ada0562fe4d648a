"""Source records that were fetched and await their turn. Spaces take turns, so one import cannot stall the rest."""

from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from forebay.streams.broker import Place, Record

# A lane is somebody's live traffic, and not a backlog, if it has this few records and none has waited this long.
_LIVE_RECORDS, _LIVE_SECONDS = 16, 0.25
# What a waiting record takes in memory besides its value.
_RECORD_OVERHEAD_BYTES = 500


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
