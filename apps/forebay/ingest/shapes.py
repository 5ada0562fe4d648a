"""Tells what some data or a file holds: a transcript, a tool list, a tool's result or a document.

In an exported run it also joins the tool results to their calls, which each agent framework links in its own way.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

from forebay.core.formats import FORMATS, INSTRUCTION_KEYS, Json, is_item, looks_like_tool, member
from forebay.ingest.files import read_lines, text_in, values_in
from forebay.ingest.plain import plain
from forebay.schemas.codec import RECORD_TYPES
from forebay.schemas.errors import InvalidRecord

_DOCUMENT_FORMATS = ("text", "markdown")
_ALL_FORMATS = (*FORMATS, "mcp", "tools", *_DOCUMENT_FORMATS)
_TURNS_KEYS = (*dict.fromkeys(format.key for format in FORMATS.values()), "history")
_JSON_START = re.compile(r'\s*(\[\s*)*(\{\s*["}]|\[\s*\]\s*$)')
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_MARKDOWN_SUFFIXES = (".md", ".markdown")
_UNKNOWN = (
    "unknown format: expected a list of messages or tools, an object with `messages`, `input` or `tools`, "
    "an MCP tool result, or text"
)

_RESULT_ROLES = ("tool", "tool_result", "tool_response", "observation", "ipython", "function")
_ID_KEYS = ("tool_call_id", "tool_call_ids", "toolCallId", "call_id", "callId", "tool_use_id")
_CONTENT_KEYS = ("content", "output", "result", "observation")


@dataclass
class Content:
    instructions: list[Any] = field(default_factory=list)
    messages: list[Any] = field(default_factory=list)
    tools: list[Any] = field(default_factory=list)
    result: dict[str, Any] | None = None
    document: str | None = None


class JoinedLines(list[Any]):
    """The messages or tools that a file had one on each line. Together they make one transcript or tool list."""


def read_runs(path: str, format: str | None, opened: Iterator[str] | None = None) -> Iterator[tuple[int, Any]]:
    """Yield each thing to convert, or an InvalidRecord, with its line number. A string is a document."""
    rest = opened or read_lines(path)
    head = list(islice(rest, 10))
    lines = chain(head, rest)
    suffix = Path(path.lower().removesuffix(".gz")).suffix
    is_json = suffix in _JSON_SUFFIXES or (suffix not in _MARKDOWN_SUFFIXES and _JSON_START.match("".join(head)))
    if format in _DOCUMENT_FORMATS or (format is None and not is_json):
        yield 1, text_in(lines)
        return
    loose: list[tuple[int, Any]] = []
    for line, value in values_in(lines, unpack_arrays=False):
        if is_message(value) or is_tool(value):
            loose.append((line, value))
        elif isinstance(value, list) and value and all(map(is_run, value)):
            yield from ((line, run) for run in value)
        else:
            yield line, InvalidRecord("expected a list or an object") if isinstance(value, str) else value
    if loose:
        yield loose[0][0], JoinedLines(value for _, value in loose)


def take_apart(data: Any, format: str | None) -> Content:
    format = None if format is None else checked_format(format)
    data = _plain_but_for_turns(data)
    if isinstance(data, str) != (format in _DOCUMENT_FORMATS) and format is not None:
        wanted = "text" if format in _DOCUMENT_FORMATS else "a list or an object, not text"
        raise InvalidRecord(f"`format`: {format} takes {wanted}")
    if isinstance(data, str):
        return Content(document=data)
    if isinstance(data, dict) and "jsonrpc" in data:
        if "result" not in data:
            raise InvalidRecord("this JSON-RPC message has no `result`")
        data = data["result"]
    if isinstance(data, list):
        return _of_list(data, format)
    if isinstance(data, dict):
        return _of_object(data, format)
    raise InvalidRecord(_UNKNOWN)


def checked_format(format: str) -> str:
    if (known := str(format).strip().lower()) not in _ALL_FORMATS:
        raise InvalidRecord(f"`format`: must be one of {', '.join(_ALL_FORMATS)}")
    return known


def is_message(value: object) -> bool:
    return isinstance(value, dict) and ("role" in value or is_item(value))


def is_tool(value: object) -> bool:
    if not isinstance(value, dict) or is_message(value) or _is_record(value):
        return False
    return not is_run(value) and looks_like_tool(value)


def is_run(value: object) -> bool:
    """Whether it is a whole transcript."""
    if isinstance(value, list):
        return any(map(is_message, value))
    return isinstance(value, dict) and not is_message(value) and any(key in value for key in _TURNS_KEYS)


def _is_record(value: object) -> bool:
    return isinstance(value, dict) and "space" in value and str(value.get("type")).lower() in RECORD_TYPES


def _of_list(values: list[Any], format: str | None) -> Content:
    if any(map(_is_record, values)):
        raise InvalidRecord("these are wire-format records already; use `forebay publish` or `publish_many`")
    has_messages = any(map(is_message, values))
    if format in ("tools", "mcp") or (not has_messages and any(map(is_tool, values))):
        return Content(tools=plain(values))
    if has_messages or format or not values:
        return Content(messages=values)
    raise InvalidRecord(_UNKNOWN)


def _of_object(data: dict[str, Any], format: str | None) -> Content:
    if is_message(data) or is_tool(data) or _is_record(data):
        return _of_list([data], format)
    keys = [key for key in _TURNS_KEYS if data.get(key) is not None]
    if len(keys) > 1 and format in FORMATS:
        keys = [own if (own := FORMATS[format].key) in keys else keys[0]]
    if len(keys) > 1:
        raise InvalidRecord(f"ambiguous: it has both `{keys[0]}` and `{keys[1]}`; name the `format`, or remove one")
    instructions = [data[key] for key in INSTRUCTION_KEYS if data.get(key)]
    if not keys and not instructions and "tools" not in data:
        if isinstance(data.get("content"), list) or "structuredContent" in data:
            return Content(result={**data, "content": data.get("content") or []})
        if not data.keys() & {*INSTRUCTION_KEYS, *_TURNS_KEYS}:
            raise InvalidRecord(_UNKNOWN)
    turns = data | {each.key: each.messages_in(data) for each in FORMATS.values()}
    messages = _listed(turns, keys[0]) if keys else []
    return Content(instructions, messages, _listed(data, "tools") + _listed(data, "functions"))


def _listed(data: dict[str, Any], key: str) -> list[Any]:
    if not isinstance(values := data.get(key) or [], list):
        raise InvalidRecord(f"`{key}`: expected a list")
    return values


def _plain_but_for_turns(data: Any) -> Any:
    """Convert to plain JSON, except for a transcript's turns, which are converted only when read."""
    if isinstance(data, list) and data and is_message(first := plain(data[0])):
        return [first, *data[1:]]
    if isinstance(data, dict) and all(isinstance(key, str) for key in data):
        return {key: _plain_but_for_turns(value) if key in _TURNS_KEYS else plain(value) for key, value in data.items()}
    return plain(data)


