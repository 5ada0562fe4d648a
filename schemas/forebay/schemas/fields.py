"""The base model and the field types that all records share, with the spellings that each accepts."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from forebay.schemas.limits import MAX_LABELS, MAX_LINKS, MAX_NAME_CHARS, MAX_TEXT_BYTES, MAX_VECTOR_SIZE

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
KINDS = frozenset(
    {"episodic", "semantic", "procedural", "capability", "observation", "audit"}
    | {"instruction", "constraint", "goal", "plan", "progress", "decision", "message"}
)
_NUMBER = re.compile(r"\d+(\.\d+)?", re.ASCII)
_TIME_HELP = "write it as RFC 3339, such as 2026-03-01T09:00:00Z, or as epoch seconds or milliseconds"


class Model(BaseModel):
    """Immutable, and strict about names: a misspelt `scope` must not publish a secret."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
        hide_input_in_errors=True,
        ser_json_bytes="base64",
        val_json_bytes="base64",
    )


def _whole_number_as_text(value: object) -> object:
    if type(value) is float:
        raise ValueError("a number with a fraction or an exponent is ambiguous as a name; put it in quotes")
    return str(value) if type(value) is int else value


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _known_kind(value: str) -> str:
    return lowered if (lowered := value.strip().lower()) in KINDS else value


def _not_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


def _from_epoch(number: float) -> datetime:
    if 1000 <= number <= 9999 or 19000101 <= number <= 21001231 or not 0 <= number < 1e13:
        raise ValueError(f"this number is ambiguous as a time; {_TIME_HELP}")
    return EPOCH + (timedelta(milliseconds=number) if number >= 1e11 else timedelta(seconds=number))


def parse_time(value: object) -> datetime:
    """Read a time as people write it, and give it in UTC."""
    if isinstance(value, str):
        text = value.strip().upper()
        if _NUMBER.fullmatch(text):
            return _from_epoch(float(text))
        try:
            value = datetime.fromisoformat(text.removesuffix(" UTC"))
        except ValueError:
            raise ValueError(f"not a time, or an ambiguous one; {_TIME_HELP}") from None
    if isinstance(value, datetime):
        try:
            return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
        except OverflowError:
            raise ValueError("this time is out of range") from None
    if isinstance(value, int | float) and not isinstance(value, bool):
        return _from_epoch(value)
    raise ValueError(f"not a time; {_TIME_HELP}")


def zone_minutes(value: object) -> int:
    """How far east of UTC a time was written. It is 0 for anything that names no zone."""
    if isinstance(value, str) and not value.endswith("Z"):
        with suppress(ValueError):
            value = datetime.fromisoformat(value.strip().upper())
    offset = value.utcoffset() if isinstance(value, datetime) else None
    return int(offset / timedelta(minutes=1)) if offset else 0


def micros(time: datetime) -> int:
    """Whole microseconds since 1970, so that times compare exactly."""
    return (time - EPOCH) // timedelta.resolution


def from_micros(time: int) -> datetime:
    return EPOCH + timedelta(microseconds=time)


def _within_text_limit(text: str) -> str:
    if len(text) > MAX_TEXT_BYTES // 4 and len(text.encode()) > MAX_TEXT_BYTES:
        raise ValueError(f"over the limit of {MAX_TEXT_BYTES:,} bytes of text; split it into several candidates")
    return text


AnyCase = BeforeValidator(_lower)
NotBool = BeforeValidator(_not_bool)

Name = Annotated[
    str, StringConstraints(min_length=1, max_length=MAX_NAME_CHARS), BeforeValidator(_whole_number_as_text)
]
Names = Annotated[tuple[Name, ...], Field(max_length=MAX_LINKS)]
Text = Annotated[str, AfterValidator(_within_text_limit)]
Time = Annotated[datetime, BeforeValidator(parse_time)]
Share = Annotated[float, Field(ge=0, le=1), NotBool]
Count = Annotated[int, Field(ge=0, lt=2**63), NotBool]
Kind = Annotated[Name, AfterValidator(_known_kind)]
Vector = Annotated[tuple[float, ...], Field(min_length=1, max_length=MAX_VECTOR_SIZE)]
Scope = Annotated[
    dict[Name, Name | Annotated[tuple[Name, ...], Field(min_length=1, max_length=MAX_LINKS)]],
    Field(max_length=MAX_LABELS),
]

ExactSource = Literal["memory", "tool", "retrieval", "file", "state"]
Source = Annotated[ExactSource, AnyCase]
Authority = Annotated[Literal["live", "user", "document", "memory", "agent"], AnyCase]
ShortForm = Annotated[Literal["structured", "summary", "anchor"], AnyCase]
StoredForm = Annotated[Literal["full", "structured", "summary", "anchor"], AnyCase]
Form = Literal["full", "structured", "excerpt", "summary", "anchor"]
Format = Annotated[Literal["text", "openai-chat", "openai-responses", "anthropic"], AnyCase]
