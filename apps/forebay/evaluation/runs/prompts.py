"""A prompt in any provider's format, as the blocks that a provider caches. Every method is measured by this count."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

import orjson

from forebay.core.formats import (
    FORMATS,
    Call,
    Json,
    Message,
    Part,
    Result,
    Sealed,
    Text,
    calls_in,
    marked,
    media_in,
    parse_object,
    read_message,
    results_in,
    without_cache_marks,
)
from forebay.core.tokens import Counter
from forebay.ingest.media import media_tokens
from forebay.schemas.exact_json import dumps

_FRAMING_TOKENS = 4


@dataclass(frozen=True)
class RunPrompt:
    """Instructions are the first of its messages, in every format."""

    tools: list[Json]
    messages: list[Json]


@dataclass(frozen=True)
class Block:
    """A message, or one block where a provider caches by blocks. Two with the same `key` are the same to a cache."""

    key: bytes
    value: Json
    message: Message
    text: str
    tokens: int

    @property
    def role(self) -> str:
        return "tool" if results_in(self.message.parts) else self.message.role

    @property
    def arguments(self) -> list[str]:
        return list(_texts(calls_in(self.message.parts)))


class PromptMeter:
    """It remembers each block that it has counted, so make one for each run."""

    def __init__(self, counter: Counter, format: str) -> None:
        self._count, self._format = cache(counter.count), format
        self._known: dict[bytes, Block] = {}

    def blocks(self, messages: Iterable[Json]) -> list[Block]:
        return [self._block(value) for message in messages for value in self._split(without_cache_marks(message))]

    def marks(self, messages: list[Json]) -> list[int]:
        """The places among the blocks at which a message with a cache mark ends."""
        ends = accumulate(len(self._split(message)) for message in messages)
        return [end - 1 for end, message in zip(ends, messages, strict=True) if any(marked([message]))]

    def tools(self, tools: list[Json]) -> tuple[bytes, int]:
        """They are cached as one, ahead of the messages."""
        key = dumps([without_cache_marks(tool) for tool in tools])
        return key, self._count(key.decode()) if tools else 0

    def _split(self, message: Json) -> list[Json]:
        content = message.get("content")
        if not (content and FORMATS[self._format].cache_lookback):
            return [message]
        blocks = content if isinstance(content, list) else [{"type": "text", "text": content}]
        return [{**message, "content": [block]} for block in blocks]

    def _block(self, value: Json) -> Block:
        key = dumps(value, option=orjson.OPT_SORT_KEYS)
        if key not in self._known:
            message = read_message(value)
            text = "\n".join(_texts(message.parts))
            media = (media_tokens(list(media_in(message.parts))) or {}).get(self._format, 0)
            self._known[key] = Block(key, value, message, text, _FRAMING_TOKENS + self._count(text) + media)
        return self._known[key]


def text_of(blocks: Iterable[Block]) -> str:
    return "\n".join(block.text for block in blocks)


def tokens_of(blocks: Iterable[Block]) -> int:
    return sum(block.tokens for block in blocks)


def opening_length(blocks: list[Block]) -> int:
    """How many blocks the instructions and the user's first turn take."""
    first = next((at for at, block in enumerate(blocks) if block.role == "user"), None)
    if first is None:
        return next((at for at, block in enumerate(blocks) if block.role in ("assistant", "tool")), len(blocks))
    return next((at for at in range(first, len(blocks)) if blocks[at].role != "user"), len(blocks))


def _texts(parts: Iterable[Part]) -> Iterator[str]:
    """A call's arguments are taken out of their JSON, so that a value reads the same as in the result it came from."""
    for part in parts:
        match part:
            case Text():
                yield part.text
            case Result():
                yield from _texts(part.parts)
            case Call():
                parsed = parse_object(part.arguments)
                yield from [part.arguments] if parsed is None else _scalars(parsed)
            case Sealed():
                yield part.stand_in


def _scalars(value: object) -> Iterator[str]:
    match value:
        case dict():
            yield from _scalars(list(value.values()))
        case list():
            yield from (scalar for inner in value for scalar in _scalars(inner))
        case None:
            return
        case _:
            yield str(value)