def with_joined_results(messages: list[Any]) -> list[Any]:
    """Give each result the `tool_call_id` and `content` of OpenAI's format. Raises InvalidRecord if that is a guess."""
    if not any(map(_is_loose_result, messages)):
        return messages
    joined: list[Any] = []
    awaited: list[Json] = []
    for number, message in enumerate(plain(messages), 1):
        if awaited and _is_loose_result(message):
            joined += _results(message, awaited, number)
            continue
        joined.append(message)
        if isinstance(message, dict) and isinstance(calls := message.get("tool_calls"), list) and calls:
            awaited = [call for call in calls if isinstance(call, dict)]
        elif isinstance(message, dict):
            is_result = message.get("role") == "tool"
            awaited = [call for call in awaited if is_result and call.get("id") != message.get("tool_call_id")]
    return joined


def _is_loose_result(message: object) -> bool:
    if not isinstance(message, dict) or "role" not in message:
        return False
    if message["role"] in ("tool", "function") and message.get("tool_call_id") and "content" in message:
        return False
    return message["role"] in _RESULT_ROLES or (message["role"] == "user" and any(map(message.get, _ID_KEYS)))


def _results(message: Json, awaited: list[Json], number: int) -> Iterator[Json]:
    """Yield a result for each call that the message answers, and take those calls out of `awaited`."""
    named = next((message[key] for key in _ID_KEYS if message.get(key) not in (None, "", [])), None)
    ids = named if isinstance(named, list) else [_sole_call(message, awaited, number) if named is None else named]
    content = next((message[key] for key in _CONTENT_KEYS if message.get(key) is not None), "")
    if len(ids) > 1 and not (isinstance(content, list) and len(content) == len(ids)):
        raise InvalidRecord(f"message {number}: it answers {len(ids)} calls at once; give each call its own result")
    rest = {key: value for key, value in message.items() if key not in (*_ID_KEYS, *_CONTENT_KEYS, "name")}
    for id, own in zip(ids, content if len(ids) > 1 else [content], strict=True):
        if call := next((call for call in awaited if call.get("id", "") == id), None):
            awaited.remove(call)
        own = [own] if len(ids) > 1 and isinstance(own, dict) else own
        yield rest | {"role": "tool", "tool_call_id": id, "content": own}


def _sole_call(message: Json, awaited: list[Json], number: int) -> Any:
    """The id of the call that a result with no call id answers. Calls that have no ids are answered in order."""
    name = message.get("name") or message.get("tool_name")
    by_name = [call for call in awaited if name and name == (member(call, "function") or call).get("name")]
    calls = [call for call in awaited if "id" in message and call.get("id") == message["id"]] or by_name or awaited
    if len(calls) > 1 and calls[0].get("id"):
        raise InvalidRecord(f"message {number}: it has no `tool_call_id`, and {len(calls)} calls await a result")
    return calls[0].get("id", "")
