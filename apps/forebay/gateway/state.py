"""What one gateway holds, and what a route gets of it for one call."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import Annotated, TypeVar

import anyio
from fastapi import Depends
from starlette.requests import Request

from forebay.client.backend import Backend
from forebay.gateway.limits import Allowance, Limits, Seats
from forebay.gateway.metrics import Metrics
from forebay.gateway.tenant import Tenant
from forebay.gateway.token_file import TokenFile
from forebay.gateway.tokens import Grant, Keyring
from forebay.schemas.reports import PipelineStatus
from forebay.streams.tracing import continued

T = TypeVar("T")
_STATUS_SECONDS = 1


class Gateway:
    def __init__(self, backend: Backend, keyring: Keyring | TokenFile | None, limits: Limits) -> None:
        self.keyring, self.limits = keyring, limits
        self.calls, self.streams = Seats(limits.calls, "calls in progress"), Seats(limits.streams, "open streams")
        self.metrics = Metrics(lambda: self.streams.taken)
        self.is_stopping = False
        self._backend = backend
        self._callers: dict[str, tuple[Tenant, Allowance]] = {}
        self._status: asyncio.Task[PipelineStatus] | None = None
        self._status_expiry = 0.0

    def caller(self, grant: Grant) -> tuple[Tenant, Allowance]:
        if grant.name not in self._callers or self._callers[grant.name][0].grant != grant:
            self._callers[grant.name] = Tenant(self._backend, grant), Allowance(self.limits, grant.rate)
        return self._callers[grant.name]

    async def status(self) -> PipelineStatus:
        """Anybody may ask for health, so the pipeline is asked at most once a second."""
        if self._status is None or (self._status.done() and monotonic() > self._status_expiry):
            self._status = asyncio.create_task(in_thread(self._backend.status))
            self._status.add_done_callback(self._keep_status)
        return await asyncio.shield(self._status)

    def _keep_status(self, read: asyncio.Task[PipelineStatus]) -> None:
        self._status_expiry = monotonic() + _STATUS_SECONDS
        if not read.cancelled():
            read.exception()  # Its callers may all have given up, and asyncio would log it as lost.


@dataclass(frozen=True)
class Call:
    gateway: Gateway
    tenant: Tenant
    allowance: Allowance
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
    """Seats bound the threads. A shared pool would let one token's long waits hold up everybody."""
    return await anyio.to_thread.run_sync(work, limiter=anyio.CapacityLimiter(1))


async def _call(request: Request) -> Call:
    gateway: Gateway = request.app.state.gateway
    return Call(gateway, *gateway.caller(request.state.grant), request)


Calling = Annotated[Call, Depends(_call)]
