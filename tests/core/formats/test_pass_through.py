"""A transcript that fits, sent back to its own provider with nothing recalled, equals its input.

The messages and tools are drawn from the installed SDKs' own types, so a new type is tested as soon as it is installed.
"""

import collections.abc
import types
import typing
from itertools import count
from random import Random

import pytest
import typing_extensions
from anthropic.types import MessageParam, ToolUnionParam
from anthropic.types.beta import BetaMessageParam, BetaToolUnionParam
from openai.types.chat import ChatCompletionMessageParam, ChatCompletionToolUnionParam
from openai.types.responses import ResponseInputItemParam, ToolParam

from forebay.client import connect
from forebay.core.formats import calls_in, read_message, results_in, without_cache_marks, without_credentials

TYPES = {
    "openai-chat": (ChatCompletionMessageParam, ChatCompletionToolUnionParam),
    "openai-responses": (ResponseInputItemParam, ToolParam),
    "anthropic": (MessageParam | BetaMessageParam, ToolUnionParam | BetaToolUnionParam),
}
_serial = count()


def branches(kind):
    is_union = typing.get_origin(kind) in (typing.Union, types.UnionType)
    return [leaf for branch in typing.get_args(kind) for leaf in branches(branch)] if is_union else [kind]


def draw(kind, rng, depth=0):
    """A value of the type. Objects get a member that no SDK knows, now and then."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return draw(arguments[0], rng, depth)
    if len(options := branches(kind)) > 1:  # The SDKs' response objects are drawn as their parameter types.
        return draw(rng.choice([o for o in options if not hasattr(o, "model_fields")] or [None]), rng, depth)
    if origin is typing.Literal:
        return rng.choice(arguments)
    if typing_extensions.is_typeddict(kind):
        hints = typing.get_type_hints(kind, include_extras=True)
        chosen = {n: h for n, h in hints.items() if "Required[" in str(h)[:40] or (depth < 4 and rng.random() < 0.5)}
        unknown = {"novel_member": {"a": [1, None]}} if rng.random() < 0.2 else {}
        return {name: draw(hint, rng, depth + 1) for name, hint in chosen.items()} | unknown
    if origin in (dict, collections.abc.Mapping):
        return {"key": draw(arguments[1], rng, depth + 1)}
    if origin is not None:
        drawn = [draw(arguments[0], rng, depth + 1) for _ in range(rng.randint(1, 3) if depth < 6 else 0)]
        return [entry for entry in drawn if entry is not None]
    scalars = {bool: True, int: 3, float: 0.5, None: None, type(None): None}
    return scalars.get(kind, f"word{next(_serial)}")


def answered(message, format):
    """The message, followed by a result for each of its calls."""
    ids = [call.id for call in calls_in(read_message(message).parts)]
    if format == "anthropic":
        results = [{"type": "tool_result", "tool_use_id": id, "content": "ok"} for id in ids]
        return [message, *([{"role": "user", "content": results}] if results else [])]
    if format == "openai-responses":
        return [message, *({"type": f"{message['type']}_output", "call_id": id, "output": "ok"} for id in ids)]
    return [message, *({"role": "tool", "tool_call_id": id, "content": "ok"} for id in ids)]


def is_well_placed(message, format):
    """A provider refuses a result without its call, and a call from anyone but the assistant."""
    read = read_message(message)
    return not results_in(read.parts) and (read.role == "assistant" or not calls_in(read.parts))


@pytest.fixture(scope="module")
def local():
    with connect(encoder="none") as client:
        yield client


def cases(format):
    """Each kind of message and tool at least once, among others drawn by chance."""
    rng, (messages, tools) = Random(format), map(branches, TYPES[format])
    for number in range(max(len(messages), len(tools), 40)):
        kinds = [messages[number % len(messages)], *rng.choices(messages, k=4)]
        own = [tools[number % len(tools)], rng.choice(tools)]
        yield f"{format}{number}", [draw(kind, rng) for kind in kinds], [draw(kind, rng) for kind in own]


@pytest.mark.parametrize("format", TYPES)
def test_a_step_gives_back_whatever_it_was_given(local, format):
    for space, messages, tools in cases(format):
        body = {"model": "m", "input" if format == "openai-responses" else "messages": messages, "tools": tools}
        step = local.step(space, "step", body, 1_000_000, format=format)
        assert step.request == body and not step.is_changed
        assert len(step.bundle.items) >= len(messages) and step.bundle.tokens > 5 * len(messages)


@pytest.mark.parametrize("format", TYPES)
def test_a_bundle_has_a_valid_transcript_as_it_was_published(local, format):
    for space, drawn, tools in cases(format):
        turns = [turn for message in drawn if is_well_placed(message, format) for turn in answered(message, format)]
        messages = [{"role": "user", "content": "Hello."}, *map(without_cache_marks, turns)]
        tools = [without_cache_marks(tool) for tool in tools[:1]]
        local.publish_messages(space, "t", {"messages": messages, "tools": tools}, format=format)
        bundle = local.admit(space, "", 1_000_000, scope={"task": "t"}, format=format)
        expected = [{**m, **without_credentials({"tools": m["tools"]})} if "tools" in m else m for m in messages]
        assert bundle.messages == expected
        assert bundle.tools == list(map(without_credentials, tools))
