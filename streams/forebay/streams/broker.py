"""Kafka outside the agents, through kafka-python: administration, sending, and reading with no consumer group."""

import os
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from time import monotonic, sleep
from typing import Any, Self

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource
from kafka.errors import (
    CoordinatorLoadInProgressError,
    CoordinatorNotAvailableError,
    InvalidConfigurationError,
    KafkaError,
    MessageSizeTooLargeError,
    NotCoordinatorError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    UnknownBrokerIdError,
)

from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import InvalidRecord, SetupError, Unavailable
from forebay.streams import topics
from forebay.streams.connections import CONNECT_SECONDS, kafka_options
from forebay.streams.forking import abandon, after_fork, check_not_forked
from forebay.streams.settings import Settings
from forebay.streams.topics import Outgoing, check_replication, check_topics, named

# kafka-python's record, with `topic`, `partition`, `offset`, `timestamp`, `key`, `value` and `headers`. aiokafka's too.
Record = Any
Place = tuple[str, int]
EARLIEST, LATEST = -2, -1
_PATIENCE_SECONDS = 30
# Passing over this many records costs less than a seek, which fetches this many bytes or one batch.
_NEAR_RECORDS, _SEEK_BYTES = 16, 64 * 1024
_MOVED = (CoordinatorNotAvailableError, CoordinatorLoadInProgressError, NotCoordinatorError, UnknownBrokerIdError)
# An empty topic that exists only during a restore. It keeps workers from serving half a ledger.
MARKER = "restoring"


@contextmanager
def reaching(settings: Settings) -> Iterator[None]:
    """Turn Kafka's errors into the typed one."""
    try:
        yield
    except MessageSizeTooLargeError:
        limits = (
            f"the topic's max.message.bytes and FOREBAY_KAFKA_MAX_MESSAGE_BYTES ({settings.kafka_max_message_bytes:,})"
        )
        raise InvalidRecord(f"the record is too large for Kafka; split it, or raise {limits}") from None
    except (KafkaError, OSError) as error:
        hint = "" if settings.kafka_security_protocol == "PLAINTEXT" else "; check the TLS and SASL settings too"
        message = f"Kafka at {settings.kafka_servers} did not answer or refused ({type(error).__name__}){hint}"
        raise Unavailable(ErrorCode.UNAVAILABLE, message) from None


def _open(kind: Any, settings: Settings, **options: Any) -> Any:
    """Open a Kafka client. If its constructor fails, close its network thread, which would go on retrying."""
    networks = []

    def network(**config: Any) -> Any:
        networks.append(kind.DEFAULT_CONFIG["kafka_client"](**config))
        return networks[-1]

    try:
        return kind(**kafka_options(settings), **options, kafka_client=network)
    except BaseException:
        for each in networks:
            each.close()
        raise


def no_topics(settings: Settings, topic: str) -> Unavailable:
    remedy = "create it, or correct FOREBAY_TOPICS" if topic.startswith(topics.FOREIGN) else "start `forebay worker`"
    return Unavailable(ErrorCode.UNAVAILABLE, f"there is no topic {named(settings, topic)}; {remedy}")


