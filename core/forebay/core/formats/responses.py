"""OpenAI's Responses. A bundle's `messages` are the request's `input`."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from forebay.core.formats.base import (
    EMPTY,
    HIDDEN,
    IMAGE_TYPES,
    PDF,
    Format,
    StreamTranslator,
    added,
    count,
    has_tool,
    is_hidden,
    with_error,
)
from forebay.core.formats.message import (
    RESPONSES,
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
    present,
    string,
)
from forebay.core.formats.rules import Rules

_CALLS = ("function_call", "custom_tool_call", "apply_patch_call", "shell_call", "local_shell_call")
_HOSTED_CALLS = ("mcp_", "web_search", "file_search", "code_interpreter")
_OPENINGS = ("response.created", "response.queued", "response.in_progress")
_ENDINGS = ("response.completed", "response.incomplete")


class Responses(Format):
    name = RESPONSES
    route = re.compile(r"/responses/?$")
    instructions_key = "instructions"
    text_block = "input_text"
    key = "input"
    telltale_key = key
    stores_responses = True
    rules = Rules(most_bytes=512_000_000, results_come_next=False)

    def attachment(self, media: Media, role: Role) -> Json | None:
        is_own = media.format.startswith("openai")
        file_id = media.file_id if is_own else ""
        if media.kind == "image" and (media.media_type in IMAGE_TYPES if media.data else media.url or file_id):
            detail = media.detail if media.detail in ("low", "high", "original") else "auto"
            return present(type="input_image", image_url=media.location, file_id=file_id, detail=detail)
        if media.kind == "file" and media.data and (media.media_type == PDF or is_own):
            return {"type": "input_file", "filename": media.name or "file.pdf", "file_data": media.location}
        if media.kind == "file" and not media.data and (media.url or file_id):
            return present(type="input_file", file_url=media.url, file_id=file_id)
        return None

    def function(self, name: str, description: str, schema: Json, strict: bool) -> Json:
        return {
            "type": "function",
            **present(name=name, description=description),
            "parameters": schema,
            "strict": strict,
        }

    def user(self, parts: Sequence[Part], speaker: str = "") -> Json:
        return {"role": "user", "content": self.content(parts, "user", speaker) or EMPTY}

    def assistant(self, parts: Sequence[Part], speaker: str = "") -> list[Json]:
        spoken = self.spoken(parts, speaker)
        # Reasoning is refused without the item that it led to, and an item with an id is refused without its reasoning.
        while spoken and _is_reasoning(spoken[-1]):
            spoken.pop()
        items: list[Json] = []
        is_reasoned = False
        for part in spoken or [Text(EMPTY)]:
            is_reasoned |= _is_reasoning(part)
            if isinstance(part, Sealed):
                items.append(part.raw)
            elif isinstance(part, Text):
                items.append(_message(part, part.item_id if is_reasoned else None))
            elif part.raw and part.format == RESPONSES:
                items.append({**part.raw, "call_id": part.id})
            else:
                items.append(_call(part, part.item_id if is_reasoned else None))
        return items

    def result_message(self, result: Result, call: Call) -> Json:
        if result.raw and call.raw and call.format == RESPONSES:
            return {**result.raw, "call_id": call.id}
        kind = "custom_tool_call" if call.raw and call.raw.get("type") == "custom_tool_call" else "function_call"
        return {"type": f"{kind}_output", "call_id": call.id, "output": self.content(with_error(result), "tool")}

    def messages_in(self, body: Json) -> Any:
        given = body.get("input")
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    def is_kept_by_provider(self, body: Json) -> bool:
        # A reference may leave out its type.
        items = objects(body.get("input"))
        has_reference = any(item.get("type") == "item_reference" or item.keys() == {"id"} for item in items)
        return has_reference or any(body.get(key) for key in ("previous_response_id", "conversation", "prompt"))

    def previous_response(self, body: Json) -> str | None:
        return string(body, "previous_response_id") or None

    def continuing(self, body: Json, id: str, results: dict[str, str]) -> Json:
        items = [*(self.result(call, text) for call, text in results.items()), *(self.messages_in(body) or ())]
        return {**body, "previous_response_id": id, self.key: items}

    def declares(self, body: Json, name: str) -> bool:
        return any(has_tool(holder, name) for holder in (body, *objects(body.get("input"))) if "tools" in holder)

    def can_hide_recall(self, body: Json) -> bool:
        """The client fetches a background response by another route."""
        return super().can_hide_recall(body) and not body.get("background")

    def is_error(self, event: Json) -> bool:
        return super().is_error(event) or event.get("type") == "response.failed"

    def error_event(self, error: Json) -> Json:
        return {**member(error, "error"), **error, "type": "error"}

    def result(self, id: str, text: str, call: Call | None = None) -> Json:
        """A patch or a command that the proxy answers was not carried out, so it is reported as failed."""
        kind = string(call.raw, "type") if call and call.raw else "function_call"
        failure = [{"stdout": "", "stderr": text, "outcome": {"type": "exit", "exit_code": 1}}]
        own: Json = {
            "apply_patch_call": {"status": "failed"},
            "shell_call": {"output": failure},
            "local_shell_call": {"id": id},
        }
        return {"type": f"{kind}_output", "call_id": id, "output": text, **own.get(kind, {})}

    def answered_call(self, result: Json) -> Any:
        return result.get("call_id") if str(result.get("type")).endswith("_output") else None

    def reply_in(self, response: Json) -> list[Json]:
        items = objects(response.get("output"))
        lost = [item for item in items if item.get("type") == "reasoning" and not item.get("encrypted_content")]
        if response.get("store") is not False or not lost:
            return items
        # The provider kept no such reasoning, and refuses an item whose id says that reasoning came before it.
        return [{key: value for key, value in item.items() if key != "id"} for item in items if item not in lost]

    def without_recall(self, response: Json, hidden: Collection[str] = HIDDEN) -> Json:
        """A response also repeats the request's tools."""
        shown = {
            key: [each for each in objects(response[key]) if string(each, "name") not in hidden]
            for key in ("output", "tools")
            if any(string(each, "name") in hidden for each in objects(response.get(key)))
        }
        return response | shown if shown else response

    def opens_call(self, event: Json) -> bool:
        return event.get("type") == "response.output_item.added" and member(event, "item").get("type") in _CALLS

    def is_cut_short(self, response: Json) -> bool:
        return response.get("status") in ("incomplete", "failed")

    def tokens(self, usage: Json) -> dict[str, int]:
        details = member(usage, "input_tokens_details")
        return {
            "input_tokens": count(usage, "input_tokens"),
            "cached_tokens": count(details, "cached_tokens"),
            "cache_write_tokens": count(details, "cache_write_tokens"),
            "output_tokens": count(usage, "output_tokens"),
        }

    def hides_extra_input(self, response: Json) -> bool:
        """A hosted tool's results, and each further pass over the prompt, are counted as input."""
        return any(string(item, "type").startswith(_HOSTED_CALLS) for item in objects(response.get("output")))

    def stream(self, hides_recall: bool) -> StreamTranslator:
        return _ResponsesStream(self, hides_recall)


