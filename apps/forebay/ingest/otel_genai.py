"""The mapper for OpenTelemetry's GenAI conventions: a model call's messages become its conversation's transcript."""

import re
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from google.protobuf.json_format import ParseDict, ParseError
from google.protobuf.message import DecodeError
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from forebay.core.formats import CHAT, chat_call
from forebay.ingest.convert import to_events
from forebay.schemas import exact_json
from forebay.schemas.codec import load_json
from forebay.schemas.errors import InvalidRecord
from forebay.schemas.events import Put
from forebay.schemas.fields import from_micros, micros
from forebay.streams.mappers import SourceRecord

# Protobuf begins with a line feed and a length, which may be the code of `{`. Only JSON goes on with a quoted name.
_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*("[\w.$@-]+"\s*:|\}\s*$)')
_INSTRUCTIONS, _INPUT, _OUTPUT = "gen_ai.system_instructions", "gen_ai.input.messages", "gen_ai.output.messages"
# An agent's span repeats a part of what the spans of its model calls hold, and would overwrite their turns.
_MODEL_CALLS = (None, "chat", "generate_content", "text_completion")
# A server's call need have no id, and its result has no name. Those that share an id are paired in order.
_NO_ID = "server_tool"
_SCOPE_PREFIX = "forebay.scope."


@dataclass(frozen=True)
class TelemetryRecord:
    """A span or a log record. Its attributes include those of its resource. Times are microseconds, or 0."""

    trace_id: str
    attributes: dict[str, Any]
    start: int
    end: int


def read_signals(raw: bytes) -> Iterator[TelemetryRecord]:
    """Read the spans and log records of an OTLP export request, in JSON or protobuf."""
    if is_json := bool(_JSON_START.match(raw)):
        data, traces, logs = load_json(raw), TracesData(), LogsData()
        if not data.keys() & {"resourceSpans", "resourceLogs", "resource_spans", "resource_logs"}:
            raise InvalidRecord("not OTLP: it has neither `resourceSpans` nor `resourceLogs`")
        try:
            for message in (traces, logs):
                ParseDict(data, message, ignore_unknown_fields=True)
        except ParseError:
            raise InvalidRecord("not OTLP: a field has the wrong type") from None
    else:
        # Protobuf does not say which message it holds. Read as the other one, it fails or has no attributes.
        traces, logs = _parsed(TracesData, raw), _parsed(LogsData, raw)
        if raw and not (traces.resource_spans or logs.resource_logs):
            raise InvalidRecord("not OTLP traces or logs, in protobuf or JSON")

    def signal(resource: Any, item: Any, start: int, end: int) -> TelemetryRecord:
        # OTLP's JSON writes ids in hexadecimal, which protobuf's JSON parser has taken for base64.
        trace_id = b64encode(item.trace_id).decode().lower() if is_json else item.trace_id.hex()
        return TelemetryRecord(trace_id, _pairs([*resource.attributes, *item.attributes]), start // 1000, end // 1000)

    for group in traces.resource_spans:
        for span in (span for scope in group.scope_spans for span in scope.spans):
            yield signal(group.resource, span, span.start_time_unix_nano, span.end_time_unix_nano)
    for log_group in logs.resource_logs:
        for entry in (entry for scope in log_group.scope_logs for entry in scope.log_records):
            time = entry.time_unix_nano or entry.observed_time_unix_nano
            yield signal(log_group.resource, entry, time, time)


def _parsed(kind: Any, raw: bytes) -> Any:
    with suppress(DecodeError):
        return kind.FromString(raw)
    return kind()


def _pairs(pairs: Any) -> dict[str, Any]:
    return {pair.key: _plain(pair.value) for pair in pairs}


def _plain(value: Any) -> Any:
    match kind := value.WhichOneof("value"):
        case "array_value":
            return [_plain(each) for each in value.array_value.values]
        case "kvlist_value":
            return _pairs(value.kvlist_value.values)
        case None | "bytes_value":
            return None
    return getattr(value, kind)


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
    puts = to_events(transcript, space, str(task), scope=scope, producer=producer, format=CHAT)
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
    return chat_call(id, name, _text(arguments or {}))


def _result(id: object, response: object) -> dict[str, Any]:
    return {"role": "tool", "tool_call_id": id, "content": _text(response)}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else exact_json.dumps(value).decode()
