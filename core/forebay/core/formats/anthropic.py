"""Anthropic's Messages."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from math import ceil
from typing import Any

from forebay.core.formats.base import (
    EMPTY,
    HIDDEN,
    IMAGE_TYPES,
    PDF,
    Format,
    Headers,
    StreamTranslator,
    added,
    count,
    is_hidden,
    valid_name,
)
from forebay.core.formats.caching import LIFETIMES, marked_seconds, with_mark
from forebay.core.formats.message import (
    ANTHROPIC,
    ANTHROPIC_MARK,
    THINKING_BLOCKS,
    Call,
    Json,
    Media,
    Part,
    Result,
    Role,
    Sealed,
    Text,
    member,
    objects,
    parse_object,
    present,
)
from forebay.core.formats.rules import Rules
from forebay.core.formats.tools import COMBINERS

_RULES = Rules(
    most_bytes=32_000_000,
    # A user's message comes first. A system message follows a user's, and is last or comes before an answer.
    between={
        ("", "assistant"): ("user",),
        ("", "system"): ("user",),
        ("assistant", "system"): ("user",),
        ("system", "user"): ("assistant",),
        ("system", "system"): ("assistant", "user"),
    },
    alternates=True,
    refuses_blank_text=True,
)
# What Anthropic documents as the most that the strict tools of one request may have together.
_STRICT_LIMITS = {"tools": 20, "optional": 24, "unions": 16}
_INPUTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_HOUR = "ephemeral_1h_input_tokens"
_OWN_TURNS = ("message", "fallback_message")
# The clouds take smaller requests. Each has its own way to spell a model's name.
_CLOUD_BYTES = {"anthropic.claude": 20_000_000, "arn:aws": 20_000_000, "@": 30_000_000}


class Anthropic(Format):
    name = ANTHROPIC
    route = re.compile(r"(^|/v1)/messages/?$")
    instructions_key = "system"
    telltale_key = instructions_key
    no_tool: str | Json = {"type": "none"}  # noqa: RUF012
    longest_name = 128
    is_tokenizer_public = False
    # The largest that Anthropic's page on the price of tool use gave for its system prompt for tools.
    tools_preamble = 530
    rules = _RULES
    has_system_blocks = True
    has_result_blocks = True
    cache_lookback = 20

    def rules_for(self, model: object) -> Rules:
        most_bytes = next((most for sign, most in _CLOUD_BYTES.items() if sign in str(model)), _RULES.most_bytes)
        return replace(super().rules_for(model), most_bytes=most_bytes)

    def cache_seconds(self, body: Json) -> int:
        return marked_seconds(body, self.key) or 300

    def with_cache_request(self, message: Json, seconds: float) -> Json:
        mark = {"type": "ephemeral", "ttl": "1h" if seconds == LIFETIMES["1h"] else "5m"}
        return with_mark(message, ANTHROPIC_MARK, mark, self.text_block) or message

    def attachment(self, media: Media, role: Role) -> Json | None:
        if media.data and media.media_type in (IMAGE_TYPES if media.kind == "image" else (PDF,)):
            source = {"type": "base64", "media_type": media.media_type, "data": media.data}
        elif media.kind != "audio" and not media.data and media.url.startswith(("https://", "http://")):
            source = {"type": "url", "url": media.url}
        elif media.file_id and media.format == ANTHROPIC:
            source = {"type": "file", "file_id": media.file_id}
        else:
            return None
        if media.kind == "image":
            return {"type": "image", "source": source}
        return present(type="document", source=source, title=media.name)

    def function(self, name: str, description: str, schema: Json, strict: bool) -> Json:
        return present(name=name, description=description, input_schema=schema, strict=strict)

    def user(self, parts: Sequence[Part], speaker: str = "") -> Json:
        return {"role": "user", "content": self.blocks(parts, "user", speaker) or [_text(EMPTY)]}

    def assistant(self, parts: Sequence[Part], speaker: str = "") -> list[Json]:
        content = list(map(_block, self.spoken(parts, speaker)))
        if content[-1]["type"] in THINKING_BLOCKS:  # An assistant's message may not end in thinking.
            content.append(_text(EMPTY))
        elif content[-1]["type"] == "text":  # The API refuses a last answer that ends in white space.
            content[-1] = _text(content[-1]["text"].rstrip())
        return [{"role": "assistant", "content": content}]

    def result_message(self, result: Result, call: Call) -> Json:
        content = self.content(result.parts, "tool") or (EMPTY if result.is_error else "")
        block = present(type="tool_result", tool_use_id=call.id, content=content, is_error=result.is_error)
        return {"role": "user", "content": [block]}

    def system(self, role: Role, text: str) -> Json:
        """Not every Claude model takes a system message among the turns."""
        return self.user([Text(text)], role)

    def within_tool_limits(self, definitions: list[Json]) -> list[Json]:
        """The tools that would pass a limit are no longer strict."""
        used: Counter[str] = Counter()
        fitted = []
        for definition in definitions:
            needs = _complexity(definition.get("input_schema")) + Counter(tools=1) if definition.get("strict") else None
            if needs and any(used[name] + needs[name] > most for name, most in _STRICT_LIMITS.items()):
                definition = {key: value for key, value in definition.items() if key != "strict"}
            elif needs:
                used += needs
            fitted.append(definition)
        return fitted

    def image_tokens(self, width: float, height: float, detail: str) -> int:
        """Patches of 28 pixels. A larger image is scaled down until it has no more than the model takes."""
        scale = min(1, 2576 / max(width, height))
        return min(ceil(width * scale / 28) * ceil(height * scale / 28), 1568 if detail == "page" else 4784)

    def call_id(self, wanted: str) -> str:
        return valid_name(wanted, self.longest_call_id)

    def is_kept_by_provider(self, body: Json) -> bool:
        """A thread that is only being created counts too: its later requests build on what is sent now."""
        return member(body, "thread").get("type") in ("create", "continue")

    def widened_window(self, headers: Headers) -> int | None:
        return 1_000_000 if any(name == "anthropic-beta" and "context-1m" in value for name, value in headers) else None

    def error(self, code: str, message: str) -> Json:
        return {"type": "error", "error": {"type": code, "message": message}}

    def error_event(self, error: Json) -> Json:
        return {**error, "type": "error"}

    def with_results(self, reply: list[Json], results: dict[str, str], later: list[Any]) -> list[Any]:
        """All the results of a reply are blocks at the start of one message."""
        if not results:
            return later
        if later and later[0].get("role") == "user" and isinstance(blocks := later[0].get("content"), list):
            return [{**later[0], "content": super().with_results(reply, results, blocks)}, *later[1:]]
        return [{"role": "user", "content": super().with_results(reply, results, [])}, *later]

    def result(self, id: str, text: str, call: Call | None = None) -> Json:
        return {"type": "tool_result", "tool_use_id": id, "content": text}

    def answered_call(self, result: Json) -> Any:
        return result.get("tool_use_id")

    def reply_in(self, response: Json) -> list[Json]:
        # The API may give an empty text block, and refuses to take one.
        blocks = [b for b in objects(response.get("content")) if b.get("type") != "text" or str(b.get("text")).strip()]
        return [{"role": "assistant", "content": blocks}] if blocks else []

    def without_recall(self, response: Json, hidden: Collection[str] = HIDDEN) -> Json:
        blocks = objects(response.get("content"))
        own = [block for block in blocks if not is_hidden(block, hidden)]
        if len(own) == len(blocks):
            return response
        has_no_call = response.get("stop_reason") == "tool_use" and all(b.get("type") != "tool_use" for b in own)
        return {**response, "content": own, "stop_reason": "end_turn" if has_no_call else response.get("stop_reason")}

    def opens_call(self, event: Json) -> bool:
        return member(event, "content_block").get("type") == "tool_use"

    def is_cut_short(self, response: Json) -> bool:
        return response.get("stop_reason") in ("max_tokens", "refusal", "model_context_window_exceeded")

    def tokens(self, usage: Json) -> dict[str, int]:
        calls = _billed(usage)
        return {
            "input_tokens": sum(count(call, key) for call in calls for key in _INPUTS),
            "cached_tokens": sum(count(call, "cache_read_input_tokens") for call in calls),
            "cache_write_tokens": sum(count(call, "cache_creation_input_tokens") for call in calls),
            "cache_write_1h_tokens": sum(count(member(call, "cache_creation"), _HOUR) for call in calls),
            "output_tokens": sum(count(call, "output_tokens") for call in calls),
        }

    def context_tokens(self, usage: Json) -> int:
        turns = [each for each in objects(usage.get("iterations")) if each.get("type") in _OWN_TURNS]
        return sum(count([usage, *turns][-1], key) for key in _INPUTS)

    def prompt_tokens(self, usage: Json) -> int | None:
        """Each turn of a tool that the provider runs adds the whole prompt to the figures at the top again."""
        first = next(iter(objects(usage.get("iterations"))), None)
        if first is None and any(member(usage, "server_tool_use").values()):
            return None
        return None if first and first.get("type") != "message" else sum(count(first or usage, key) for key in _INPUTS)

    def stream(self, hides_recall: bool) -> StreamTranslator:
        return _AnthropicStream(self, hides_recall)


def _block(part: Text | Call | Sealed) -> Json:
    if isinstance(part, Call):
        given = parse_object(part.arguments.strip() or "{}")
        input = {"arguments": part.arguments} if given is None else given
        return {"type": "tool_use", "id": part.id, "name": part.name, "input": input}
    return part.raw if isinstance(part, Sealed) else _text(part.text if part.text.strip() else EMPTY)


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _complexity(schema: object) -> Counter[str]:
    """How many optional parameters a schema has, and how many of a union type."""
    if not isinstance(schema, dict):
        return sum(map(_complexity, schema), Counter()) if isinstance(schema, list) else Counter()
    properties, required = member(schema, "properties"), schema.get("required")
    optional = sum(not (isinstance(required, list) and name in required) for name in properties)
    is_union = "anyOf" in schema or isinstance(schema.get("type"), list)
    inner = [*properties.values(), *member(schema, "$defs").values(), *map(schema.get, ("items", *COMBINERS))]
    return Counter(optional=optional, unions=int(is_union)) + _complexity(inner)


def _billed(usage: Json) -> list[Json]:
    """A compaction on the provider's side is billed, and is not in the figures at the top."""
    return [usage, *(each for each in objects(usage.get("iterations")) if each.get("type") == "compaction")]


