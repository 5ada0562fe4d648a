"""The AsyncAPI 3 description of the topics, from Forebay's side: it receives events and requests, and sends answers."""

from importlib.metadata import version
from typing import Any, Literal, NamedTuple

from forebay.schemas.json_schema import TYPES, definitions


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
    Topic("graduation", "send", ("verdict",), "The write gate's verdicts, without content."),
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
