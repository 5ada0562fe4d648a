"""Parses a Chat message, a Responses item, an Anthropic message or an MCP result, telling them apart by shape."""

from dataclasses import replace

from forebay.core.messages.blocks import arguments, attachment, call_id, in_words, read_content, read_output
from forebay.core.messages.parts import (
    ANTHROPIC,
    CHAT,
    MCP,
    RESPONSES,
    TEXT_BLOCKS,
    Call,
    Json,
    Media,
    Message,
    Part,
    Result,
    Role,
    Sealed,
    Text,
    Unreadable,
    as_text,
    media_in,
    member,
    objects,
    string,
    to_json,
)
from forebay.schemas.candidate import Candidate

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "developer",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
    "model": "assistant",
    "tool": "tool",
    "function": "tool",
}
_NOT_ARGUMENTS = ("type", "id", "call_id", "status", "name")
_OTHER_ITEMS = ("reasoning", "compaction", "compaction_trigger", "item_reference", "configuration_update")


def without_text(value: Json, text: str) -> Json:
    """The message as it is stored. A string that the candidate's `text` holds already is not stored twice."""
    key = "output" if "output" in value else "content"
    return {**value, key: True} if value.get(key) == text else value


def native_value(candidate: Candidate) -> Json:
    """The candidate's own message, with its text back in place."""
    assert candidate.native
    value, key = candidate.native.value, "output" if "output" in candidate.native.value else "content"
    if candidate.native.digest is not None:
        return {**value, key: candidate.text} if value.get(key) is True else value
    if is_item(value):
        return {"output": candidate.text, **value} if string(value, "type").endswith("_call_output") else value
    has_calls = value.get("tool_calls") or value.get("function_call")
    return value if has_calls or "content" in value or "role" not in value else {**value, "content": candidate.text}


def read_native(candidate: Candidate) -> Message | None:
    """The candidate's own message, if it has a readable one."""
    native = candidate.native
    # Only a transcript's own word makes an object of an unknown type one of its items.
    if native is None or (
        native.digest is None and native.value.keys().isdisjoint(("role", "content")) and not is_item(native.value)
    ):
        return None
    try:
        return read_message(native_value(candidate))
    except Unreadable:
        return None


def attachments(candidate: Candidate) -> list[Media]:
    native = candidate.native
    if native is None or native.value.keys().isdisjoint(("content", "output", "audio", "result")):
        return []
    return list(media_in(message.parts)) if (message := read_native(candidate)) else []


def is_item(value: Json) -> bool:
    """Whether its shape shows it to be a Responses item other than a message."""
    kind = string(value, "type")
    if "role" in value:
        return kind not in ("", "message") and "content" not in value and "tool_calls" not in value
    is_known = kind in _OTHER_ITEMS or kind.endswith(("_call", "_output")) or kind.startswith("mcp_")
    return (is_known and kind != "mcp_toolset") or bool(
        kind not in ("", "message") and ("call_id" in value or "id" in value)
    )


def read_message(value: Json) -> Message:
    """Parse a message, or raise Unreadable. An item of an unknown type can be sent only to its own provider."""
    is_unknown_item = (
        "role" not in value
        and "content" not in value
        and (string(value, "type") or not value.keys().isdisjoint(("id", "call_id")))
    )
    is_one = is_item(value) or (is_unknown_item and value.get("type") not in TEXT_BLOCKS)
    message = _item(string(value, "type"), value) if is_one else _message(value)
    opens, follows = _links(value, message)
    return replace(message, opens=opens, follows=follows) if opens or follows else message


def _links(value: Json, message: Message) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The ties between messages other than those of a call and its result, such as a program's to its calls."""
    opens, follows = [], []
    for raw in (part.raw for part in message.parts if isinstance(part, Sealed) and not part.is_reasoning):
        is_reply = string(raw, "type").endswith(("_output", "_result", "_response"))
        follows += [string(raw, "tool_use_id", "approval_request_id") or (string(raw, "call_id") if is_reply else "")]
        opens += [] if is_reply else [string(raw, "call_id", "id")]
    for holder in (value, *objects(value.get("content"))):
        follows.append(string(member(holder, "caller"), "caller_id", "tool_id"))
    return tuple(filter(None, opens)), tuple(id for id in follows if id and id not in opens)


