"""The blocks of a message's content, in every provider's spelling."""

import re
from typing import Any, Literal

from forebay.core.formats.message import (
    ANTHROPIC,
    CHAT,
    CIPHERS,
    MCP,
    RESPONSES,
    UNSEEN,
    Call,
    Json,
    Media,
    Part,
    Result,
    Sealed,
    Text,
    as_text,
    member,
    string,
    to_json,
)

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)?[^,]{0,200};base64,")
_SIGNED = {"thinking": ("thinking", "signature"), "redacted_thinking": ("data",)}
_RUN_BY_ANTHROPIC = re.compile(r"(server|mcp)_tool_use|\w+_tool_result|compaction")
_NOT_WORDS = (*CIPHERS, *UNSEEN)
_Kind = Literal["image", "file", "audio"]


def read_content(content: object) -> list[Part]:
    if content is None:
        return []
    if isinstance(content, list):
        is_blocks = all(isinstance(block, str) or (isinstance(block, dict) and "type" in block) for block in content)
        return list(map(read_block, content)) if is_blocks else [Text(to_json(content))]
    return [Text(content if isinstance(content, str) else to_json(content))]


def read_output(content: object) -> tuple[Text | Media, ...]:
    """A tool's output, in which nothing is a call or signed."""
    return tuple(part if isinstance(part, Text | Media) else Text(as_text([part])) for part in read_content(content))


def read_block(block: Json | str) -> Part:
    """A block of an unknown type reads as its JSON. Only another provider is ever sent that reading."""
    if isinstance(block, str):
        return Text(block)
    kind = string(block, "type")
    if kind in ("text", "input_text", "output_text", "refusal") and isinstance(block.get("text", ""), str):
        return Text(string(block, "text", "refusal"))
    if kind == "tool_use":
        return Call(call_id(block, "id"), string(block, "name"), arguments(block.get("input")), ANTHROPIC)
    if kind == "tool_result":
        return Result(call_id(block, "tool_use_id"), read_output(block.get("content")), block.get("is_error") is True)
    if kind in _SIGNED:
        stand_in = f"[reasoning] {string(block, 'thinking')}".strip()
        is_whole = all(isinstance(block.get(key), str) for key in _SIGNED[kind]) and block[_SIGNED[kind][-1]]
        signed = {key: block.get(key) for key in ("type", *_SIGNED[kind])}
        return Sealed(ANTHROPIC if is_whole else "", signed, True, stand_in)
    if _RUN_BY_ANTHROPIC.fullmatch(kind):
        raw = {key: value for key, value in block.items() if key != "cache_control"}
        return Sealed(ANTHROPIC, raw, False, in_words(raw))
    return attachment(block) or Text(in_words(block), block=kind)


def call_id(holder: Json, *keys: str) -> str:
    return string(holder, *keys) or next((str(holder[key]) for key in keys if type(holder.get(key)) is int), "")


def arguments(value: object) -> str:
    return "{}" if value is None else value if isinstance(value, str) else to_json(value)


def in_words(block: Json) -> str:
    def legible(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: legible(inner) for key, inner in value.items() if key not in _NOT_WORDS and inner is not None}
        return list(map(legible, value)) if isinstance(value, list) else value

    return to_json(legible(block))


def attachment(block: Json) -> Text | Media | None:
    """The image or file that a block is, if it is one. A document that is given as text reads as that text."""
    kind = string(block, "type")
    if kind == "image_url":
        image = member(block, "image_url")
        return _located("image", CHAT, string(image, "url") or string(block, "image_url"), image)
    if kind in ("input_image", "computer_screenshot"):
        return _located("image", RESPONSES, string(block, "image_url"), block)
    if kind == "input_file" or (kind == "file" and "file" in block):
        file, format = (member(block, "file"), CHAT) if kind == "file" else (block, RESPONSES)
        data = string(file, "file_data")
        data = data if not data or data.startswith("data:") else f"data:application/pdf;base64,{data}"
        return _located("file", format, data or string(file, "file_url"), file)
    if kind == "input_audio":
        audio = member(block, "input_audio")
        return Media("audio", CHAT, f"audio/{string(audio, 'format')}", string(audio, "data"))
    if kind in ("image", "document") and (source := member(block, "source")):
        return _anthropic_source("image" if kind == "image" else "file", source, string(block, "title"))
    if kind in ("image", "audio", "video", "file"):
        what: _Kind = "image" if kind == "image" else "audio" if kind == "audio" else "file"
        media_type, data = string(block, "mimeType", "mime_type"), string(block, "data", "base64")
        return Media(what, MCP, media_type, data, string(block, "url"))
    if kind == "resource" and (resource := member(block, "resource")):
        uri, media_type = string(resource, "uri"), string(resource, "mimeType", "mime_type")
        if blob := string(resource, "blob"):
            return Media("image" if media_type.startswith("image/") else "file", MCP, media_type, blob, name=uri)
        return Text(f"{uri}\n{string(resource, 'text')}")
    if kind == "image_generation_call" and (data := string(block, "result")):
        return Media("image", RESPONSES, "image/png", data, name="generated")
    # A kind of media that is newer than this release still must not be read, or counted, as prose.
    urls = (string(inner, "url") if isinstance(inner, dict) else inner for inner in block.values())
    inline = next((url for url in urls if isinstance(url, str) and _DATA_URL.match(url)), None)
    return _located("file", "", inline, block) if inline and kind.startswith(("input_", "video")) else None


def _located(kind: _Kind, format: str, url: str, holder: Json) -> Media:
    name, detail = string(holder, "filename"), string(holder, "detail")
    if inline := _DATA_URL.match(url):
        return Media(kind, format, inline[1] or "", url[inline.end() :], name=name, detail=detail)
    return Media(kind, format, url=url, file_id=string(holder, "file_id"), name=name, detail=detail)


def _anthropic_source(kind: _Kind, source: Json, title: str) -> Text | Media:
    if source.get("type") in ("text", "content"):
        text = string(source, "data") or as_text(read_output(source.get("content")))
        return Text(f"{title}\n{text}" if title else text)
    media_type, data = string(source, "media_type"), string(source, "data")
    return Media(kind, ANTHROPIC, media_type, data, string(source, "url"), string(source, "file_id"), title)
