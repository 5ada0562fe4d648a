"""The gateway's socket, its HTTP server and its ASGI application."""

import json
import socket
from functools import cache
from importlib.metadata import version
from pathlib import Path
from types import FrameType

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp

from forebay.gateway import routes
from forebay.gateway.answers import HttpRefusal, answer_error
from forebay.gateway.guard import Guard, is_loopback
from forebay.gateway.openapi import document
from forebay.gateway.state import Gateway
from forebay.schemas.codes import Code, ErrorCode
from forebay.schemas.errors import InvalidRecord, SetupError

_STOP_SECONDS = 10
# Longer than a client keeps an idle connection, so that the client is the one to close it.
_IDLE_SECONDS = 75
_CONSOLE = Path(__file__).with_name("console")
# Not guessed from the system's table, which on Windows may call a script plain text.
_MEDIA = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_ROUTERS = (routes.agents, routes.audit, routes.service)


def listen(host: str, port: int, has_tokens: bool) -> socket.socket:
    if not has_tokens and not is_loopback(host):
        raise SetupError(f"{host!r} is not a loopback address, so the gateway needs --tokens FILE to listen there")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, UnicodeError) as error:
        raise SetupError(f"cannot listen on {host} port {port}: {error}") from None
    # Connections inherit it. Without it, an answer's body waits 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class GatewayServer(uvicorn.Server):
    def __init__(self, gateway: Gateway, relay: ASGIApp | None = None) -> None:
        self._gateway = gateway
        config = uvicorn.Config(
            create_app(gateway, relay),
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="warning",
            # It would log whole URLs, which hold callers' names.
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_STOP_SECONDS,
        )
        super().__init__(config)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._gateway.is_stopping = True  # Streams never end by themselves.
        super().handle_exit(sig, frame)


def create_app(gateway: Gateway, relay: ASGIApp | None = None) -> FastAPI:
    """`relay` gets the calls to every path that is not the gateway's own."""
    app = FastAPI(
        title="Forebay gateway",
        version=version("forebay"),
        description="Decides what enters an AI agent's context window. Bodies are records of Forebay's wire format.",
        # FastAPI's own pages load scripts from other sites.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={RequestValidationError: _bad_parameter, HTTPException: _no_route},
    )
    app.state.gateway = gateway
    for router in _ROUTERS:
        app.include_router(router)
    app.add_api_route("/", _page, methods=["GET", "HEAD"], include_in_schema=False)
    app.add_api_route("/console/{name}", _asset, include_in_schema=False)
    app.openapi = cache(lambda: document(app))  # type: ignore[method-assign]
    paths = frozenset(route.path for router in _ROUTERS for route in router.routes if isinstance(route, APIRoute))
    app.add_middleware(Guard, gateway=gateway, routes=paths, relay=relay)
    return app


@cache
def _assets() -> dict[str, tuple[bytes, str]]:
    files = {file.name: file.read_bytes() for file in _CONSOLE.iterdir() if file.suffix in _MEDIA}
    # The console explains result codes in the words of the wire format's own tables.
    meanings = json.dumps({codes.__name__: {code: code.meaning for code in codes} for codes in Code.__subclasses__()})
    files["meanings.js"] = f"export const meanings = {meanings};\n".encode()
    return {name: (content, _MEDIA[Path(name).suffix]) for name, content in files.items()}


async def _page() -> Response:
    return await _asset("index.html")


async def _asset(name: str) -> Response:
    if name not in _assets():
        raise HTTPException(404)
    content, media = _assets()[name]
    return Response(content, media_type=media)


async def _bad_parameter(_: Request, error: RequestValidationError) -> Response:
    return answer_error(InvalidRecord("; ".join(f"`{fault['loc'][-1]}`: {fault['msg']}" for fault in error.errors())))


async def _no_route(_: Request, error: HTTPException) -> Response:
    message = "no such route, or not with this method; /openapi.json lists them"
    response = answer_error(HttpRefusal(error.status_code, ErrorCode.NOT_FOUND, message))
    response.headers.update(error.headers or {})
    return response
