"""The gateway's long-lived state, and the context that a route gets for one call."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import Annotated, Generic, TypeVar

import anyio
from fastapi import Depends
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.requests import Request

from forebay.client.blocking import Client
from forebay.client.transports.base import Backend
from forebay.gateway import heartbeat
from forebay.gateway.limits import ConcurrencyLimit, Limits, TokenLimits
from forebay.gateway.tenant import Tenant
from forebay.gateway.tokens import Grant, Keyring, TokenFile
from forebay.streams.tracing import continued

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
T = TypeVar("T")
_FRESH_SECONDS = 1


class GatewayMetrics:
    """Every metric of the gateway. No label holds a caller's words."""

    def __init__(self, open_streams: Callable[[], float]) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.calls = Counter("forebay_gateway_calls", "HTTP calls.", ["route", "status"], registry=registry)
        self.seconds = Histogram(
            "forebay_gateway_call_seconds", "Until the answer began.", ["route"], buckets=_SECONDS, registry=registry
        )
        self.streams = Gauge("forebay_gateway_streams", "Open event streams.", registry=registry)
        self.streams.set_function(open_streams)


class SharedRead(Generic[T]):
    """A blocking read that many callers may want at once. It runs at most once a second, and never twice at a time."""

    def __init__(self, read: Callable[[], T]) -> None:
        self._read = read
        self._task: asyncio.Task[T] | None = None
        self._expiry = 0.0

    async def __call__(self) -> T:
        if self._task is None or (self._task.done() and monotonic() > self._expiry):
            self._task = asyncio.create_task(in_thread(self._read))
            self._task.add_done_callback(self._keep)
        return await asyncio.shield(self._task)

    def _keep(self, task: asyncio.Task[T]) -> None:
        self._expiry = monotonic() + _FRESH_SECONDS
        if not task.cancelled():
            task.exception()  # Its callers may all have given up, and asyncio would log it as lost.


class Gateway:
    """One that `is_local` answers only this machine, and needs no token for a call that it relays."""

    def __init__(
        self, backend: Backend, keyring: Keyring | TokenFile | None, limits: Limits, is_local: bool = False
    ) -> None:
        self.keyring, self.limits, self.is_local = keyring, limits, is_local or keyring is None
        self.calls, self.streams = (
            ConcurrencyLimit(limits.calls, "calls in progress"),
            ConcurrencyLimit(limits.streams, "open streams"),
        )
        self.metrics = GatewayMetrics(lambda: self.streams.taken)
        self.is_stopping = False
        self._backend = backend
        self._callers: dict[str, tuple[Tenant, TokenLimits]] = {}
        self._stepping: dict[str, tuple[Tenant, Client]] = {}
        self.status = SharedRead(lambda: backend.status())
        self.round_trip = SharedRead(lambda: backend.confirm(heartbeat.SPACE, [], heartbeat.DEADLINE_SECONDS))

    def caller(self, grant: Grant) -> tuple[Tenant, TokenLimits]:
        if grant.name not in self._callers or self._callers[grant.name][0].grant != grant:
            self._callers[grant.name] = Tenant(self._backend, grant), TokenLimits(self.limits, grant.rate)
        return self._callers[grant.name]

    def stepping_client(self, tenant: Tenant) -> Client:
        """Return the token's client for steps, which is kept until the token's grant changes."""
        name = tenant.grant.name
        if name not in self._stepping or self._stepping[name][0] is not tenant:
            self._stepping[name] = tenant, Client(tenant)
        return self._stepping[name][1]


@dataclass(frozen=True)
class CallContext:
    gateway: Gateway
    tenant: Tenant
    allowance: TokenLimits
    request: Request

    @property
    def is_still_allowed(self) -> bool:
        """False once the tokens file has removed or changed the token that made this call."""
        keyring = self.gateway.keyring
        token = self.request.headers.get("authorization", "").partition(" ")[2].strip()
        return keyring is None or keyring.find(token) == self.tenant.grant

    async def run(self, work: Callable[[], T]) -> T:
        """Do blocking work as a part of the caller's trace."""

        def traced() -> T:
            with continued(self.request.headers):
                return work()

        return await in_thread(traced)


async def in_thread(work: Callable[[], T]) -> T:
    """Run blocking work outside any shared pool, where one token's long waits would hold up everybody.

    The limits on calls in progress bound the number of threads.
    """
    return await anyio.to_thread.run_sync(work, limiter=anyio.CapacityLimiter(1))


async def _call(request: Request) -> CallContext:
    gateway: Gateway = request.app.state.gateway
    return CallContext(gateway, *gateway.caller(request.state.grant), request)


Calling = Annotated[CallContext, Depends(_call)]
