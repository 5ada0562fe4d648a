"""What each provider's module must supply: how its messages are written, and how its API answers."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from math import ceil
from typing import Any

from forebay.core.formats.caching import LIFETIMES, MOST_ANTHROPIC_MARKS, marked, marked_seconds, with_boundary_mark
from forebay.core.formats.message import (
    ANTHROPIC_MARK,
    Call,
    Json,
    Media,
    Part,
    Result,
    Role,
    Sealed,
    Text,
    as_text,
    calls_in,
    member,
    objects,
    string,
    to_json,
)
from forebay.core.formats.reading import read_message
from forebay.core.formats.rules import NEEDS_THINKING, Rules, Violation, binds_thinking, message_violations
from forebay.core.formats.tools import TOOL_CHOICE
from forebay.schemas.continuity import RECALL_TOOL

Headers = Sequence[tuple[str, str]]
# The tools that the proxy answers itself, unless it is told of others.
HIDDEN = frozenset({RECALL_TOOL})
EMPTY = "[empty]"
IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
PDF = "application/pdf"
_REPLY_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")


class Format(ABC):
    """One provider's API: how its requests are written, what makes them legal, and how its responses are read."""

    name: str
    route: re.Pattern[str]
    instructions_key = ""
    names_events = True
    no_tool: str | Json = "none"
    is_tokenizer_public = True
    longest_name = 64
    longest_call_id = 64
    rules: Rules
    key = "messages"
    # A later request may name a response in place of repeating the conversation.
    stores_responses = False
    # What the provider adds to a request that has any tool.
    tools_preamble = 16
    text_block = "text"
    # Its leading instructions are blocks under `instructions_key`, and not messages.
    has_system_blocks = False
    # The results of a turn's calls are blocks of one message, beside whatever else the user says.
    has_result_blocks = False
    # A member that no other provider's request has.
    telltale_key: str | None = None
    # If it caches only up to a mark, how many blocks before each mark it looks for a cached prompt.
    cache_lookback = 0

    def rules_for(self, model: object) -> Rules:
        """The rules for a request with this `model`, which may be missing."""
        name = model if isinstance(model, str) else ""
        needs_thinking = bool(NEEDS_THINKING.search(name))
        return replace(self.rules, binds_thinking=binds_thinking(name), needs_thinking=needs_thinking)

    def violations(self, body: Json, start: int = 0, size: int | None = None) -> list[Violation]:
        """The rules that a request breaks, if its messages before `start` are known to break none.

        `size` is its length in bytes. Without it, only a check from the start measures the request.
        """
        rules, messages, tools = self.rules_for(body.get("model")), objects(body.get(self.key)), body.get("tools") or []
        if member(body, "thinking").get("type") == "disabled":
            rules = replace(rules, needs_thinking=False)
        found = list(message_violations(rules, messages, start))
        marks = list(marked([*tools, *objects(body.get("system")), *messages[start:]]))
        if len(marks) + bool(body.get(ANTHROPIC_MARK)) > MOST_ANTHROPIC_MARKS:
            found.append(Violation("cache_marks"))
        if rules.most_tools and len(tools) > rules.most_tools:
            found.append(Violation("tools"))
        if (size or (0 if start else len(to_json(body).encode()))) > rules.most_bytes:
            found.append(Violation("bytes"))
        return found

    def say(self, role: Role, text: str) -> Json:
        return self.user([Text(text)]) if role == "user" else self.assistant([Text(text)])[0]

    def cache_seconds(self, body: Json) -> int:
        """How long the provider's cache keeps this request's turns after their last use.

        This is OpenAI's rule. Before GPT-5.6 it promised no lifetime, and kept a prompt for up to an hour.
        """
        stated = member(body, "prompt_cache_options").get("ttl") or body.get("prompt_cache_retention")
        return marked_seconds(body, self.key) or LIFETIMES.get(str(stated), LIFETIMES["30m"])

    def with_cache_request(self, message: Json, seconds: float) -> Json:
        """A request's last message, with the mark that the provider needs, if any, to cache it for so long."""
        return message

    def with_boundary_mark(self, body: Json, at: int) -> Json:
        """The request with a cache mark after its compacted part, so that the next compaction keeps that cached."""
        return with_boundary_mark(body, self.key, at, self.text_block)

    @abstractmethod
    def attachment(self, media: Media, role: Role) -> Json | None:
        """Return the block for an image or a file, or None if the provider does not accept it in this role."""

    @abstractmethod
    def function(self, name: str, description: str, schema: Json, strict: bool) -> Json:
        """Return the definition of a function tool."""

    @abstractmethod
    def user(self, parts: Sequence[Part], speaker: str = "") -> Json:
        """Return a user message with these parts. Its content must never be blank."""

    @abstractmethod
    def assistant(self, parts: Sequence[Part], speaker: str = "") -> list[Json]:
        """Return the messages that make up one answer. The ids and names of its calls are already valid."""

    @abstractmethod
    def result_message(self, result: Result, call: Call) -> Json:
        """Return the message that gives a tool's result for this call."""

    def system(self, role: Role, text: str) -> Json:
        """Return the message for an instruction that appears among the turns."""
        return {"role": role, "content": text}

    def within_tool_limits(self, definitions: list[Json]) -> list[Json]:
        """Return the definitions, eased where together they would pass a limit."""
        return definitions

    def image_tokens(self, width: float, height: float, detail: str) -> int:
        """What an image costs. The `detail` of a document's page is "page".

        OpenAI counts tiles of 512 pixels or patches of 32. The model is unknown, so the larger count is taken.
        """
        if detail == "low":
            return 85
        patches = min(ceil(width / 32) * ceil(height / 32), 10_000 if detail == "original" else 1536)
        scale = min(1, 2048 / max(width, height))
        scale *= min(1, 768 / (min(width, height) * scale))
        return max(85 + 170 * ceil(width * scale / 512) * ceil(height * scale / 512), patches)

    def tool_name(self, wanted: str) -> str:
        """Return the tool name unchanged if the provider accepts it, or else the nearest name that it accepts."""
        return valid_name(wanted, self.longest_name)

    def call_id(self, wanted: str) -> str:
        """Return the call id unchanged if the provider accepts it, or else the nearest id that it accepts."""
        return wanted[: self.longest_call_id] or "unnamed"

    def blocks(self, parts: Iterable[Part], role: Role, speaker: str = "") -> list[Json]:
        """A user's or a tool's content, with no blank text."""
        content: list[Json] = []
        for part in parts:
            if isinstance(part, Media) and (block := self.attachment(part, role)):
                content.append(block)
            elif (text := as_text([part])).strip():
                content.append({"type": self.text_block, "text": _signed(speaker, text)})
                speaker = ""
        return content

    def content(self, parts: Iterable[Part], role: Role, speaker: str = "") -> str | list[Json]:
        """Return a message's content. Plain text becomes one string, which every compatible server accepts."""
        blocks = self.blocks(parts, role, speaker)
        return "\n".join(b["text"] for b in blocks) if all(b["type"] == self.text_block for b in blocks) else blocks

    def spoken(self, parts: Sequence[Part], speaker: str) -> list[Text | Call | Sealed]:
        """An assistant's parts, never none. Another provider's reasoning is left out unless there is nothing else."""
        kept: list[Text | Call | Sealed] = []
        for part in parts:
            if isinstance(part, Call) or (isinstance(part, Sealed) and part.format == self.name):
                kept.append(part)
            elif isinstance(part, Text):
                kept += [part] if part.text.strip() or part.item_id else []
            elif not (isinstance(part, Sealed) and part.is_reasoning) and (text := as_text([part])).strip():
                kept.append(Text(text))
        kept = kept or [Text(as_text(parts).strip() or EMPTY)]
        first = next((at for at, part in enumerate(kept) if isinstance(part, Text)), None)
        if first is not None and isinstance(part := kept[first], Text):
            kept[first] = replace(part, text=_signed(speaker, part.text))
        return kept

    def messages_in(self, body: Json) -> Any:
        """Return the conversation in a request's body."""
        return body.get(self.key)

    def with_instructions(self, body: Json, blocks: list[Json]) -> Json:
        """The request with these blocks after its own instructions. Only for a format that `has_system_blocks`."""
        own = body.get(self.instructions_key) or []
        own = [{"type": self.text_block, "text": own}] if isinstance(own, str) else own
        return {**body, self.instructions_key: [*own, *blocks]}

    def is_kept_by_provider(self, body: Json) -> bool:
        """Whether the provider stores part of the conversation, so that the request does not hold all of it."""
        return False

    def previous_response(self, body: Json) -> str | None:
        """The id of the stored response that this request continues, if the API has such a thing."""
        return None

    def continuing(self, body: Json, id: str, results: dict[str, str]) -> Json:
        """The request as it continues another stored response, with the results that that one still awaits."""
        return body

    def reply_limit(self, body: Json) -> int:
        """The most tokens that the request allows its reply, or 0 if it does not say."""
        return next((tokens for key in _REPLY_LIMITS if isinstance(tokens := body.get(key), int) and tokens > 0), 0)

    def widened_window(self, headers: Headers) -> int | None:
        """The model's window, if these headers of a request ask for a larger one than its usual."""
        return None

    def without_calls(self, body: Json) -> Json:
        """The request with its tools still shown, which keeps it cached, and with no call of them allowed."""
        return {**body, TOOL_CHOICE: self.no_tool} if body.get("tools") else body

    def can_hide_recall(self, body: Json) -> bool:
        """Whether the proxy may answer recall calls itself. An agent that declares the tool answers them instead."""
        return not self.declares(body, RECALL_TOOL)

    def declares(self, body: Json, name: str) -> bool:
        """Whether the agent brings a tool of this name."""
        return has_tool(body, name)

    def error(self, code: str, message: str) -> Json:
        """Make an error body in this provider's shape."""
        return {"error": {"message": message, "type": code, "code": code, "param": None}}

    def is_error(self, event: Json) -> bool:
        """Whether this event of a stream reports a failure."""
        return event.get("type") == "error" or bool(event.get("error"))

    def error_event(self, error: Json) -> Json:
        """Turn an error body into an event, for a stream that has already begun."""
        return error

    def with_results(self, reply: list[Json], results: dict[str, str], later: list[Any]) -> list[Any]:
        """The messages after a reply, with these results among their own in the order of the calls."""
        if not results:
            return later
        calls = {call.id: call for call in calls_of(reply)}
        order = {id: number for number, id in enumerate(calls)}
        count = next((at for at, message in enumerate(later) if self.answered_call(message) not in order), len(later))
        answers = [*later[:count], *(self.result(id, text, calls[id]) for id, text in results.items())]
        return [*sorted(answers, key=lambda answer: order[self.answered_call(answer)]), *later[count:]]

    @abstractmethod
    def result(self, id: str, text: str, call: Call | None = None) -> Json:
        """Make the message that answers the tool call `id` with this text."""

    @abstractmethod
    def answered_call(self, result: Json) -> Any:
        """Return the id of the tool call that this message answers, if it is a tool result."""

    @abstractmethod
    def reply_in(self, response: Json) -> list[Json]:
        """The model's reply, as messages for a later request."""

    @abstractmethod
    def without_recall(self, response: Json, hidden: Collection[str] = HIDDEN) -> Json:
        """Return the response without its calls of these tools, which the client must not see."""

    @abstractmethod
    def opens_call(self, event: Json) -> bool:
        """Whether this event of a stream begins a call that the client would run."""

    @abstractmethod
    def is_cut_short(self, response: Json) -> bool:
        """Whether the reply was stopped before the model had finished it."""

    @abstractmethod
    def tokens(self, usage: Json) -> dict[str, int]:
        """All that the provider bills, under the names of `Usage`."""

    def context_tokens(self, usage: Json) -> int:
        """The size of the model's context when it answered, by which an agent decides when to compact."""
        return self.tokens(usage)["input_tokens"]

    def prompt_tokens(self, usage: Json) -> int | None:
        """The provider's count of the request as it was sent, or None if the figures do not show it."""
        return self.tokens(usage)["input_tokens"]

    def hides_extra_input(self, response: Json) -> bool:
        """Whether its usage counts more than the request as input, with no figure that says so."""
        return False

    def output_usage(self, response: Json) -> Json:
        """The figures that add up over several calls. An agent takes the input for the size of its context."""
        usage = member(response, "usage")
        kept = {key: value for key, value in usage.items() if key.startswith(("output_", "completion_", "cost"))}
        output = usage.get("output_tokens") or usage.get("completion_tokens")
        return {**kept, "total_tokens": output} if "total_tokens" in usage and output else kept

    @abstractmethod
    def stream(self, hides_recall: bool) -> "StreamTranslator":
        """Make the object that relays one streamed response to the client."""