class Closing:
    """A context manager that calls `close` at the end of its block."""

    def close(self) -> None:
        """Release the connections and threads that the object holds."""
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Admin(Closing):
    """Creates and inspects topics and consumer groups. Its methods take topic names without the prefix."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        # The largest value that a worker may send. `check_topics` lowers it to what the topics take.
        self.largest_value = settings.kafka_max_message_bytes - topics.ENVELOPE_BYTES
        with reaching(settings):
            self.client = _open(KafkaAdminClient, settings, request_timeout_ms=10_000)

    def describe(self) -> dict[str, tuple[str, int]]:
        """The id and partition count of each topic that exists. A recreated topic has a new id."""
        wanted = {named(self.settings, topic): topic for topic in (*topics.ALL, *topics.foreign_topics(self.settings))}
        with reaching(self.settings):
            found = self.client.describe_topics(list(wanted))
        return {wanted[t["name"]]: (str(t.get("topic_id")), len(t["partitions"])) for t in found if t["partitions"]}

    def create_missing(self) -> dict[str, tuple[str, int]]:
        settings, found = self.settings, self.describe()
        if missing := {topic: topics.config_of(settings, topic) for topic in topics.ALL if topic not in found}:
            self.create(missing, settings.partitions)
        return self.describe() if missing else found

    def create(self, configs: Mapping[str, Mapping[str, str]], partitions: int) -> None:
        """Create these topics, unless another process just has, and wait until they have leaders."""
        with reaching(self.settings):
            replicas, safety = self._replication(named(self.settings, next(iter(configs))))
            shape = {"num_partitions": partitions, "replication_factor": replicas}
            wanted = {named(self.settings, t): shape | {"configs": {**safety, **own}} for t, own in configs.items()}
            for result in self._create_topics(wanted):
                if result["error_code"] not in (0, TopicAlreadyExistsError.errno):
                    is_config = result["error_code"] in (PolicyViolationError.errno, InvalidConfigurationError.errno)
                    hint = "; if it limits a message's size, set FOREBAY_KAFKA_MAX_MESSAGE_BYTES" if is_config else ""
                    raise SetupError(f"cannot create the topic {result['name']}: {result['error_message']}{hint}")
            self.client.wait_for_topics(list(wanted), _PATIENCE_SECONDS * 1000)

    def _create_topics(self, wanted: Mapping[str, Any], **options: Any) -> Any:
        return self._ask_responsible(lambda: self.client.create_topics(wanted, raise_errors=False, **options))["topics"]

    def _replication(self, name: str) -> tuple[int, dict[str, str]]:
        """Choose the replication factor, and override the broker's defaults that could lose an acknowledged write.

        Kafka's own defaults are one replica, and an acknowledgement from the leader alone once the others fall behind.
        """
        trial = {name: {"num_partitions": 1, "replication_factor": self.settings.replication}}
        [default] = self._create_topics(trial, validate_only=True)
        config = {key: entry["value"] for key, entry in (default.get("configs") or {}).items()}
        if (replicas := self.settings.replication) == -1:
            replicas = max(min(self.brokers(), topics.SAFE_REPLICAS), default.get("replication_factor") or 1)
        safety = {}
        if replicas >= topics.SAFE_REPLICAS and int(config.get("min.insync.replicas") or 1) < 2:
            safety["min.insync.replicas"] = "2"
        if config.get("unclean.leader.election.enable") == "true":
            safety["unclean.leader.election.enable"] = "false"
        return replicas, safety

    def brokers(self) -> int:
        with reaching(self.settings):
            return len(self.client.describe_cluster()["brokers"])

    def check_topics(self) -> None:
        """Refuse topics that would lose records, and learn how large a message they take."""
        self.largest_value = check_topics(self.settings, configs := self._configs()) - topics.ENVELOPE_BYTES
        with reaching(self.settings):
            found = self.client.describe_topics([named(self.settings, topic) for topic in (*topics.SOURCES, "ledger")])
        brokers = self.brokers()
        for topic in found:
            replicas = min((len(partition["replica_nodes"]) for partition in topic["partitions"]), default=0)
            config = configs[topics.short_name(self.settings, topic["name"])]
            check_replication(topic["name"], replicas, config, brokers)

    def largest_input(self) -> int:
        """Return the size of the largest message that all the input topics accept, as far as Kafka reveals it."""
        stated = (config.get("max.message.bytes") for config in self._configs(topics.INBOXES).values())
        return min([self.settings.kafka_max_message_bytes, *(int(limit) for limit in stated if limit)])

    def _configs(self, names: Iterable[str] = topics.ALL) -> dict[str, dict[str, str]]:
        """Read the topics' settings. They are empty for a topic that this user may not describe."""
        wanted = {named(self.settings, topic): topic for topic in names}
        with reaching(self.settings):
            resources = [ConfigResource("TOPIC", name) for name in wanted]
            found = self.client.describe_configs(resources, config_filter="all").get("topic", {})
        return {topic: {k: v["value"] for k, v in found.get(name, {}).items()} for name, topic in wanted.items()}

    def places(self, *names: str) -> list[Place]:
        found = self.describe()
        if missing := [name for name in names if name not in found]:
            raise no_topics(self.settings, missing[0])
        return [(name, partition) for name in names for partition in range(found[name][1])]

    def offsets(self, places: Iterable[Place], when: int) -> dict[Place, int]:
        """Find each partition's offset at EARLIEST, LATEST or a time in milliseconds. It is -1 if none is that late."""
        wanted = {self.partition(place): place for place in places}
        ask = partial(self.client.list_partition_offsets, dict.fromkeys(wanted, when), isolation_level=1)
        found = self._ask_responsible(ask) if wanted else {}
        return {place: found[partition].offset for partition, place in wanted.items()}

    def committed(self, role: str) -> dict[Place, int]:
        group = named(self.settings, role)
        found = self._ask_responsible(lambda: self.client.list_group_offsets({group: None}))[group]
        return {self.place(partition): mark.offset for partition, mark in found.items() if mark.offset >= 0}

    def members(self, role: str) -> int:
        def count() -> int:
            [found] = self.client.describe_groups([named(self.settings, role)]).values()
            # A coordinator that has just taken over lists no members, and kafka-python raises nothing.
            if "Coordinator" in (found["error"] or ""):
                raise CoordinatorNotAvailableError
            return len(found["members"])

        return int(self._ask_responsible(count))

    def place(self, partition: TopicPartition) -> Place:
        return topics.short_name(self.settings, partition.topic), partition.partition

    def partition(self, place: Place) -> TopicPartition:
        return TopicPartition(named(self.settings, place[0]), place[1])

    def close(self) -> None:
        self.client.close()

    def _ask_responsible(self, ask: Callable[[], Any]) -> Any:
        """Make a call that only one broker can answer, such as a leader or a coordinator, and follow it if it moves.

        kafka-python's admin client keeps a dead coordinator or controller for ever, and takes five minutes to hear of
        a broker that has come back. A new cluster also creates its coordinator only on first use.
        """
        give_up, cluster = monotonic() + CONNECT_SECONDS, self.client._manager.cluster
        with reaching(self.settings):
            while True:
                cluster._coordinators, self.client._controller_id = {}, None
                try:
                    return ask()
                except _MOVED:
                    if monotonic() > give_up:
                        raise
                    cluster.request_update()
                    sleep(0.1)


