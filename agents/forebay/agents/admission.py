"""The admission agent: every request gets a bundle or a typed error by its deadline, and none waits for another."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import TypeVar

from cachetools import TTLCache

from forebay.agents import metrics
from forebay.agents.answering import Answerer, EncodedReply, Job, error_reply
from forebay.agents.faust_app import Batch
from forebay.agents.role import Role, WorkerContext
from forebay.agents.runtime import release_free_memory
from forebay.agents.scheduler import Loaders, SpaceScheduler
from forebay.agents.watches import Watches
from forebay.core.tables.records import verdict_on_receipts
from forebay.schemas.bundle import Problem
from forebay.schemas.codec import decode, encode_output
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import InvalidRecord, Refused, SetupError, Unavailable
from forebay.schemas.outputs import Confirmation, LatestErasure
from forebay.schemas.request import Confirm, Request
from forebay.streams import snapshots
from forebay.streams.broker import Record
from forebay.streams.index_cache import IndexCache
from forebay.streams.outputs import default_event_id, echoed, refuse, timestamp_of
from forebay.streams.redis_stores import Follower, SpacePosition, latest_erasure
from forebay.streams.redis_tables import Partition, RequestOrder
from forebay.streams.topics import Outgoing
from forebay.streams.tracing import traced

log = logging.getLogger(__name__)
T = TypeVar("T")
# A space's requests wait while its index is encoded, so that is not done more often than this.
_SNAPSHOT_PAUSE_SECONDS = 300
_OVERLOADED = Problem(code=ErrorCode.OVERLOADED, message="too many requests are waiting; try again later")
_LATE = Problem(code=ErrorCode.DEADLINE_EXCEEDED, message="the request waited behind others, or for its space to load")
_FAILED = Problem(code=ErrorCode.INTERNAL, message="Forebay failed on this request; the worker's log has the place")


class AdmissionRole(Role):
    name = "admission"
    threads = 4

    def __init__(self, shared: WorkerContext) -> None:
        super().__init__(shared)
        self.follower = Follower(shared.ledger, shared.tables)
        self._loaders = Loaders(self._pool, self.check_running)
        self.cache = IndexCache(self.follower, shared.settings.cache_bytes, self._loaders.give_way)
        self._answerer = Answerer(shared.toolkit, self.follower, self.cache, shared.ledger.admin.largest_value)
        self._scheduler = SpaceScheduler(shared.settings.max_waiting)
        self._watches = Watches(self, self.follower, self.cache, self._in_turn)
        self._snapshotted: TTLCache[str, None] = TTLCache(100_000, _SNAPSHOT_PAUSE_SECONDS)
        self._erasures_seen = [SpacePosition()] * shared.ledger.partitions

    async def handle(self, batch: Batch) -> None:
        answering: list[Awaitable[None]] = []
        refusals: list[Outgoing] = []
        for record in batch.records:
            try:
                request = _decode(record)
            except InvalidRecord as error:
                refusals += refuse(record, error.readable, error.problem)
                continue
            if self._scheduler.has_room(request.space):
                self._scheduler.enter(request.space, len(record.value))
                answering.append(self._serve(record, request))
            elif isinstance(request, Request):
                refusals += self._records(record, request, error_reply(request.space, request.id, _OVERLOADED))
            else:
                refusals.append(_confirmation(record, Job(request, RequestOrder())))
        serving = asyncio.gather(*answering)
        try:
            await self.send(refusals)
        except BaseException:
            serving.cancel()  # The batch will come again.
            raise
        self.spawn(self._ack_after(batch, serving))

    def chores(self) -> list[tuple[float, Callable[[], Awaitable[None]]]]:
        return [(0.1, self._watches.tick), (1, self._forget_erased), (2, self._save_snapshots)]

    async def stop(self) -> None:
        await super().stop()
        self._loaders.close()

    async def _in_turn(self, space: str, work: Callable[[], T]) -> T:
        """Work on a space's index, which one thread at a time may use."""
        return await self._scheduler.take(space, lambda: asyncio.ensure_future(self._loaders.run(work)))

    async def _ack_after(self, batch: Batch, serving: Awaitable[object]) -> None:
        await serving
        batch.ack()

    async def _serve(self, record: Record, request: Request | Confirm) -> None:
        started, job = monotonic(), Job(request, RequestOrder(record.partition, record.offset, timestamp_of(record)))
        try:
            if isinstance(request, Confirm):
                await self._until(job, lambda: self.in_thread(self._answerer.confirm, job))
                erasure = None
                if request.with_erasure:
                    partition = self.follower.partition_of(request.space)
                    erasure = await self._until(job, lambda: self.in_thread(latest_erasure, partition, request.space))
                return await self.send([_confirmation(record, job, erasure)])
            with traced("forebay.admit", echoed(record)):
                reply = await self._answer(job, request)
            metrics.REQUEST_SECONDS.observe(monotonic() - started)
            await self.send(self._records(record, request, reply))
            reply.on_logged()
        finally:
            self._scheduler.leave(request.space, len(record.value))

    async def _answer(self, job: Job, request: Request) -> EncodedReply:
        def step() -> Awaitable[EncodedReply | None]:
            answer = partial(self._answerer.answer, job, request, self._scheduler.is_alone)
            return self._in_turn(request.space, answer)

        try:
            if reply := await self._until(job, step):
                return reply
            problem = job.outage or verdict_on_receipts(job.outcomes, is_overdue=True)[1] or _LATE
        except Refused as refusal:
            problem = refusal.problem
        except SetupError:
            raise
        except Exception:  # One request must not stop its partition for ever.
            self.check_running()  # If the role is stopping, that is the cause, and its successor will answer.
            log.exception("failed on a request", extra={"event_id": request.event_id})
            self.cache.drop(request.space)
            problem = _FAILED
        return error_reply(request.space, request.id, problem)

    async def _until(self, job: Job, step: Callable[[], Awaitable[T]]) -> T | None:
        """Repeat a step until it gives a result or the deadline passes.

        The deadline is counted from now, because a producer's clock may be wrong.
        """
        started = monotonic()
        try:
            async with asyncio.timeout(job.request.deadline_ms / 1000):
                while True:
                    arrived = self.shared.arrivals.of(job.request.space, awaited := next(iter(job.pending), ""))
                    try:
                        if result := await step():
                            return result
                        job.outage = None
                    except Unavailable as outage:
                        job.outage = outage.problem
                        self.complain(outage)
                    # Polling takes CPU from the awaited embedding, so poll seldom if this process will wake us.
                    will_hear = job.pending == [awaited] and not job.outage and self._is_folded_here(job.request.space)
                    pause = (0.05 if will_hear else 0.003) + (monotonic() - started) / 8
                    with suppress(TimeoutError):
                        async with asyncio.timeout(min(pause, 0.5)):
                            await arrived.wait()
        except TimeoutError:
            return None

    def _is_folded_here(self, space: str) -> bool:
        return self.ledger.partition_of(space) in self.shared.arrivals.partitions

    def _records(self, record: Record, request: Request, reply: EncodedReply) -> list[Outgoing]:
        if bundle := reply.bundle:
            metrics.BUNDLES.labels(bundle.error.code if bundle.error else "ok" if bundle.items else "empty").inc()
            if not bundle.error:
                metrics.BUNDLE_TOKENS.observe(bundle.tokens)
            if bundle.continuity:
                metrics.STEPS.labels(bundle.continuity.cause or "none").inc()
            if request.recall and not request.recall.stored:
                metrics.RECALLS.inc()
        answer = [self.ledger.append_bytes(request.space, reply.answer, True, None)] if reply.answer else []
        return [
            *answer,
            Outgoing("bundles", request.space.encode(), reply.value, request.reply_partition, echoed(record)),
        ]

    async def _save_snapshots(self) -> None:
        for space in self.cache.larger_than(rows) if (rows := self.settings.snapshot_rows) else ():
            partition = self.follower.partition_of(space)
            if space in self._snapshotted or not await asyncio.to_thread(snapshots.is_stale, partition, space):
                continue
            if space in self.cache:
                self._snapshotted[space] = None
                encoded = await self._in_turn(space, partial(self.cache.encode, space))
                await asyncio.to_thread(snapshots.save, partition, space, *encoded)
                del encoded
                await asyncio.to_thread(release_free_memory)

    async def _forget_erased(self) -> None:
        """A cached space must lose erased content even if nobody asks for it again."""
        metrics.CACHE_BYTES.set(self.cache.nbytes)
        for partition in self.follower.partitions:
            with suppress(Unavailable):  # One partition's rebuild must not hold up the others.
                await self._forget_erased_in(partition)

    async def _forget_erased_in(self, partition: Partition) -> None:
        seen, floor = self._erasures_seen[partition.number], self.follower.floor(partition)
        state, erased = await self.in_thread(partition.since, partition.erasures, seen.position)
        # This also keeps the floor high in partitions whose spaces may move here later.
        self.follower.check(partition, state, floor)
        position = max([seen.position, *erased.values()])
        if state.epoch != seen.epoch:  # After a rebuild, offsets may be lower, and any space may have lost something.
            position, erased = 0, (await self.in_thread(partition.since, partition.positions, 0))[1]
        for space in self.cache.holding(erased) if erased else ():
            await self._in_turn(space, partial(self.cache.refresh, space))
        self._erasures_seen[partition.number] = SpacePosition(state.epoch, position)


def _decode(record: Record) -> Request | Confirm:
    request = decode(record.value or b"")
    if not isinstance(request, Request | Confirm):
        raise InvalidRecord(f"`type`: a {request.type} belongs on a source topic", {"space": request.space})
    return request if request.event_id else request.model_copy(update={"event_id": default_event_id(record)})


def _confirmation(record: Record, job: Job, erasure: LatestErasure | None = None) -> Outgoing:
    confirm = job.request
    value = encode_output(Confirmation(space=confirm.space, outcomes=job.outcomes, erasure=erasure))
    return Outgoing("receipts", confirm.space.encode(), value, confirm.reply_partition, echoed(record))
