"""CloudEvents and mappers, record by record. The CloudEvents SDK is the independent producer."""

import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from cloudevents.core.bindings.kafka import to_binary_event, to_structured_event
from cloudevents.core.v1.event import CloudEvent

from forebay.schemas.errors import InvalidRecord, SetupError
from forebay.streams.intake import unpack
from forebay.streams.mappers import load_mapper
from forebay.streams.settings import load_settings
from support.mappers import install_mappers

PUT = {"type": "put", "space": "acme", "id": "db", "source": "memory", "text": "It runs on PostgreSQL."}
WHEN = datetime(2026, 3, 1, 9, tzinfo=UTC)
ATTRIBUTES = {"specversion": "1.0", "id": "e1", "source": "/crm", "type": "com.acme.noted"}


@pytest.fixture(autouse=True)
def _installed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(install_mappers(tmp_path))


def unpacked(value, headers=None, topics="", offset=7, key=None):
    raw = json.dumps(value).encode() if isinstance(value, dict) else value
    place = {"topic": "inbox", "partition": 0, "offset": offset, "timestamp": 1_700_000_000_000}
    record = SimpleNamespace(**place, key=key, value=raw, headers=list((headers or {}).items()))
    return unpack(load_settings(topics=topics), record)


def cloud_event(mode, data, **attributes):
    event = CloudEvent(ATTRIBUTES | {"time": WHEN, "datacontenttype": "application/json", **attributes}, data)
    message = mode(event)
    return message.value, message.headers


@pytest.mark.parametrize("mode", [to_binary_event, to_structured_event])
def test_a_cloud_event_gives_its_data_with_its_own_id_and_time(mode):
    [put], [retry] = (unpacked(*cloud_event(mode, PUT), offset=offset) for offset in (1, 2))
    assert (put.text, put.time, put) == (PUT["text"], WHEN, retry)
    assert unpacked(*cloud_event(mode, PUT, source="/billing"))[0].event_id != put.event_id
    [own] = unpacked(*cloud_event(mode, PUT | {"event_id": "mine", "time": "2020-01-01T00:00Z"}))
    assert (own.event_id, own.time.year) == ("mine", 2020)
    [revoke] = unpacked(*cloud_event(mode, {"id": "db"}, type="com.acme.forebay.revoke"), topics="inbox:acme")
    assert (revoke.type, revoke.space) == ("revoke", "acme")
    [mapped] = unpacked(*cloud_event(mode, {"id": 1, "title": "Slow"}), topics="inbox=tickets:acme")
    assert (mapped.text, mapped.time, mapped.event_id) == ("Slow", WHEN, f"{put.event_id}#0")


def test_the_json_form_needs_no_header_and_a_wire_record_may_mention_it():
    assert unpacked(ATTRIBUTES | {"data": PUT})[0].text == PUT["text"]
    encoded = "eyJ0eXBlIjoicmV2b2tlIiwic3BhY2UiOiJhIiwiaWQiOiJiIn0="
    assert unpacked(ATTRIBUTES | {"data_base64": encoded})[0].type == "revoke"
    assert unpacked(PUT | {"meta": ATTRIBUTES})[0].meta == ATTRIBUTES


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"id": None}, "`id`"),
        ({"specversion": "0.3"}, "only 1.0"),
        ({"time": "yesterday"}, "`time`"),
        ({"data": None}, "not JSON"),
        ({"data": [PUT]}, "JSON object"),
        ({"data_base64": "?"}, "base64"),
        ({"data": PUT | {"scoop": {}}}, "did you mean `scope`"),
    ],
)
def test_a_bad_cloud_event_names_its_fault(change, cause):
    [fault] = unpacked(ATTRIBUTES | {"data": PUT} | change)
    assert cause in fault.message


def test_a_topic_with_a_space_cannot_write_to_another():
    assert unpacked(PUT | {"space": None}, topics="inbox:blue")[0].space == "blue"
    [fault] = unpacked(PUT, topics="inbox:blue")
    assert "only to 'blue'" in fault.message
    for refused in (fault, *unpacked(PUT | {"text": 5}, topics="inbox:blue")):
        assert refused.readable["space"] == "blue"


def test_a_mapper_gives_many_events_with_stable_ids_and_a_bad_one_stops_no_other():
    ticket = {"id": 4, "title": "Slow", "notes": ["Since Monday.", 5]}
    note, fault, title = unpacked(ticket, topics="inbox=tickets:acme")
    assert (note.text, title.text, title.space, title.time.year) == ("Since Monday.", "Slow", "acme", 2023)
    assert "result 2: `text`" in fault.message
    assert len({note.event_id, title.event_id, fault.readable["event_id"]}) == 3
    assert unpacked(ticket, topics="inbox=tickets:acme")[::2] == [note, title]
    assert unpacked(None, key=b"4", topics="inbox=tickets:acme")[0].type == "revoke"


@pytest.mark.parametrize(
    ("value", "cause"),
    [(b"private words", "raised JSONDecodeError"), ({"id": 1, "notes": ["a"], "spam": True}, "it is spam")],
)
def test_a_mapper_that_raises_applies_nothing(value, cause):
    [fault] = unpacked(value, topics="inbox=tickets:acme")
    assert isinstance(fault, InvalidRecord)
    assert cause in fault.message


def test_a_bad_setting_is_named():
    for topics in ("a b", "a,a=tickets", "a=", "=tickets"):
        with pytest.raises(SetupError, match="TOPIC"):
            load_settings(topics=topics)
    with pytest.raises(SetupError, match="otel-genai"):
        load_mapper("absent")
