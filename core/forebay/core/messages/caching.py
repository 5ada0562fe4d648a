"""Anthropic's `cache_control` marks. They move from request to request, so they are no part of what a message says."""

from typing import Any

from forebay.core.messages.parts import Json, objects

_KEY = "cache_control"
_MOST_MARKS = 4
_MARKABLE = ("text", "image", "document", "tool_use", "tool_result")


def without_cache_marks(value: Json) -> Json:
    """A message, block or tool without the marks on it and on its blocks."""
    bare = {key: inner for key, inner in value.items() if key != _KEY}
    if isinstance(content := bare.get("content"), list):
        bare["content"] = [without_cache_marks(block) if isinstance(block, dict) else block for block in content]
    return bare


def copy_cache_mark(source: Json, target: Json) -> Json:
    """The target message, with the source's last mark on its last block."""
    marked, content = _marked([source]), target.get("content")
    if not marked or not objects(content) or not isinstance(content, list) or content[-1].get("type") not in _MARKABLE:
        return target
    return {**target, "content": [*content[:-1], {**content[-1], _KEY: marked[-1][_KEY]}]}


def limit_cache_marks(tools: list[Json], system: list[Json], messages: list[Json]) -> bool:
    """Remove, in place, the oldest messages' marks past the limit. Tells whether the request has any mark."""
    leading, later = _marked([*tools, *system]), _marked(messages)
    for holder in [*later[:-1], *leading][: max(len(leading) + len(later) - _MOST_MARKS, 0)]:
        del holder[_KEY]
    return bool(leading or later)


def add_breakpoints(tools: list[Json], system: list[Json], messages: list[Json]) -> None:
    """Mark, in place, the last tool, instruction and block that can take a mark. A deferred tool cannot."""
    blocks = (block for message in messages for block in objects(message.get("content")))
    loaded = [tool for tool in tools if not tool.get("defer_loading")]
    for holders in (loaded, system, [block for block in blocks if block.get("type") in _MARKABLE]):
        if holders:
            holders[-1][_KEY] = {"type": "ephemeral"}


def _marked(holders: Any) -> list[Json]:
    return [
        found
        for holder in objects(holders)
        for found in [*_marked(holder.get("content")), *([holder] if holder.get(_KEY) else [])]
    ]
