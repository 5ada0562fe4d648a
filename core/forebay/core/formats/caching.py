"""What changes from one request to the next and is no part of what a message says: cache marks, and agents' stamps.

The marks of both providers are handled here, because routers take Anthropic's in OpenAI's formats.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from forebay.core.formats.message import ANTHROPIC_MARK, CACHE_MARKS, OPENAI_MARK, TEXT_BLOCKS, Json, member, objects

_MARKABLE = {
    ANTHROPIC_MARK: (*TEXT_BLOCKS, "image", "image_url", "document", "tool_use", "tool_result", "compaction"),
    OPENAI_MARK: ("text", "input_text", "image_url", "input_image", "input_audio", "file", "input_file"),
}
MOST_ANTHROPIC_MARKS = 4
LIFETIMES = {"5m": 300, "30m": 1800, "1h": 3600, "12h": 43_200, "24h": 86_400}
_LATEST_MESSAGES = 4
# Claude Code starts its system prompt with this line, which holds a hash of the request. Anthropic takes it out.
_STAMP = re.compile(r"x-anthropic-billing-header:[^\n]*\n*")
_BLOCK_LISTS = ("content", "output")


def canonical(value: Json) -> Json:
    """The message in a form that is equal whenever it says the same. A lone text block is its text."""
    bare = without_stamp(without_cache_marks(value))
    for key in _BLOCK_LISTS:
        match bare.get(key):
            case [{"type": "text" | "input_text", "text": text, **others}] if not others:
                bare[key] = text
    return bare


def without_stamp(value: Json) -> Json:
    """An instruction without the stamp that an agent puts at its start. With none, it is the same object."""
    if value.get("role") in ("system", "developer"):
        match value.get("content"):
            case str(text) if stamp := _STAMP.match(text):
                return {**value, "content": text[stamp.end() :]}
            case [{"text": str(text)} as first, *rest] if stamp := _STAMP.match(text):
                left = text[stamp.end() :]
                return {**value, "content": [{**first, "text": left}, *rest] if left else rest}
    return value


def without_cache_marks(value: Json) -> Json:
    """A copy of a message, block or tool without the marks on it and on its blocks."""
    bare = {key: inner for key, inner in value.items() if key not in CACHE_MARKS}
    for key in _BLOCK_LISTS:
        if isinstance(blocks := bare.get(key), list):
            bare[key] = [without_cache_marks(block) if isinstance(block, dict) else block for block in blocks]
    return bare


def marked(holders: Iterable[Any], key: str = ANTHROPIC_MARK) -> Iterator[Json]:
    """The messages, tools and blocks among these that carry a mark, in the order of the prompt."""
    for holder in holders:
        if isinstance(holder, dict):
            if isinstance(blocks := holder.get("content") or holder.get("output"), list):
                yield from marked(blocks, key)
            if holder.get(key):
                yield holder


def marked_seconds(body: Json, key: str) -> int | None:
    """The lifetime that the request's last mark asks for. Only the latest messages are read."""
    messages = body.get(key)
    holders = [*objects(body.get("system")), *(messages[-_LATEST_MESSAGES:] if isinstance(messages, list) else ())]
    automatic = {ANTHROPIC_MARK: body.get(ANTHROPIC_MARK)}
    for mark, default in ((ANTHROPIC_MARK, "5m"), (OPENAI_MARK, None)):
        if found := list(marked([*holders, automatic], mark)):
            return LIFETIMES.get(str(member(found[-1], mark).get("ttl", default)))
    return None


def with_mark(message: Json, key: str, mark: Json, text_block: str) -> Json | None:
    """The message with this mark on its last block, or None if that block cannot take one."""
    field = "output" if "output" in message else "content"
    blocks = message.get(field)
    # The text of an answer has a block type of its own in the Responses API, which takes no mark.
    if isinstance(blocks, str) and blocks.strip() and (text_block == "text" or message.get("role") != "assistant"):
        blocks = [{"type": text_block, "text": blocks}]
    match blocks:
        case [*earlier, {"type": kind} as last] if kind in _MARKABLE[key]:
            return {**message, field: [*earlier, {**last, key: mark}]}
    return None


