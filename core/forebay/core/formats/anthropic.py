"""Anthropic's Messages."""

import re
from collections.abc import Sequence
from typing import Any

from forebay.core.formats.base import (
    EMPTY,
    IMAGE_TYPES,
    PDF,
    Format,
    StreamTranslator,
    Writer,
    added,
    count,
    is_recall,
    valid_name,
)
from forebay.core.formats.message import (
    ANTHROPIC,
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

_KEY = "cache_control"
_MOST_MARKS = 4
_MARKABLE = ("text", "image", "document", "tool_use", "tool_result")


class AnthropicWriter(Writer):
    format = ANTHROPIC
    longest_name = 128
    is_tokenizer_public = False
    # The largest that Anthropic's page on the price of tool use gave for its system prompt for tools.
    tools_preamble = 530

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

    def result(self, result: Result, call: Call) -> Json:
        content = self.content(result.parts, "tool") or (EMPTY if result.is_error else "")
        block = present(type="tool_result", tool_use_id=call.id, content=content, is_error=result.is_error)
        return {"role": "user", "content": [block]}

    def system(self, role: Role, text: str) -> Json:
        """Not every Claude model takes a system message among the turns."""
        return self.user([Text(text)], role)

    def call_id(self, wanted: str) -> str:
        return valid_name(wanted, self.longest_call_id)


def _block(part: Text | Call | Sealed) -> Json:
    if isinstance(part, Call):
        given = parse_object(part.arguments.strip() or "{}")
        input = {"arguments": part.arguments} if given is None else given
        return {"type": "tool_use", "id": part.id, "name": part.name, "input": input}
    return part.raw if isinstance(part, Sealed) else _text(part.text if part.text.strip() else EMPTY)


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


class Anthropic(Format):
    name = ANTHROPIC
    route = re.compile(r"(^|/v1)/messages/?$")
    instructions_key = "system"
    no_tool: str | Json = {"type": "none"}  # noqa: RUF012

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

    def result(self, id: str, text: str) -> Json:
        return {"type": "tool_result", "tool_use_id": id, "content": text}

    def answered_call(self, result: Json) -> Any:
        return result.get("tool_use_id")

    def reply_in(self, response: Json) -> list[Json]:
        # The API may give an empty text block, and refuses to take one.
        blocks = [b for b in objects(response.get("content")) if b.get("type") != "text" or str(b.get("text")).strip()]
        return [{"role": "assistant", "content": blocks}] if blocks else []

    def without_recall(self, response: Json) -> Json:
        blocks = objects(response.get("content"))
        if not any(map(is_recall, blocks)):
            return response
        own = [block for block in blocks if not is_recall(block)]
        has_no_call = response.get("stop_reason") == "tool_use" and all(b.get("type") != "tool_use" for b in own)
        return {**response, "content": own, "stop_reason": "end_turn" if has_no_call else response.get("stop_reason")}

    def is_cut_short(self, response: Json) -> bool:
        return response.get("stop_reason") in ("max_tokens", "refusal", "model_context_window_exceeded")

    def tokens(self, usage: Json) -> dict[str, int]:
        read, written = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
        return {
            "input_tokens": count(usage, "input_tokens") + read + written,
            "cached_tokens": read,
            "cache_write_tokens": written,
            "output_tokens": count(usage, "output_tokens"),
        }

    def stream(self, hides_recall: bool) -> StreamTranslator:
        return _AnthropicStream(self, hides_recall)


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
            if not (self.hides_recall and is_recall(block)):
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
        delta = {**member(event, "delta"), "stop_reason": self.format.without_recall(self.response).get("stop_reason")}
        shown = {**event, "delta": delta, **({"usage": added(self.spent, usage)} if self.spent else {})}
        return event if shown == event else shown


def without_cache_marks(value: Json) -> Json:
    """A message, block or tool without the marks on it and on its blocks."""
    bare = {key: inner for key, inner in value.items() if key != _KEY}
    if isinstance(content := bare.get("content"), list):
        bare["content"] = [without_cache_marks(block) if isinstance(block, dict) else block for block in content]
    return bare


def copy_cache_mark(source: Json, target: Json) -> Json:
    """The target message, with the source's last mark on its last block."""
    marked, content = _marked([source]), target.get("content")
    if not marked or not objects(content) or not isinstance(content, list) or content[-1].get("type") not in _MARKABLE:
        return target
    return {**target, "content": [*content[:-1], {**content[-1], _KEY: marked[-1][_KEY]}]}


def limit_cache_marks(tools: list[Json], system: list[Json], messages: list[Json]) -> bool:
    """Remove, in place, the oldest messages' marks past the limit. Tells whether the request has any mark."""
    leading, later = _marked([*tools, *system]), _marked(messages)
    for holder in [*later[:-1], *leading][: max(len(leading) + len(later) - _MOST_MARKS, 0)]:
        del holder[_KEY]
    return bool(leading or later)


def add_breakpoints(tools: list[Json], system: list[Json], messages: list[Json]) -> None:
    """Mark, in place, the last tool, instruction and block that can take a mark. A deferred tool cannot."""
    blocks = (block for message in messages for block in objects(message.get("content")))
    loaded = [tool for tool in tools if not tool.get("defer_loading")]
    for holders in (loaded, system, [block for block in blocks if block.get("type") in _MARKABLE]):
        if holders:
            holders[-1][_KEY] = {"type": "ephemeral"}


def _marked(holders: Any) -> list[Json]:
    return [
        found
        for holder in objects(holders)
        for found in [*_marked(holder.get("content")), *([holder] if holder.get(_KEY) else [])]
    ]
