"""OpenAI's Chat Completions."""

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
    is_hidden,
    valid_name,
    with_error,
)
from forebay.core.formats.message import (
    CHAT,
    Call,
    Json,
    Media,
    Part,
    Result,
    Role,
    Text,
    calls_in,
    member,
    objects,
    present,
)
from forebay.core.formats.rules import Rules

_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mp3": "mp3", "audio/mpeg": "mp3"}
# These arrive in fragments. Any other member of a delta comes whole, and some servers repeat it.
_JOINED = {"content", "refusal", "reasoning", "reasoning_content", "arguments", "name", "text", "summary"}


class Chat(Format):
    name = CHAT
    route = re.compile(r"/chat/completions/?$")
    names_events = False
    longest_call_id = 40
    rules = Rules(most_bytes=512_000_000, most_tools=128)

    def attachment(self, media: Media, role: Role) -> Json | None:
        if role != "user":
            return None
        if media.kind == "image" and (media.media_type in IMAGE_TYPES if media.data else media.url):
            detail = media.detail if media.detail in ("auto", "low", "high", "original") else ""
            return {"type": "image_url", "image_url": present(url=media.location, detail=detail)}
        if media.kind == "audio" and media.data and (format := _AUDIO_FORMATS.get(media.media_type)):
            return {"type": "input_audio", "input_audio": {"data": media.data, "format": format}}
        if media.kind == "file" and media.data and (media.media_type == PDF or media.format == CHAT):
            return {"type": "file", "file": {"filename": media.name or "file.pdf", "file_data": media.location}}
        if media.kind == "file" and media.file_id and media.format.startswith("openai"):
            return {"type": "file", "file": {"file_id": media.file_id}}
        return None

    def function(self, name: str, description: str, schema: Json, strict: bool) -> Json:
        function = present(name=name, description=description, parameters=schema, strict=strict)
        return {"type": "function", "function": function}

    def user(self, parts: Sequence[Part], speaker: str = "") -> Json:
        return {"role": "user", **_named(speaker), "content": self.content(parts, "user") or EMPTY}

    def assistant(self, parts: Sequence[Part], speaker: str = "") -> list[Json]:
        text = "\n".join(part.text for part in self.spoken(parts, "") if isinstance(part, Text))
        calls = list(map(_call, calls_in(parts)))
        content = text if text.strip() else None if calls else EMPTY
        return [{"role": "assistant", **_named(speaker), "content": content, **present(tool_calls=calls)}]

    def result_message(self, result: Result, call: Call) -> Json:
        return {"role": "tool", "tool_call_id": call.id, "content": self.content(with_error(result), "tool")}

    def can_hide_recall(self, body: Json) -> bool:
        return super().can_hide_recall(body) and body.get("n") in (None, 1) and "functions" not in body

    def result(self, id: str, text: str, call: Call | None = None) -> Json:
        return {"role": "tool", "tool_call_id": id, "content": text}

    def answered_call(self, result: Json) -> Any:
        return result.get("tool_call_id")

    def reply_in(self, response: Json) -> list[Json]:
        message = member(_choice(response), "message")
        filled = {key: value for key, value in message.items() if value and key != "annotations"}
        return [{"role": "assistant", "content": None, **filled}] if message else []

    def without_recall(self, response: Json, hidden: Collection[str] = HIDDEN) -> Json:
        choice = _choice(response)
        message = dict(member(choice, "message"))
        if not any(is_hidden(call, hidden) for call in objects(message.get("tool_calls"))):
            return response
        if own := [call for call in objects(message.pop("tool_calls")) if not is_hidden(call, hidden)]:
            return {**response, "choices": [{**choice, "message": {**message, "tool_calls": own}}]}
        message["content"] = message.get("content") or ""
        return {**response, "choices": [{**choice, "message": message, "finish_reason": _without_calls(choice)}]}

    def opens_call(self, event: Json) -> bool:
        return bool(member(_choice(event), "delta").get("tool_calls"))

    def is_cut_short(self, response: Json) -> bool:
        return _choice(response).get("finish_reason") in ("length", "content_filter")

    def tokens(self, usage: Json) -> dict[str, int]:
        details = member(usage, "prompt_tokens_details")
        return {
            "input_tokens": count(usage, "prompt_tokens"),
            "cached_tokens": count(details, "cached_tokens") or count(usage, "prompt_cache_hit_tokens"),
            "cache_write_tokens": count(details, "cache_write_tokens"),
            "output_tokens": count(usage, "completion_tokens"),
        }

    def stream(self, hides_recall: bool) -> StreamTranslator:
        return _ChatStream(self, hides_recall)


def _named(speaker: str) -> Json:
    return present(name=speaker and valid_name(speaker))


