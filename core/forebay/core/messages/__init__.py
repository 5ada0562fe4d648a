"""The providers' formats: the neutral types, how each format is read and written, and how calls meet their results.

This is the package's public face. Code outside it imports from here only.
"""

from forebay.core.messages.anthropic import AnthropicWriter
from forebay.core.messages.caching import add_breakpoints, copy_cache_mark, limit_cache_marks, without_cache_marks
from forebay.core.messages.credentials import without_credentials, without_tool_credentials
from forebay.core.messages.editing import (
    can_add_text,
    can_replace_text,
    detach_media,
    map_texts,
    reattach_media,
    with_call_names,
    with_short_strings,
    with_text,
    with_text_added,
    without_thinking,
)
from forebay.core.messages.meter import Meter
from forebay.core.messages.openai_chat import ChatWriter
from forebay.core.messages.openai_responses import ResponsesWriter
from forebay.core.messages.pairing import Pairing, is_paused, is_same_response
from forebay.core.messages.parts import (
    ANTHROPIC,
    CHAT,
    COMMON,
    MCP,
    RESPONSES,
    Call,
    Json,
    Media,
    Message,
    Part,
    Result,
    Role,
    Sealed,
    Text,
    Unreadable,
    as_text,
    calls_in,
    media_in,
    member,
    not_shown,
    objects,
    parse_object,
    results_in,
    to_json,
)
from forebay.core.messages.reading import attachments, is_item, native_value, read_message, read_native, without_text
from forebay.core.messages.shapes import as_parameter, format_shown_by, is_sendable, split_results
from forebay.core.messages.tools import Tool, needs_repair, object_schema, read_tool, within_strict_limits
from forebay.core.messages.writer import EMPTY, UniqueNames, Writer

WRITERS: dict[str, Writer] = {writer.format: writer for writer in (ChatWriter(), ResponsesWriter(), AnthropicWriter())}

__all__ = [
    "ANTHROPIC", "CHAT", "COMMON", "EMPTY", "MCP", "RESPONSES", "WRITERS", "Call", "Json", "Media", "Message", "Meter",
    "Pairing", "Part", "Result", "Role", "Sealed", "Text", "Tool", "UniqueNames", "Unreadable", "Writer",
    "add_breakpoints", "as_parameter", "as_text", "attachments", "calls_in", "can_add_text", "can_replace_text",
    "copy_cache_mark", "detach_media", "format_shown_by", "is_item", "is_paused", "is_same_response", "is_sendable",
    "limit_cache_marks", "map_texts", "media_in", "member", "native_value", "needs_repair", "not_shown",
    "object_schema", "objects", "parse_object", "read_message", "read_native", "read_tool", "reattach_media",
    "results_in", "split_results", "to_json", "with_call_names", "with_short_strings", "with_text", "with_text_added",
    "within_strict_limits", "without_cache_marks", "without_credentials", "without_text", "without_thinking",
    "without_tool_credentials",
]  # fmt: skip
