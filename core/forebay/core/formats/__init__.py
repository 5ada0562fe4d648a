"""All that Forebay knows of the providers. `chat`, `responses` and `anthropic` hold one each, and the rest is shared.

This is the package's public face. Code outside it imports from here only.
"""

from collections.abc import Mapping

from forebay.core.formats.anthropic import Anthropic
from forebay.core.formats.base import EMPTY, Format, Headers, StreamTranslator, UniqueNames, added, calls_of
from forebay.core.formats.caching import (
    add_breakpoints,
    canonical,
    copy_cache_mark,
    limit_cache_marks,
    marked,
    with_lost_tool_mark,
    without_cache_marks,
    without_stamp,
)
from forebay.core.formats.chat import Chat, chat_call
from forebay.core.formats.editing import (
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
from forebay.core.formats.governing import governing, typed_words
from forebay.core.formats.message import (
    ANTHROPIC,
    CHAT,
    COMMON,
    MCP,
    RESPONSES,
    THINKING_BLOCKS,
    Call,
    Json,
    Media,
    Message,
    Pairing,
    Part,
    Result,
    Role,
    Sealed,
    Text,
    Unreadable,
    as_text,
    calls_in,
    is_paused,
    is_same_response,
    media_in,
    member,
    not_shown,
    objects,
    parse_object,
    results_in,
    strings_in,
    to_json,
)
from forebay.core.formats.meter import Meter
from forebay.core.formats.overflow import Overflow, overflow_in
from forebay.core.formats.reading import (
    as_parameter,
    attachments,
    format_shown_by,
    is_item,
    is_sendable,
    may_be_users,
    native_value,
    read_message,
    read_native,
    read_turn,
    split_results,
    without_text,
)
from forebay.core.formats.responses import Responses
from forebay.core.formats.rules import Rules, Violation
from forebay.core.formats.tools import (
    TOOL_CHOICE,
    Tool,
    forces_a_call,
    looks_like_tool,
    may_be_hosted,
    names_chosen,
    needs_repair,
    object_schema,
    read_tool,
    shown_beside_tools,
    without_credentials,
    without_tool_credentials,
    without_tools,
)

FORMATS: dict[str, Format] = {format.name: format for format in (Chat(), Responses(), Anthropic())}
INSTRUCTION_KEYS = tuple(format.instructions_key for format in reversed(FORMATS.values()) if format.instructions_key)


def format_at(path: str) -> Format | None:
    """The format of the API that answers at this path, if it is one that calls a model."""
    return next((format for format in FORMATS.values() if format.route.search(path)), None)


def format_of(body: Mapping[str, object]) -> Format:
    """The format that a request's own members show. One that only has `messages` may be Anthropic's all the same."""
    return next((format for format in FORMATS.values() if format.telltale_key in body), FORMATS[CHAT])


__all__ = [
    "ANTHROPIC", "CHAT", "COMMON", "EMPTY", "FORMATS", "INSTRUCTION_KEYS", "MCP", "RESPONSES", "THINKING_BLOCKS",
    "TOOL_CHOICE", "Call", "Format", "Headers", "Json", "Media", "Message", "Meter", "Overflow", "Pairing", "Part",
    "Result", "Role", "Rules", "Sealed", "StreamTranslator", "Text", "Tool", "UniqueNames", "Unreadable", "Violation",
    "add_breakpoints", "added", "as_parameter", "as_text", "attachments", "calls_in", "calls_of", "can_add_text",
    "can_replace_text", "canonical", "chat_call", "copy_cache_mark", "detach_media", "forces_a_call", "format_at",
    "format_of", "format_shown_by", "governing", "is_item", "is_paused", "is_same_response", "is_sendable",
    "limit_cache_marks", "looks_like_tool", "map_texts", "marked", "may_be_hosted", "may_be_users", "media_in",
    "member", "names_chosen", "native_value", "needs_repair", "not_shown", "object_schema", "objects", "overflow_in",
    "parse_object", "read_message", "read_native", "read_tool", "read_turn", "reattach_media", "results_in",
    "shown_beside_tools", "split_results", "strings_in", "to_json", "typed_words", "with_call_names",
    "with_lost_tool_mark", "with_short_strings", "with_text", "with_text_added", "without_cache_marks",
    "without_credentials", "without_stamp", "without_text", "without_thinking", "without_tool_credentials",
    "without_tools",
]  # fmt: skip
