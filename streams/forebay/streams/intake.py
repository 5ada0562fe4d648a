"""The source step: each event in a source record becomes a ledger record, or a dead letter.

A source record may be in the wire format, a CloudEvent, or input for a mapper.
"""

import binascii
import logging
from base64 import b64decode
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import orjson
from pydantic import BaseModel

from forebay.core.answers import entry_of
from forebay.core.row import digest
from forebay.schemas import exact_json
from forebay.schemas.bundle import Problem
from forebay.schemas.codec import WireRecord, check, decode, load_json, to_data
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import InvalidRecord, Refused, SetupError
from forebay.schemas.fields import from_micros, parse_time
from forebay.schemas.ledger import Rejected
from forebay.schemas.request import Confirm, Request
from forebay.streams import clock
from forebay.streams.broker import Record
from forebay.streams.ledger import Ledger
from forebay.streams.mappers import SourceRecord, load_mapper
from forebay.streams.outputs import default_event_id, echoed, origin_of, refuse, timestamp_of
from forebay.streams.settings import Settings
from forebay.streams.toolkit import Toolkit
from forebay.streams.topics import Outgoing
from forebay.streams.tracing import traced

log = logging.getLogger(__name__)


def take_in(toolkit: Toolkit, ledger: Ledger, record: Record, threads: int = 1) -> list[Outgoing]:
    try:
        events = unpack(ledger.settings, record)
    except (SetupError, MemoryError):
        raise
    except Exception:
        return refuse(record, {}, _internal_fault(record))
    return [output for event in events for output in take_event(toolkit, ledger, record, event, threads)]


def take_event(
    toolkit: Toolkit, ledger: Ledger, record: Record, event: WireRecord | InvalidRecord, threads: int = 1
) -> list[Outgoing]:
    known: dict[str, str] = {}
    try:
        if isinstance(event, InvalidRecord):
            raise event
        known = {"space": event.space, "event_id": event.event_id or default_event_id(record)}
        if isinstance(event, Request | Confirm):
            known |= {"type": event.type} | ({"id": event.id} if isinstance(event, Request) else {})
            raise InvalidRecord(f"`type`: a {event.type} belongs on the requests topic", known)
        with traced("forebay.ingest", echoed(record) if record.headers else []) as headers:
            times = timestamp_of(record), clock.now()
            entry = toolkit.prepare(event, known["event_id"], *times, origin_of(record), threads)
            logged = ledger.append(entry, headers)
        if (size := len(logged.value or b"")) > (largest := ledger.admin.largest_value):
            message = (
                f"with its vectors the record has {size:,} bytes, and the ledger topic takes {largest:,}; split it"
            )
            raise InvalidRecord(message, known)
        return [logged]
    except InvalidRecord as error:
        known, problem = error.readable, error.problem
    except Refused as error:
        problem = error.problem
    except (SetupError, MemoryError):
        raise
    except Exception:
        problem = _internal_fault(record)
    outputs = refuse(record, known, problem)
    if "space" in known:  # So that its receipt resolves.
        event_id = known.get("event_id") or default_event_id(record)
        outputs.append(ledger.append(entry_of(known["space"], event_id, clock.now(), Rejected(error=problem))))
    return outputs


def _internal_fault(record: Record) -> Problem:
    """Log an unexpected failure and make it a dead letter's cause, so that it cannot block the partition."""
    log.exception("failed on a record", extra={"origin": default_event_id(record)})
    return Problem(code=ErrorCode.INTERNAL, message="Forebay failed on this record; the worker's log has the place")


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


def open_cloud_event(value: bytes | None, headers: Mapping[str, bytes]) -> tuple[dict[str, Any], bytes | None] | None:
    """The event's attributes and its data, or None if the record is no CloudEvent.

    The CloudEvents SDK is not used. It makes up a missing id and time, so a record delivered twice would apply twice.
    """
    media_type = headers.get("content-type", b"").decode(errors="replace").lower()
    is_structured = media_type.startswith("application/cloudevents")
    if "ce_specversion" in headers and not is_structured:
        attributes = {name[3:]: text.decode(errors="replace") for name, text in headers.items() if name[:3] == "ce_"}
        return _checked(attributes | ({"datacontenttype": media_type} if media_type else {})), value
    # Many producers send the JSON form without its header.
    if is_structured or (value and value.lstrip().startswith(b"{") and b'"specversion"' in value):
        envelope = load_json(value or b"")
        if isinstance(envelope, dict) and "specversion" in envelope:
            data = _take_data(envelope)
            return _checked(envelope), data
        if is_structured:
            raise InvalidRecord("not a CloudEvent: expected one JSON object with a `specversion`")
    return None


def _take_data(envelope: dict[str, Any]) -> bytes | None:
    data, encoded = envelope.pop("data", None), envelope.pop("data_base64", None)
    if encoded is not None:
        try:
            return b64decode(encoded, validate=True)
        except (binascii.Error, ValueError, TypeError):
            raise InvalidRecord("CloudEvent `data_base64`: not base64") from None
    try:
        return None if data is None else data.encode() if isinstance(data, str) else exact_json.dumps(data)
    except orjson.JSONEncodeError:
        raise InvalidRecord("CloudEvent `data`: nested too deeply") from None


def _checked(attributes: dict[str, Any]) -> dict[str, Any]:
    for name in ("specversion", "id", "source", "type"):
        if not (isinstance(attributes.get(name), str) and attributes[name]):
            raise InvalidRecord(f"CloudEvent `{name}`: it is required, and must be a string")
    if attributes["specversion"] != "1.0":
        raise InvalidRecord("CloudEvent `specversion`: only 1.0 is read")
    return attributes
