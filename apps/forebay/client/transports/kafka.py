"""The back end on the live pipeline. Publishing and admitting need only Kafka; some operator's tools read Redis too."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from queue import Empty, SimpleQueue
from time import monotonic
from typing import TYPE_CHECKING, TypeVar

from cachetools.func import ttl_cache
from pydantic import BaseModel, ValidationError

from forebay.client.stamps import new_id
from forebay.client.subscription import Subscription
from forebay.client.transports.base import Auditor, keep_watch
from forebay.client.transports.breaker import Breaker
from forebay.client.transports.kafka_connection import KafkaConnection
from forebay.schemas.bundle import Bundle
from forebay.schemas.codec import encode
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import InvalidRecord, Unavailable
from forebay.schemas.events import Event, Put, Watch
from forebay.schemas.limits import MAX_DEADLINE_MS, MAX_RECORD_BYTES
from forebay.schemas.outputs import Confirmation, DeadLetter, LatestErasure, MemoryChange, Outcome, Verdict
from forebay.schemas.reports import PipelineStatus
from forebay.schemas.request import Confirm, Request
from forebay.streams.broker import EARLIEST, LATEST, KafkaReader, Record, reaching, read_topic
from forebay.streams.connections import CONNECT_SECONDS
from forebay.streams.forking import abandon, after_fork
from forebay.streams.settings import Settings
from forebay.streams.topics import CORRELATION, Outgoing, topic_of_source, watch_correlation
from forebay.streams.tracing import current_headers

if TYPE_CHECKING:
    from forebay.client.transports.kafka_tables import LiveTables

M = TypeVar("M", bound=BaseModel)
# Time for the worker's own error, which says more, to arrive.
_GRACE_SECONDS = 0.5
_WATCH_BUNDLES_KEPT = 1000
# How long a service may be silent before calls fail fast. One failed attempt to connect is enough for Kafka.
# Workers get longer, so that calls wait through the move of a dead worker's partitions.
_KAFKA_PATIENCE_SECONDS = CONNECT_SECONDS - 1
_WORKER_PATIENCE_SECONDS = 15
_PROBE_SECONDS = 10
_CHANGE = b'{"type":"memory_change"'


class LiveBackend(Auditor):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._start()
        after_fork(self._leave_connections)

    def _start(self) -> None:
        self._lock = threading.Lock()
        self._opening: Future[KafkaConnection] | None = None
        self._open_tables: LiveTables | None = None
        self._latest_erasure: Callable[[str], LatestErasure] | None = None
        self._kafka = Breaker("Kafka", _KAFKA_PATIENCE_SECONDS, self._probe_kafka)
        self._workers = Breaker("the pipeline", _WORKER_PATIENCE_SECONDS, self._probe_workers)

    def _leave_connections(self) -> None:
        """A forked child has none of the threads that serve the parent's connections, so it opens its own."""
        abandon((self._opening, self._open_tables))
        self._start()

    def settings(self) -> Settings:
        return self._settings

    def send(self, events: Sequence[Event]) -> None:
        headers = current_headers()
        topics = [topic_of_source(event.source) if isinstance(event, Put) else "state" for event in events]
        records = [
            Outgoing(t, e.space.encode(), _encode(e), None, headers) for t, e in zip(topics, events, strict=True)
        ]
        with self._kafka.guard():
            self._connect().sender.send(records)

    def confirm(self, space: str, receipts: Sequence[str], timeout: float) -> dict[str, Outcome]:
        deadline_ms = min(max(int(timeout * 1000), 50), MAX_DEADLINE_MS)
        answer = self._call(Confirm(space=space, after=tuple(receipts), deadline_ms=deadline_ms))
        return _read(Confirmation, answer).outcomes

    def ask(self, request: Request) -> Bundle:
        return _read(Bundle, self._call(request))

    def watch(self, watch: Watch) -> Subscription[Bundle]:
        connection, arrived = self._connection(), threading.Event()
        # A watcher that falls behind loses the oldest: each bundle is whole, and its sequence shows the gap.
        values: deque[bytes] = deque(maxlen=_WATCH_BUNDLES_KEPT)

        def hear(value: bytes) -> None:
            values.append(value)
            arrived.set()

        def poll(timeout: float) -> list[Bundle]:
            arrived.wait(0 if values else timeout)
            arrived.clear()
            if not values:
                return []
            # An erasure that changes the bundle brings a new one, so only a bundle with a successor is in doubt.
            bundle = _read(Bundle, values[0])
            bundle = self._screen.bundle(bundle) if len(values) > 1 else bundle
            values.popleft()
            return [bundle]

        bundles = Subscription(poll, connection.listen(watch_correlation(watch.space, watch.id), hear))
        return keep_watch(self, watch.model_copy(update={"reply_partition": connection.partition}), bundles)

    def bundles(self, space: str | None, from_start: bool) -> Subscription[Bundle]:
        from forebay.client.transports.whole_bundles import WholeBundles

        bundles = self._subscribe("bundles", Bundle, space, from_start)
        return bundles.select(WholeBundles(self.read)).select(self._screen.bundle)

    def verdicts(self, space: str | None, from_start: bool) -> Subscription[Verdict]:
        return self._subscribe("graduation", Verdict, space, from_start)

    def memory_changes(self, space: str | None, from_start: bool) -> Subscription[MemoryChange]:
        changes = self._subscribe("graduation", MemoryChange, space, from_start)
        return changes.select(lambda change: self._source.with_memory(change))

    def dead_letters(self, space: str | None) -> Iterator[DeadLetter]:
        records = read_topic(self._connection().admin, "dead-letter")
        return (self._screen.letter(_read(DeadLetter, record.value)) for record in records if _is_of(record, space))

    def status(self) -> PipelineStatus:
        return self._source.status()

    def close(self) -> None:
        with self._lock:
            opening, self._opening = self._opening, None
            tables, self._open_tables, self._latest_erasure = self._open_tables, None, None
        self._kafka.reset()
        self._workers.reset()
        if tables:
            tables.close()
        if opening:
            opening.add_done_callback(lambda done: None if done.exception() else done.result().close())

    def _erasure_position(self, space: str) -> int:
        if self._latest_erasure is None:
            self._latest_erasure = self._erasures()
        return self._latest_erasure(space).position

    @property
    def _source(self) -> "LiveTables":
        from forebay.client.transports.kafka_tables import LiveTables

        admin = self._connection().admin
        if (tables := self._open_tables) is None:
            tables = self._open_tables = LiveTables(admin)
        return tables

    def _connection(self) -> KafkaConnection:
        if (opening := self._opening) and opening.done() and not opening.exception():
            self._kafka.check()  # Having a line already is no sign that Kafka answers.
            return opening.result()
        with self._kafka.guard():
            return self._connect()

    def _connect(self, timeout: float = 6 * CONNECT_SECONDS) -> KafkaConnection:
        """Open the connection on another thread, so that a caller's deadline holds while the broker is down."""
        with self._lock:
            if (opening := self._opening) is None or (opening.done() and opening.exception()):
                opening = self._opening = Future()
                threading.Thread(target=self._open, args=(opening,), name="forebay-connect", daemon=True).start()
        try:
            return opening.result(timeout)
        except TimeoutError:
            raise Unavailable(
                ErrorCode.UNAVAILABLE, f"Kafka at {self._settings.kafka_servers} did not answer"
            ) from None

    def _open(self, opening: Future[KafkaConnection]) -> None:
        try:
            opening.set_result(KafkaConnection(self._settings))
        except Exception as error:
            opening.set_exception(error)

    def _call(self, record: Request | Confirm) -> bytes:
        end = monotonic() + record.deadline_ms / 1000 + _GRACE_SECONDS
        self._workers.check()
        with ExitStack() as listening:
            with self._kafka.guard():
                answers = self._request(record, end, listening)
            with self._workers.guard():
                return _first(answers, end, record.deadline_ms)

    def _request(self, record: Request | Confirm, end: float, listening: ExitStack) -> SimpleQueue[bytes]:
        """Returns once Kafka has the request. Its answer will arrive in the queue until `listening` is closed."""
        connection, correlation = self._connect(end - monotonic()), new_id().encode()
        value = _encode(record.model_copy(update={"reply_partition": connection.partition}))
        answers: SimpleQueue[bytes] = SimpleQueue()
        listening.callback(connection.listen(correlation, answers.put))
        headers = [(CORRELATION, correlation), *current_headers()]
        with reaching(self._settings):
            delivery = connection.sender.start(Outgoing("requests", record.space.encode(), value, None, headers))
            delivery.get(max(end - monotonic(), 0.001))
        return answers

    def _erasures(self) -> Callable[[str], LatestErasure]:
        """Return a function that finds a space's latest erasure. Without Redis it asks the workers, more slowly."""
        from forebay.client.transports.kafka_tables import TRUST_SECONDS, LatestErasures

        if "redis_url" in self._settings.model_fields_set:
            return LatestErasures(lambda space: self._source.erasure(space), self._connection().admin)
        return LatestErasures(ttl_cache(ttl=TRUST_SECONDS)(self._ask_for_erasure), self._connection().admin)

    def _ask_for_erasure(self, space: str) -> LatestErasure:
        answer = self._call(Confirm(space=space, after=(), with_erasure=True))
        if (erasure := _read(Confirmation, answer).erasure) is None:
            raise Unavailable(ErrorCode.TABLES_NOT_READY, "the tables cannot tell now what has been erased")
        return erasure

    def _probe_kafka(self) -> None:
        self._connect().admin.places("requests")

    def _probe_workers(self) -> None:
        """A fresh space reaches a random partition, so that one stuck worker does not shut off the others."""
        end = monotonic() + _PROBE_SECONDS
        with ExitStack() as listening:
            _first(self._request(Confirm(space=new_id(), after=(), deadline_ms=50), end, listening), end, 50)

    def _subscribe(self, topic: str, kind: type[M], space: str | None, from_start: bool) -> Subscription[M]:
        admin, polling = self._connection().admin, threading.Lock()
        reader = KafkaReader(self._settings, admin.offsets(admin.places(topic), EARLIEST if from_start else LATEST))
        is_open = True

        def poll(timeout: float) -> list[M]:
            with polling:
                values = [r.value for r in (reader.poll(timeout) if is_open else ()) if _is_of(r, space)]
                # Changes of memory share their topic with verdicts.
                return [_read(kind, raw) for raw in values if raw.startswith(_CHANGE) == (kind is MemoryChange)]

        def stop() -> None:
            nonlocal is_open
            is_open = False
            with polling:
                reader.close()

        return Subscription(poll, stop)


def _first(answers: SimpleQueue[bytes], end: float, deadline_ms: int) -> bytes:
    try:
        return answers.get(timeout=max(end - monotonic(), 0))
    except Empty:
        message = f"no answer within {deadline_ms:,} ms; is an admission worker running?"
        raise Unavailable(ErrorCode.UNAVAILABLE, message) from None


def _encode(record: BaseModel) -> bytes:
    if len(value := encode(record)) > MAX_RECORD_BYTES:
        raise InvalidRecord(
            f"with its receipts, the record has {len(value):,} bytes, over the limit of 4 MiB; split it"
        )
    return value


def _read(kind: type[M], value: bytes) -> M:
    """Decode an output. Unknown fields are ignored, because a newer worker may add some."""
    try:
        return kind.model_validate_json(value, extra="ignore")
    except ValidationError:
        raise InvalidRecord(
            f"a record on an output topic is not a {kind.__name__} that this release can read"
        ) from None


def _is_of(record: Record, space: str | None) -> bool:
    return record.value is not None and (space is None or record.key == space.encode())
