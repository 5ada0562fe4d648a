"""The source agent: validate, count, embed, and append to the ledger.

It reads ahead of the encoder, so that a record behind another space's import does not wait for that import.
"""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import monotonic

import orjson
from aiokafka import TopicPartition

from forebay.agents import metrics
from forebay.agents.faust_app import Batch
from forebay.agents.intake_queue import IntakeQueue, Outbox, Taken, Waiting
from forebay.agents.role import Role, WorkerContext
from forebay.agents.runtime import yield_to_requests
from forebay.core.letters import dead_letter
from forebay.schemas.bundle import Problem
from forebay.schemas.codec import decode
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import InvalidRecord
from forebay.schemas.outputs import Origin
from forebay.streams import clock
from forebay.streams.broker import EARLIEST, Admin, Place, Record
from forebay.streams.encoder import CORES
from forebay.streams.intake import take_in
from forebay.streams.outputs import letter_record
from forebay.streams.topics import FOREIGN, SOURCES, Outgoing, named

_MOST_THREADS = 8
# More threads for one text use more CPU in total, which is only worth it if the encoder has been idle for this long.
_IDLE_SECONDS = 0.01
log = logging.getLogger(__name__)
_REMEDY = "expired before they were consumed; have their producers send them again, and raise retention"


class SourceRole(Role):
    name = "source"
    threads = min(CORES, _MOST_THREADS)

    def __init__(self, shared: WorkerContext) -> None:
        super().__init__(shared)
        self._handled: dict[Place, int] = {}
        self._has_room, self._should_send = asyncio.Event(), asyncio.Event()
        # While a backlog fills the other threads, this one serves live traffic, at normal priority.
        self._spare_pool = ThreadPoolExecutor(1, "forebay-source-spare")
        # Threads take their next record themselves, to save a trip through the event loop. The lock guards all below.
        self._lock = threading.Lock()
        self._queue, self._outbox = IntakeQueue(), Outbox()
        # Partitions that went to another worker while their records waited here.
        self._moved: set[Place] = set()
        # Only the encoder lets go of the interpreter's lock, so only then do more threads help.
        self._size = self.threads if self.toolkit.encoder else 1
        self._running = dict.fromkeys((self._pool, self._spare_pool), 0)
        self._last_finished = 0.0

    def consumed_topics(self) -> tuple[str, ...]:
        return (*SOURCES, *(topic for topic in self.shared.partition_counts if topic.startswith(FOREIGN)))

    @property
    def backlog(self) -> int:
        with self._lock:
            return sum(len(lane.waiting) for lane in self._queue.lanes(self._moved))

    async def handle(self, batch: Batch) -> None:
        if gaps := self._gaps_before(batch):
            # The role's own threads may be busy for as long as an import lasts.
            await self.send(await asyncio.to_thread(expired, self.ledger.admin, gaps))
        for partition, records in batch.partitions.items():
            place, on_done = self._place(partition), _countdown(len(records), partial(batch.ack_partition, partition))
            # Without an encoder every record is quick, so spaces need not take turns.
            spaces = [_space_of(record) for record in records] if self.toolkit.encoder else [""] * len(records)
            with self._lock:
                self._moved.discard(place)
                for space, record in zip(spaces, records, strict=True):
                    self._queue.add(space, place, Waiting(record, on_done, monotonic()))
        self._start_threads()
        while self._queued_bytes() > self.settings.read_ahead_bytes:
            self._has_room.clear()
            await self._has_room.wait()

    def chores(self) -> list[tuple[float, Callable[[], Awaitable[None]]]]:
        return [(0, self._send_ready), (1, self._follow_rebalances)]

    def on_new_thread(self) -> None:
        if self.toolkit.encoder:
            yield_to_requests()

    def count_handled(self, count: int) -> None:
        """Records are counted when they reach the ledger."""

    async def stop(self) -> None:
        with self._lock:
            self._queue = IntakeQueue()
        self._has_room.set()
        await super().stop()
        self._spare_pool.shutdown(wait=False, cancel_futures=True)

    def _queued_bytes(self) -> int:
        with self._lock:
            return sum(lane.nbytes for lane in self._queue.lanes(self._moved))

    def _start_threads(self) -> None:
        with self._lock:
            for pool, size in ((self._pool, self._size), (self._spare_pool, 1 if self.toolkit.encoder else 0)):
                while self._running[pool] < size and (taken := self._take(pool)):
                    is_idle = not any(self._running.values()) and monotonic() - self._last_finished > _IDLE_SECONDS
                    self._running[pool] += 1
                    threads = self.toolkit.lone_threads if is_idle and not self._queue else 1
                    self.spawn(self._loop.run_in_executor(pool, self._work, pool, taken, threads))
        self._has_room.set()

    def _take(self, pool: ThreadPoolExecutor) -> Taken | None:
        """Choose the next record for a thread of this pool. The caller holds the lock."""
        now, lanes = monotonic(), self._queue.lanes(self._moved)
        lane = next((lane for lane in lanes if pool is self._pool or lane.is_live(now)), None)
        return self._outbox.reserve(lane, self._queue.take(lane), now) if lane and not self._outbox.is_full else None

    def _work(self, pool: ThreadPoolExecutor, taken: Taken | None, threads: int) -> None:
        """Turn records into their outputs, on one thread, until none is left for it."""
        while taken:
            self.beat()
            outputs = take_in(self.toolkit, self.ledger, taken.waiting.record, threads)
            with self._lock:
                self._last_finished = monotonic()
                needs_timer, hold = self._outbox.finish(taken, outputs, self._last_finished), taken.hold_seconds
                taken, threads = self._take(pool), 1
                if not taken:
                    self._running[pool] -= 1
                is_last = not any(self._running.values())
            if is_last:
                self._loop.call_soon_threadsafe(self._should_send.set)
            elif needs_timer:
                self._loop.call_soon_threadsafe(self._loop.call_later, hold, self._should_send.set)

    async def _send_ready(self) -> None:
        """Append what is finished to the ledger, and ack it. There is one send at a time, which keeps the order."""
        await self._should_send.wait()
        if pause := self._outbox.pause(monotonic()):
            await asyncio.sleep(pause)
        self._should_send.clear()
        with self._lock:
            ready = self._outbox.take_ready(monotonic())
        self._start_threads()
        await self.send(output for taken in ready for output in taken.outputs or ())
        metrics.RECORDS.labels(self.name).inc(len(ready))
        for taken in ready:
            taken.waiting.on_done()

    async def _follow_rebalances(self) -> None:
        """A moved partition's records are set aside. They are dropped only once its new owner has committed them."""
        if not (self._queue and self.app.is_serving):
            return
        assigned = set(map(self._place, self.app.consumer.assignment()))
        with self._lock:
            self._moved = {lane.place for lane in self._queue.lanes(assigned)}
        committed = await asyncio.to_thread(self.ledger.admin.committed, self.name) if self._moved else {}
        with self._lock:
            for lane in [lane for lane in self._queue.lanes() if lane.place in self._moved]:
                while lane.waiting and lane.waiting[0].record.offset < committed.get(lane.place, 0):
                    self._queue.take(lane).on_done()
        self._start_threads()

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


def expired(admin: Admin, handled: dict[Place, int]) -> list[Outgoing]:
    """Log and dead-letter what retention deleted past each partition's commit and the offset that was `handled`."""
    starts = {place: start for place, start in admin.offsets(handled, EARLIEST).items() if start > handled[place]}
    committed = admin.committed("source") if starts else {}
    letters = []
    for place, start in starts.items():
        # A group with no commit at all may just have been idle for longer than Kafka remembers.
        # An operator's topic was not Forebay's to read before its first commit there.
        has_begun = place in committed if place[0].startswith(FOREIGN) else bool(committed)
        if (has_begun or handled[place]) and (first := max(committed.get(place, 0), handled[place])) < start:
            origin = Origin(topic=named(admin.settings, place[0]), partition=place[1], offset=first)
            log.error("records %s", _REMEDY, extra={**origin.model_dump(), "count": start - first})
            problem = Problem(code=ErrorCode.DEADLINE_EXCEEDED, message=f"offsets {first} to {start - 1} {_REMEDY}")
            event_id = f"expired:{origin.topic}:{origin.partition}:{first}"
            letters.append(letter_record(dead_letter(b"", origin, None, event_id, problem, clock.now())))
    return letters
