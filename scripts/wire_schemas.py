"""The wire format as JSON Schema, and the topics as AsyncAPI 3, from the models. `reference.py` writes them.

The schema describes the plain spellings; the codec accepts more. The topics are described from Forebay's side.
"""

import json
from importlib.metadata import version
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from forebay.schemas.bundle import Bundle
from forebay.schemas.codec import RECORD_TYPES
from forebay.schemas.outputs import Confirmation, DeadLetter, MemoryChange, Verdict

OUTPUT_TYPES: dict[str, type[BaseModel]] = {
    "bundle": Bundle,
    "confirmation": Confirmation,
    "verdict": Verdict,
    "memory_change": MemoryChange,
    "dead_letter": DeadLetter,
}
TYPES: dict[str, type[BaseModel]] = {**RECORD_TYPES, **OUTPUT_TYPES}


def _given(field: str) -> dict[str, Any]:
    return {"required": [field], "properties": {field: {"not": {"enum": [None] if field != "all" else [None, False]}}}}


_ONE_BUDGET = {"oneOf": [_given("budget"), _given("window")]}
_NO_PINNED_MEMORY = {
    "if": {"required": ["pin"], "properties": {"pin": {"const": True}}},
    "then": {"properties": {"source": {"not": {"enum": ["memory", "retrieval"]}}}},
}
# The rules between fields, which the models hold in code.
_RULES: dict[str, dict[str, Any]] = {
    "Request": _ONE_BUDGET,
    "Watch": _ONE_BUDGET,
    "Put": _NO_PINNED_MEMORY,
    "Candidate": _NO_PINNED_MEMORY,
    "Erase": {"oneOf": [_given("id"), _given("scope"), _given("all")]},
}


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def definitions(reference: str) -> dict[str, Any]:
    """Every model by name. They point to each other under the prefix `reference`."""
    _, schema = models_json_schema(
        [(model, "validation") for model in TYPES.values()],
        ref_template=reference + "{model}",
        schema_generator=_Untitled,
    )
    found = {name: definition | _RULES.get(name, {}) for name, definition in schema["$defs"].items()}
    for model in TYPES.values():
        found[model.__name__]["required"].insert(0, "type")
    return found


def json_schema() -> dict[str, Any]:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A Forebay record",
        "oneOf": [{"$ref": f"#/$defs/{model.__name__}"} for model in TYPES.values()],
        "$defs": definitions("#/$defs/"),
    }


class Topic(NamedTuple):
    name: str
    action: Literal["receive", "send", "internal"]
    types: tuple[str, ...]
    description: str


_EVENTS = ("put", "revoke", "erase", "end_task", "feedback", "review", "watch", "unwatch", "grant")
TOPICS = (
    Topic("memory", "receive", _EVENTS, "Puts of source `memory`."),
    Topic("tool", "receive", _EVENTS, "Puts of source `tool`."),
    Topic("retrieval", "receive", _EVENTS, "Puts of source `retrieval` and `file`."),
    Topic("state", "receive", _EVENTS, "Puts of source `state`. The client sends all other events here."),
    Topic("requests", "receive", ("request", "confirm"), "Questions. Each gets an answer or a typed error."),
    Topic("bundles", "send", ("bundle",), "Answers to requests and watches, by space or on `reply_partition`."),
    Topic("receipts", "send", ("confirmation",), "Answers to `confirm`."),
    Topic("graduation", "send", ("verdict", "memory_change"), "Verdicts and changes of memory, without content."),
    Topic("dead-letter", "send", ("dead_letter",), "Refused records, with their origin, bytes and cause."),
    Topic("ledger", "internal", (), "Internal: the record of truth, from which the tables are folded."),
    Topic("due", "internal", (), "Internal: work for the graduation agent."),
)
_ANSWERS = {"request": "bundles", "confirm": "receipts"}
_CORRELATED = ("request", "confirm", "bundle", "confirmation")
_TRACE = {"traceparent": {"type": "string", "description": "W3C trace context, which is carried through."}}
_CORRELATION = {"forebay-correlation": {"type": "string", "description": "A question's value is echoed on its answer."}}


def asyncapi() -> dict[str, Any]:
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Forebay", "version": version("forebay"), "license": {"name": "Apache-2.0"}},
        "defaultContentType": "application/json",
        "servers": {"kafka": {"host": "localhost:9092", "protocol": "kafka"}},
        "channels": {topic.name: _channel(topic) for topic in TOPICS},
        "operations": {name: operation for topic in TOPICS for name, operation in _operations(topic).items()},
        "components": {
            "parameters": {"prefix": {"description": "The topics' configured prefix.", "default": "forebay"}},
            "messages": {kind: _message(kind) for kind in TYPES},
            "schemas": definitions("#/components/schemas/"),
        },
    }


def _ref(path: str) -> dict[str, str]:
    return {"$ref": f"#/{path}"}


def _channel(topic: Topic) -> dict[str, Any]:
    return {
        "address": "{prefix}." + topic.name,
        "description": topic.description,
        "parameters": {"prefix": _ref("components/parameters/prefix")},
        "messages": {kind: _ref(f"components/messages/{kind}") for kind in topic.types},
    }


def _operations(topic: Topic) -> dict[str, Any]:
    operation = {"action": topic.action, "channel": _ref(f"channels/{topic.name}")}
    if topic.name != "requests":
        return {f"{topic.action}-{topic.name}": operation} if topic.types else {}
    return {
        f"answer-{kind}": {
            **operation,
            "messages": [_ref(f"channels/requests/messages/{kind}")],
            "reply": {"channel": _ref(f"channels/{channel}")},
        }
        for kind, channel in _ANSWERS.items()
    }


def _message(kind: str) -> dict[str, Any]:
    is_correlated = kind in _CORRELATED
    return {
        "name": kind,
        "summary": TYPES[kind].__doc__,
        "headers": {"type": "object", "properties": _TRACE | (_CORRELATION if is_correlated else {})},
        "payload": _ref(f"components/schemas/{TYPES[kind].__name__}"),
        **({"correlationId": {"location": "$message.header#/forebay-correlation"}} if is_correlated else {}),
    }


def documents() -> dict[str, str]:
    made = {"forebay.schema.json": json_schema(), "asyncapi.json": asyncapi()}
    return {name: json.dumps(document, indent=2) + "\n" for name, document in made.items()}
