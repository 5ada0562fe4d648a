"""Creates a client with the back end that an address calls for."""

from typing import Unpack

from forebay.client.asynchronous import AsyncClient
from forebay.client.blocking import Client
from forebay.client.fields import SettingOptions
from forebay.client.transports.base import Backend
from forebay.streams.settings import load_settings


def connect(address: str | None = None, *, token: str | None = None, **settings: Unpack[SettingOptions]) -> Client:
    """With no address, all runs in this process. Otherwise give `kafka://…`, or a gateway's `http://…` and token.

    Keywords are settings, and come before the address and the environment. No server is reached until it is needed.
    """
    return Client(open_backend(address, token=token, **settings))


def connect_async(
    address: str | None = None, *, token: str | None = None, **settings: Unpack[SettingOptions]
) -> AsyncClient:
    """Like `connect`, but the client's methods are awaited."""
    return AsyncClient(connect(address, token=token, **settings))


def open_backend(
    address: str | None = None, *, token: str | None = None, **settings: Unpack[SettingOptions]
) -> Backend:
    if address is None:
        from forebay.client.transports.local import LocalBackend

        return LocalBackend(load_settings(**settings))
    if address.lower().startswith(("http://", "https://")):
        from forebay.client.transports.http import HttpBackend

        return HttpBackend(address, token)
    from forebay.client.transports.kafka import LiveBackend

    return LiveBackend(load_settings(address, **settings))
