"""A Faust app whose agent takes whole fetches, and whose offsets move only when the agent says so.

This is the only module that reaches into Faust. Its streams cannot be used as they are: in a rebalance they ack
records that they skipped, their commits stall at a gap in the offsets, and a batch window delays an idle request.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import faust
import mode
from aiokafka import TopicPartition
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaError
from faust.transport.drivers import aiokafka as driver

from forebay.streams.broker import Record
from forebay.streams.connections import kafka_login, kafka_tls, kafka_tokens
from forebay.streams.settings import Settings
from forebay.streams.topics import named

# The event loop sorts a source fetch into lanes, and answers nothing meanwhile.
_FETCH_BYTES = {"source": 128 * 1024}
_COMMIT_SECONDS = 0.5
# aiokafka would try for ever to commit to a deleted topic, and succeed on its successor.
COMMIT_PATIENCE_SECONDS = 2


@dataclass
class Batch:
    """One fetch: for each partition, consecutive records."""

    partitions: dict[TopicPartition, list[Record]]
    is_acked: bool = False
    acked_partitions: set[TopicPartition] = field(default_factory=set)

    @property
    def records(self) -> list[Record]:
        return [record for records in self.partitions.values() for record in records]

    def ack(self) -> None:
        """Mark the batch as handled. Its offsets are committed once all earlier batches are acked too."""
        self.is_acked, self.partitions = True, {}

    def ack_partition(self, partition: TopicPartition) -> None:
        """As `ack`, for one partition. A slow partition does not hold back the commits of the others."""
        self.acked_partitions.add(partition)
        self.partitions = {other: records for other, records in self.partitions.items() if other != partition}
        self.is_acked = not self.partitions


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: Any) -> Any:
        consumer = super()._create_worker_consumer(transport)
        # Faust has no settings for these. While a fetch waits on idle partitions, a busy one is not fetched.
        consumer._fetch_max_wait_ms = 200
        consumer._isolation_level = "read_committed"
        return consumer


async def _commit(consumer: Any, offsets: dict[TopicPartition, int]) -> None:
    await asyncio.wait_for(consumer.commit(offsets), COMMIT_PATIENCE_SECONDS)


class _Consumer(driver.Consumer):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._open: deque[tuple[Batch, dict[TopicPartition, int]]] = deque()
        self._finished: dict[TopicPartition, int] = {}

    def _new_consumer_thread(self) -> Any:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def getmany(self, timeout: float) -> AsyncIterator[Any]:
        """Whatever was fetched reaches the agent, rebalance or not. At worst it is handled twice."""
        fetched, _ = await self._wait_next_records(timeout)
        if fetched:
            batch = Batch(dict(fetched))
            self._open.append((batch, {partition: records[-1].offset + 1 for partition, records in fetched.items()}))
            await self.app.batches.put(batch)  # type: ignore[attr-defined]
        return
        yield

    async def force_commit(self, topics: Any = None, start_new_transaction: bool = True) -> bool:
        self._collect_acks()
        assigned = self.assignment()
        offsets = {partition: offset for partition, offset in self._finished.items() if partition in assigned}
        self._finished = {}
        if not offsets or not self.app.may_commit:  # type: ignore[attr-defined]
            return False
        thread: Any = self._thread
        try:
            await thread.call_thread(_commit, thread._ensure_consumer(), offsets)
        except (KafkaError, TimeoutError):  # Faust would crash. The next commit covers this one.
            self._finished = offsets | self._finished
            return False
        return True

    def _collect_acks(self) -> None:
        unfinished: set[TopicPartition] = set()
        for batch, ends in self._open:
            if not batch.is_acked:
                unfinished |= ends.keys() - batch.acked_partitions
            for partition in ends.keys() - unfinished:
                self._finished[partition] = ends.pop(partition)
        self._open = deque(pair for pair in self._open if pair[1])

    def verify_event_path(self, now: float, tp: Any) -> None:
        """Faust's check watches the streams that are not used here. The worker has its own watchdog."""


class _Producer(driver.Producer):
    def _settings_extra(self) -> dict[str, Any]:
        return {"acks": "all", "enable_idempotence": True}


class RoleApp(faust.App):
    """One role's consumer group. Its agent reads `batches`."""

    may_commit = True

    def __init__(self, settings: Settings, role: str, topics: Sequence[str]) -> None:
        session = settings.session_timeout_seconds
        super().__init__(
            named(settings, role),
            broker=[f"kafka://{server}" for server in settings.kafka_servers.split(",")],
            broker_client_id=f"forebay-{role}",
            broker_credentials=_credentials(settings),
            broker_session_timeout=session,
            broker_heartbeat_interval=min(session / 4, 1),
            broker_rebalance_timeout=max(session, 10),
            broker_request_timeout=max(session, 10) + 5,
            broker_commit_interval=_COMMIT_SECONDS,
            consumer_auto_offset_reset="earliest",
            consumer_max_fetch_size=_FETCH_BYTES.get(role, 1 << 20),
            consumer_metadata_max_age_ms=10_000,
            producer_max_request_size=settings.kafka_max_message_bytes,
            producer_max_batch_size=256 * 1024,
            producer_linger=0,
            agent_supervisor=mode.CrashingSupervisor,
            stream_recovery_delay=0,
            table_standby_replicas=0,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
        )
        self.finalize()
        self.transport.Consumer = _Consumer  # type: ignore[misc]
        self.producer_transport.Producer = _Producer  # type: ignore[misc]
        self.batches = self.channel(maxsize=1)
        # The conductor holds its topics weakly.
        self._consumed = self.topic(*(named(settings, topic) for topic in topics), value_serializer="raw")
        self.topics.add(self._consumed)

    @property
    def is_serving(self) -> bool:
        tables: Any = self.tables
        return self.started and not self.rebalancing and tables.recovery.completed.is_set()

    async def positions(self) -> dict[TopicPartition, int]:
        """The next offset to fetch, for each assigned partition."""
        assigned = list(self.consumer.assignment()) if self.is_serving else []
        offsets = await asyncio.gather(*map(self.consumer.position, assigned))
        return {partition: offset or 0 for partition, offset in zip(assigned, offsets, strict=True)}

    def FlowControlQueue(self, maxsize: int | None = None, *, clear_on_resume: bool = False) -> Any:
        """Make a queue that keeps its records through a rebalance, where Faust's own would be emptied."""
        return super().FlowControlQueue(maxsize, clear_on_resume=False)

    def _create_directories(self) -> None:
        """Create nothing. There are no local tables, and the working directory may be read-only."""


class _AsyncTokens(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, tokens: Any) -> None:
        self._tokens = tokens

    async def token(self) -> str:
        return str(await asyncio.to_thread(self._tokens.token))

    def extensions(self) -> Any:
        return self._tokens.extensions()


def _credentials(settings: Settings) -> Any:
    tls = kafka_tls(settings)
    if tokens := kafka_tokens(settings):
        return faust.OAuthCredentials(oauth_cb=_AsyncTokens(tokens), ssl_context=tls)
    if login := kafka_login(settings):
        return faust.SASLCredentials(mechanism=login[0], username=login[1], password=login[2], ssl_context=tls)
    return faust.SSLCredentials(tls) if tls else None
