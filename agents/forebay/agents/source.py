"""The source agent: validate, count, embed, and append to the ledger.

It reads ahead of the encoder, so that a record behind another space's import does not wait for that import.
"""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import monotonic

import orjson
from aiokafka import TopicPartition

from forebay.agents import metrics
from forebay.agents.expiry import expired
from forebay.agents.faust_app import Batch
from forebay.agents.intake_queue import SHORT_LANE, IntakeQueue, Lane, Waiting
from forebay.agents.role import Role, WorkerContext
from forebay.agents.runtime import yield_to_requests
from forebay.schemas.codec import decode
from forebay.schemas.errors import InvalidRecord
from forebay.streams.broker import Place, Record
from forebay.streams.encoder import CORES
from forebay.streams.intake import take_in
from forebay.streams.topics import FOREIGN, SOURCES, Outgoing

_MOST_THREADS = 8
_QUICK_TURN_SECONDS = 0.01
_LARGEST_TURN, _LEXICAL_TURN = 32, 500
# Results must not pile up behind a broker that is down.
_MOST_UNSENT_TURNS = 64


class SourceRole(Role):
    name = "source"
    threads = min(CORES, _MOST_THREADS)

    def __init__(self, shared: WorkerContext) -> None:
        super().__init__(shared)
        self._handled: dict[Place, int] = {}
        self._queue = IntakeQueue()
        self._has_room = asyncio.Event()
        # Partitions that went to another worker while their records waited here.
        self._moved: set[Place] = set()
        self._sending: dict[tuple[str, Place], asyncio.Event] = {}
        self._unsent_turns = 0
        # Only the encoder lets go of the interpreter's lock, so only then do more threads help.
        self._size = self._free = self.threads if self.toolkit.encoder else 1
        # While imports fill the other threads, this one serves short lanes, at normal priority.
        self._spare_pool = ThreadPoolExecutor(1, "forebay-source-spare")
        self._is_spare_free = bool(self.toolkit.encoder)

    def consumed_topics(self) -> tuple[str, ...]:
        return (*SOURCES, *(topic for topic in self.shared.partition_counts if topic.startswith(FOREIGN)))

    @property
    def backlog(self) -> int:
        return sum(len(lane.waiting) for lane in self._queue.lanes(self._moved))

    async def handle(self, batch: Batch) -> None:
        if gaps := self._gaps_before(batch):
            await self.send(await self.in_thread(expired, self.ledger.admin, gaps))
        for partition, records in batch.partitions.items():
            place, on_done = self._place(partition), _countdown(len(records), partial(batch.ack_partition, partition))
            self._moved.discard(place)
            for record in records:
                # Without an encoder every record is quick, and one lane for each partition makes larger batches.
                self._queue.add(_space_of(record) if self.toolkit.encoder else "", place, Waiting(record, on_done))
        self._start_turns()
        while sum(lane.nbytes for lane in self._queue.lanes(self._moved)) > self.settings.read_ahead_bytes:
            self._has_room.clear()
            await self._has_room.wait()

    def chores(self) -> list[tuple[float, Callable[[], Awaitable[None]]]]:
        return [(1, self._follow_rebalances)]

    def on_new_thread(self) -> None:
        if self.toolkit.encoder:
            yield_to_requests()

    def count_handled(self, count: int) -> None:
        """Records are counted when they reach the ledger."""

    async def stop(self) -> None:
        self._queue = IntakeQueue()
        self._has_room.set()
        await super().stop()
        self._spare_pool.shutdown(wait=False, cancel_futures=True)

    def _start_turns(self) -> None:
        if self._unsent_turns >= _MOST_UNSENT_TURNS:
            return
        while self._free and (lane := next(self._queue.lanes(self._moved), None)):
            self._free -= 1
            self._start(lane, lane.turn_size if self.toolkit.encoder else _LEXICAL_TURN, on_spare=False)
        short = (lane for lane in self._queue.lanes(self._moved) if len(lane.waiting) <= SHORT_LANE)
        if self._is_spare_free and (lane := next(short, None)):
            self._is_spare_free = False
            self._start(lane, 1, on_spare=True)
        self._has_room.set()

    def _start(self, lane: Lane, size: int, on_spare: bool) -> None:
        taken, key = self._queue.take(lane, size), (lane.space, lane.place)
        is_alone = len(taken) == 1 and not self._queue and self._free == self._size - 1 and not on_spare
        work = partial(self._take_in, [each.record for each in taken], self.toolkit.lone_threads if is_alone else 1)
        prepared = self._loop.run_in_executor(self._spare_pool if on_spare else self._pool, work)
        self._unsent_turns += 1
        earlier, self._sending[key] = self._sending.get(key), asyncio.Event()
        self.spawn(self._finish(lane, taken, prepared, on_spare, earlier, self._sending[key]))

    async def _finish(
        self,
        lane: Lane,
        taken: list[Waiting],
        prepared: Awaitable[list[Outgoing]],
        on_spare: bool,
        earlier: asyncio.Event | None,
        sent: asyncio.Event,
    ) -> None:
        began = monotonic()
        outputs = await prepared
        lane.turn_size = min(2 * lane.turn_size, _LARGEST_TURN) if monotonic() - began < _QUICK_TURN_SECONDS else 1
        if on_spare:
            self._is_spare_free = True
        else:
            self._free += 1
        self._start_turns()
        if earlier:
            await earlier.wait()
        await self.send(outputs)
        sent.set()
        self._unsent_turns -= 1
        self._start_turns()
        if self._sending[key := (lane.space, lane.place)] is sent:
            del self._sending[key]
        metrics.RECORDS.labels(self.name).inc(len(taken))
        for each in taken:
            each.on_done()

    async def _follow_rebalances(self) -> None:
        """A moved partition's records are set aside. They are dropped only once its new owner has committed them."""
        if not (self._queue and self.app.is_serving):
            return
        assigned = set(map(self._place, self.app.consumer.assignment()))
        self._moved = {lane.place for lane in self._queue.lanes(assigned)}
        committed = await asyncio.to_thread(self.ledger.admin.committed, self.name) if self._moved else {}
        for lane in [lane for lane in self._queue.lanes() if lane.place in self._moved]:
            while lane.waiting and lane.waiting[0].record.offset < committed.get(lane.place, 0):
                self._queue.take(lane, 1)[0].on_done()
        self._start_turns()

    def _place(self, partition: TopicPartition) -> Place:
        return self.ledger.admin.place(partition)

    def _gaps_before(self, batch: Batch) -> dict[Place, int]:
        """Find the partitions whose offsets jumped. A consumer silently skips records that retention deleted."""
        gaps = {}
        for partition, records in batch.partitions.items():
            place = self._place(partition)
            if records[0].offset > (handled := self._handled.get(place, 0)):
                gaps[place] = handled
            self._handled[place] = records[-1].offset + 1
        return gaps

    def _take_in(self, records: list[Record], threads: int) -> list[Outgoing]:
        self.beat()
        return [output for record in records for output in take_in(self.toolkit, self.ledger, record, threads)]


def _space_of(record: Record) -> str:
    """Read the space from a record's value, since a producer may use any key. It is empty if there is none."""
    try:
        return str(orjson.loads(record.value or b"")["space"])
    except (ValueError, TypeError, KeyError):
        pass
    try:  # Slower, but it reads all that the pipeline accepts, such as a lone surrogate.
        return decode(record.value or b"").space
    except InvalidRecord:
        return ""


def _countdown(count: int, at_zero: Callable[[], None]) -> Callable[[], None]:
    def step() -> None:
        nonlocal count
        count -= 1
        if not count:
            at_zero()

    return step
