"""Changes to a message in its provider's own JSON. Each returns a copy, and keeps every member that it is not about."""

import re
from collections.abc import Callable, Mapping
from hashlib import blake2b
from typing import Any

from forebay.core.formats.blocks import attachment
from forebay.core.formats.message import (
    CIPHERS,
    TEXT_BLOCKS,
    THINKING_BLOCKS,
    Json,
    Media,
    media_in,
    member,
    not_shown,
    objects,
    parse_object,
    string,
    to_json,
)
from forebay.core.formats.reading import read_message

# A block of an unknown type stays in a shortened message if it is this small. Such a block may load a tool.
_SMALL_BLOCK_CHARS = 300
# Members that are of no use unless they are whole. Gateways have many names for a provider's signature.
_INDIVISIBLE = re.compile(r"(\w+_)?(id|url)|type|name|role|\w*(signature|encrypted)\w*")
# No name, address or signature is this long, whatever its member is called.
_MOST_INDIVISIBLE_CHARS = 200_000
# Anthropic refuses a result that has one of these blocks beside a block of another type.
_UNMIXABLE_BLOCKS = ("tool_reference", "search_result")
# The lists of a hosted tool's findings, of which a shortened item keeps one entry for this many characters.
_FINDINGS, _CHARS_A_FINDING = ("results", "outputs"), 100
_LEAST_DETACHED_CHARS = 256


def can_replace_text(value: Json) -> bool:
    """Whether its content is a string or a list of blocks. A shell's or a computer's output has a fixed shape."""
    content = _content(value)
    return isinstance(content, str) or (isinstance(content, list) and all(string(b, "type") for b in objects(content)))


def can_add_text(value: Json) -> bool:
    return can_replace_text(value) and not any(b.get("type") in _UNMIXABLE_BLOCKS for b in objects(_content(value)))


def with_text(value: Json, text: str, keep_media: bool) -> Json:
    """The result or user's turn with this text in place of its own."""
    content = _content(value)
    if (blocks := objects(content)) and all(block.get("type") == "tool_reference" for block in blocks):
        return value  # It loads tools, and may hold nothing else.
    kept, unsaid = [], []
    for block in blocks:
        if isinstance(media := attachment(block), Media):
            kept += [block] if keep_media else []
            unsaid += [] if keep_media or not_shown(media) in text else [not_shown(media)]
            text = text.replace(not_shown(media), "") if keep_media else text
        elif block.get("type") not in (*TEXT_BLOCKS, "search_result") and len(to_json(block)) <= _SMALL_BLOCK_CHARS:
            kept.append(block)
    text = "\n".join([text, *unsaid])
    return _with_content(value, [_text_block(value, text), *kept] if kept else text)


def with_text_added(value: Json, text: str) -> Json:
    """The result with more text at its end."""
    content = _content(value)
    return _with_content(
        value, [*content, _text_block(value, text)] if isinstance(content, list) else f"{content}\n\n{text}"
    )


def map_texts(value: Json, change: Callable[[str], str]) -> Json:
    """The result or user's turn with each of its texts changed. It is the same object if none did change."""
    content = changed = _content(value)
    if isinstance(content, str):
        changed = change(content)
    elif isinstance(content, list):
        changed = [
            {**b, "text": change(b["text"])} if isinstance(b, dict) and string(b, "text") else b for b in content
        ]
    return value if changed == content else _with_content(value, changed)


