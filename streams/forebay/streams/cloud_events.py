"""Opens a CloudEvent in either mode of the Kafka binding: binary, or structured as JSON.

The CloudEvents SDK is not used here. It makes up a missing id and time, so a record delivered twice would apply twice.
"""

import binascii
from base64 import b64decode
from collections.abc import Mapping
from typing import Any

import orjson

from forebay.schemas import exact_json
from forebay.schemas.codec import load_json
from forebay.schemas.errors import InvalidRecord


def open_cloud_event(value: bytes | None, headers: Mapping[str, bytes]) -> tuple[dict[str, Any], bytes | None] | None:
    """The event's attributes and its data, or None if the record is no CloudEvent."""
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
