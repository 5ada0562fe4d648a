"""The proxy's calls to Forebay. They block, so they run on threads, and a caller waits only until the timeout."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from forebay.core.formats import Format, Json
from forebay.core.scopes import TASK
from forebay.core.tokens import Counter
from forebay.gateway.answers import failure_of
from forebay.gateway.state import Gateway
from forebay.proxy.callers import Caller
from forebay.proxy.conversations import Conversation
from forebay.proxy.metrics import ProxyMetrics
from forebay.proxy.options import Options
from forebay.proxy.usage import original_tokens, usage_of
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Refused, Unavailable
from forebay.schemas.events import EndTask, Erase, Event, Feedback
from forebay.schemas.step import Step
from forebay.schemas.usage import Usage

T = TypeVar("T")
log = logging.getLogger("forebay.proxy")
_THREADS = 64
# If the pipeline is down, work that nobody waits for must not pile up.
_MOST_QUEUED = 1000


class Steps:
    def __init__(
        self, gateway: Gateway, options: Options, metrics: ProxyMetrics, counter: Callable[[], Counter]
    ) -> None:
        self._gateway, self._options, self._metrics, self._counter = gateway, options, metrics, counter
        self._pool = ThreadPoolExecutor(_THREADS, "forebay-step")
        self._background = ThreadPoolExecutor(1, "forebay-usage")
        self._queued: set[Future[None]] = set()

    async def step(self, conversation: Conversation, body: Json, budget: int, offer_recall: bool) -> Step:
        caller, options = conversation.caller, self._options
        client = self._gateway.stepping_client(caller.tenant)

        def take() -> Step:
            return client.step(
                caller.space,
                conversation.name,
                body,
                budget,
                format=conversation.format,
                scope=caller.scope,
                offer_recall=offer_recall,
                policy=options.policy,
                deadline_ms=max(int(options.timeout * 1000), 1),
            )

        with self._metrics.seconds.time():
            try:
                return await self._within_timeout(take)
            except Refused as refusal:
                if refusal.code is not ErrorCode.NOT_FOUND:
                    raise
            conversation.rename()  # Its task has ended, and its agent goes on.
            return await self._within_timeout(take)

    async def recall(self, caller: Caller, step: Step, arguments: str) -> str:
        client = self._gateway.stepping_client(caller.tenant)
        return await self._within_timeout(lambda: client.recall(caller.space, arguments, **step.recall))

    async def end(self, conversations: list[Conversation]) -> None:
        caller = conversations[0].caller
        # The scope keeps one caller from ending another's task of the same name.
        ends = [EndTask(space=caller.space, task=each.name, scope=caller.scope) for each in conversations]
        await self._within_timeout(lambda: caller.tenant.publish(ends))

    def erase(self, conversation: Conversation) -> None:
        caller = conversation.caller
        erasure: list[Event] = [Erase(space=caller.space, scope={**caller.scope, TASK: conversation.name})]
        self._later(lambda: caller.tenant.publish(erasure))

    def record(self, caller: Caller, step: Step, format: Format, response: Json, shadowed: Json | None) -> None:
        """Store the provider's figures beside the step's bundle. `shadowed` is the request that went in its place."""

        def work() -> None:
            usage = usage_of(response, format, str(step.request.get("model") or ""))
            if shadowed is not None:
                original = original_tokens(shadowed, format, self._counter()) if step.is_changed else step.bundle.tokens
                usage = (usage or Usage()).model_copy(update={"original_tokens": original})
                facts = {"original": original, "admitted": step.bundle.tokens, "saved": original - step.bundle.tokens}
                log.info("shadow step", extra={"request": step.bundle.request, **facts})
            self._count(step, usage or Usage())
            if usage is not None:
                caller.tenant.publish([Feedback(space=caller.space, request=step.bundle.request, usage=usage)])

        self._later(work)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._background.shutdown()

    def _count(self, step: Step, usage: Usage) -> None:
        figures = usage.model_dump(exclude={"model", "cost"}, exclude_none=True) | {"admitted": step.bundle.tokens}
        for name, tokens in figures.items():
            self._metrics.tokens.labels(name.removesuffix("_tokens")).inc(tokens)
        self._metrics.dollars.inc(usage.cost or 0)

    async def _within_timeout(self, work: Callable[[], T]) -> T:
        """Run work on a thread until the timeout. Work that has begun still finishes, for the next step."""
        try:
            async with asyncio.timeout(self._options.timeout):
                return await asyncio.wrap_future(self._pool.submit(work))
        except TimeoutError:
            raise Unavailable(ErrorCode.DEADLINE_EXCEEDED, f"no answer within {self._options.timeout:g} s") from None

    def _later(self, work: Callable[[], object]) -> None:
        def logged() -> None:
            try:
                work()
            except Exception as error:
                log.warning("usage or an erasure was not recorded", extra={"code": failure_of(error).error.code})

        if len(self._queued) >= _MOST_QUEUED:
            log.warning("usage or an erasure was not recorded", extra={"code": ErrorCode.OVERLOADED})
            return
        self._queued.add(future := self._background.submit(logged))
        future.add_done_callback(self._queued.discard)
