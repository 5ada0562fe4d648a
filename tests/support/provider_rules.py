"""Checks a bundle against the SDKs' own types, and against the rules of the APIs that types cannot state."""

import re
from collections.abc import Iterator
from functools import cache

from pydantic import TypeAdapter

FORMATS = ("openai-chat", "openai-responses", "anthropic")
NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
THINKING = ("thinking", "redacted_thinking")


@cache
def _adapters(format):
    if format == "anthropic":
        from anthropic.types import MessageParam, TextBlockParam, ToolUnionParam

        types = MessageParam, ToolUnionParam, TextBlockParam
    elif format == "openai-chat":
        from openai.types.chat import ChatCompletionMessageParam, ChatCompletionToolUnionParam

        types = ChatCompletionMessageParam, ChatCompletionToolUnionParam
    else:
        from openai.types.responses import ResponseInputItemParam, ToolParam

        types = ResponseInputItemParam, ToolParam
    return [TypeAdapter(list[kind]) for kind in types]


def _consumed(value):
    """Pydantic checks an iterable only as it is read."""
    if isinstance(value, dict):
        return {key: _consumed(inner) for key, inner in value.items()}
    return [_consumed(inner) for inner in value] if isinstance(value, list | Iterator) else value


def check_request(bundle, types=True, alternates=True):
    assert bundle.status == "ok", bundle.error
    assert bundle.tokens + bundle.margin <= bundle.budget
    assert not bundle.exact
    assert bundle.text == ""
    assert sum(bundle.shares.values()) == bundle.tokens
    assert len({item.id for item in bundle.items}) == len(bundle.items)
    check_body(bundle.format, bundle.messages, bundle.tools, bundle.system, types, alternates)


def check_body(format, messages, tools, system=None, types=True, alternates=True):
    """What every request that Forebay writes itself must meet."""
    for adapter, given in zip(_adapters(format) if types else (), (messages, tools, system), strict=False):
        _consumed(adapter.validate_python(given))
    names = [tool.get("function", tool)["name"] for tool in tools if "name" in tool.get("function", tool)]
    assert len(set(names)) == len(names)
    assert all(map(NAME.fullmatch, names))
    if format == "anthropic":
        ids = _anthropic(messages, tools, system, alternates)
    else:
        assert system is None
        ids = _chat(messages) if format == "openai-chat" else _responses(messages)
    assert len(set(ids)) == len(ids) or format == "openai-chat"  # Recorded Chat runs repeat ids.
    assert all(map(NAME.fullmatch, ids)) if format == "anthropic" else all(0 < len(id) <= 64 for id in ids)


def _chat(messages):
    ids, awaited = [], []
    for message in messages:
        assert NAME.fullmatch(message.get("name", "-"))
        if message["role"] == "tool":
            assert message["tool_call_id"] == awaited.pop(0)
            continue
        assert not awaited
        assert message.get("tool_calls") != []
        awaited = [call["id"] for call in message.get("tool_calls", ())]
        assert awaited or str(message["content"] or "").strip()
        assert all(NAME.fullmatch(call[call["type"]]["name"]) for call in message.get("tool_calls", ()))
        ids += awaited
    assert not awaited
    assert all(len(id) <= 40 for id in ids)
    return ids


def _responses(items):
    ids, awaited, is_answering = [], [], False
    for item, following in zip(items, [*items[1:], {"role": "nobody"}], strict=False):
        kind = item.get("type", "message")
        if kind.endswith("_call_output"):
            assert (item["call_id"], kind) == awaited.pop(0)
            is_answering = bool(awaited)
            continue
        assert not is_answering
        assert not awaited or item.get("role", "assistant") == "assistant"
        if "call_id" in item:
            assert NAME.fullmatch(item.get("name", "-"))
            ids.append(item["call_id"])
            awaited.append((item["call_id"], f"{kind}_output"))
        if kind == "reasoning":
            assert following.get("role", "assistant") == "assistant"
            assert not following.get("type", "").endswith("_output")
        if kind == "message":
            assert str(item["content"] or "").strip()
    assert not awaited
    item_ids = [item["id"] for item in items if "id" in item]
    assert len(set(item_ids)) == len(item_ids)
    return ids


def _anthropic(messages, tools, system, alternates):
    ids, awaited = [], []
    everything = [*system, *tools]
    for number, message in enumerate(messages):
        content = message["content"]
        content = [{"type": "text", "text": content}] if isinstance(content, str) else content
        assert message["role"] == ("user", "assistant")[number % 2] or (number and not alternates)
        assert content
        assert content[-1]["type"] not in THINKING
        assert [block.get("tool_use_id") for block in content[: len(awaited)]] == awaited
        assert all(block["type"] != "tool_result" for block in content[len(awaited) :])
        awaited = [block["id"] for block in content if block["type"] == "tool_use"]
        assert not awaited or message["role"] == "assistant"
        assert all(NAME.fullmatch(block["name"]) for block in content if block["type"] == "tool_use")
        ids += awaited
        everything += content
        everything += [
            inner for block in content if isinstance(block.get("content"), list) for inner in block["content"]
        ]
    assert not awaited
    assert all(block["text"].strip() for block in everything if block.get("type") == "text")
    marked = [block for block in everything if "cache_control" in block]
    assert len(marked) <= 4
    assert all(block.get("type") not in THINKING for block in marked)
    assert all(tool["input_schema"]["type"] == "object" for tool in tools if "input_schema" in tool)
    if messages and messages[-1]["role"] == "assistant":
        assert (text := content[-1].get("text", "")) == text.rstrip()
    return ids


def said(bundle, *roles):
    """The texts that speak in these roles. A tool's result speaks as `tool`, wherever its provider keeps it."""
    found = [("system", block["text"]) for block in bundle.system or ()]
    for message in bundle.messages:
        role = message.get("role") or ("tool" if "output" in message else "assistant")
        found += _texts("system" if role == "developer" else role, message.get("content", message.get("output")))
    return [text for role, text in _with_data_apart(found) if role in roles]


def _with_data_apart(found):
    """A block of data speaks as `data`, in whatever message it stands. An image may split it into several texts."""
    is_open = False
    for role, text in found:
        own, opening, data = ("", "-", text) if is_open else text.partition("<forebay-context>")
        if own or not opening:
            yield role, own.removesuffix("\n\n") if opening else own
        if opening:
            is_open = not data.endswith("</forebay-context>")
            yield "data", data.removesuffix("</forebay-context>").removesuffix("\n")


def _texts(role, content):
    if isinstance(content, str):
        yield role, content
    for block in content if isinstance(content, list) else ():
        if block["type"] == "tool_result":
            yield from _texts("tool", block.get("content"))
        elif "text" in block:
            yield role, block["text"]
