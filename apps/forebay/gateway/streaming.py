"""Answers that go on: server-sent events, and JSON Lines."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from itertools import islice
from time import monotonic
from typing import Any, TypeVar

from pydantic import BaseModel
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from forebay.client.subscription import Subscription
from forebay.gateway.answers import failure_of
from forebay.gateway.labels import forbidden
from forebay.gateway.state import Call, in_thread
from forebay.schemas.codec import encode_output
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import ForebayError, Unavailable

M = TypeVar("M", bound=BaseModel)
EVENTS = "text/event-stream"
LINES = "application/x-ndjson"
_POLL_SECONDS = 0.25
_LINES_AT_ONCE = 100


class EventStream(Response):
    """It is listening before the status goes out, and closes its subscription however the call ends."""

    def __init__(self, call: Call, name: str, subscribe: Callable[[], Subscription[Any]]) -> None:
        super().__init__()
        self._call, self._name, self._subscribe = call, name.encode(), subscribe

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        subscription = await self._call.run(self._subscribe)
        left = asyncio.create_task(_until_disconnect(receive))
        try:
            headers = [(b"content-type", EVENTS.encode()), (b"x-accel-buffering", b"no")]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            async for chunk in self._chunks(subscription, left.done):
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body"})
        finally:
            left.cancel()
            with suppress(ForebayError):
                await in_thread(subscription.close)

    async def _chunks(self, subscription: Subscription[Any], has_left: Callable[[], bool]) -> AsyncIterator[bytes]:
        gateway, due = self._call.gateway, 0.0

        def poll() -> bytes | None:
            output = subscription.get(_POLL_SECONDS)
            return output and b"event: %b\ndata: %b\n\n" % (self._name, encode_output(output))

        try:
            chunk = None
            while not has_left():
                if chunk or monotonic() >= due:
                    yield chunk or b": alive\n\n"
                    due = monotonic() + gateway.limits.keep_alive_seconds
                if gateway.is_stopping:
                    raise Unavailable(ErrorCode.UNAVAILABLE, "the gateway is stopping")
                chunk = await in_thread(poll)
                _check_token(self._call)
        except Exception as error:
            yield b"event: error\ndata: %b\n\n" % encode_output(failure_of(error))


async def json_lines(call: Call, read: Callable[[], Iterator[M]], encode: Callable[[M], bytes]) -> Response:
    """A failure before the first line gets its status. A later one is the last line."""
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


def _check_token(call: Call) -> None:
    if not call.is_still_allowed:
        raise forbidden("this token was changed or removed while the answer was under way")


async def _until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
