"""Carries one model call to the upstream, and the reply back to the client."""

import aiohttp
import orjson
from starlette.requests import Request

from forebay.core.formats import Json, StreamTranslator, added, member
from forebay.gateway.answers import failure_of
from forebay.proxy import sse
from forebay.proxy.answering import ProxyAnswer
from forebay.proxy.model_call import ProxiedCall
from forebay.proxy.upstream import Upstream, broken, relayed_headers
from forebay.schemas.errors import ForebayError

_TOO_LONG = (400, 413)
# What reading a reply raises if the upstream does not keep to its format.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError)


class Relay:
    def __init__(self, upstream: Upstream, request: Request, call: ProxiedCall, answer: ProxyAnswer) -> None:
        self._upstream, self._request, self._call, self._answer = upstream, request, call, answer
        self._stream: StreamTranslator | None = None
        self._response: Json = {}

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
            self._call.finish(self._response)

    async def _call_once(self) -> bool:
        """Call the upstream and relay its reply. Returns whether it must be called again."""
        async with self._upstream.call(self._request, self._call.sending, decode=True) as response:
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
            if await self._take_reply(None):
                return True
            raw = self._shown(body, raw)
        await self._answer.whole(response.status, relayed_headers(response, is_decoded=True), raw)
        return False

    def _shown(self, body: Json, raw: bytes) -> bytes:
        call = self._call
        shown = call.format.without_recall(body) if call.hides_recall else body
        if call.spent:
            shown = {**shown, "usage": added(call.spent, member(body, "usage"))}
        return raw if shown is body else orjson.dumps(shown)

    async def _relay_stream(self, response: aiohttp.ClientResponse) -> bool:
        """If the upstream's connection breaks, this raises, and so the client's connection breaks too."""
        call, answer = self._call, self._answer
        if self._stream is None:
            self._stream = call.format.stream(call.hides_recall)
            await answer.begin(200, relayed_headers(response, is_decoded=True))
        stream, has_ended, goes_on = self._stream, False, False
        stream.hides_recall = call.hides_recall
        stream.begin(call.spent)
        async for raw, event in sse.events_in(response.content.iter_any()):
            if event and _is_error(event) and not stream.has_content and await call.shrink(raw):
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
                await answer.write(raw if each is event else sse.encoded(each, call.format.names_events))
        if goes_on:
            await call.go_on(stream.response)
        else:
            await answer.end()
        return goes_on

    def _take(self, stream: StreamTranslator, event: Json | None) -> list[Json] | None:
        """None for an event that cannot be read, which goes on as it came."""
        try:
            return None if event is None else stream.take(event)
        except _MALFORMED as error:
            failure_of(error)
            return None

    async def _take_reply(self, stream: StreamTranslator | None) -> bool:
        try:
            goes_on = await self._call.take_reply(self._response, stream)
        except _MALFORMED as error:
            failure_of(error)
            return False
        if goes_on and stream is None:
            await self._call.go_on(self._response)
        return goes_on

    async def _end_with_error(self, error: Json) -> None:
        format = self._call.format
        await self._answer.end(sse.encoded(format.error_event(error), format.names_events))


def _object(raw: bytes) -> Json:
    try:
        return body if isinstance(body := orjson.loads(raw), dict) else {}
    except orjson.JSONDecodeError:
        return {}


def _is_error(event: Json) -> bool:
    return event.get("type") in ("error", "response.failed") or bool(event.get("error"))