class KafkaSender(Closing):
    """A thread-safe producer. It refuses a message over `largest` bytes without sending it."""

    def __init__(self, settings: Settings, largest: int | None = None) -> None:
        self._settings, self._largest = settings, largest or settings.kafka_max_message_bytes
        self._reopening = threading.Lock()
        self._producer = self._open()
        after_fork(self._leave_producer)

    def start(self, record: Outgoing) -> Any:
        """Begin to send a record, and return kafka-python's future for its delivery."""
        if self._has_failed():
            with self._reopening:
                if self._has_failed():
                    failed, self._producer = self._producer, self._open()
                    failed.close(timeout=1)
        topic = named(self._settings, record.topic)
        return self._producer.send(topic, record.value, record.key, record.headers, record.partition)

    def send(self, records: Iterable[Outgoing]) -> None:
        """Returns once the broker has them all."""
        with reaching(self._settings):
            for future in [self.start(record) for record in records]:
                future.get(_PATIENCE_SECONDS + 1)

    def close(self) -> None:
        self._producer.close(timeout=1)

    def _open(self) -> Any:
        with reaching(self._settings):
            return _open(
                KafkaProducer,
                self._settings,
                allow_auto_create_topics=False,
                max_request_size=self._largest,
                batch_size=64 * 1024,
                max_block_ms=CONNECT_SECONDS * 1000,
                request_timeout_ms=10_000,
                delivery_timeout_ms=_PATIENCE_SECONDS * 1000,
                metrics_enabled=False,
            )

    def _has_failed(self) -> bool:
        """Once the broker has refused one record, kafka-python's idempotent producer fails every later one."""
        manager = self._producer._transaction_manager
        return bool(manager and manager.has_fatal_error())

    def _leave_producer(self) -> None:
        """At a forked child's exit, kafka-python would wait for records that only the parent can send."""
        self._producer._unregister_cleanup()
        abandon(self._producer)