def _call(call: Call) -> Json:
    if call.raw and call.format == CHAT:
        return {"id": call.id, "type": "custom", "custom": {**call.raw, "name": call.name}}
    return chat_call(call.id, call.name, call.arguments or "{}")


def chat_call(id: object, name: object, arguments: str) -> Json:
    """An entry of `tool_calls`. The frameworks' messages are published in this format."""
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


class _ChatStream(StreamTranslator):
    def begin(self, spent: Json) -> None:
        super().begin(spent)
        self._is_later = self.is_open
        self._message: Json = {}
        self._calls: list[Json] = []
        # The place in `_calls` of each index of the upstream's, and the client's index for each place.
        self._places: dict[object, int] = {}
        self._shown: dict[int, int] = {}

    def take(self, event: Json) -> list[Json]:
        self.is_open, self.id = True, self.id or event.get("id")
        self.response |= {key: event[key] for key in ("model", "usage") if event.get(key)}
        shown = dict(event)
        if self._is_later and "id" in event:
            shown["id"] = self.id
        if self.spent and member(event, "usage"):
            shown["usage"] = added(self.spent, event["usage"])
        if (choice := _choice(event)) and not choice.get("index"):
            shown["choices"] = [self._take_choice(choice), *event["choices"][1:]]
        return [event if shown == event else shown]

    def before_ending(self, events: list[Json]) -> list[Json]:
        """Some servers put text in the chunk that has the `finish_reason`."""
        return [
            {**event, "usage": None, "choices": [{**_choice(event), "finish_reason": None}]}
            for event in events
            if _choice(event).get("delta")
        ]

    def _take_choice(self, choice: Json) -> Json:
        given = member(choice, "delta")
        delta = {key: value for key, value in given.items() if key != "tool_calls"}
        _merge(self._message, delta)
        self.has_content |= any(value for key, value in given.items() if key != "role")
        fragments = [shown for each in objects(given.get("tool_calls")) for shown in self._take_call(each)]
        if reason := choice.get("finish_reason"):
            message = {**self._message, "tool_calls": self._calls}
            self.response["choices"] = [{"message": message, "finish_reason": reason}]
            self.is_complete = True
            fragments += [shown for at, call in enumerate(self._calls) for shown in self._reveal(at, call)]
        if not (self.hides_recall and (self._calls or self._is_later)):
            return choice
        if self._is_later:  # A client would join it to the first.
            delta.pop("role", None)
        choice = {**choice, "delta": {**delta, "tool_calls": fragments} if fragments else delta}
        return {**choice, "finish_reason": _without_calls(choice)} if reason and not self._shown else choice

    def _take_call(self, fragment: Json) -> list[Json]:
        at, id = self._places.get(fragment.get("index")), fragment.get("id")
        # Some servers give every call the same index.
        if at is None or (id and self._calls[at].get("id", id) != id):
            at = self._places[fragment.get("index")] = len(self._calls)
            self._calls.append({})
        call = self._calls[at]
        _merge(call, {key: value for key, value in fragment.items() if key != "index"})
        if at in self._shown:
            return [{**fragment, "index": self._shown[at]}]
        # A name may come in fragments too, so a call is held back while it could still be a hidden one.
        name = member(call, "function").get("name") or ""
        is_undecided = "custom" not in call and any(hidden.startswith(name) for hidden in self.hidden)
        return [] if is_undecided else self._reveal(at, call)

    def _reveal(self, at: int, call: Json) -> list[Json]:
        if at in self._shown or is_hidden(call, self.hidden):
            return []
        self._shown[at] = len(self._shown)
        return [{"index": self._shown[at], **call}]


def _merge(whole: Json, delta: Json) -> None:
    for key, value in delta.items():
        known = whole.get(key)
        if isinstance(value, dict):
            whole[key] = dict(known) if isinstance(known, dict) else {}
            _merge(whole[key], value)
        elif isinstance(value, list):
            whole[key] = _merged_entries(known if isinstance(known, list) else [], value)
        elif key in _JOINED and isinstance(value, str) and isinstance(known, str):
            whole[key] = known if key == "name" and value == known else known + value
        elif value or known is None:
            whole[key] = value


def _merged_entries(known: list[Any], entries: list[Any]) -> list[Any]:
    """An entry continues the last one if it has the same `index` and `type`, as in `reasoning_details`."""
    for entry in entries:
        last = known[-1] if known else None
        is_indexed = isinstance(entry, dict) and isinstance(last, dict) and "index" in entry
        if is_indexed and last and all(last.get(key) == entry.get(key) for key in ("index", "type")):
            _merge(last, entry)
        else:
            known.append(dict(entry) if isinstance(entry, dict) else entry)
    return known


def _choice(response: Json) -> Json:
    return next(iter(objects(response.get("choices"))), {})


def _without_calls(choice: Json) -> object:
    return "stop" if choice.get("finish_reason") == "tool_calls" else choice.get("finish_reason")
