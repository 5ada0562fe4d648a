"""The mapper for OpenTelemetry's GenAI conventions: a model call's messages become its conversation's transcript."""

from collections.abc import Iterator
from typing import Any

from forebay.ingest.convert import to_events
from forebay.ingest.otlp import TelemetryRecord, read_signals
from forebay.schemas import exact_json
from forebay.schemas.codec import load_json
from forebay.schemas.errors import InvalidRecord
from forebay.schemas.events import Put
from forebay.schemas.fields import from_micros, micros
from forebay.streams.mappers import SourceRecord

_INSTRUCTIONS, _INPUT, _OUTPUT = "gen_ai.system_instructions", "gen_ai.input.messages", "gen_ai.output.messages"
# An agent's span repeats a part of what the spans of its model calls hold, and would overwrite their turns.
_MODEL_CALLS = (None, "chat", "generate_content", "text_completion")
# A server's call need have no id, and its result has no name. Those that share an id are paired in order.
_NO_ID = "server_tool"
_SCOPE_PREFIX = "forebay.scope."


class GenAIMapper:
    def map(self, record: SourceRecord) -> Iterator[Put | InvalidRecord]:
        """Yield the puts for a record's batch of spans. A bad span does not stop the others."""
        for signal in sorted(read_signals(record.value or b""), key=lambda signal: signal.end):
            attributes = signal.attributes
            if attributes.get(_INPUT) and attributes.get("gen_ai.operation.name") in _MODEL_CALLS:
                try:
                    yield from _puts(signal, record)
                except InvalidRecord as error:
                    yield InvalidRecord(f"trace {signal.trace_id}: {error.message}")


def _puts(signal: TelemetryRecord, record: SourceRecord) -> list[Put]:
    attributes = signal.attributes
    if not (space := attributes.get("forebay.space") or record.space):
        raise InvalidRecord("no space: set the attribute `forebay.space`, or name one as in TOPIC=otel-genai:SPACE")
    if not (task := attributes.get("gen_ai.conversation.id") or attributes.get("session.id") or signal.trace_id):
        raise InvalidRecord("no task: it has no `gen_ai.conversation.id`, `session.id` or trace id")
    scope = {key.removeprefix(_SCOPE_PREFIX): v for key, v in attributes.items() if key.startswith(_SCOPE_PREFIX)}
    if user := attributes.get("user.id") or attributes.get("enduser.id"):
        scope.setdefault("user", user)
    instructions = [{"role": "system", "parts": _objects(attributes.get(_INSTRUCTIONS), _INSTRUCTIONS)}]
    # Several output messages are alternative answers, of which a conversation goes on with one.
    said = [*instructions, *_objects(attributes[_INPUT], _INPUT), *_objects(attributes.get(_OUTPUT), _OUTPUT)[:1]]
    transcript = [turn for message in said for turn in _chat_messages(message)]
    producer = attributes.get("gen_ai.agent.name") or attributes.get("service.name")
    puts = to_events(transcript, space, str(task), scope=scope, producer=producer, format="openai-chat")
    # Dated by the call and not by its arrival, so that an erasure holds against a span that comes late.
    end = signal.end or micros(record.time)
    return [put.model_copy(update={"time": from_micros(end - len(puts) + n)}) for n, put in enumerate(puts, 1)]


def _objects(value: Any, name: str) -> list[dict[str, Any]]:
    """Read a list of objects, which a span holds as a JSON string and a log record as structured values."""
    try:
        found = load_json(value.encode()) if isinstance(value, str) and value else value or []
    except InvalidRecord:
        raise InvalidRecord(f"`{name}`: not JSON; an attribute length limit may have cut it short") from None
    if not (isinstance(found, list) and all(isinstance(each, dict) for each in found)):
        raise InvalidRecord(f"`{name}`: expected a list of objects")
    return found


def _chat_messages(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The message in OpenAI's chat format, where each tool result is a message of its own."""
    if "role" not in message or "parts" not in message:
        raise InvalidRecord("a message needs a `role` and `parts`")
    texts: list[str] = []
    calls: list[dict[str, Any]] = []
    # The provider runs a server's tool in the middle of its answer, so the result splits that answer in two.
    server_calls: list[dict[str, Any]] = []
    for part in _objects(message["parts"], "parts"):
        match part.get("type"):
            case "text" | "refusal" | "compaction" if part.get("content"):
                texts.append(_text(part["content"]))
            case "tool_call":
                calls.append(_call(part.get("id") or part.get("name"), part.get("name"), part.get("arguments")))
            case "server_tool_call":
                server_calls.append(_call(part.get("id") or _NO_ID, part.get("name"), part.get("server_tool_call")))
            case "tool_call_response":
                yield _result(part.get("id") or part.get("name"), part.get("response", part.get("result", "")))
            case "server_tool_call_response":
                if server_calls:
                    yield {"role": "assistant", "content": "\n".join(texts) or None, "tool_calls": server_calls}
                    texts, server_calls = [], []
                yield _result(part.get("id") or _NO_ID, part.get("server_tool_call_response", ""))
            case "blob" | "file" | "uri":
                texts.append(f"[attached {part.get('modality') or 'file'} not shown]")
    if calls := server_calls + calls:
        yield {"role": "assistant", "content": "\n".join(texts) or None, "tool_calls": calls}
    elif texts:
        yield {"role": message["role"], "content": "\n".join(texts)}


def _call(id: object, name: object, arguments: object) -> dict[str, Any]:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": _text(arguments or {})}}


def _result(id: object, response: object) -> dict[str, Any]:
    return {"role": "tool", "tool_call_id": id, "content": _text(response)}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else exact_json.dumps(value).decode()
