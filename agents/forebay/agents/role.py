"""What the four roles share: a Faust app with one agent, sending, threads, and signs of life."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, ClassVar, ParamSpec, TypeVar
from weakref import WeakValueDictionary

import orjson

from forebay.agents import metrics
from forebay.agents.faust_app import Batch, RoleApp
from forebay.core.tables.store import RECEIPTS, WriteBatch
from forebay.schemas.errors import Unavailable
from forebay.streams.ledger import Ledger
from forebay.streams.outputs import fitted
from forebay.streams.redis_tables import Tables
from forebay.streams.settings import Settings
from forebay.streams.toolkit import Toolkit
from forebay.streams.topics import ROLES, Outgoing, named

log = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")


class Arrivals:
    """Wakes a waiting request once this process has applied its receipt. Use it only on the event loop's thread."""

    def __init__(self) -> None:
        self._awaited: WeakValueDictionary[tuple[str, str], asyncio.Event] = WeakValueDictionary()
        # The ledger partitions that this process folded when it last looked.
        self.partitions: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._awaited)

    def of(self, space: str, receipt: str) -> asyncio.Event:
        return self._awaited.setdefault((space, receipt), asyncio.Event())

    def announce(self, write_batch: WriteBatch) -> None:
        for (space, receipt), arrived in list(self._awaited.items()):
            if receipt in write_batch.writes.get((space, RECEIPTS), ()):
                del self._awaited[space, receipt]
                arrived.set()


@dataclass(frozen=True)
class WorkerContext:
    """The settings, models and connections that all the roles of one worker use."""

    settings: Settings
    toolkit: Toolkit
    ledger: Ledger
    tables: Tables
    partition_counts: dict[str, int]
    arrivals: Arrivals = field(default_factory=Arrivals)


class Stopping(Exception):
    """Ends a thread's long work when its role stops."""


class Role(ABC):
    """One of a worker's jobs, with its own consumer group and threads. Subclasses set `name` and implement `handle`."""

    name: ClassVar[str]
    threads: ClassVar[int] = 1

    def __init__(self, shared: WorkerContext) -> None:
        self.shared, self.settings, self.ledger, self.toolkit = shared, shared.settings, shared.ledger, shared.toolkit
        self.app = RoleApp(shared.settings, self.name, self.consumed_topics())
        self.failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self.last_progress = monotonic()
        self.is_busy = False
        self._loop = asyncio.get_running_loop()
        self._pool = ThreadPoolExecutor(self.threads, f"forebay-{self.name}", self.on_new_thread)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._is_stopping = False
        self._last_complaint = 0.0

        async def agent(stream: AsyncIterable[Batch]) -> None:
            async for batch in stream:
                self.is_busy, self.last_progress = True, monotonic()
                count = sum(map(len, batch.partitions.values()))
                # After a failure nothing more is acked, and the worker starts the role again from its last commit.
                if not (self.failure.done() or self._is_stopping):
                    await self._guarded(self.handle(batch))
                    self.count_handled(count)
                self.is_busy, self.last_progress = False, monotonic()

        self.app.agent(self.app.batches, name=self.name)(agent)

    @abstractmethod
    async def handle(self, batch: Batch) -> None:
        """Process one fetch of records, and ack it once its outputs are written, which may be after this returns.

        If this raises, the role starts again from its last commit, so handling a record twice must be harmless.
        """

    def consumed_topics(self) -> tuple[str, ...]:
        """Return the topics that the role reads, without the prefix."""
        return ROLES[self.name]

    @property
    def backlog(self) -> int:
        """The number of records that were fetched and are not handled yet."""
        return 0

    def count_handled(self, count: int) -> None:
        """Add a batch to the metric of handled records."""
        metrics.RECORDS.labels(self.name).inc(count)

    def on_new_thread(self) -> None:  # noqa: B027
        """Runs on each of the role's threads before its first work."""

    def chores(self) -> list[tuple[float, Callable[[], Awaitable[None]]]]:
        """Return the role's periodic jobs, each with the pause in seconds between its runs."""
        return []

    async def start(self) -> None:
        """Join the consumer group and start the periodic jobs."""
        await self.app.start()
        for pause, chore in self.chores():
            self.spawn(self._repeat(pause, chore))

    async def stop(self) -> None:
        """Cancel the role's tasks and leave the consumer group. Records that were not acked will be delivered again."""
        self._is_stopping = True
        for task in self._tasks:
            task.cancel()
        await self.app.stop()
        self._pool.shutdown(wait=False, cancel_futures=True)

    def owned_partitions(self) -> list[int]:
        """The ledger partitions that go with the ones that this role was assigned."""
        count = self.shared.partition_counts[ROLES[self.name][0]]
        assigned = {place.partition for place in self.app.consumer.assignment()} if self.app.is_serving else set()
        return [number for number in range(self.ledger.partitions) if number % count in assigned]

    async def send(self, records: Iterable[Outgoing]) -> None:
        """Return once the broker has all the records. If a record names no existing partition, its key picks one."""
        producer, counts, deliveries = self.app.producer, self.shared.partition_counts, []
        for whole in records:
            record = fitted(whole, self.ledger.admin.largest_value)
            partition = record.partition if (record.partition or 0) < counts[record.topic] else None
            topic = named(self.settings, record.topic)
            delivery = await producer.send(topic, record.key, record.value, partition, None, record.headers)
            deliveries.append((topic, delivery))
            if record.topic == "dead-letter":
                metrics.DEAD_LETTERS.labels(orjson.loads(record.value or b"")["error"]["code"]).inc()
        for topic, delivery in deliveries:
            try:
                await delivery
            except Exception as error:
                log.error("Kafka refused a record (%s); check the topic %s", type(error).__name__, topic)
                raise

    def send_from_thread(self, records: list[Outgoing]) -> None:
        """Like `send`, but it blocks one of the role's threads. Raises Stopping if the role stops meanwhile."""
        sending = asyncio.run_coroutine_threadsafe(self.send(records), self._loop)
        while True:
            try:
                return sending.result(timeout=1)
            except TimeoutError:
                if self._is_stopping or sending.done():
                    sending.cancel()
                    raise Stopping from None

    def in_thread(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> "asyncio.Future[T]":
        """Run blocking work on one of the role's threads."""
        return self._loop.run_in_executor(self._pool, lambda: work(*args, **kwargs))

    def spawn(self, work: Awaitable[None]) -> None:
        """Run a task in the background until the role stops. If the task raises, the role fails."""
        task = asyncio.create_task(self._guarded(work))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def beat(self) -> None:
        """Tell the supervisor that long work is making progress. Raises Stopping if the role is stopping."""
        self.last_progress = monotonic()
        self.check_running()

    def check_running(self) -> None:
        """Raise Stopping if the role is stopping."""
        if self._is_stopping:
            raise Stopping

    def complain(self, outage: Unavailable) -> None:
        """Log an outage, at most once in ten seconds."""
        if monotonic() - self._last_complaint > 10:
            self._last_complaint = monotonic()
            log.warning("waiting: %s", outage, extra={"role": self.name})

    async def _repeat(self, pause: float, chore: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await chore()
            except Unavailable as outage:
                self.complain(outage)
            await asyncio.sleep(pause)

    async def _guarded(self, work: Awaitable[None]) -> None:
        """Record an exception as the role's failure. Faust would log its message, which may quote a user's text."""
        try:
            await work
        except Exception as error:
            if not self.failure.done():
                self.failure.set_result(error)
