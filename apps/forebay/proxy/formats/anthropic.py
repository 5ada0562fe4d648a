"""Anthropic's Messages."""

import re
from typing import Any

from forebay.core.messages import ANTHROPIC, Json, member, objects, parse_object
from forebay.proxy.formats.base import Format, StreamTranslator, added, count, is_recall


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
