"""A request's messages, reduced to what is needed to tell which conversation they belong to."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from forebay.core.formats import Format, Json, Text, calls_in, read_message
from forebay.core.row import digest
from forebay.ingest.drafts import ContentOwner
from forebay.ingest.transcripts import MessageList
from forebay.schemas.errors import InvalidRecord

_NO_ORIGIN = ContentOwner("proxy", None)


class RequestTranscript:
    """`instructions` are the leading system messages. `turns` are the others, and each has one of `digests`."""

    def __init__(self, body: Json, format: Format) -> None:
        given = format.messages_in(body)
        if not isinstance(given, list) or not given:
            raise InvalidRecord(f"`{format.key}` must be a list of messages")
        apart = body.get(format.instructions_key)
        messages = self._messages = MessageList([apart] if apart else [], given, _NO_ORIGIN, format.name)
        digests, leading = list(map(messages.digest, range(len(messages)))), messages.leading
        self.format = format
        self.instructions: list[Any] = given[: leading - messages.apart]
        self.turns: list[Any] = given[leading - messages.apart :]
        self.instruction_digests, self.digests = tuple(digests[:leading]), tuple(digests[leading:])

    def is_models(self, at: int) -> bool:
        return self._messages.pieces(self._messages.leading + at)[0].message.role == "assistant"

    def reply_at(self, start: int) -> list[Json]:
        """The model's reply that begins here, if one does. In the Responses format it may be several items."""
        end = start
        while 0 <= end < len(self.turns) and self.is_models(end):
            end += 1
        return self.turns[start:end]

    @cached_property
    def last_reply(self) -> range:
        end = next((at + 1 for at in reversed(range(len(self.turns))) if self.is_models(at)), 0)
        start = next((at + 1 for at in reversed(range(end)) if not self.is_models(at)), 0)
        return range(start, end)

    @cached_property
    def last_reply_mark(self) -> str | None:
        return mark_of(self.reply_at(self.last_reply.start)) if self.last_reply else None


def mark_of(reply: Iterable[Json]) -> str:
    """Identifies a reply however a client rebuilds it: by the ids of its calls, or else by its words."""
    parts = [part for message in reply for part in read_message(message).parts]
    words = (word for part in parts if isinstance(part, Text) for word in part.text.split())
    return digest((" ".join(sorted(call.id for call in calls_in(parts))) or "".join(words)).encode(errors="replace"))