class UniqueNames:
    """Gives a repeated name a number. What came earlier keeps its name as more is added."""

    def __init__(self, longest: int) -> None:
        self._longest = longest
        self._uses: dict[str, int] = {}

    def take(self, wanted: str) -> str:
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            suffix = f"_{self._uses[wanted]}"
            name = wanted[: self._longest - len(suffix)] + suffix
        self._uses[name] = 1
        return name


def valid_name(name: str, longest: int = 64) -> str:
    return _NOT_IN_A_NAME.sub("_", name[:longest]) or "unnamed"


def with_error(result: Result) -> tuple[Text | Media, ...]:
    """The result's parts, for a provider whose results have no field for a failure."""
    return (Text("[error]"), *result.parts) if result.is_error else result.parts


def _signed(speaker: str, text: str) -> str:
    return f"{valid_name(speaker)}: {text}" if speaker else text


class StreamTranslator(ABC):
    """Turns the events of one or more upstream calls into the one stream that the client gets.

    `take` gives the events to send for each one that arrives. It gives the same object if nothing had to change.
    """

    def __init__(self, format: Format, hides_recall: bool) -> None:
        self.format, self.hides_recall = format, hides_recall
        self.hidden: Collection[str] = HIDDEN
        self.is_open = self.has_content = False
        # The id of the first response. A client refuses a stream whose id changes.
        self.id: object = None
        self.begin({})

    def begin(self, spent: Json) -> None:
        """Start on the next call. `spent` is the usage of the earlier ones."""
        self.spent = spent
        # This call's response as it would have come without streaming.
        self.response: Json = {}
        self.is_complete = False

    @abstractmethod
    def take(self, event: Json) -> list[Json]:
        """Record an upstream event in `response`, and return the events that the client should get for it."""

    def before_ending(self, events: list[Json]) -> list[Json]:
        """What the client still gets of the events that end a reply, if another call will continue that reply."""
        return []

    def numbered(self, event: Json) -> Json:
        """Called for each event that is really sent, in a format whose events count up without gaps."""
        return event


