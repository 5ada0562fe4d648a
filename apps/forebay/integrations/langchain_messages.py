"""LangChain's messages in Chat's shape, and a step's messages as LangChain's again. Content blocks pass as they are."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages

from forebay.client import Step
from forebay.core.formats import Json, parse_object, to_json

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}


def as_turn(message: BaseMessage) -> Json:
    content: Any = message.content
    if isinstance(content, list):
        content = [{"type": "text", "text": block} if isinstance(block, str) else block for block in content]
    turn = {"role": getattr(message, "role", None) or _ROLES.get(message.type, message.type), "content": content}
    if isinstance(message, ToolMessage):
        return {**turn, "role": "tool", "tool_call_id": message.tool_call_id, "status": message.status}
    if isinstance(message, AIMessage):
        # Chat models send the malformed calls too, and the API wants an answer to each.
        calls = [(call["id"], call["name"], to_json(call["args"])) for call in message.tool_calls]
        calls += [(call["id"], call["name"] or "", call["args"] or "") for call in message.invalid_tool_calls]
        listed = [{"id": id or "", "type": "function", "function": {"name": n, "arguments": a}} for id, n, a in calls]
        turn |= {"tool_calls": listed} if listed else {}
        turn |= {key: value for key, value in message.additional_kwargs.items() if key == "reasoning_content"}
    return {**turn, "name": message.name} if message.name else turn


def messages_of(step: Step, given: Sequence[BaseMessage]) -> list[BaseMessage]:
    pairs = enumerate(zip(step.request["messages"], step.sources, strict=True))
    return [
        convert_to_messages([turn])[0]
        if source is None
        else _altered(given[source], turn)
        if at in step.altered
        else given[source]
        for at, (turn, source) in pairs
    ]


def _altered(message: BaseMessage, turn: Json) -> BaseMessage:
    """A copy keeps all else that the message has, such as its status, its artifact and its provider's metadata."""
    changes: Json = {"content": turn["content"] or ""}
    if isinstance(message, AIMessage) and turn.get("tool_calls"):
        arguments = iter(call["function"]["arguments"] for call in turn["tool_calls"])
        changes["tool_calls"] = [{**call, "args": parse_object(next(arguments)) or {}} for call in message.tool_calls]
        changes["invalid_tool_calls"] = [{**call, "args": next(arguments)} for call in message.invalid_tool_calls]
    if isinstance(message, AIMessage):
        own = {key: turn.get(key, value) for key, value in message.additional_kwargs.items() if key != "tool_calls"}
        changes["additional_kwargs"] = own
    return message.model_copy(update=changes)
