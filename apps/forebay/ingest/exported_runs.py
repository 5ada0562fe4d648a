"""Joins the tool results of an exported run to their calls. Each agent framework links the two in its own way."""

from collections.abc import Iterator
from typing import Any

from forebay.core.formats import Json, member
from forebay.ingest.plain import plain
from forebay.schemas.errors import InvalidRecord

_RESULT_ROLES = ("tool", "tool_result", "tool_response", "observation", "ipython", "function")
_ID_KEYS = ("tool_call_id", "tool_call_ids", "toolCallId", "call_id", "callId", "tool_use_id")
_CONTENT_KEYS = ("content", "output", "result", "observation")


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
