"""The proxy as the part of a gateway's server that answers every path which is not the gateway's own."""

import asyncio
import socket
from collections.abc import AsyncIterator

import orjson
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from forebay.core.formats import Format, format_at
from forebay.gateway.answers import HttpRefusal, status_of
from forebay.gateway.bodies import read_within_limits
from forebay.gateway.server import GatewayServer
from forebay.gateway.state import CallContext
from forebay.proxy.answering import ProxyAnswer, until_disconnect
from forebay.proxy.callers import caller_of
from forebay.proxy.model_call import ProxiedCall
from forebay.proxy.relay import Relay
from forebay.proxy.service import ProxyService
from forebay.proxy.upstream import relayed_headers
from forebay.schemas.errors import ForebayError


class ProxyServer(GatewayServer):
    def __init__(self, service: ProxyService) -> None:
        super().__init__(service.gateway, self._relay)
        self._service = service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await super().shutdown(sockets)
        await self._service.close()

    async def _relay(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, answer, body_read = Request(scope, receive), ProxyAnswer(send), asyncio.Event()
        format = format_at(scope["path"]) if request.method == "POST" else None
        if format is None:
            work = self._pass_through(request, answer, body_read)
        else:
            work = self._call_model(request, format, answer, body_read)
        await until_disconnect(work, receive, body_read)

    async def _call_model(
        self, request: Request, format: Format, answer: ProxyAnswer, body_read: asyncio.Event
    ) -> None:
        service = self._service
        call = CallContext(service.gateway, *service.gateway.caller(request.state.grant), request)
        try:
            caller, raw = caller_of(request, call.tenant, service.options), await read_within_limits(call)
            body_read.set()
            await Relay(
                service.upstream, request, ProxiedCall(service, caller, format, raw, answer.notes), answer
            ).run()
        except ForebayError as error:
            status = error.status if isinstance(error, HttpRefusal) else status_of(error.problem)
            body = orjson.dumps(format.error(error.code, f"Forebay: {error.message}"))
            await answer.whole(status, [(b"content-type", b"application/json")], body)

    async def _pass_through(self, request: Request, answer: ProxyAnswer, body_read: asyncio.Event) -> None:
        """Neither body is held in memory, so a file of any size can pass."""

        async def chunks() -> AsyncIterator[bytes]:
            async for chunk in request.stream():
                yield chunk
            body_read.set()

        has_body = request.headers.get("content-length", "0") != "0" or "transfer-encoding" in request.headers
        if not has_body:
            body_read.set()
        async with self._service.upstream.call(request, chunks() if has_body else None) as response:
            await answer.begin(response.status, relayed_headers(response, is_decoded=False))
            async for chunk in response.content.iter_any():
                await answer.write(chunk)
        await answer.end()
