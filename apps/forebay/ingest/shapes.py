"""Tells what some data or a file holds: a transcript, a tool list, a tool's result or a document."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

from forebay.core.formats import FORMATS, INSTRUCTION_KEYS, is_item, looks_like_tool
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
