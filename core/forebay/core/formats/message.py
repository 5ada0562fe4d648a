"""The neutral form of a message, through which any provider's turn reaches any other, and how calls meet results."""

from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from forebay.schemas import exact_json
from forebay.schemas.limits import MAX_DEPTH

Json = dict[str, Any]
Role = Literal["system", "developer", "user", "assistant", "tool"]
CHAT, RESPONSES, ANTHROPIC, MCP = "openai-chat", "openai-responses", "anthropic", "mcp"
# The format of a message whose shape names no provider, such as a role with a text.
COMMON = "common"
TEXT_BLOCKS = ("text", "input_text", "output_text")
THINKING_BLOCKS = ("thinking", "redacted_thinking")
ANTHROPIC_MARK, OPENAI_MARK = CACHE_MARKS = "cache_control", "prompt_cache_breakpoint"
# Members that the model never sees. Codex notes in the last where each item came from.
UNSEEN = (*CACHE_MARKS, "internal_chat_message_metadata_passthrough")
# These members hold what only the provider can read.
CIPHERS = ("signature", "encrypted_content", "encrypted_index", "thought_signature", "fingerprint")


class Unreadable(ValueError):
    """The value is not a message or tool in any known format. The message names a field and never quotes a value."""


@dataclass(frozen=True, slots=True)
class Text:
    text: str
    # Of the Responses item that held it.
    item_id: str = ""
    phase: str = ""
    # The type of the block that this is the JSON of, if it was neither text nor an attachment.
    block: str = ""


@dataclass(frozen=True, slots=True)
class Media:
    """An image, file or audio clip. `data` is base64. A `file_id` is valid only with the provider of `format`."""

    kind: Literal["image", "file", "audio"]
    format: str
    media_type: str = ""
    data: str = ""
    url: str = ""
    file_id: str = ""
    name: str = ""
    detail: str = ""

    @property
    def location(self) -> str:
        return f"data:{self.media_type};base64,{self.data}" if self.data else self.url


@dataclass(frozen=True, slots=True)
class Call:
    """A tool call. `raw` is set for a call that is not to a function, such as a computer action."""

    id: str
    name: str
    arguments: str
    format: str = CHAT
    item_id: str = ""
    namespace: str = ""
    raw: Json | None = None


@dataclass(frozen=True, slots=True)
class Result:
    id: str
    parts: tuple[Text | Media, ...]
    is_error: bool = False
    raw: Json | None = None


@dataclass(frozen=True, slots=True)
class Sealed:
    """A block that only its own provider can take, untouched: signed reasoning, or a tool that the provider ran."""

    format: str
    raw: Json
    is_reasoning: bool
    stand_in: str


Part = Text | Media | Call | Result | Sealed


@dataclass(frozen=True, slots=True)
class Message:
    role: Role
    parts: tuple[Part, ...]
    speaker: str = ""
    format: str = CHAT
    # The ids that a later message may refer to, and the ids of earlier messages that this one refers to.
    opens: tuple[str, ...] = ()
    follows: tuple[str, ...] = ()


def to_json(value: object) -> str:
    return exact_json.dumps(value).decode()


def parse_object(text: str) -> Json | None:
    """The JSON object that a text is, if it is one and a bundle can carry it."""
    try:
        value = exact_json.loads(text)
    except ValueError:
        return None
    level: list[Any] = [value] if isinstance(value, dict) else []
    for _ in range(MAX_DEPTH if level else 0):
        children = (child for node in level for child in (node.values() if isinstance(node, dict) else node))
        if not (level := [child for child in children if isinstance(child, dict | list)]):
            return dict(value)
    return None


def string(holder: Json, *keys: str) -> str:
    """The first of these members that is a string with something in it."""
    for key in keys:
        if isinstance(value := holder.get(key), str) and value:
            return value
    return ""


def member(holder: Json, key: str) -> Json:
    return value if isinstance(value := holder.get(key), dict) else {}


def strings_in(value: object) -> Iterator[str]:
    """Every string in a JSON value, without the keys."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from strings_in(inner)


def objects(value: object) -> list[Json]:
    """Return the objects in a list, or none if the value is not a list."""
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []


def present(**members: object) -> Json:
    return {key: value for key, value in members.items() if value}


def calls_in(parts: Iterable[Part]) -> list[Call]:
    return [part for part in parts if isinstance(part, Call)]


def results_in(parts: Iterable[Part]) -> list[Result]:
    return [part for part in parts if isinstance(part, Result)]


def media_in(parts: Iterable[Part]) -> Iterator[Media]:
    for part in parts:
        if isinstance(part, Media):
            yield part
        elif isinstance(part, Result):
            yield from media_in(part.parts)


def not_shown(media: Media) -> str:
    """Return the placeholder text for an attachment that cannot be sent."""
    what = media.name or media.url or media.file_id or media.media_type
    what = " ".join(what[:120].replace("[", "(").replace("]", ")").split())
    return f"[attached {media.kind} not shown{': ' if what else ''}{what}]"


def as_text(parts: Iterable[Part]) -> str:
    """The parts in words. Reasoning is left out unless there is nothing else."""
    parts = list(parts)
    spoken = [part for part in parts if not (isinstance(part, Sealed) and part.is_reasoning)]
    return "\n".join(text for part in spoken or parts if (text := _in_words(part)))


def _in_words(part: Part) -> str:
    match part:
        case Text():
            return part.text
        case Media():
            return not_shown(part)
        case Call():
            return f"{part.name}({part.arguments})"
        case Result():
            return as_text(part.parts)
        case Sealed():
            return part.stand_in


class Pairing:
    """Matches results to calls. Give it the messages in order, each with a number. `scope` separates conversations."""

    def __init__(self) -> None:
        self._awaited: dict[tuple[Hashable, str], deque[tuple[int, int]]] = {}
        self._opened: dict[tuple[Hashable, str], int] = {}

    def expect(self, number: int, message: Message, scope: Hashable = None) -> None:
        """Note the message's calls. An id that comes again in a later message is a new call."""
        for place, call in enumerate(calls_in(message.parts)):
            waiting = self._awaited.get((scope, call.id))
            if not waiting or waiting[-1][0] != number:
                waiting = self._awaited[scope, call.id] = deque()
            waiting.append((number, place))
            self._opened[scope, call.id] = number
        self._opened.update(((scope, id), number) for id in message.opens)

    def answer(self, result: Result, scope: Hashable = None) -> tuple[int, int] | None:
        """The number of the message whose call this answers, and the call's place there. A call is answered once."""
        waiting = self._awaited.get((scope, result.id))
        return waiting.popleft() if waiting else None

    def opener(self, id: str, scope: Hashable = None) -> int | None:
        """The number of the latest message that began the call, program or approval with this id."""
        return self._opened.get((scope, id))


def is_same_response(first: Message, second: Message) -> bool:
    """Whether two items belong to one answer. The Responses API splits answers, and wants them back together."""
    binds = any(isinstance(part, Call | Sealed) for part in second.parts)
    return (
        first.role == second.role == "assistant"
        and first.format == RESPONSES
        and (second.format == RESPONSES or not binds)
    )


def is_paused(exchange: list[Message]) -> bool:
    """Whether the provider is in the middle of this last answer, so that nothing may be added after it."""
    if not exchange or any(message.follows for message in exchange[:-1] if calls_in(message.parts)):
        return bool(exchange)  # A program on the provider's side made the call, and waits for just its result.
    last = exchange[-1]
    return last.role == "assistant" and bool(last.parts) and isinstance(last.parts[-1], Call | Sealed)
