"""Carries one model call to the upstream, and the reply back to the client."""

import asyncio
import re
from collections.abc import AsyncIterable, AsyncIterator
from time import monotonic
from urllib.parse import quote

import aiohttp
import orjson
from starlette.requests import Request
from starlette.types import Send

from forebay.core.formats import Json, StreamTranslator, added, member
from forebay.gateway.answers import failure_of
from forebay.proxy.model_call import ProxiedCall
from forebay.proxy.upstream import RawHeaders, Upstream, broken, relayed_headers
from forebay.schemas import exact_json
from forebay.schemas.errors import ForebayError

# A server-sent event: its bytes, and its data if that is a JSON object.
Event = tuple[bytes, Json | None]
_PRINTABLE = "".join(chr(code) for code in range(0x20, 0x7F) if chr(code) != "%")
_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")
# The statuses with which servers say that a prompt is too long.
_TOO_LONG = (400, 413, 422, 500)
# What reading a reply raises if the upstream does not keep to its format.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError)


class ProxyAnswer:
    """Sends the HTTP response to the proxy's client."""

    def __init__(self, send: Send, quiet_seconds: float) -> None:
        self._send, self._quiet_seconds = send, quiet_seconds
        self._last_write = 0.0
        self._keeping_alive: asyncio.Task[None] | None = None
        self.has_begun = False
        # By the rest of their name, the `X-Forebay-` headers that will be added.
        self.notes: dict[str, str] = {}

    async def begin(self, status: int, headers: RawHeaders) -> None:
        own = [(f"x-forebay-{name}".encode(), quote(text, _PRINTABLE).encode()) for name, text in self.notes.items()]
        self.has_begun = True
        await self._send({"type": "http.response.start", "status": status, "headers": [*headers, *own]})

    async def begin_events(self, headers: RawHeaders) -> None:
        """Begin a stream to which only whole events are written. Call `stop` however it ends."""
        await self.begin(200, headers)
        self._last_write, self._keeping_alive = monotonic(), asyncio.create_task(self._keep_alive())

    def stop(self) -> None:
        if self._keeping_alive:
            self._keeping_alive.cancel()

    async def _keep_alive(self) -> None:
        """A client or a load balancer gives up on a silent stream, and a hidden recall makes it silent."""
        while True:
            await asyncio.sleep(self._last_write + self._quiet_seconds - monotonic())
            if monotonic() - self._last_write >= self._quiet_seconds:
                await self.write(b": keep-alive\n\n")

    async def write(self, chunk: bytes) -> None:
        self._last_write = monotonic()
        await self._send({"type": "http.response.body", "body": chunk, "more_body": True})

    async def end(self, chunk: bytes = b"") -> None:
        self.stop()
        await self._send({"type": "http.response.body", "body": chunk})

    async def whole(self, status: int, headers: RawHeaders, body: bytes) -> None:
        await self.begin(status, [*headers, (b"content-length", b"%d" % len(body))])
        await self.end(body)


