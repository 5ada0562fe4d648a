"""Writes OpenAI's Chat Completions."""

from collections.abc import Sequence

from forebay.core.messages.parts import CHAT, Call, Json, Media, Part, Result, Role, Text, calls_in, present
from forebay.core.messages.writer import EMPTY, IMAGE_TYPES, PDF, Writer, valid_name, with_error

_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mp3": "mp3", "audio/mpeg": "mp3"}


class ChatWriter(Writer):
    format = CHAT
    longest_call_id = 40
    most_tools = 128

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

    def result(self, result: Result, call: Call) -> Json:
        return {"role": "tool", "tool_call_id": call.id, "content": self.content(with_error(result), "tool")}


def _named(speaker: str) -> Json:
    return present(name=speaker and valid_name(speaker))


def _call(call: Call) -> Json:
    if call.raw and call.format == CHAT:
        return {"id": call.id, "type": "custom", "custom": {**call.raw, "name": call.name}}
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments or "{}"}}
