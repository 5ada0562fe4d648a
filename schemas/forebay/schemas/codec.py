"""Decodes and validates wire-format records, from bytes or plain data, and encodes them again."""

import json
import re
from collections.abc import Container, Mapping
from datetime import date
from difflib import get_close_matches
from math import isfinite
from typing import Any, get_args

import orjson
from pydantic import BaseModel, ValidationError

from forebay.schemas import exact_json
from forebay.schemas.bundle import Bundle
from forebay.schemas.candidate import Candidate
from forebay.schemas.errors import InvalidRecord
from forebay.schemas.events import Event
from forebay.schemas.limits import MAX_DEPTH, MAX_NAME_CHARS, MAX_RECORD_BYTES
from forebay.schemas.request import Confirm, Request

WireRecord = Event | Request | Confirm
RECORD_TYPES: dict[str, type[WireRecord]] = {each.model_fields["type"].default: each for each in get_args(WireRecord)}
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
_FAULTS_NAMED = 5
# Pydantic adds the name of each branch of a union to a fault's path.
_BRANCH = re.compile(r"(function-\w+|tuple|constrained-\w+)\[.*|bool|int|float|\[key\]", re.DOTALL)


def decode(raw: bytes) -> WireRecord:
    """Check one JSON record. Raises InvalidRecord with a cause that names the field."""
    if len(raw) > MAX_RECORD_BYTES:
        raise InvalidRecord(f"the record has {len(raw):,} bytes, over the limit of 4 MiB; split it", _identity_of(raw))
    data = load_json(raw)
    if not isinstance(data, dict):
        raise InvalidRecord("a record must be a JSON object")
    if raw.count(b"{") + raw.count(b"[") > MAX_DEPTH and _too_deep(data):
        field = next(name for name, value in data.items() if _too_deep([value]))
        raise InvalidRecord(f"{_quoted(field)}: {_TOO_DEEP}", _identity(data))
    return _validate(data)


def check(data: Mapping[str, Any] | BaseModel) -> WireRecord:
    """Check a record given as Python data, by the same rules as its bytes would meet."""
    plain = to_data(data) if isinstance(data, BaseModel) else dict(data)
    for name, value in plain.items():
        if type(value) is float and not isfinite(value):  # It would be written as null, and so pass as left out.
            raise InvalidRecord(f"{_quoted(str(name))}: not a finite number", _identity(plain))
    try:
        return decode(exact_json.dumps(plain, default=_plain))
    except orjson.JSONEncodeError:
        if _too_deep(plain):
            raise InvalidRecord(_TOO_DEEP, _identity(plain)) from None
    try:  # orjson refuses lone surrogates and keys that are not text.
        return decode(json.dumps(plain, default=_plain).encode())
    except (TypeError, ValueError) as error:
        raise InvalidRecord(f"not JSON data: {error}", _identity(plain)) from None


def to_data(model: BaseModel) -> dict[str, Any]:
    """A record as plain data, without the fields that are at their defaults."""
    data = model.model_dump(mode="json", exclude_defaults=True)
    kind = getattr(model, "type", None)
    return {"type": kind, **data} if kind else data


def encode(record: BaseModel) -> bytes:
    """Encode an input record, leaving out the fields that are at their defaults."""
    return exact_json.dumps(to_data(record))


def encode_output(output: BaseModel) -> bytes:
    """Encode an output with every field that has a value, so that its readers need not know the defaults."""
    if isinstance(output, Bundle):
        return encode_bundle(output)
    return exact_json.dumps(output.model_dump(mode="json", exclude_none=True))


def encode_bundle(bundle: Bundle, without: Container[str] = ()) -> bytes:
    """Encode a bundle straight from its fields. Pydantic's dump would first copy every item and message."""
    data = {name: value for name, value in vars(bundle).items() if value is not None and name not in without}
    data["dropped_counts"] = {str(reason): count for reason, count in bundle.dropped_counts.items()}
    data["items"], data["dropped"] = list(map(vars, bundle.items)), list(map(vars, bundle.dropped))
    return exact_json.dumps(data, default=lambda part: part.model_dump(mode="json", exclude_none=True))


def load_json(raw: bytes) -> Any:
    """Parse JSON, taking a byte-order mark and turning lone surrogates into U+FFFD."""
    try:
        return exact_json.loads(raw)
    except orjson.JSONDecodeError:
        pass
    try:
        data = json.loads(raw.decode("utf-8-sig"), parse_constant=_finite, parse_float=_finite, parse_int=_whole)
        return exact_json.loads(_LONE_SURROGATE.sub("\ufffd", json.dumps(data, ensure_ascii=False)))
    except UnicodeDecodeError as error:
        raise InvalidRecord(f"not UTF-8 at byte {error.start}") from None
    except json.JSONDecodeError as error:
        raise InvalidRecord(f"not JSON: {error.msg} at character {error.pos + 1}") from None
    except RecursionError:
        raise InvalidRecord(_TOO_DEEP, _identity_of(raw)) from None
    except ValueError as error:
        raise InvalidRecord(f"not JSON: {error}") from None