class Relay:
    def __init__(self, upstream: Upstream, request: Request, call: ProxiedCall, answer: ProxyAnswer) -> None:
        self._upstream, self._request, self._call, self._answer = upstream, request, call, answer
        self._stream: StreamTranslator | None = None
        # The latest response, and a streamed one whose calls the client must not get.
        self._response: Json = {}
        self._refused: Json = {}

    async def run(self) -> None:
        try:
            await self._call.prepare()
            while await self._call_once():
                self._response = {}
        except ForebayError as error:
            if not self._answer.has_begun:
                raise
            await self._end_with_error(self._call.format.error(error.code, error.message))
        finally:
            self._answer.stop()
            self._call.finish(self._response)

    async def _call_once(self) -> bool:
        """Call the upstream and relay its reply. Returns whether it must be called again."""
        call = self._call
        async with self._upstream.call(self._request, call.sending, decode=True, is_new=call.is_changed) as response:
            if response.status == 200 and response.content_type == "text/event-stream":
                return await self._relay_stream(response)
            try:
                raw = await response.read()
            except aiohttp.ClientError as error:
                raise broken(error) from None
        if response.status in _TOO_LONG and await self._call.shrink(raw):
            return True
        if self._answer.has_begun:
            body = _object(raw)
            other = self._call.format.error("upstream_error", f"the upstream answered with status {response.status}")
            await self._end_with_error(body if member(body, "error") else other)
            return False
        if response.status == 200 and (body := _object(raw)):
            self._response = body
            if self._refuses_calls(body, is_streamed=False) or await self._take_reply(None):
                self._response = {}
                await call.go_on(body)
                return True
            raw = self._shown(body, raw)
        await self._answer.whole(response.status, relayed_headers(response, is_decoded=True), raw)
        return False

    def _shown(self, body: Json, raw: bytes) -> bytes:
        call = self._call
        shown = call.format.without_recall(body, call.hidden) if call.hides_recall else body
        if call.spent:
            shown = {**shown, "usage": added(call.spent, member(body, "usage"))}
        return raw if shown is body else exact_json.dumps(shown)

    async def _relay_stream(self, response: aiohttp.ClientResponse) -> bool:
        """If the upstream's connection breaks, this raises, and so the client's connection breaks too."""
        call, answer = self._call, self._answer
        if self._stream is None:
            self._stream = call.format.stream(call.hides_recall)
            await answer.begin_events(relayed_headers(response, is_decoded=True))
        stream, has_ended, goes_on = self._stream, False, False
        stream.hides_recall, stream.hidden = call.hides_recall, call.hidden
        stream.begin(call.spent)
        events = events_in(response.content.iter_any())
        async for raw, event in self._without_copied_markers(events) if call.may_copy_marker else events:
            if event and call.format.is_error(event) and not stream.has_content and await call.shrink(raw):
                return True
            shown = self._take(stream, event)
            self._response = stream.response
            if stream.is_complete and not has_ended:
                # The client may send its next request as soon as it sees the end, so the reply is noted first.
                has_ended, goes_on = True, await self._take_reply(stream)
                shown = stream.before_ending(shown or []) if goes_on else shown
            elif goes_on:
                continue
            if shown is None:
                await answer.write(raw)
            for each in map(stream.numbered, shown or ()):
                await answer.write(raw if each is event else _encoded(each, call.format.names_events))
        if not (goes_on or self._refused):
            await answer.end()
            return False
        # `go_on` records its usage.
        whole, self._response, self._refused = self._refused or stream.response, {}, {}
        await call.go_on(whole)
        return True

    async def _without_copied_markers(self, events: AsyncIterator[Event]) -> AsyncIterator[Event]:
        """Hold a reply back from its first tool call on, and give the rest only if its calls may be run."""
        format, held = self._call.format, list[Event]()
        reader = format.stream(hides_recall=False)
        async for raw, event in events:
            self._take(reader, event)
            if held or (event and format.opens_call(event)):
                held.append((raw, event))
            else:
                yield raw, event
        if held and self._refuses_calls(reader.response, is_streamed=True):
            self._refused = reader.response
            return
        for each in held:
            yield each

    def _refuses_calls(self, response: Json, is_streamed: bool) -> bool:
        try:
            return self._call.refuse_calls(response, is_streamed)
        except _MALFORMED as error:
            failure_of(error)
            return False

    def _take(self, stream: StreamTranslator, event: Json | None) -> list[Json] | None:
        """None for an event that cannot be read, which goes on as it came."""
        try:
            return None if event is None else stream.take(event)
        except _MALFORMED as error:
            failure_of(error)
            return None

    async def _take_reply(self, stream: StreamTranslator | None) -> bool:
        try:
            return await self._call.take_reply(self._response, stream)
        except _MALFORMED as error:
            failure_of(error)
            return False

    async def _end_with_error(self, error: Json) -> None:
        format = self._call.format
        await self._answer.end(_encoded(format.error_event(error), format.names_events))


def _object(raw: bytes) -> Json:
    try:
        return body if isinstance(body := exact_json.loads(raw), dict) else {}
    except orjson.JSONDecodeError:
        return {}


async def events_in(chunks: AsyncIterable[bytes]) -> AsyncIterator[Event]:
    """Split a stream into events. Each keeps its bytes, so that it can be relayed as it came."""
    buffer = bytearray()
    async for chunk in chunks:
        searched, start = max(len(buffer) - 3, 0), 0
        buffer += chunk
        for end in [found.end() for found in _EVENT_END.finditer(buffer, searched)]:
            raw, start = bytes(buffer[start:end]), end
            yield raw, _data(raw)
        del buffer[:start]
    if buffer:
        yield bytes(buffer), _data(bytes(buffer))


def _encoded(data: Json, is_named: bool) -> bytes:
    name = b"event: %b\n" % str(data.get("type")).encode() if is_named else b""
    return b"%bdata: %b\n\n" % (name, exact_json.dumps(data))


def _data(raw: bytes) -> Json | None:
    return _object(b"\n".join(line[5:] for line in raw.splitlines() if line.startswith(b"data:"))) or None