def with_short_strings(value: Json, most: int, marker: str) -> Json:
    """The message with the middle of each long string cut out. A call's arguments stay valid JSON."""

    def cut(text: str) -> str:
        return (
            text if len(text) <= most + len(marker) else text[: most * 3 // 4] + marker + text[len(text) - most // 4 :]
        )

    def arguments(given: Json) -> Json:
        short: Json = _map_strings(given, cut)
        # Thousands of small values are as bulky as one long one.
        return short if len(to_json(short)) <= 8 * (most + len(marker)) else {"arguments": cut(to_json(given))}

    def findings(entries: list[Json]) -> list[Json]:
        kept = [walk("", entry) for entry in entries[: max(most // _CHARS_A_FINDING, 1)]]
        words = next((key for key in ("text", "logs") if string(kept[-1], key)), None)
        if words and len(kept) < len(entries) and marker not in kept[-1][words]:
            kept[-1] = {**kept[-1], words: kept[-1][words] + marker}
        return kept

    def walk(key: str, node: Any) -> Any:
        if isinstance(node, str):
            if len(node) <= most or key in CIPHERS:
                return node
            if _INDIVISIBLE.fullmatch(key) and len(node) <= _MOST_INDIVISIBLE_CHARS:
                return node
            given = parse_object(node) if key == "arguments" else None
            return cut(node) if given is None else node if (short := arguments(given)) == given else to_json(short)
        if isinstance(node, list):
            if key in _FINDINGS and node is value.get(key) and node and len(objects(node)) == len(node):
                return findings(node)
            return [walk(key, entry) for entry in node]
        if not isinstance(node, dict) or node.get("type") in (*THINKING_BLOCKS, "reasoning", "compaction"):
            return node
        if key == "reasoning_details" or isinstance(attachment(node), Media):
            return node
        return {k: arguments(v) if k == "input" and isinstance(v, dict) else walk(k, v) for k, v in node.items()}

    return dict(walk("", value))


def without_thinking(value: Json) -> Json:
    """The answer without what Claude binds to the messages before it: signed thinking, and citations.

    A citation names its source by number, so it is wrong once a source has gone. With neither, it is the same object.
    """
    blocks = objects(value.get("content"))
    kept = [
        {key: inner for key, inner in block.items() if key != "citations"} if objects(block.get("citations")) else block
        for block in blocks
        if block.get("type") not in THINKING_BLOCKS or not string(block, "signature", "data")
    ]
    if kept == blocks:
        return value
    return {**value, "content": kept or ("" if value.get("tool_calls") else [{"type": "text", "text": "[empty]"}])}


def with_call_names(value: Json, names: Mapping[str, str]) -> Json:
    """The message with its calls under the names by which their tools are offered."""

    names = {own: name for own, name in names.items() if own}

    def renamed(call: Any) -> Any:
        if isinstance(call, dict) and member(call, "function"):
            return {**call, "function": renamed({**call["function"]})}
        return (
            {**call, "name": names[call["name"]]} if isinstance(call, dict) and string(call, "name") in names else call
        )

    lists = {key: list(map(renamed, value[key])) for key in ("content", "tool_calls") if objects(value.get(key))}
    changed = {**value, **lists} if "role" in value else renamed(value)
    return value if changed == value else changed


def detach_media(value: Json) -> tuple[Json, dict[str, str]]:
    """The message with a short reference in place of each image's or file's bytes, and the strings by reference."""
    payloads = [media.data for media in media_in(read_message(value).parts) if len(media.data) > _LEAST_DETACHED_CHARS]
    detached: dict[str, str] = {}

    def detach(text: str) -> str:
        if (data := next((data for data in payloads if text.endswith(data)), None)) is None:
            return text
        reference = f"{text[: -len(data)]}detached{blake2b(data.encode(), digest_size=12).hexdigest()}"
        detached[reference] = text
        return reference

    return (_map_strings(value, detach) if payloads else value), detached


def reattach_media(value: Json, detached: Mapping[str, str]) -> Json:
    return dict(_map_strings(value, lambda text: detached.get(text, text))) if detached else value


def _map_strings(node: Any, change: Callable[[str], str]) -> Any:
    if isinstance(node, dict):
        return {key: _map_strings(inner, change) for key, inner in node.items()}
    if isinstance(node, list):
        return [_map_strings(inner, change) for inner in node]
    return change(node) if isinstance(node, str) else node


def _last_result_block(value: Json) -> Json | None:
    blocks = objects(value.get("content"))
    return blocks[-1] if blocks and blocks[-1].get("type") == "tool_result" else None


def _content(value: Json) -> Any:
    if block := _last_result_block(value):
        return block.get("content", "")
    return value.get("output") if "output" in value else value.get("content")


def _with_content(value: Json, content: Any) -> Json:
    if block := _last_result_block(value):
        return {**value, "content": [*value["content"][:-1], {**block, "content": content}]}
    if "role" not in value and "output" not in value and isinstance(content, str):  # An MCP result has only blocks.
        content = [_text_block(value, content)]
    return {**value, "output" if "output" in value else "content": content}


def _text_block(value: Json, text: str) -> Json:
    is_responses = "output" in value or any(
        string(b, "type").startswith("input_") for b in objects(value.get("content"))
    )
    is_chat = any(block.get("type") == "input_audio" for block in objects(value.get("content")))
    return {"type": "input_text" if is_responses and not is_chat else "text", "text": text}