def _is_reasoning(part: Part) -> bool:
    return isinstance(part, Sealed) and part.is_reasoning


def _message(text: Text, id: str | None) -> Json:
    phase = present(phase=text.phase if text.phase in ("commentary", "final_answer") else "")
    words = text.text if text.text.strip() else EMPTY
    if not id:
        return {"role": "assistant", "content": words, **phase}
    content = [{"type": "output_text", "text": words, "annotations": []}]
    return {"type": "message", "id": id, "role": "assistant", "status": "completed", "content": content, **phase}


def _call(call: Call, id: str | None) -> Json:
    own = {"call_id": call.id, "name": call.name, "arguments": call.arguments or "{}"}
    return {"type": "function_call", **own, **present(id=id, namespace=call.namespace)}


class _ResponsesStream(StreamTranslator):
    def __init__(self, format: Format, hides_recall: bool) -> None:
        self._earlier: list[Json] = []
        self._items: list[Json] = []
        self._next_number: int | None = None
        super().__init__(format, hides_recall)

    def begin(self, spent: Json) -> None:
        super().begin(spent)
        self._is_later = self.is_open
        self._earlier += [item for item in self._items if not is_hidden(item, self.hidden)]
        self._items = []
        self._hidden: list[int] = []

    def take(self, event: Json) -> list[Json]:
        kind, index, self.is_open = event.get("type"), event.get("output_index"), True
        shown = dict(event)
        if kind in _OPENINGS and self._is_later:
            return []
        if kind == "response.output_item.done":
            self._items.append(member(event, "item"))
        if isinstance(index, int):
            self.has_content = True
            if (
                kind == "response.output_item.added"
                and self.hides_recall
                and is_hidden(member(event, "item"), self.hidden)
            ):
                self._hidden.append(index)
            if index in self._hidden:
                return []
            shown["output_index"] = len(self._earlier) + index - sum(hidden < index for hidden in self._hidden)
        if response := member(event, "response"):
            shown["response"] = self._take_response(response, is_ending=kind in _ENDINGS)
        return [event if shown == event else shown]

    def numbered(self, event: Json) -> Json:
        if not isinstance(given := event.get("sequence_number"), int):
            return event
        number = given if self._next_number is None or not (self.hides_recall or self._is_later) else self._next_number
        self._next_number = number + 1
        return event if number == given else {**event, "sequence_number": number}

    def _take_response(self, response: Json, is_ending: bool) -> Json:
        shown = self.format.without_recall(response, self.hidden) if self.hides_recall else response
        self.id = self.id or response.get("id")
        if self._is_later:
            shown = {**shown, "id": self.id}
        if not is_ending:
            return shown
        self.response, self.is_complete = {**response, "output": response.get("output") or self._items}, True
        if self._earlier:
            shown = {**shown, "output": [*self._earlier, *objects(shown.get("output"))]}
        return {**shown, "usage": added(self.spent, member(response, "usage"))} if self.spent else shown
