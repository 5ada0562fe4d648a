"""Parses a Chat message, a Responses item, an Anthropic message or an MCP result, telling them apart by shape."""

from dataclasses import replace
from itertools import groupby

from forebay.core.formats.blocks import arguments, attachment, call_id, in_words, read_content, read_output
from forebay.core.formats.message import (
    ANTHROPIC,
    CHAT,
    COMMON,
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
    results_in,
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
_OTHER_WORDS_FOR_CONTENT = ("parts", "text", "message", "value", "body")
_NOT_ARGUMENTS = ("type", "id", "call_id", "status", "name")
_OTHER_ITEMS = ("reasoning", "compaction", "compaction_trigger", "item_reference", "configuration_update")
_ACCEPTED_ROLES = {
    CHAT: ("system", "developer", "user", "assistant", "tool", "function"),
    RESPONSES: ("system", "developer", "user", "assistant"),
    ANTHROPIC: ("system", "user", "assistant"),
}
_CHAT_KEYS = {"tool_calls", "function_call", "tool_call_id", "name", "refusal", "audio", "reasoning_content"}
_CHAT_KEYS |= {"reasoning_details", "extra_content"}
_BLOCK_FORMATS = {
    **dict.fromkeys(("image_url", "input_audio", "file"), CHAT),
    **dict.fromkeys(("input_text", "output_text", "input_image", "input_file"), RESPONSES),
    **dict.fromkeys(("tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document"), ANTHROPIC),
    **dict.fromkeys(("server_tool_use", "mcp_tool_use", "search_result", "container_upload", "compaction"), ANTHROPIC),
}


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


def read_turn(value: Json) -> Message:
    """Parse a transcript's turn. Anthropic's results come as a user's, and get the role `tool`."""
    message = read_message(value)
    if not message.parts and "content" not in value and not value.keys().isdisjoint(_OTHER_WORDS_FOR_CONTENT):
        raise Unreadable("it has no `content`; is this one of OpenAI's or Anthropic's formats?")
    if "role" not in value and message.format != RESPONSES:
        raise Unreadable("expected an object with a `role`, or a Responses item")
    is_result = message.role == "user" and results_in(message.parts)
    return Message("tool", message.parts, "", ANTHROPIC, message.opens, message.follows) if is_result else message


def may_be_users(value: Json) -> bool:
    """False if its shape alone shows that the user says nothing in it, as for most messages of a long loop."""
    blocks = value.get("content") if isinstance(value.get("content"), list) else None
    is_results = blocks and all(isinstance(block, dict) and block.get("type") == "tool_result" for block in blocks)
    return not is_results and value.get("role") not in (None, "assistant", "tool")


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
        # These come from the caller, and are no part of an answer. Codex begins with `additional_tools`.
        if item.get("role") in ("system", "developer") or kind == "configuration_update":
            return Message("system" if item.get("role") == "system" else "developer", (part,), format=RESPONSES)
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


def as_parameter(value: Json) -> Json:
    """Anthropic's whole response, as the message that may be sent back. Anything else is returned as it is."""
    is_response = "role" in value and ("stop_reason" in value or "usage" in value)
    return {"role": value["role"], "content": value.get("content")} if is_response else value


def format_shown_by(value: Json) -> str:
    """The format that the message can only be in, or else COMMON."""
    if "role" not in value or "type" in value or "phase" in value:
        return RESPONSES
    if value["role"] in ("tool", "function") or not _CHAT_KEYS.isdisjoint(value):
        return CHAT
    for block in objects(value.get("content")):
        kind = string(block, "type")
        if kind.endswith("_tool_result") or "citations" in block:
            return ANTHROPIC
        if kind in _BLOCK_FORMATS:
            return _BLOCK_FORMATS[kind]
    return COMMON


def is_sendable(value: Json, message: Message, written_in: str, format: str) -> bool:
    """Whether the message can go to this format's provider unchanged. Unknown members are allowed."""
    if written_in not in (format, COMMON):
        return False
    if format == RESPONSES and ("role" not in value or "content" not in value):
        return bool(message.parts)
    content, blocks = value.get("content"), objects(value.get("content"))
    if value.get("role") not in _ACCEPTED_ROLES[format]:
        return False
    if not (isinstance(content, str) or (isinstance(content, list) and len(blocks) == len(content))):
        may_be_empty = _has_sendable_calls(value) if format == CHAT else value["role"] == "system"
        return content is None and may_be_empty
    if not all(string(b, "type") and (b["type"] not in TEXT_BLOCKS or isinstance(b.get("text"), str)) for b in blocks):
        return False
    if written_in == COMMON and format == RESPONSES and any(block["type"] == "text" for block in blocks):
        return False
    if format == CHAT:
        return _has_sendable_calls(value) and (value["role"] != "tool" or isinstance(value.get("tool_call_id"), str))
    return value.keys().isdisjoint(("tool_calls", "tool_call_id"))


def _has_sendable_calls(message: Json) -> bool:
    calls = message.get("tool_calls") or []
    return len(objects(calls)) == len(calls) and all(
        isinstance(call.get("id"), str)
        and string(call, "type")
        and (call["type"] != "function" or isinstance(member(call, "function").get("arguments"), str))
        for call in calls
    )


def split_results(value: Json) -> list[Json]:
    """Anthropic's results share a user's message. This gives one piece for each, and for each run of other blocks."""
    content = value.get("content")
    if value.get("role") != "user" or not any(block.get("type") == "tool_result" for block in objects(content)):
        return [value]
    assert isinstance(content, list)
    pieces: list[list[object]] = []
    for is_result, run in groupby(
        content, lambda block: isinstance(block, dict) and block.get("type") == "tool_result"
    ):
        blocks = list(run)
        pieces += [[block] for block in blocks] if is_result else [blocks]
    return [{**value, "content": blocks} for blocks in pieces]