def describe(error: ValidationError, model: type[BaseModel]) -> str:
    """Name each faulty field and its fault, and never quote a value: causes reach logs."""
    faults = error.errors(include_url=False, include_input=False)[: _FAULTS_NAMED * 4]
    paths = [tuple(str(part) for part in fault["loc"] if not _BRANCH.fullmatch(str(part))) for fault in faults]
    named: dict[str, str] = {}
    for fault, path in zip(faults, paths, strict=True):
        kind, limits = fault["type"], fault.get("ctx", {})
        others = [(o["type"], p) for o, p in zip(faults, paths, strict=True) if p[: len(path)] == path]
        is_deeper = any(len(p) > len(path) for _, p in others)
        if kind.endswith("_type") and (is_deeper or not all(other.endswith("_type") for other, _ in others)):
            continue  # Another branch of the union had the right type, and knows the real fault.
        if kind == "too_short" and is_deeper:
            continue  # The list is short only of its faulty items.
        message = fault["msg"].removeprefix("Value error, ")
        if kind == "extra_forbidden":
            path = tuple(map(str, fault["loc"]))
            near = get_close_matches(path[0][:64].lower(), model.model_fields, n=1) if len(path) == 1 else []
            message = f"unknown field; did you mean `{near[0]}`?" if near else "unknown field"
        elif kind == "tuple_type":
            message = "expected a list"
        elif kind == "too_short":
            message = "the list is empty; give at least one value, or leave it out"
        elif kind == "too_long":
            message = f"over the limit of {limits['max_length']:,} items"
        named.setdefault(_quoted(".".join(path)) if path else "", message)
    first = list(named.items())[:_FAULTS_NAMED]
    return "; ".join(f"{field}: {message}" if field else message for field, message in first)


def _validate(data: dict[str, Any]) -> WireRecord:
    kind = data.get("type")
    kind = kind.strip().lower() if isinstance(kind, str) else None
    model = RECORD_TYPES.get(kind or "")
    if model is None:
        raise InvalidRecord(f"`type`: must be one of {', '.join(RECORD_TYPES)}", _identity(data))
    if None in data.values():
        data = _without_nulls(data, model)
    if "candidates" in data and isinstance(inline := data["candidates"], list):
        data["candidates"] = [_without_nulls(each, Candidate) if isinstance(each, dict) else each for each in inline]
    data["type"] = kind
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise InvalidRecord(describe(error, model), _identity(data)) from None


def _without_nulls(data: dict[str, Any], model: type[BaseModel]) -> dict[str, Any]:
    """Drop known fields that are null, which many serialisers write for a field that was left out."""
    known = model.model_fields
    return {name: value for name, value in data.items() if value is not None or name not in known}


def _identity(data: Mapping[str, Any]) -> dict[str, str]:
    found = {name: data.get(name) for name in ("type", "space", "id", "event_id", "reply_partition")}
    names = {name: str(value) for name, value in found.items() if type(value) in (str, int)}
    return {name: _LONE_SURROGATE.sub("\ufffd", v) for name, v in names.items() if 0 < len(v) <= MAX_NAME_CHARS}


def _identity_of(raw: bytes) -> dict[str, str]:
    """Read the identifying fields from the start of a record that is too large or too deep to parse."""
    flat = re.match(rb'\s*\{(\s*"\w+"\s*:\s*("(?:[^"\\]|\\.)*+"|[\w.-]+)\s*,)++', raw[:8192])
    try:
        return _identity(orjson.loads(flat[0][:-1] + b"}")) if flat else {}
    except orjson.JSONDecodeError:
        return {}


def _too_deep(data: object) -> bool:
    level = [data]
    for _ in range(MAX_DEPTH):
        children = (child for node in level for child in (node.values() if isinstance(node, dict) else node))  # type: ignore[attr-defined]
        level = list({id(child): child for child in children if isinstance(child, dict | list | tuple)}.values())
        if not level:
            return False
    return True


def _plain(value: object) -> object:
    if isinstance(value, BaseModel):
        return to_data(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # A numpy vector.
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} has no JSON form")


def _finite(text: str) -> float:
    if not isfinite(number := float(text)):
        raise ValueError("it holds NaN, Infinity or a number that is too large")
    return number


def _whole(text: str) -> int:
    _finite(text)
    return int(text)


def _quoted(field: str) -> str:
    return f"`{json.dumps(field[:80], ensure_ascii=False)[1:-1]}`"
