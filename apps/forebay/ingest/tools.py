"""Tool definitions and MCP tool results as candidates."""

from collections.abc import Iterator
from typing import Any

from forebay.core.formats import (
    COMMON,
    MCP,
    Json,
    Tool,
    Unreadable,
    as_text,
    media_in,
    read_message,
    read_tool,
    to_json,
    without_cache_marks,
    without_credentials,
)
from forebay.core.row import digest
from forebay.ingest.drafts import ContentOwner, PutDraft
from forebay.ingest.media import media_tokens
from forebay.ingest.oversize import within_record_limit
from forebay.schemas.errors import InvalidRecord

_RESULT_KEYS = ("isError", "is_error", "structuredContent", "structured_content")


def tool_drafts(
    tools: list[Any], origin: ContentOwner, format: str | None = None, is_light: bool = False
) -> list[PutDraft]:
    """Make one draft for each entry, even for a tool that is listed twice. Credentials are left out."""
    seen: dict[str, tuple[int, str]] = {}
    drafts = []
    for number, value in enumerate(tools, 1):
        tool = _read(value, number)
        name = tool.name
        first, text = seen.setdefault(name, (number, tool.text))
        if text != tool.text:
            if not (tool.raw or is_light):
                raise InvalidRecord(f"tool {number}: it has the name of tool {first}, and another definition")
            name, text = f"{name}.{number}", tool.text
        value = without_credentials(value)
        own = digest(to_json(without_cache_marks(value)).encode())[:16]
        is_of_unknown_type = tool.format in (COMMON, MCP) and isinstance(value.get("type"), str)
        written_in = format if format and (is_of_unknown_type or (tool.raw and is_light)) else tool.format
        # A definition that no provider takes as it is has nothing that the candidate's text lacks.
        kept = {} if written_in == MCP and not tool.strict else without_cache_marks(value) if is_light else value
        fields: Json = {"id": f"{name[:400]}:{origin.key}", "source": "tool", "kind": "capability", "text": text}
        drafts.append(PutDraft(f"tool {number}", {**fields, "native": origin.native(written_in, kept, digest=own)}))
    return drafts


def _read(value: object, number: int) -> Tool:
    try:
        if not isinstance(value, dict):
            raise Unreadable("expected an object")
        return read_tool(value)
    except Unreadable as error:
        raise InvalidRecord(f"tool {number}: {error}") from None


def result_drafts(result: Json, origin: ContentOwner) -> Iterator[PutDraft]:
    """Make the drafts of an MCP result. It has no place in a transcript, so its id comes from its content."""
    result = {key: result[key] for key in _RESULT_KEYS if result.get(key)} | {"content": result["content"]}
    if not isinstance(result["content"], list):
        raise InvalidRecord("`content`: expected a list")
    message = read_message(result)
    parts = message.parts
    id = f"{origin.thread}:result-{digest(to_json(result['content']).encode() + as_text(parts).encode())[:12]}"
    text = as_text(parts)
    fields: Json = {"id": id, "source": "tool", "kind": "observation", "authority": "live", "text": text}
    fields["producer"] = origin.producer or origin.name
    if media := list(media_in(parts)):
        fields["native"] = origin.native(MCP, result, media_tokens=media_tokens(media))
    return (PutDraft("the result", each) for each in within_record_limit(fields, message))
