"""Reads the spans and log records of an OTLP export request, in JSON or protobuf, as plain values."""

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

from forebay.schemas.codec import load_json
from forebay.schemas.errors import InvalidRecord

# Protobuf begins with a line feed and a length, which may be the code of `{`. Only JSON goes on with a quoted name.
_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*("[\w.$@-]+"\s*:|\}\s*$)')


@dataclass(frozen=True)
class TelemetryRecord:
    """A span or a log record. Its attributes include those of its resource. Times are microseconds, or 0."""

    trace_id: str
    attributes: dict[str, Any]
    start: int
    end: int


def read_signals(raw: bytes) -> Iterator[TelemetryRecord]:
    # Protobuf does not say which message it holds. Read as the other one, it fails or has no attributes.
    traces, logs = _parsed(TracesData, raw), _parsed(LogsData, raw)
    if is_json := bool(_JSON_START.match(raw)):
        data, traces, logs = load_json(raw), TracesData(), LogsData()
        if not data.keys() & {"resourceSpans", "resourceLogs", "resource_spans", "resource_logs"}:
            raise InvalidRecord("not OTLP: it has neither `resourceSpans` nor `resourceLogs`")
        try:
            for message in (traces, logs):
                ParseDict(data, message, ignore_unknown_fields=True)
        except ParseError:
            raise InvalidRecord("not OTLP: a field has the wrong type") from None
    elif raw and not (traces.resource_spans or logs.resource_logs):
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
