"""The client: `connect()` and what it returns."""

from forebay.client.asynchronous import AsyncClient
from forebay.client.blocking import Client
from forebay.client.connecting import connect, connect_async
from forebay.client.subscription import Subscription
from forebay.schemas.bundle import Bundle, Step
from forebay.schemas.errors import ForebayError, InvalidRecord, Refused, SetupError, Unavailable

__all__ = [
    "AsyncClient",
    "Bundle",
    "Client",
    "ForebayError",
    "InvalidRecord",
    "Refused",
    "SetupError",
    "Step",
    "Subscription",
    "Unavailable",
    "connect",
    "connect_async",
]
