"""The OpenTelemetry mapper, on spans that Pydantic AI's own instrumentation and OpenTelemetry's encoder produce."""

import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from google.protobuf.json_format import MessageToDict, ParseDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings

from forebay.client import connect
from forebay.ingest.otel_genai import GenAIMapper
from forebay.schemas.errors import InvalidRecord
from forebay.streams.intake import unpack
from forebay.streams.mappers import SourceRecord
from forebay.streams.settings import load_settings
from support.provider_rules import check_request, said

ASKED = [{"role": "user", "parts": [{"type": "text", "content": "Hej"}]}]


def mapped(value, space="acme"):
    raw = json.dumps(value).encode() if isinstance(value, dict) else value
    return list(GenAIMapper().map(SourceRecord("otlp", None, raw, datetime.now(UTC), space=space)))


@pytest.fixture(scope="module")
def spans():
    def model(messages, _):
        call = ToolCallPart("find_trains", {"city": "Oslo"}, "c1")
        return ModelResponse([call if len(messages) == 1 else TextPart("It leaves at nine.")])

    def find_trains(city: str):
        return {"leaves": "09:00"}

    exporter, provider = InMemorySpanExporter(), TracerProvider(resource=Resource({"user.id": "ana"}))
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    traced = Instrumentation(InstrumentationSettings(tracer_provider=provider))
    agent = Agent(FunctionModel(model), instructions="You book trains.", tools=[find_trains], capabilities=[traced])
    agent.run_sync("When is the train to Oslo?", conversation_id="trip")
    return exporter.get_finished_spans()


@pytest.mark.parametrize("delivery", ["one batch", "one by one", "backwards and twice"])
def test_an_agents_spans_become_its_conversation(spans, delivery):
    batches = {"one batch": [spans], "one by one": [[span] for span in spans]}
    with connect(encoder="none") as client:
        for batch in batches.get(delivery) or batches["one by one"][::-1] * 2:
            client.publish_many(mapped(encode_spans(batch).SerializeToString()))
        ask = {"query": "train", "budget": 2000, "format": "openai-chat"}
        bundle = client.admit("acme", **ask, scope={"task": "trip", "user": "ana"})
        assert not client.admit("acme", **ask, scope={"task": "trip", "user": "bob"}).items
    check_request(bundle, types=False)
    assert [message["role"] for message in bundle.messages] == ["system", "user", "assistant", "tool", "assistant"]
    assert bundle.messages[2]["tool_calls"][0]["function"] == {"name": "find_trains", "arguments": '{"city":"Oslo"}'}
    assert said(bundle, "tool", "assistant") == ['{"leaves":"09:00"}', "It leaves at nine."]


def test_json_gives_what_protobuf_gives(spans):
    request = encode_spans(spans)
    assert mapped(MessageToDict(request)) == mapped(request.SerializeToString()) != []


def test_a_worker_finds_the_mapper_by_its_name(spans):
    value = encode_spans(spans).SerializeToString()
    record = SimpleNamespace(topic="otlp", partition=0, offset=0, timestamp=1, key=None, value=value, headers=[])
    assert unpack(load_settings(topics="otlp=otel-genai:acme"), record) == mapped(value) != []


def test_an_erasure_holds_against_a_span_that_arrives_after_it(spans):
    with connect(encoder="none") as client:
        client.erase("acme", scope={"user": "ana"})
        client.publish_many(mapped(encode_spans(spans).SerializeToString()))
        assert not client.admit("acme", "train", 2000, scope={"task": "trip", "user": "ana"}).items


def any_value(value):
    if isinstance(value, list):
        return {"arrayValue": {"values": [any_value(each) for each in value]}}
    return {"kvlistValue": {"values": pairs(value)}} if isinstance(value, dict) else {"stringValue": value}


def pairs(attributes):
    return [{"key": key, "value": any_value(value)} for key, value in attributes.items()]


def logs(*records):
    trace = {"traceId": "5B8EFFF798038103D269B633813FC60C", "timeUnixNano": "1772355600000000000"}
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": [trace | {"attributes": pairs(r)} for r in records]}]}]}


def test_a_log_event_holds_structured_messages_and_its_trace_is_the_task():
    data = logs({"gen_ai.input.messages": ASKED, "forebay.space": "blue", "forebay.scope.team": "ops"})
    [put] = mapped(data, space=None)
    assert (put.space, put.text, put.time) == ("blue", "Hej", datetime(2026, 3, 1, 9, tzinfo=UTC))
    assert put.scope == {"team": "ops", "task": "5b8efff798038103d269b633813fc60c"}
    assert [put.text for put in mapped(ParseDict(data, LogsData()).SerializeToString())] == ["Hej"]


def test_a_bad_span_stops_no_other_and_other_telemetry_is_ignored():
    cut = {"gen_ai.input.messages": json.dumps(ASKED)[:30]}
    fault, put = mapped(logs(cut, {"http.route": "/"}, {"gen_ai.input.messages": ASKED}))
    assert ("length limit" in fault.message, put.text) == (True, "Hej")
    assert "no space" in mapped(logs({"gen_ai.input.messages": ASKED}), space=None)[0].message
    for value in (b"hello", {"id": 1}, {"resourceSpans": 5}):
        with pytest.raises(InvalidRecord, match="not OTLP"):
            mapped(value)


@pytest.mark.parametrize("start", [b" ", b"\n", b"\r\n\t", b"\xef\xbb\xbf\n"])
def test_json_may_start_with_white_space(start):
    export = logs({"gen_ai.input.messages": ASKED})
    assert mapped(start + json.dumps(export, indent=2).encode()) == mapped(export) != []


def test_protobuf_whose_first_bytes_look_like_json_is_read():
    exports = (ParseDict(logs({"x": "y" * size}), LogsData()).SerializeToString() for size in range(128))
    assert mapped(next(raw for raw in exports if raw.startswith(b"\n{"))) == []


@pytest.mark.parametrize("id", [{"id": "s1"}, {}])
def test_a_servers_tool_call_and_its_result_keep_their_place_in_the_answer(id):
    parts = [
        {"type": "text", "content": "Searching."},
        {"type": "server_tool_call", "name": "web_search", "server_tool_call": {"query": "Oslo"}, **id},
        {"type": "server_tool_call_response", "server_tool_call_response": {"top": "09:00"}, **id},
        {"type": "text", "content": "At nine."},
    ]
    answer = [{"role": "assistant", "parts": parts}]
    call = {"gen_ai.conversation.id": "trip", "gen_ai.input.messages": ASKED, "gen_ai.output.messages": answer}
    with connect(encoder="none") as client:
        client.publish_many(mapped(logs(call)))
        bundle = client.admit("acme", "Hej", 2000, scope={"task": "trip"}, format="openai-chat")
    check_request(bundle, types=False)
    assert bundle.messages[1]["tool_calls"][0]["function"] == {"name": "web_search", "arguments": '{"query":"Oslo"}'}
    assert said(bundle, "tool", "assistant") == ["Searching.", '{"top":"09:00"}', "At nine."]
