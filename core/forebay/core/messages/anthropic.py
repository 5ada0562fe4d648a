"""Writes Anthropic's Messages."""

from collections.abc import Sequence

from forebay.core.messages.parts import (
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
    parse_object,
    present,
)
from forebay.core.messages.writer import EMPTY, IMAGE_TYPES, PDF, Writer, valid_name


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
