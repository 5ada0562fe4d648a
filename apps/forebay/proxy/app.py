"""The proxy as the part of a gateway's server that answers every path which is not the gateway's own."""

import asyncio
import logging
import os
import re
import socket
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from secrets import token_urlsafe
from typing import Any

import orjson
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from forebay.agents.runtime import tune_interpreter
from forebay.client.connecting import file_at, is_gateway, open_backend
from forebay.core.formats import Format, format_at
from forebay.gateway.answers import HttpRefusal, status_of
from forebay.gateway.bodies import read_within_limits
from forebay.gateway.limits import Limits
from forebay.gateway.server import GatewayServer, url_of
from forebay.gateway.state import CallContext, Gateway
from forebay.gateway.tokens import ANYBODY, Keyring, TokenFile
from forebay.proxy.callers import caller_of
from forebay.proxy.model_call import Incoming, ProxiedCall
from forebay.proxy.notes_store import NotesBackend
from forebay.proxy.options import Options, check_before_serving
from forebay.proxy.relay import ProxyAnswer, Relay
from forebay.proxy.service import ProxyService
from forebay.proxy.upstream import Upstream, relayed_headers
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import ForebayError, SetupError
from forebay.schemas.limits import MIB
from forebay.streams.counters import Counters
from forebay.streams.settings import load_settings

_BODY_BYTES = 64 * MIB
_COUNTING = re.compile(r"(?<=/messages)/count_tokens/?$|(?<=/responses)/input_tokens/?$")


class ProxyServer(GatewayServer):
    """`token` is the one that it made up for its own routes, if it did."""

    def __init__(self, service: ProxyService, listener: socket.socket, token: str | None = None) -> None:
        super().__init__(service.gateway, self._relay)
        self._service, self._listener, self.url = service, listener, url_of(listener)
        # uvicorn would advise installing a WebSocket library, at each upgrade that the proxy refuses on purpose.
        logging.getLogger("uvicorn.error").addFilter(_is_not_about_upgrades)
        self._tell: Callable[[str], object] = str
        # A browser sends no server what follows `#`.
        self.console_link = f"{self.url}/#tasks?token={token}" if token else f"{self.url}/"
        self.weak_tokens = service.gateway.keyring.weak if service.gateway.keyring else []

    def serve_until_stopped(self, tell: Callable[[str], object]) -> None:
        """`tell` gets the bill at the end."""
        self._tell = tell
        self.run([self._listener])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await super().shutdown(sockets)
        await self._service.close()
        self._tell(self._service.metrics.summary())  # Any later, the signal that stopped it would end the process.

    async def _relay(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, body_read = Request(scope, receive), asyncio.Event()
        answer = ProxyAnswer(send, self._service.gateway.limits.keep_alive_seconds)
        if request.headers.get("upgrade", "").lower() == "websocket":
            # On this status alone, Codex falls back to HTTP without retrying.
            raise HttpRefusal(426, ErrorCode.INVALID_RECORD, "the proxy takes no WebSocket; send the request over HTTP")
        if (upstream := next((each for each in self._service.upstreams if each.serves(request)), None)) is None:
            raise HttpRefusal(404, ErrorCode.NOT_FOUND, "no provider is served at this path")
        path = _COUNTING.sub("", scope["path"].removeprefix(upstream.mount))
        if format := format_at(path) if request.method == "POST" else None:
            work = self._call_model(upstream, request, format, answer, body_read)
        else:
            work = self._pass_through(upstream, request, answer, body_read)
        await _until_disconnect(work, receive, body_read)

    async def _call_model(
        self, upstream: Upstream, request: Request, format: Format, answer: ProxyAnswer, body_read: asyncio.Event
    ) -> None:
        service, headers = self._service, request.headers
        call = CallContext(service.gateway, *service.gateway.caller(request.state.grant), request)
        try:
            caller, raw = caller_of(request, call.tenant, service.options), await read_within_limits(call)
            body_read.set()
            named = ",".join(headers.getlist("content-encoding")).lower().replace(",", " ").split()
            encodings, only_counts = [n for n in named if n != "identity"], _COUNTING.search(request.scope["path"])
            incoming = Incoming(format, raw, encodings, headers.items(), bool(only_counts))
            await Relay(upstream, request, ProxiedCall(service, caller, incoming, answer.notes), answer).run()
        except ForebayError as error:
            status = error.status if isinstance(error, HttpRefusal) else status_of(error.problem)
            body = orjson.dumps(format.error(error.code, f"Forebay: {error.message}"))
            await answer.whole(status, [(b"content-type", b"application/json")], body)

    async def _pass_through(
        self, upstream: Upstream, request: Request, answer: ProxyAnswer, body_read: asyncio.Event
    ) -> None:
        """Neither body is held in memory, so a file of any size can pass."""

        async def chunks() -> AsyncIterator[bytes]:
            async for chunk in request.stream():
                yield chunk
            body_read.set()

        has_body = request.headers.get("content-length", "0") != "0" or "transfer-encoding" in request.headers
        if not has_body:
            body_read.set()
        async with upstream.call(request, chunks() if has_body else None) as response:
            await answer.begin(response.status, relayed_headers(response, is_decoded=False))
            async for chunk in response.content.iter_any():
                await answer.write(chunk)
        await answer.end()


@contextmanager
def open_proxy(
    upstreams: list[Upstream],
    options: Options,
    address: str | None,
    listener: socket.socket,
    tokens: TokenFile | None = None,
    rate: float = Limits.rate,
) -> Iterator[ProxyServer]:
    """Without `tokens`, its own routes take the token in `FOREBAY_TOKEN`, or else one that it makes up."""
    if is_gateway(address):
        raise SetupError("--url or FOREBAY_URL is a gateway's; give the pipeline's kafka:// address")
    given = os.environ.get("FOREBAY_TOKEN", "").strip()
    made_up = None if tokens or given else token_urlsafe(24)
    keyring, path = tokens or Keyring([(made_up or given, ANYBODY)]), file_at(address)
    settings = load_settings(None if path else address)
    with closing(NotesBackend(settings, path) if path and options.memory else open_backend(address)) as backend:
        check_before_serving(options, [each.base for each in upstreams], backend, url_of(listener))
        gateway = Gateway(backend, keyring, Limits(rate=rate, body_bytes=_BODY_BYTES), is_local=tokens is None)
        options = replace(options, is_in_process=bool(path or not address))
        service = ProxyService(gateway, options, Counters(settings.tokenizer, settings.tokenizers), upstreams)
        tune_interpreter()
        yield ProxyServer(service, listener, made_up)


async def _until_disconnect(work: Coroutine[Any, Any, None], receive: Receive, body_read: asyncio.Event) -> None:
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


def _is_not_about_upgrades(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith(("Unsupported upgrade request", "No supported WebSocket library"))
