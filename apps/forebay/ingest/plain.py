"""Plain JSON data from whatever mixture of dicts, iterators and the SDKs' objects a caller passes."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import orjson
from pydantic import BaseModel

from forebay.schemas import exact_json
from forebay.schemas.codec import load_json
from forebay.schemas.errors import InvalidRecord


def plain(data: Any) -> Any:
    """A copy that is JSON data. Raises InvalidRecord."""
    drained: dict[int, tuple[object, list[Any]]] = {}

    def convert(value: object) -> object:
        if isinstance(value, BaseModel):
            return value.model_dump(mode="json", by_alias=True, exclude_none=True, warnings=False)
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, Iterator):  # It can be read only once, and the second encoder may need it.
            return drained.setdefault(id(value), (value, list(value)))[1]
        raise TypeError(f"a {type(value).__name__} has no JSON form")

    try:
        raw = exact_json.dumps(data, default=convert)
    except orjson.JSONEncodeError:
        try:  # orjson refuses lone surrogates and keys that are not text.
            raw = json.dumps(data, default=convert).encode()
            raw = exact_json.dumps(load_json(raw))
        except (RecursionError, orjson.JSONEncodeError) as error:
            cause = "nested too deeply" if "ecursion" in repr(error) else error
            raise InvalidRecord(f"not JSON data: {cause}") from None
        except (TypeError, ValueError) as error:
            raise InvalidRecord(f"not JSON data: {error}") from None
    return exact_json.loads(raw)
