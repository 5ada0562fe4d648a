"""Middleware that checks each call's origin, token and limits, and then counts and logs the call."""

import logging
import re
from contextlib import ExitStack
from ipaddress import ip_address
from time import monotonic
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from forebay.gateway.answers import HttpRefusal, answer_error, failure_of, log
from forebay.gateway.state import Gateway
from forebay.gateway.token_scope import forbidden
from forebay.gateway.tokens import ANYBODY, Grant
from forebay.schemas.codes import ErrorCode
from forebay.streams.topics import CORRELATION

_OPEN_PATHS = {"/", "/health", "/openapi.json"}
_STREAM_PATHS = {"/v1/watch", "/v1/bundles", "/v1/verdicts", "/v1/graduates"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
# What an upstream sends is served from the console's origin, so a browser must not run it.
_RELAYED_HEADERS = {"Content-Security-Policy": "default-src 'none'; sandbox", "X-Content-Type-Options": "nosniff"}
_RELAY_TOKEN = "X-Forebay-Token"


def is_loopback(host: str) -> bool:
    try:
        return host.lower().removesuffix(".") == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


class Guard:
    def __init__(self, app: ASGIApp, gateway: Gateway, routes: frozenset[str], relay: ASGIApp | None) -> None:
        self._app, self._gateway, self._routes, self._relay = app, gateway, routes, relay

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, has_answered = monotonic(), False
        is_own = scope["path"] in self._routes or _is_open(scope["path"])
        relay = None if is_own else self._relay

        async def answer(message: Message) -> None:
            nonlocal has_answered
            if message["type"] == "http.response.start":
                has_answered = True
                MutableHeaders(scope=message).update(_RELAYED_HEADERS if relay else _HEADERS | _echoed(scope))
                self._note(scope, message["status"], monotonic() - began)
            await send(message)

        try:
            with ExitStack() as seats:
                self._let_in(scope, seats, is_relayed=relay is not None)
                await (relay or self._app)(scope, receive, answer)
        except ClientDisconnect:
            pass
        except Exception as error:
            if has_answered:
                failure_of(error)
            else:
                await answer_error(error)(scope, receive, answer)

    def _let_in(self, scope: Scope, seats: ExitStack, is_relayed: bool) -> None:
        headers, path, gateway = Headers(scope=scope), scope["path"], self._gateway
        is_open = _is_open(path)
        if gateway.is_local:
            _check_is_local(headers, is_open)
        if is_open:
            return
        grant = scope.setdefault("state", {})["grant"] = self._grant(headers, is_relayed)
        _, allowance = gateway.caller(grant)
        allowance.bucket.take()
        is_stream = path in _STREAM_PATHS
        seats.enter_context((allowance.streams if is_stream else allowance.calls).seat())
        seats.enter_context((gateway.streams if is_stream else gateway.calls).seat())

    def _grant(self, headers: Headers, is_relayed: bool) -> Grant:
        if self._gateway.keyring is None or (is_relayed and self._gateway.is_local):
            return ANYBODY
        if is_relayed:  # `Authorization` holds the caller's key for the upstream.
            token, form = headers.get(_RELAY_TOKEN, ""), f"{_RELAY_TOKEN}: TOKEN"
        else:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            token, form = token if scheme.lower() == "bearer" else "", "Authorization: Bearer TOKEN"
        if not token:
            raise HttpRefusal(401, ErrorCode.FORBIDDEN, f"this gateway needs a token, as `{form}`")
        if (grant := self._gateway.keyring.find(token.strip())) is None:
            raise HttpRefusal(401, ErrorCode.FORBIDDEN, "this gateway does not know that token")
        return grant

    def _note(self, scope: Scope, status: int, seconds: float) -> None:
        """Count and log a call. Only a known route is named, because any other part of a URL is the caller's text."""
        route = scope["path"] if scope["path"] in self._routes else "other"
        self._gateway.metrics.calls.labels(route, status).inc()
        self._gateway.metrics.seconds.labels(route).observe(seconds)
        grant = scope.get("state", {}).get("grant")
        facts = {"route": route, "status": status, "caller": grant and grant.name, "ms": round(seconds * 1000, 1)}
        log.log(logging.INFO if status >= 400 else logging.DEBUG, "call", extra=facts)


def _is_open(path: str) -> bool:
    return path in _OPEN_PATHS or path.startswith("/console/")


def _echoed(scope: Scope) -> dict[str, str]:
    """Return the caller's correlation header, by which it can tell that a reply belongs to its call."""
    mark = Headers(scope=scope).get(CORRELATION, "")
    return {CORRELATION: mark} if re.fullmatch(r"[\w-]{1,64}", mark, re.ASCII) else {}


def _check_is_local(headers: Headers, is_open: bool) -> None:
    """Refuse other hosts and origins. Without tokens, only this stops cross-site calls and DNS rebinding."""
    host = headers.get("host", "")
    try:
        is_ours = "@" not in host and is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        is_ours = False
    if not is_ours:
        raise forbidden("without tokens, the gateway answers only to a loopback `Host`")
    is_foreign = not is_open and headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    if is_foreign or any(origin.lower() != f"http://{host.lower()}" for origin in headers.getlist("origin")):
        raise forbidden("without tokens, the gateway answers no other `Origin` than its own")
