"""orjson's `loads` and `dumps` for users' data, which may hold an integer above 64 bits.

orjson reads such an integer as a float, and refuses to write it.
"""

import json
from collections.abc import Callable
from typing import Any

import orjson

# Maps each digit to `0`, and each byte that may stand before a number to `:`. A regular expression is ten times slower.
_SHAPES = bytes(48 if byte in b"0123456789" else 58 if byte in b":,[- \t\r\n" else 46 for byte in range(256))
_LONG_NUMBER = b"0" * 19


def loads(raw: bytes | str) -> Any:
    """Raises orjson.JSONDecodeError."""
    data = orjson.loads(raw)
    shapes = (raw.encode() if isinstance(raw, str) else raw).translate(_SHAPES)
    if b":" + _LONG_NUMBER not in shapes and not shapes.startswith(_LONG_NUMBER):
        return data
    try:
        return json.loads(raw)
    except RecursionError:
        raise orjson.JSONDecodeError("nested too deeply", "", 0) from None


def dumps(value: Any, default: Callable[[Any], Any] | None = None, option: int | None = None) -> bytes:
    """Raises orjson.JSONEncodeError."""
    try:
        return orjson.dumps(value, default, option)
    except orjson.JSONEncodeError as error:
        if "64-bit" not in str(error):
            raise
    try:
        return orjson.dumps(_spelt_out(value), default and (lambda part: _spelt_out(default(part))), option)
    except (RecursionError, ValueError) as error:  # Python prints at most 4,300 digits.
        raise orjson.JSONEncodeError(str(error)) from None


def _spelt_out(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _spelt_out(inner) for key, inner in value.items()}
    if type(value) is tuple or isinstance(value, list):
        return list(map(_spelt_out, value))
    return orjson.Fragment(b"%d" % value) if isinstance(value, int) and value.bit_length() > 63 else value
