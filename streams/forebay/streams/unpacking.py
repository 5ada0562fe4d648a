"""Finds the events in a source record, which may be in the wire format, a CloudEvent, or input for a mapper."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import orjson
from pydantic import BaseModel

from forebay.core.row import digest
from forebay.schemas.codec import WireRecord, check, decode, load_json, to_data
from forebay.schemas.errors import InvalidRecord
from forebay.schemas.fields import from_micros, parse_time
from forebay.streams.broker import Record
from forebay.streams.cloud_events import open_cloud_event
from forebay.streams.mappers import SourceRecord, load_mapper
from forebay.streams.outputs import default_event_id, timestamp_of
from forebay.streams.settings import Settings

log = logging.getLogger(__name__)


def unpack(settings: Settings, record: Record) -> list[WireRecord | InvalidRecord]:
    """Each event, or what is wrong with it. The same record always gives the same event ids."""
    topic = settings.named_topics.get(record.topic)
    headers = {name.lower(): value for name, value in record.headers or () if value is not None}
    space = topic and topic.space
    try:
        opened = open_cloud_event(record.value, headers)
        if not (opened or space or (topic and topic.mapper)):
            return [decode(record.value or b"")]
        time, event_id = from_micros(timestamp_of(record)), default_event_id(record)
        given = SourceRecord(record.topic, record.key, record.value, time, headers, space=space)
        if opened:
            attributes, data = opened
            given = replace(given, value=data, cloud_event=attributes, time=_time_of(attributes) or given.time)
            # A producer's retry has another offset, but the same source and id.
            event_id = f"ce-{digest(orjson.dumps([attributes['source'], attributes['id']]))}"
        if not (topic and topic.mapper):
            return [_completed(_wire_data(given), given, event_id)]
        results = _mapped(topic.mapper, given, event_id)
    except InvalidRecord as error:
        if not (topic and topic.mapper):
            return [InvalidRecord(error.message, error.readable | ({"space": space} if space else {}))]
        results = [error]
    # A failure gets a receipt of its own, so that the record can still apply once its mapper has been fixed.
    return [
        _failure(result, space, f"{default_event_id(record)}#failed{number}")
        if isinstance(result, Exception)
        else result
        for number, result in enumerate(results)
    ]


def _wire_data(given: SourceRecord) -> dict[str, Any]:
    if not isinstance(data := load_json(given.value or b""), dict):
        raise InvalidRecord("a record must be a JSON object")
    _, found, kind = (given.cloud_event["type"] if given.cloud_event else "").rpartition("forebay.")
    return {"type": kind, **data} if found else data


def _mapped(name: str, given: SourceRecord, event_id: str) -> list[WireRecord | InvalidRecord]:
    mapper = load_mapper(name)
    try:
        mapped = mapper.map(given)
        if isinstance(mapped, Mapping | BaseModel) or not isinstance(mapped, Iterable):
            raise InvalidRecord("it must return a list of events, or yield them")
        items = list(mapped)
    except InvalidRecord as error:
        raise InvalidRecord(f"mapper `{name}`: {error.message}") from None
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:  # Its message is left out, since it may quote a user's text.
        log.exception("a mapper failed on a record", extra={"mapper": name, "topic": given.topic})
        raise InvalidRecord(f"mapper `{name}` raised {type(error).__name__}; the worker's log has the place") from None
    results: list[WireRecord | InvalidRecord] = []
    for number, item in enumerate(items):
        try:
            if not isinstance(item, Mapping | BaseModel):
                raise item if isinstance(item, InvalidRecord) else InvalidRecord("an event must be a dict or a model")
            data = to_data(item) if isinstance(item, BaseModel) else item
            results.append(_completed(data, given, f"{event_id}#{number}"))
        except InvalidRecord as error:
            results.append(InvalidRecord(f"mapper `{name}`, result {number + 1}: {error.message}", error.readable))
    return results


def _completed(data: Mapping[str, Any], given: SourceRecord, event_id: str) -> WireRecord:
    defaults = {"space": given.space, "event_id": event_id, "time": given.time}
    event = check({**data, **{name: value for name, value in defaults.items() if data.get(name) is None}})
    if given.space not in (None, event.space):
        raise InvalidRecord(f"`space`: this topic may write only to {given.space!r}")
    return event


def _time_of(attributes: Mapping[str, Any]) -> Any:
    try:
        return attributes.get("time") and parse_time(attributes["time"])
    except ValueError as error:
        raise InvalidRecord(f"CloudEvent `time`: {error}") from None


def _failure(error: InvalidRecord, space: str | None, event_id: str) -> InvalidRecord:
    space = space or error.readable.get("space")
    return InvalidRecord(error.message, {"event_id": event_id} | ({"space": space} if space else {}))
