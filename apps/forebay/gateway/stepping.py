"""The client with which the gateway takes steps for one token."""

from collections.abc import Sequence
from typing import cast

from forebay.client.blocking import Client
from forebay.client.transports.base import Backend
from forebay.core.scopes import Labels
from forebay.gateway.tenant import Tenant
from forebay.schemas.bundle import Bundle
from forebay.schemas.events import Event
from forebay.schemas.outputs import Outcome
from forebay.schemas.queries import Query, Result
from forebay.schemas.request import Request
from forebay.streams.settings import Settings


class _TenantBackend:
    """The part of a back end that a step uses. Every call passes the token's checks."""

    def __init__(self, tenant: Tenant) -> None:
        self._tenant = tenant

    def labels(self) -> Labels:
        return self._tenant.grant.scope

    def settings(self) -> Settings:
        return self._tenant.settings()

    def send(self, events: Sequence[Event]) -> None:
        self._tenant.publish(events)

    def confirm(self, space: str, receipts: Sequence[str], timeout: float) -> dict[str, Outcome]:
        return self._tenant.confirm(space, receipts, timeout)

    def read(self, query: Query[Result]) -> Result:
        return self._tenant.read(query)

    def ask(self, request: Request) -> Bundle:
        return self._tenant.ask(request)


def stepping_client(tenant: Tenant) -> Client:
    """Make a client for one token. Keep it between calls, so that each step publishes only what is new."""
    return Client(cast(Backend, _TenantBackend(tenant)))
