"""The gateway's socket and its HTTP server."""

import socket
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

from forebay.gateway.app import create_app
from forebay.gateway.guard import is_loopback
from forebay.gateway.state import Gateway
from forebay.schemas.errors import SetupError

_STOP_SECONDS = 10
# Longer than a client keeps an idle connection, so that the client is the one to close it.
_IDLE_SECONDS = 75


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