def copy_cache_mark(source: Json, target: Json) -> Json:
    """The target message, with the source's last mark on its last block."""
    for key in CACHE_MARKS:
        if holders := list(marked([source], key)):
            is_input = str(holders[-1].get("type")).startswith("input_") and holders[-1]["type"] != "input_audio"
            return with_mark(target, key, holders[-1][key], "input_text" if is_input else "text") or target
    return target


def with_lost_tool_mark(tools: list[Any], left_out: list[Any]) -> list[Any]:
    """A caller marks its last tool to cache them all. If that tool is left out, the last loaded one takes over."""
    marks = [mark for tool in left_out if isinstance(tool, Mapping) and (mark := tool.get(ANTHROPIC_MARK))]
    loaded = [at for at, tool in enumerate(tools) if isinstance(tool, Mapping) and not tool.get("defer_loading")]
    if not (marks and loaded):
        return tools
    return [{**tool, ANTHROPIC_MARK: marks[-1]} if at == loaded[-1] else tool for at, tool in enumerate(tools)]


def limit_cache_marks(tools: list[Json], system: list[Json], messages: list[Json]) -> bool:
    """Remove, in place, the oldest messages' marks past Anthropic's limit. Tells whether the request has any mark."""
    leading, later = list(marked([*tools, *system])), list(marked(messages))
    for holder in [*later[:-1], *leading][: max(len(leading) + len(later) - MOST_ANTHROPIC_MARKS, 0)]:
        del holder[ANTHROPIC_MARK]
    return bool(leading or later)


def add_breakpoints(tools: list[Json], system: list[Json], messages: list[Json]) -> None:
    """Mark, in place, the last tool, instruction and block that can take a mark. A deferred tool cannot."""
    blocks = (block for message in messages for block in objects(message.get("content")))
    loaded = [tool for tool in tools if not tool.get("defer_loading")]
    for holders in (loaded, system, [block for block in blocks if block.get("type") in _MARKABLE[ANTHROPIC_MARK]]):
        if holders:
            holders[-1][ANTHROPIC_MARK] = {"type": "ephemeral"}


def with_boundary_mark(body: Json, field: str, at: int, text_block: str) -> Json:
    """The request with a mark on message `at`, or on the nearest before it that takes one.

    It gets one only if the caller marks a later message, so a server that knows no marks is never sent one. The new
    mark copies that later one, since Anthropic refuses a short lifetime before a longer one.
    """
    messages = list(body[field])
    for key in CACHE_MARKS:
        mark: Any = next((holder[key] for holder in marked(messages[at + 1 :], key)), body.get(key))
        if key == OPENAI_MARK and not mark and member(body, "prompt_cache_options").get("mode") == "implicit":
            mark = {"mode": "explicit"}
        for place in range(at, -1, -1) if mark else ():
            if any(marked([messages[place]], key)):
                return body
            if changed := isinstance(messages[place], dict) and with_mark(messages[place], key, mark, text_block):
                messages[place] = changed
                request = {**body, field: messages}
                return _within_the_limit(request, field, place) if key == ANTHROPIC_MARK else request
    return body


def _within_the_limit(body: Json, field: str, kept: int) -> Json:
    """Give up the marks that are worth least: those of older messages, and then the earliest of all.

    A read looks back from the newest mark, and what an early mark caches is also cached by the next one.
    """
    lists = {name: list(given) for name in ("tools", "system", field) if isinstance(given := body.get(name), list)}
    places = [(name, at) for name, entries in lists.items() for at, each in enumerate(entries) for _ in marked([each])]
    is_automatic = bool(body.get(ANTHROPIC_MARK))  # It takes one of the places, and marks the last message.
    others = [place for place in (places if is_automatic else places[:-1]) if place != (field, kept)]
    over = max(len(places) + is_automatic - MOST_ANTHROPIC_MARKS, 0)
    for name, at in sorted(others, key=lambda place: place[0] != field)[:over]:
        lists[name][at] = without_cache_marks(lists[name][at])
    return {**body, **lists} if over else body