def is_hidden(call: Json, hidden: Collection[str]) -> bool:
    """Whether this block, item or entry of `tool_calls` calls one of these tools."""
    is_call = "function" in call or call.get("type") in ("tool_use", "function_call")
    return is_call and string(member(call, "function") or call, "name") in hidden


def has_tool(holder: Json, name: str) -> bool:
    """Whether a request, an item or a namespace lists a tool of this name."""
    tools = objects(holder.get("tools"))
    return any((member(tool, "function") or tool).get("name") == name or has_tool(tool, name) for tool in tools)


def calls_of(reply: Iterable[Json]) -> list[Call]:
    return [call for message in reply for call in calls_in(read_message(message).parts)]


def added(spent: Json, usage: Json) -> Json:
    """Two usage objects, summed member by member."""
    total = {**spent, **{key: value for key, value in usage.items() if value is not None or key not in spent}}
    for key in spent.keys() & usage.keys():
        if isinstance(spent[key], dict) and isinstance(usage[key], dict):
            total[key] = added(spent[key], usage[key])
        elif {type(spent[key]), type(usage[key])} <= {int, float}:
            total[key] = spent[key] + usage[key]
    return total


def count(holder: Json, key: str) -> int:
    """Some servers write a count as 12.0, or as text."""
    digits = str(holder.get(key)).removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) < 16 else 0