def _message(value: Json) -> Message:
    content = value.get("content")
    if not (said_by := string(value, "role").strip()):
        if "role" in value or not isinstance(value.get("content"), list):
            raise Unreadable("it has no `role`, and no `type` of a Responses item")
        return Message("tool", _mcp_output(value), format=MCP)
    # In a multi-agent log, the role is the speaker's name.
    role = _ROLES.get(said_by.lower(), "assistant")
    speaker = string(value, "name") or ("" if said_by.lower() in _ROLES else said_by)
    if role == "tool":
        result = Result(call_id(value, "tool_call_id", "name"), read_output(content), value.get("status") == "error")
        return Message(role, (result,), speaker)
    calls = _chat_calls(value)
    parts = read_content(content)
    if refusal := string(value, "refusal"):
        parts.append(Text(refusal))
    if audio := member(value, "audio"):
        parts += [Text(string(audio, "transcript")), Media("audio", CHAT, file_id=string(audio, "id"))]
    if value.get("type") == "message" and "stop_reason" not in value and "usage" not in value:
        item_id, phase = string(value, "id"), string(value, "phase")
        if role == "assistant" and all(isinstance(part, Text) for part in parts):
            return Message(role, (Text(as_text(parts), item_id, phase),), speaker, RESPONSES)
    # Some frameworks repeat each `tool_use` block under `tool_calls`.
    in_content = {part.id for part in parts if isinstance(part, Call)}
    parts += [call for call in calls if call.id not in in_content]
    return Message(role, tuple(parts), speaker, next(filter(None, map(_format_of, parts)), CHAT))


def _format_of(part: Part) -> str:
    return "" if isinstance(part, Text) else ANTHROPIC if isinstance(part, Result) else part.format


def _chat_calls(message: Json) -> list[Call]:
    if legacy := member(message, "function_call"):
        return [Call(string(legacy, "name"), string(legacy, "name"), arguments(legacy.get("arguments")))]
    listed = message.get("tool_calls") or []
    if not isinstance(listed, list) or not all(isinstance(call, dict) for call in listed):
        raise Unreadable("`tool_calls` is not a list of objects")
    return list(map(_chat_call, listed))


def _chat_call(call: Json) -> Call:
    if custom := member(call, "custom"):
        raw = {"name": string(custom, "name"), "input": string(custom, "input")}
        return Call(call_id(call, "id"), raw["name"], to_json({"input": raw["input"]}), raw=raw)
    function = member(call, "function") or call
    given = function.get("arguments", function.get("args"))
    return Call(call_id(call, "id"), string(function, "name"), arguments(given))


def _item(kind: str, item: Json) -> Message:
    id, item_id = call_id(item, "call_id"), string(item, "id")
    part: Part
    if kind.endswith("_call_output"):
        output = item.get("output")
        is_block = isinstance(output, dict) and output.get("type") == "computer_screenshot"
        parts = read_output([output] if is_block else output)
        result = Result(id or item_id, parts, raw=None if kind == "function_call_output" else item)
        return Message("tool", (result,), format=RESPONSES)
    if kind == "function_call":
        given = arguments(item.get("arguments"))
        part = Call(id, string(item, "name"), given, RESPONSES, item_id, string(item, "namespace"))
    elif id and kind.endswith("_call") and kind != "tool_search_call":
        given = in_words({key: value for key, value in item.items() if key not in _NOT_ARGUMENTS})
        part = Call(id, string(item, "name") or kind.removesuffix("_call"), given, RESPONSES, item_id, raw=item)
    elif kind == "reasoning":
        part = _reasoning(item)
    elif kind == "image_generation_call":
        stand_in = as_text([Media("image", RESPONSES, name="generated")])
        image = attachment(item)
        generated = (image,) if isinstance(image, Media) else ()
        return Message(
            "assistant", (Sealed(RESPONSES, item, False, "" if image else stand_in), *generated), "", RESPONSES
        )
    else:
        part = Sealed(RESPONSES, item, False, in_words(item))
    return Message("assistant", (part,), format=RESPONSES)


def _reasoning(item: Json) -> Sealed:
    summary = item.get("summary")
    texts = [string(entry, "text") for entry in summary if isinstance(entry, dict)] if isinstance(summary, list) else []
    is_whole = bool(string(item, "id")) and summary == [{"type": "summary_text", "text": text} for text in texts]
    return Sealed(RESPONSES if is_whole else "", item, True, " ".join(["[reasoning]", *texts]))


def _mcp_output(result: Json) -> tuple[Text | Media, ...]:
    parts = read_output(result["content"])
    structured = result.get("structuredContent", result.get("structured_content"))
    if structured is not None and not any(isinstance(part, Text) and part.text for part in parts):
        parts += (Text(to_json(structured)),)
    return (Text("[error]"), *parts) if result.get("isError") or result.get("is_error") else parts
