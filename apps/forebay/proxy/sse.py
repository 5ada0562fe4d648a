"""Splits a stream into server-sent events, keeping each one's bytes so that it can be relayed as it came."""

import re
from collections.abc import AsyncIterable, AsyncIterator

import orjson

from forebay.core.formats import Json

_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")


async def events_in(chunks: AsyncIterable[bytes]) -> AsyncIterator[tuple[bytes, Json | None]]:
    """Each event's bytes, and its data if that is a JSON object."""
    buffer = bytearray()
    async for chunk in chunks:
        searched, start = max(len(buffer) - 3, 0), 0
        buffer += chunk
        for end in [found.end() for found in _END.finditer(buffer, searched)]:
            raw, start = bytes(buffer[start:end]), end
            yield raw, _data(raw)
        del buffer[:start]
    if buffer:
        yield bytes(buffer), _data(bytes(buffer))


def encoded(data: Json, is_named: bool) -> bytes:
    name = b"event: %b\n" % str(data.get("type")).encode() if is_named else b""
    return b"%bdata: %b\n\n" % (name, orjson.dumps(data))


def _data(raw: bytes) -> Json | None:
    try:
        data = orjson.loads(b"\n".join(line[5:] for line in raw.splitlines() if line.startswith(b"data:")))
    except orjson.JSONDecodeError:
        return None
    return data if isinstance(data, dict) else None