class _AnthropicStream(StreamTranslator):
    _blocks_shown = 0

    def begin(self, spent: Json) -> None:
        super().begin(spent)
        self._blocks: dict[object, Json] = {}
        self._inputs: dict[object, str] = {}
        # The client's index for each of the upstream's. A hidden block has none.
        self._shown: dict[object, int] = {}

    def take(self, event: Json) -> list[Json]:
        kind, index = event.get("type"), event.get("index")
        if kind == "message_start":
            self.response = dict(member(event, "message"))
            was_open, self.is_open = self.is_open, True
            return [] if was_open else [event]
        if kind == "message_delta":
            return [self._take_ending(event)]
        if kind == "content_block_start":
            block = self._blocks[index] = dict(member(event, "content_block"))
            self.has_content = True
            if not (self.hides_recall and is_hidden(block, self.hidden)):
                self._shown[index] = self._blocks_shown
                self._blocks_shown += 1
        elif kind == "content_block_delta" and index in self._blocks:
            self._take_delta(index, member(event, "delta"))
        if index not in self._blocks or not self.hides_recall or self._shown.get(index) == index:
            return [event]
        return [{**event, "index": self._shown[index]}] if index in self._shown else []

    def _take_delta(self, index: object, delta: Json) -> None:
        block = self._blocks[index]
        for key, value in delta.items():
            if key == "partial_json":
                self._inputs[index] = self._inputs.get(index, "") + value
            elif key == "citation":
                block["citations"] = [*(block.get("citations") or ()), value]
            elif key != "type" and isinstance(value, str):
                block[key] = (block.get(key) or "") + value

    def _take_ending(self, event: Json) -> Json:
        for index, text in self._inputs.items():
            self._blocks[index]["input"] = parse_object(text) or {}
        # These figures are running totals, which replace those of `message_start`.
        latest = {key: value for key, value in member(event, "usage").items() if value is not None}
        usage = member(self.response, "usage") | latest
        self.response |= {**member(event, "delta"), "content": list(self._blocks.values()), "usage": usage}
        self.is_complete = True
        if not self.hides_recall:
            return event
        reason = self.format.without_recall(self.response, self.hidden).get("stop_reason")
        delta = {**member(event, "delta"), "stop_reason": reason}
        shown = {**event, "delta": delta, **({"usage": added(self.spent, usage)} if self.spent else {})}
        return event if shown == event else shown
