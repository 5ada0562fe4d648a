"""Creates a client with the back end that an address calls for."""

import os
import re
from pathlib import Path
from typing import Unpack

from forebay.client.asynchronous import AsyncClient
from forebay.client.blocking import Client
from forebay.client.fields import SettingOptions
from forebay.client.transports.base import Backend
from forebay.schemas.errors import SetupError
from forebay.streams.settings import load_settings


def connect(address: str | None = None, *, token: str | None = None, **settings: Unpack[SettingOptions]) -> Client:
    """With no address, all runs in this process, and `sqlite:///FILE` makes that last. For servers, give `kafka://…`,
    or a gateway's `http://…` and token.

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
    if path := file_at(address):
        from forebay.client.transports.sqlite import FileBackend

        return FileBackend(load_settings(**settings), path)
    if is_gateway(address):
        from forebay.client.transports.http import HttpBackend

        return HttpBackend(address, token)
    from forebay.client.transports.kafka import LiveBackend

    return LiveBackend(load_settings(address, **settings))


def is_gateway(address: str | None) -> bool:
    return (address or "").lower().startswith(("http://", "https://"))


def file_at(address: str | None) -> Path | None:
    """The file that a `sqlite:` address names, or None for an address of another kind."""
    scheme, _, rest = (address or "").strip().partition(":")
    if scheme.lower() != "sqlite" or rest.isdigit():  # That is a broker's host and port.
        return None
    name = rest.removeprefix("///")
    if name in (rest, "", ":memory:") or re.search(r"\0|\?\w+=", name):
        raise SetupError("a file's address reads sqlite:///RELATIVE/PATH or sqlite:////ABSOLUTE/PATH, with no options")
    return Path(os.path.realpath(os.path.expanduser(name)))
