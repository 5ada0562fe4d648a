"""Streamed responses: server-sent events and JSON Lines."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

from pydantic import BaseModel
from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from forebay.client.subscription import Subscription
from forebay.gateway.answers import failure_of
from forebay.gateway.state import CallContext, in_thread
from forebay.gateway.token_scope import forbidden
from forebay.schemas.codec import encode_output
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import ForebayError, Unavailable

M = TypeVar("M", bound=BaseModel)
EVENTS = "text/event-stream"
LINES = "application/x-ndjson"
_POLL_SECONDS = 0.25
_LINES_AT_ONCE = 100
# Time for a stream to say that the gateway is stopping, before the library ends it.
_FAREWELL_SECONDS = 2
_ALIVE = ServerSentEvent(comment="alive", sep="\n")


class EventStream(EventSourceResponse):
    """Sends a subscription as events. It subscribes before the status is sent, and closes however the call ends."""

    def __init__(self, call: CallContext, name: str, subscribe: Callable[[], Subscription[Any]]) -> None:
        super().__init__(
            self._events(name),
            headers={"Content-Type": EVENTS},
            sep="\n",
            ping=call.gateway.limits.keep_alive_seconds,
            ping_message_factory=lambda: _ALIVE,
            shutdown_grace_period=_FAREWELL_SECONDS,
        )
        self._call, self._subscribe = call, subscribe

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._subscription = await self._call.run(self._subscribe)
        try:
            await super().__call__(scope, receive, send)
        finally:
            with suppress(ForebayError):
                await in_thread(self._subscription.close)

    async def _events(self, name: str) -> AsyncIterator[ServerSentEvent | dict[str, str]]:
        yield _ALIVE  # Some proxies hold the status back until the body begins.
        try:
            while not self._call.gateway.is_stopping:
                data = await in_thread(self._poll)
                _check_token(self._call)
                if data:
                    yield {"event": name, "data": data}
            raise Unavailable(ErrorCode.UNAVAILABLE, "the gateway is stopping")
        except Exception as error:
            yield {"event": "error", "data": encode_output(failure_of(error)).decode()}

    def _poll(self) -> str | None:
        output = self._subscription.get(_POLL_SECONDS)
        return None if output is None else encode_output(output).decode()


async def json_lines(call: CallContext, read: Callable[[], Iterator[M]], encode: Callable[[M], bytes]) -> Response:
    """Stream outputs as JSON Lines. A failure before the first line sets the status; a later one is the last line."""
    outputs = await call.run(read)

    def more() -> bytes:
        return b"".join(encode(output) + b"\n" for output in islice(outputs, _LINES_AT_ONCE))

    async def chunks(chunk: bytes) -> AsyncIterator[bytes]:
        try:
            while chunk:
                yield chunk
                chunk = await call.run(more)
                _check_token(call)
        except Exception as error:
            yield encode_output(failure_of(error)) + b"\n"

    return StreamingResponse(chunks(await call.run(more)), media_type=LINES)


def _check_token(call: CallContext) -> None:
    if not call.is_still_allowed:
        raise forbidden("this token was changed or removed while the answer was under way")
