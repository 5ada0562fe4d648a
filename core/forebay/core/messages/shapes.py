"""What a message's shape tells: whose format it is in, and whether that provider can take it as it is."""

from itertools import groupby

from forebay.core.messages.parts import (
    ANTHROPIC,
    CHAT,
    COMMON,
    RESPONSES,
    TEXT_BLOCKS,
    Json,
    Message,
    member,
    objects,
    string,
)

_ROLES = {
    CHAT: ("system", "developer", "user", "assistant", "tool", "function"),
    RESPONSES: ("system", "developer", "user", "assistant"),
    ANTHROPIC: ("system", "user", "assistant"),
}
_CHAT_KEYS = {"tool_calls", "function_call", "tool_call_id", "name", "refusal", "audio", "reasoning_content"}
_CHAT_KEYS |= {"reasoning_details", "extra_content"}
_BLOCK_FORMATS = {
    **dict.fromkeys(("image_url", "input_audio", "file"), CHAT),
    **dict.fromkeys(("input_text", "output_text", "input_image", "input_file"), RESPONSES),
    **dict.fromkeys(("tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document"), ANTHROPIC),
    **dict.fromkeys(("server_tool_use", "mcp_tool_use", "search_result", "container_upload", "compaction"), ANTHROPIC),
}


def as_parameter(value: Json) -> Json:
    """Anthropic's whole response, as the message that may be sent back. Anything else is returned as it is."""
    is_response = "role" in value and ("stop_reason" in value or "usage" in value)
    return {"role": value["role"], "content": value.get("content")} if is_response else value


def format_shown_by(value: Json) -> str:
    """The format that the message can only be in, or else COMMON."""
    if "role" not in value or "type" in value or "phase" in value:
        return RESPONSES
    if value["role"] in ("tool", "function") or not _CHAT_KEYS.isdisjoint(value):
        return CHAT
    for block in objects(value.get("content")):
        kind = string(block, "type")
        if kind.endswith("_tool_result") or "citations" in block:
            return ANTHROPIC
        if kind in _BLOCK_FORMATS:
            return _BLOCK_FORMATS[kind]
    return COMMON


def is_sendable(value: Json, message: Message, written_in: str, format: str) -> bool:
    """Whether the message can go to this format's provider unchanged. Unknown members are allowed."""
    if written_in not in (format, COMMON):
        return False
    if format == RESPONSES and ("role" not in value or "content" not in value):
        return bool(message.parts)
    content, blocks = value.get("content"), objects(value.get("content"))
    if value.get("role") not in _ROLES[format]:
        return False
    if not (isinstance(content, str) or (isinstance(content, list) and len(blocks) == len(content))):
        may_be_empty = _has_sendable_calls(value) if format == CHAT else value["role"] == "system"
        return content is None and may_be_empty
    if not all(string(b, "type") and (b["type"] not in TEXT_BLOCKS or isinstance(b.get("text"), str)) for b in blocks):
        return False
    if written_in == COMMON and format == RESPONSES and any(block["type"] == "text" for block in blocks):
        return False
    if format == CHAT:
        return _has_sendable_calls(value) and (value["role"] != "tool" or isinstance(value.get("tool_call_id"), str))
    return value.keys().isdisjoint(("tool_calls", "tool_call_id"))


def _has_sendable_calls(message: Json) -> bool:
    calls = message.get("tool_calls") or []
    return len(objects(calls)) == len(calls) and all(
        isinstance(call.get("id"), str)
        and string(call, "type")
        and (call["type"] != "function" or isinstance(member(call, "function").get("arguments"), str))
        for call in calls
    )


def split_results(value: Json) -> list[Json]:
    """Anthropic's results share a user's message. This gives one piece for each, and for each run of other blocks."""
    content = value.get("content")
    if value.get("role") != "user" or not any(block.get("type") == "tool_result" for block in objects(content)):
        return [value]
    assert isinstance(content, list)
    pieces: list[list[object]] = []
    for is_result, run in groupby(
        content, lambda block: isinstance(block, dict) and block.get("type") == "tool_result"
    ):
        blocks = list(run)
        pieces += [[block] for block in blocks] if is_result else [blocks]
    return [{**value, "content": blocks} for blocks in pieces]
