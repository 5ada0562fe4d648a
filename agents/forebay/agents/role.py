"""What the four roles share: a Faust app with one agent, sending, threads, and signs of life."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, ClassVar, ParamSpec, TypeVar

import orjson

from forebay.agents import metrics
from forebay.agents.arrivals import Arrivals
from forebay.agents.faust_app import Batch, RoleApp
from forebay.schemas.errors import Unavailable
from forebay.streams.fitting import fitted
from forebay.streams.ledger import Ledger
from forebay.streams.redis_tables import Tables
from forebay.streams.settings import Settings
from forebay.streams.toolkit import Toolkit
from forebay.streams.topics import ROLES, Outgoing, named

log = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Shared:
    settings: Settings
    toolkit: Toolkit
    ledger: Ledger
    tables: Tables
    partition_counts: dict[str, int]
    arrivals: Arrivals = field(default_factory=Arrivals)


class Stopping(Exception):
    """Ends a thread's long work when its role stops."""


class Role(ABC):
    name: ClassVar[str]
    threads: ClassVar[int] = 1

    def __init__(self, shared: Shared) -> None:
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
        """Call the core, write, ack."""

    def consumed_topics(self) -> tuple[str, ...]:
        return ROLES[self.name]

    @property
    def backlog(self) -> int:
        """Records that were fetched and still wait."""
        return 0

    def count_handled(self, count: int) -> None:
        metrics.RECORDS.labels(self.name).inc(count)

    def on_new_thread(self) -> None:  # noqa: B027
        """Runs on each of the role's threads before its first work."""

    def chores(self) -> list[tuple[float, Callable[[], Awaitable[None]]]]:
        """What to do besides, and how many seconds apart."""
        return []

    async def start(self) -> None:
        await self.app.start()
        for pause, chore in self.chores():
            self.spawn(self._repeat(pause, chore))

    async def stop(self) -> None:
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
        """Returns once the broker has them all. A partition that the topic lacks is left to the key."""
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
        sending = asyncio.run_coroutine_threadsafe(self.send(records), self._loop)
        while True:
            try:
                return sending.result(timeout=1)
            except TimeoutError:
                if self._is_stopping or sending.done():
                    sending.cancel()
                    raise Stopping from None

    def in_thread(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> "asyncio.Future[T]":
        return self._loop.run_in_executor(self._pool, lambda: work(*args, **kwargs))

    def spawn(self, work: Coroutine[Any, Any, Any]) -> None:
        task = asyncio.create_task(self._guarded(work))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def beat(self) -> None:
        """A sign of life from long work."""
        self.last_progress = monotonic()
        self.check_running()

    def check_running(self) -> None:
        if self._is_stopping:
            raise Stopping

    def complain(self, outage: Unavailable) -> None:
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
        """Faust would log the exception's message, which may quote a user's text."""
        try:
            await work
        except Exception as error:
            if not self.failure.done():
                self.failure.set_result(error)
