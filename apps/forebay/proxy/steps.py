"""The proxy's calls to Forebay. They block, so they run on threads, and a caller waits only until the timeout."""

import asyncio
import logging
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event as Flag
from time import monotonic
from typing import TypeVar

from forebay.core.formats import Call, Format, Json
from forebay.core.layouts.markers import sources_in
from forebay.core.row import digest
from forebay.core.scopes import TASK, without_task
from forebay.core.tokens import Counter
from forebay.gateway.answers import failure_of
from forebay.gateway.state import Gateway
from forebay.gateway.tenant import Tenant
from forebay.gateway.token_scope import RUN
from forebay.ingest.drafts import ContentOwner
from forebay.proxy.callers import Caller
from forebay.proxy.conversations import Conversation
from forebay.proxy.hidden_recalls import Sources
from forebay.proxy.memory import answer_note
from forebay.proxy.options import Options
from forebay.proxy.usage import ProxyMetrics, tokens_in
from forebay.schemas.bundle import Step
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import ForebayError, Refused, Unavailable
from forebay.schemas.events import EndTask, Erase
from forebay.schemas.limits import MAX_BUDGET, MIB

T = TypeVar("T")
log = logging.getLogger("forebay.proxy")
_THREADS = 64
# How long a step has the process to itself, and how long other work may wait for a moment without steps.
_TURN_SECONDS, _DEFERRED_SECONDS = 0.05, 1
# If the pipeline is down, work that nobody waits for must not pile up.
_MOST_QUEUED_BYTES, _BYTES_A_JOB = 256 * MIB, 16_000


