"""The asyncio client. kafka-python has no asyncio interface, so each call runs the blocking one on a thread."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from forebay.client.blocking import Client
from forebay.streams.forking import after_fork

P = ParamSpec("P")
T = TypeVar("T")
# Calls mostly wait on the network, and asyncio's own pool has only a few threads.
_THREADS = 64


def _awaitable(
    method: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        context = copy_context()
        return await asyncio.wrap_future(self._pool.submit(lambda: context.run(method, self.blocking, *args, **kwargs)))

    return call


def _listed(method: Callable[Concatenate[Client, P], Iterator[T]]) -> Callable[Concatenate[Client, P], list[T]]:
    @wraps(method)
    def call(client: Client, /, *args: P.args, **kwargs: P.kwargs) -> list[T]:
        return list(method(client, *args, **kwargs))

    return call


class AsyncClient:
    """Client's methods, awaited. Subscriptions are read with `async for`; iterators come as lists."""

    def __init__(self, blocking: Client) -> None:
        self.blocking = blocking
        self._new_pool()
        after_fork(self._new_pool)

    def _new_pool(self) -> None:
        self._pool = ThreadPoolExecutor(_THREADS, "forebay-client")

    publish = _awaitable(Client.publish)
    publish_many = _awaitable(Client.publish_many)
    put = _awaitable(Client.put)
    publish_messages = _awaitable(Client.publish_messages)
    revoke = _awaitable(Client.revoke)
    erase = _awaitable(Client.erase)
    end_task = _awaitable(Client.end_task)
    feedback = _awaitable(Client.feedback)
    review = _awaitable(Client.review)
    grant = _awaitable(Client.grant)
    grants = _awaitable(Client.grants)
    wait = _awaitable(Client.wait)
    admit = _awaitable(Client.admit)
    step = _awaitable(Client.step)
    recall = _awaitable(Client.recall)
    ask = _awaitable(Client.ask)
    watch = _awaitable(Client.watch)
    bundles = _awaitable(Client.bundles)
    verdicts = _awaitable(Client.verdicts)
    graduates = _awaitable(Client.graduates)
    memory_changes = _awaitable(Client.memory_changes)
    dead_letters = _awaitable(_listed(Client.dead_letters))
    reviews = _awaitable(Client.reviews)
    spaces = _awaitable(Client.spaces)
    candidates = _awaitable(Client.candidates)
    candidate = _awaitable(Client.candidate)
    requests = _awaitable(Client.requests)
    why = _awaitable(Client.why)
    history = _awaitable(Client.history)
    funnel = _awaitable(Client.funnel)
    replay = _awaitable(_listed(Client.replay))
    tune = _awaitable(Client.tune)
    export = _awaitable(_listed(Client.export))
    status = _awaitable(Client.status)

    async def close(self) -> None:
        await asyncio.to_thread(self.blocking.close)
        self._pool.shutdown(wait=False)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
