"""Writes OpenAI's Responses. The bundle's `messages` are the request's `input`."""

from collections.abc import Sequence

from forebay.core.messages.parts import RESPONSES, Call, Json, Media, Part, Result, Role, Sealed, Text, present
from forebay.core.messages.writer import EMPTY, IMAGE_TYPES, PDF, Writer, with_error


class ResponsesWriter(Writer):
    format = RESPONSES
    text_block = "input_text"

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

    def result(self, result: Result, call: Call) -> Json:
        if result.raw and call.raw and call.format == RESPONSES:
            return {**result.raw, "call_id": call.id}
        kind = "custom_tool_call" if call.raw and call.raw.get("type") == "custom_tool_call" else "function_call"
        return {"type": f"{kind}_output", "call_id": call.id, "output": self.content(with_error(result), "tool")}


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