class Steps:
    def __init__(
        self, gateway: Gateway, options: Options, metrics: ProxyMetrics, counter: Callable[[], Counter]
    ) -> None:
        self._gateway, self._options, self._metrics, self.counter = gateway, options, metrics, counter
        self._deadline_ms = max(int(options.timeout * 1000), 1)
        self._turn, self._stepping, self._is_idle = asyncio.Lock(), 0, Flag()
        self._is_idle.set()
        self._pool = ThreadPoolExecutor(_THREADS, "forebay-step")
        # These must not wait behind steps that a broken pipeline holds up.
        self._fallbacks = ThreadPoolExecutor(2, "forebay-fallback")
        self._background = ThreadPoolExecutor(1, "forebay-usage")
        self._queued: dict[Future[None], int] = {}
        # With `--memory`, where this run has stored turns, and a token that may erase them.
        self._stored_in: dict[tuple[str, str], Tenant] = {}

    async def step(
        self, conversation: Conversation, body: Json, budget: int, offer_recall: bool, pin_tools: Collection[str] = ()
    ) -> Step:
        caller, format = conversation.caller, conversation.transcript.format
        client = self._gateway.stepping_client(caller.tenant)
        if caller.run:
            self._stored_in[caller.tenant.token_scope.prefix, caller.space] = caller.tenant

        def take(abandoned: Flag) -> Step:
            return client.step(
                caller.space,
                conversation.name,
                body,
                budget,
                format=format.name,
                scope=caller.labels,
                offer_recall=offer_recall,
                pin_tools=pin_tools,
                policy=self._options.policy,
                deadline_ms=self._deadline_ms,
                abandoned=abandoned,
            )

        with self._metrics.seconds.time():
            try:
                return await self._within_timeout(take, in_turn=self._options.is_in_process)
            except Refused as refusal:
                if refusal.code is not ErrorCode.NOT_FOUND:
                    raise
            conversation.rename()  # Its task has ended, and its agent goes on.
            return await self._within_timeout(take, in_turn=self._options.is_in_process)

    async def fit(self, caller: Caller, body: Json, format: Format, budget: int) -> Json:
        """After a step has failed, make the body fit by one that needs no server, and stores and recalls nothing."""
        client = self._gateway.stepping_client(caller.tenant)

        def take(abandoned: Flag) -> Json:
            if tokens_in(body, format, self.counter()) <= budget:
                return body
            with client._scratch() as scratch:
                step = scratch.step(caller.space, "fallback", body, budget, format=format.name, abandoned=abandoned)
                return step.request

        return await _on_thread(self._fallbacks, take)

    async def recall(self, conversation: Conversation, step: Step, arguments: str) -> tuple[str, Sources | None]:
        """The answer to a recall, and what it quotes of the store beyond the conversation's own turns and tools."""
        caller = conversation.caller
        client = self._gateway.stepping_client(caller.tenant)

        def answer(_: Flag) -> tuple[str, Sources | None]:
            text = client.recall(caller.space, arguments, **step.recall)
            own = ContentOwner(caller.space, conversation.name, without_task(step.recall["scope"])).key
            if not (ids := tuple(id for id in sources_in(text) if own not in id)):
                return text, None
            return text, Sources(ids, self._digest_now(caller, conversation.name, ids))

        return await self._within_timeout(answer)

    async def take_note(self, caller: Caller, call: Call, request: Json, reply: list[Json], step: Step) -> str:
        client = self._gateway.stepping_client(caller.tenant)
        return await self._within_timeout(lambda _: answer_note(client, caller, call, request, reply, step))

    async def changed(self, caller: Caller, task: str, quoted: Collection[Sources]) -> list[Sources]:
        """Those that the caller may no longer see, or that no longer read as they did."""

        def check(_: Flag) -> list[Sources]:
            return [
                each for each in quoted if not each.digest or each.digest != self._digest_now(caller, task, each.ids)
            ]

        return await self._within_timeout(check) if quoted else []

    async def end(self, conversations: list[Conversation]) -> None:
        caller = conversations[0].caller
        # The scope keeps one caller from ending another's task of the same name.
        scope = caller.scope if self._options.share_context else caller.labels
        ends = [EndTask(space=caller.space, task=each.name, scope=scope) for each in conversations]
        await self._within_timeout(lambda _: caller.tenant.publish(ends))

    def discard(self, conversation: Conversation) -> None:
        """Drop its turns from the store. This is no erasure, and the write gate sees none of them."""
        caller = conversation.caller
        end = EndTask(space=caller.space, task=conversation.name, scope=caller.labels, discard=True)
        self.later(lambda: caller.tenant.publish([end]))

    def later(self, work: Callable[[], object], size: int = 0) -> None:
        """Do work that no caller waits for, in order. `size` is the memory that it holds on to until then."""
        latest = monotonic() + _DEFERRED_SECONDS

        def logged() -> None:
            self._is_idle.wait(max(latest - monotonic(), 0))
            try:
                work()
            except Exception as error:
                log.warning("usage or a task's end was not recorded", extra={"code": failure_of(error).error.code})

        if sum([*self._queued.values()]) > _MOST_QUEUED_BYTES:
            log.warning("usage or a task's end was not recorded", extra={"code": ErrorCode.OVERLOADED})
            return
        self._queued[future := self._background.submit(logged)] = size + _BYTES_A_JOB
        future.add_done_callback(self._queued.pop)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._fallbacks.shutdown(wait=False, cancel_futures=True)
        self._background.shutdown()
        for (_, space), tenant in self._stored_in.items():
            try:
                tenant.publish([Erase(space=space, scope={RUN: self._options.run})])
            except ForebayError as error:
                advice = f"erase the label {RUN}={self._options.run}"
                log.error("this run's transcripts are still stored: %s", advice, extra={"code": error.code})

    def _digest_now(self, caller: Caller, task: str, ids: tuple[str, ...]) -> str | None:
        """Ask for them as pins, so that admission itself decides. None if one of them may not enter."""
        client, scope = self._gateway.stepping_client(caller.tenant), {**caller.reader_labels, TASK: task}
        try:
            bundle = client.admit(
                caller.space, "", MAX_BUDGET, pin=ids, scope=scope, continuity="off", deadline_ms=self._deadline_ms
            )
        except Refused as refusal:
            if refusal.code is not ErrorCode.PIN_UNAVAILABLE:
                raise
            return None
        return digest(bundle.text.encode())

    async def _in_turn(self, work: Callable[[Flag], T]) -> T:
        """Start steps one at a time, in order. Threads that share the interpreter would all finish late together."""
        self._stepping += 1
        self._is_idle.clear()
        running = None
        try:
            async with self._turn:
                running = asyncio.create_task(_on_thread(self._pool, work))
                await asyncio.wait([running], timeout=_TURN_SECONDS)  # A long step holds nobody up.
            return await running
        finally:
            if running:
                running.cancel()
            self._stepping -= 1
            if not self._stepping:
                self._is_idle.set()

    async def _within_timeout(self, work: Callable[[Flag], T], in_turn: bool = False) -> T:
        try:
            async with asyncio.timeout(self._options.timeout):
                return await (self._in_turn(work) if in_turn else _on_thread(self._pool, work))
        except TimeoutError:
            raise Unavailable(ErrorCode.DEADLINE_EXCEEDED, f"no answer within {self._options.timeout:g} s") from None


async def _on_thread(pool: ThreadPoolExecutor, work: Callable[[Flag], T]) -> T:
    """A thread cannot be cancelled, so the work gets a flag that is set once nobody waits for it."""
    abandoned = Flag()
    try:
        return await asyncio.wrap_future(pool.submit(work, abandoned))
    finally:
        abandoned.set()
