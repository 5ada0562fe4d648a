"""A request's body, decoded and reduced to what is needed to tell which conversation it belongs to."""

import mmap
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import cramjam
import orjson

from forebay.core.formats import Format, Json, Text, Unreadable, calls_in, canonical, read_message
from forebay.core.row import digest
from forebay.gateway.answers import HttpRefusal
from forebay.schemas import exact_json
from forebay.schemas.codec import load_json
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import InvalidRecord

# Anthropic's limit, which is the highest that a provider states.
_MOST_MESSAGES = 100_000
# Inside a string its quotes would be escaped.
_ROLE = b'"role":'
# HTTP's `deflate` is zlib's format.
_CODECS: dict[str, Any] = {
    "zstd": cramjam.zstd,
    "gzip": cramjam.gzip,
    "x-gzip": cramjam.gzip,
    "br": cramjam.brotli,
    "deflate": cramjam.zlib,
}
# What Python's objects take beyond the text, for a conversation and for each of its turns.
_BYTES_A_CONVERSATION, _BYTES_A_TURN = 4000, 800


def decompressed(raw: bytes, encodings: list[str], most_bytes: int) -> bytes:
    """Undo the encodings of a body. The output stops at the limit, however far the input would expand."""
    for encoding in reversed(encodings):
        if encoding not in _CODECS:
            raise InvalidRecord(f"`Content-Encoding`: must be one of {', '.join(_CODECS)}")
        with mmap.mmap(-1, most_bytes) as room:  # Its pages take no memory until they are written.
            try:
                raw = room[: _CODECS[encoding].decompress_into(raw, room)]
            except cramjam.DecompressionError as error:
                if "whole buffer" not in str(error):
                    raise InvalidRecord(f"the body is not valid {encoding}") from None
                message = f"uncompressed, the body is over the limit of {most_bytes:,} bytes"
                raise HttpRefusal(413, ErrorCode.INVALID_RECORD, message) from None
    return raw


def parsed(raw: bytes) -> Json:
    """Parsing holds up every other call, so a body with too many messages is refused before it."""
    _check_count(raw.count(_ROLE) if len(raw) > _MOST_MESSAGES * len(_ROLE) else 0)
    if not isinstance(body := load_json(raw), dict):
        raise InvalidRecord("the body must be a JSON object")
    return body


def _check_count(messages: int) -> None:
    if messages > _MOST_MESSAGES:
        raise HttpRefusal(
            413, ErrorCode.INVALID_RECORD, f"the request is over the limit of {_MOST_MESSAGES:,} messages"
        )


class Transcript:
    """`leading` are the system messages at its start, and `turns` are the others. `size` estimates its memory."""

    def __init__(self, body: Json, format: Format, body_bytes: int) -> None:
        given = format.messages_in(body)
        if not isinstance(given, list) or not given:
            raise InvalidRecord(f"`{format.key}` must be a list of messages")
        _check_count(len(given))
        if set(map(type, given)) != {dict}:
            raise InvalidRecord(f"each entry of `{format.key}` must be an object")
        count = next((at for at, each in enumerate(given) if each.get("role") not in ("system", "developer")), None)
        self.format = format
        self.leading: list[Json] = given[:count]
        self.turns: list[Json] = given[len(self.leading) :]
        self.instructions = [{"role": "system", "content": body.get(format.instructions_key)}, *self.leading]
        self.size = _BYTES_A_CONVERSATION + _BYTES_A_TURN * len(given) + body_bytes
        self._tools = body.get("tools")
        self._digests: list[int | None] = [None] * len(self.turns)

    def digest(self, at: int) -> int:
        """A hash of one turn, which is good for finding candidates. Only a comparison decides."""
        if (known := self._digests[at]) is None:
            known = self._digests[at] = hash(exact_json.dumps(canonical(self.turns[at]), option=orjson.OPT_SORT_KEYS))
        return known

    def digests(self) -> list[int]:
        return list(map(self.digest, range(len(self.turns))))

    def keep_digests(self, other: "Transcript", shared: int) -> None:
        self._digests[:shared] = other._digests[:shared]

    def turns_shared_with(self, other: "Transcript") -> int:
        """How many turns, from the first on, say the same in both."""
        return _shared(self.turns, other.turns)

    def has_instructions(self, other: "Transcript") -> bool:
        return _shared(self.instructions, other.instructions) == len(self.instructions) == len(other.instructions)

    def has_head(self, other: "Transcript") -> bool:
        """Whether all that stands before the turns is the same."""
        return self._tools == other._tools and self.has_instructions(other)

    def reply_at(self, start: int) -> list[Json]:
        """The model's reply that begins here, if one does. In the Responses format it may be several items."""
        end = start
        while end < len(self.turns) and self._is_models(end):
            end += 1
        return self.turns[start:end]

    def replies(self) -> dict[str, int]:
        """Where each reply begins, by its mark."""
        found, at = {}, 0
        while at < len(self.turns):
            if reply := self.reply_at(at):
                found[mark_of(reply)] = at
            at += len(reply) + 1
        return found

    @cached_property
    def last_reply_mark(self) -> str | None:
        end = next((at + 1 for at in reversed(range(len(self.turns))) if self._is_models(at)), 0)
        start = next((at + 1 for at in reversed(range(end)) if not self._is_models(at)), 0)
        return mark_of(self.turns[start:end]) if end else None

    def _is_models(self, at: int) -> bool:
        try:
            return self.turns[at].get("role") != "user" and read_message(self.turns[at]).role == "assistant"
        except Unreadable as error:
            raise InvalidRecord(f"message {len(self.leading) + at + 1}: {error}") from None


def mark_of(reply: Iterable[Json]) -> str:
    """Identifies a reply however a client rebuilds it: by the ids of its calls, or else by its words."""
    parts = [part for message in reply for part in read_message(message).parts]
    words = (word for part in parts if isinstance(part, Text) for word in part.text.split())
    return digest((" ".join(sorted(call.id for call in calls_in(parts))) or "".join(words)).encode(errors="replace"))


def _shared(ours: list[Json], theirs: list[Json]) -> int:
    for at, (one, other) in enumerate(zip(ours, theirs, strict=False)):
        if one != other and canonical(one) != canonical(other):
            return at
    return min(len(ours), len(theirs))