class KafkaReader(Closing):
    """A consumer that joins no group and commits nothing. It is not thread-safe."""

    def __init__(self, settings: Settings, starts: Mapping[Place, int], **options: Any) -> None:
        self._settings, self._pid = settings, os.getpid()
        with reaching(settings):
            self._consumer = _open(
                KafkaConsumer,
                settings,
                allow_auto_create_topics=False,
                enable_auto_commit=False,
                auto_offset_reset="earliest",
                isolation_level="read_committed",
                max_poll_records=5000,
                **options,
                metrics_enabled=False,
            )
            self._partitions = {place: TopicPartition(named(settings, place[0]), place[1]) for place in starts}
            self._consumer.assign(list(self._partitions.values()))
            for place, offset in starts.items():
                self._consumer.seek(self._partitions[place], offset)

    def poll(self, timeout: float, most: int | None = None) -> list[Record]:
        check_not_forked(self._pid)
        with reaching(self._settings):
            return [record for batch in self._consumer.poll(timeout * 1000, most).values() for record in batch]

    def between(self, place: Place, start: int, end: int) -> Iterator[Record]:
        if self.position(place) != start:
            self.seek(place, start)
        waiting_since = monotonic()
        while self.position(place) < end:
            if records := self.poll(0.2):
                yield from (record for record in records if record.offset < end)
                waiting_since = monotonic()
            elif monotonic() - waiting_since > _PATIENCE_SECONDS:
                raise Unavailable(ErrorCode.UNAVAILABLE, f"Kafka stopped serving {named(self._settings, place[0])}")

    def seek(self, place: Place, offset: int) -> None:
        self._consumer.seek(self._partitions[place], offset)

    def position(self, place: Place) -> int:
        check_not_forked(self._pid)
        with reaching(self._settings):
            return int(self._consumer.position(self._partitions[place], CONNECT_SECONDS * 1000) or 0)

    def close(self) -> None:
        if self._pid == os.getpid():  # A forked child shares the parent's sockets and selector.
            self._consumer.close(autocommit=False, timeout_ms=100)


def read_range(settings: Settings, place: Place, start: int, end: int) -> Iterator[Record]:
    if start >= end:
        return
    with KafkaReader(settings, {place: start}) as reader:
        yield from reader.between(place, start, end)


def read_offsets(settings: Settings, place: Place, offsets: Sequence[int]) -> Iterator[Record]:
    """Yield the records at these ascending offsets, except any that compaction has removed."""
    if not offsets:
        return
    wanted, waiting_since = set(offsets), monotonic()
    with KafkaReader(
        settings, {place: offsets[0]}, max_partition_fetch_bytes=_SEEK_BYTES, fetch_max_wait_ms=5
    ) as reader:
        while (first := bisect_left(offsets, position := reader.position(place))) < len(offsets):
            if offsets[first] - position > _NEAR_RECORDS:
                reader.seek(place, position := offsets[first])
            last = first
            while last + 1 < min(len(offsets), first + 200) and offsets[last + 1] - offsets[last] <= _NEAR_RECORDS:
                last += 1
            if records := reader.poll(0.2, offsets[last] - position + 1):
                yield from (record for record in records if record.offset in wanted)
                waiting_since = monotonic()
            elif monotonic() - waiting_since > _PATIENCE_SECONDS:
                raise Unavailable(ErrorCode.UNAVAILABLE, f"Kafka stopped serving {named(settings, place[0])}")


def read_topic(admin: Admin, topic: str) -> Iterator[Record]:
    """All that the topic holds now, partition by partition."""
    places = admin.places(topic)
    starts, ends = admin.offsets(places, EARLIEST), admin.offsets(places, LATEST)
    for place in places:
        yield from read_range(admin.settings, place, starts[place], ends[place])


def is_being_restored(admin: Admin) -> bool:
    with reaching(admin.settings):
        return any(topic["partitions"] for topic in admin.client.describe_topics([named(admin.settings, MARKER)]))
