"""The proxy's side of one HTTP call: what it sends to the client, and when it stops."""

import asyncio
from collections.abc import Coroutine
from typing import Any
from urllib.parse import quote

from starlette.types import Receive, Send

from forebay.proxy.upstream import RawHeaders

_PRINTABLE = "".join(chr(code) for code in range(0x20, 0x7F) if chr(code) != "%")


class ProxyAnswer:
    """Sends the HTTP response to the proxy's client."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self.has_begun = False
        # By the rest of their name, the `X-Forebay-` headers that will be added.
        self.notes: dict[str, str] = {}

    async def begin(self, status: int, headers: RawHeaders) -> None:
        own = [(f"x-forebay-{name}".encode(), quote(text, _PRINTABLE).encode()) for name, text in self.notes.items()]
        self.has_begun = True
        await self._send({"type": "http.response.start", "status": status, "headers": [*headers, *own]})

    async def write(self, chunk: bytes) -> None:
        await self._send({"type": "http.response.body", "body": chunk, "more_body": True})

    async def end(self, chunk: bytes = b"") -> None:
        await self._send({"type": "http.response.body", "body": chunk})

    async def whole(self, status: int, headers: RawHeaders, body: bytes) -> None:
        await self.begin(status, [*headers, (b"content-length", b"%d" % len(body))])
        await self.end(body)


async def until_disconnect(work: Coroutine[Any, Any, None], receive: Receive, body_read: asyncio.Event) -> None:
    """Do the work, and cancel it if the client goes away."""

    async def watch() -> None:
        await body_read.wait()
        while (await receive())["type"] != "http.disconnect":
            pass
        working.cancel()

    working, watching = asyncio.create_task(work), asyncio.create_task(watch())
    try:
        await working
    except asyncio.CancelledError:
        if not watching.done():
            raise
    finally:
        watching.cancel()
