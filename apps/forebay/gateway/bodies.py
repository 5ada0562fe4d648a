"""The bodies of calls: how they are read, and turned into validated records and arguments."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import anyio
from pydantic import Field, ValidationError

from forebay.client.stamps import new_id
from forebay.gateway.answers import HttpRefusal
from forebay.gateway.state import CallContext
from forebay.schemas.codec import WireRecord, check, decode, describe, load_json
from forebay.schemas.codes import ErrorCode
from forebay.schemas.continuity import Transcript
from forebay.schemas.errors import InvalidRecord
from forebay.schemas.events import Event
from forebay.schemas.fields import Count, Format, Model, Name, Names, Scope, Text, Time
from forebay.schemas.limits import DEFAULT_DEADLINE_MS, MAX_LINKS
from forebay.schemas.queries import Query
from forebay.schemas.request import Ask, Confirm, DeadlineMs, Record, Request, Tokens

R = TypeVar("R", bound=Record)
M = TypeVar("M", bound=Model)
Q = TypeVar("Q", bound=Query[Any])


class StepCall(Model):
    """Asks for a provider's request that fits the budget and extends the conversation's last one."""

    space: Name
    conversation: Name = Field(description="The name of its task.")
    request: dict[str, Any] = Field(description="The body of the provider's request, with the whole transcript.")
    budget: Tokens
    format: Format | None = Field(None, description="By default, it is told from the body's shape.")
    scope: Scope = Field(default_factory=dict, description="The caller's other labels.")
    offer_recall: bool = Field(False, description="Offer the tool `forebay_recall`.")
    query: Text | None = Field(None, description="By default, the user's latest turn.")
    pin_tools: Names = Field((), description="The names of tools that must be offered.")
    pin_messages: tuple[Count, ...] = Field((), description="The places of messages that must stay, from 0.")
    keep_tools: bool = Field(False, description="Offer all of the request's tools, provided that they fit.")
    catalogue: bool = Field(False, description="Whether the space's other tools may be offered too.")
    restart: bool = Field(False, description="Start afresh, without extending the last bundle.")
    policy: Name | None = None
    tokenizer: Name | None = None
    deadline_ms: DeadlineMs = DEFAULT_DEADLINE_MS
    at: Time | None = Field(None, description="When the step is taken; by default now.")


class RecallCall(Model):
    """The model's call of `forebay_recall`, together with the fields of the step's `recall`."""

    space: Name
    arguments: str | dict[str, Any] = Field(description="As the model gave them.")
    budget: Tokens = 2000
    scope: Scope = Field(default_factory=dict)
    format: Format = "text"
    transcript: Transcript | None = None
    reader: Name | None = None
    policy: Name | None = None
    tokenizer: Name | None = None


class Recalled(Model):
    text: str = Field(description="The result of the model's call.")


async def read_body(call: CallContext) -> bytes:
    if call.request.headers.get("content-encoding", "identity").lower() != "identity":
        raise HttpRefusal(415, ErrorCode.INVALID_RECORD, "the gateway takes no compressed body")
    return await read_within_limits(call)


async def read_within_limits(call: CallContext) -> bytes:
    """Read the body, counting its bytes as they arrive, since a chunked body declares no length."""
    limits, headers = call.gateway.limits, call.request.headers
    message = f"the body is over the limit of {limits.body_bytes:,} bytes; send it in several calls"
    if int(headers.get("content-length", 0)) > limits.body_bytes:
        raise HttpRefusal(413, ErrorCode.INVALID_RECORD, message)
    body = bytearray()
    with anyio.move_on_after(limits.body_seconds):
        async for chunk in call.request.stream():
            body += chunk
            if len(body) > limits.body_bytes:
                raise HttpRefusal(413, ErrorCode.INVALID_RECORD, message)
        return bytes(body)
    raise HttpRefusal(408, ErrorCode.DEADLINE_EXCEEDED, f"the body did not come within {limits.body_seconds:g} s")


def record_in(body: bytes, kind: type[R]) -> R:
    """Parse the body as one record. The route implies `type`, and a request or a watch may leave out its `id`."""
    name = kind.model_fields["type"].default
    data = _object(load_json(body))
    implied = {"type": name, "id": new_id()} if issubclass(kind, Ask) else {"type": name}
    record = check(data | {field: value for field, value in implied.items() if data.get(field) is None})
    if not isinstance(record, kind):
        raise InvalidRecord(f"`type`: must be {name} on this route")
    return record


def events_in(body: bytes) -> list[Event]:
    """Parse the body as one event, an array of events, or JSON Lines."""
    lines = body.split(b"\n", 10 * MAX_LINKS)
    readers: dict[str, Callable[[], WireRecord]]
    if _is_json_lines(lines):
        readers = {f"line {n}": partial(decode, line) for n, line in enumerate(lines, 1) if line.strip()}
    elif isinstance(data := load_json(body), list):
        readers = {f"event {n}": partial(_checked, each) for n, each in enumerate(data[: MAX_LINKS + 1], 1)}
    else:
        return [_event(_checked(data))]
    if len(readers) > MAX_LINKS:
        raise HttpRefusal(413, ErrorCode.INVALID_RECORD, f"over the limit of {MAX_LINKS:,} events in one call")
    events = []
    for place, read in readers.items():
        try:
            events.append(_event(read()))
        except InvalidRecord as fault:
            raise InvalidRecord(f"{place}: {fault}") from None
    return events


def query_in(parameters: Mapping[str, str], kind: type[Q]) -> Q:
    """An unknown parameter is refused, since a misspelt filter would list everything."""
    fields: dict[str, Any] = dict(parameters)
    if "scope" in fields:
        try:
            fields["scope"] = load_json(fields["scope"].encode())
        except InvalidRecord:
            raise InvalidRecord('`scope`: write it as a JSON object, such as {"user":"ana"}') from None
    return kind.of(**fields)


def model_in(body: bytes, kind: type[M]) -> M:
    try:
        return kind.model_validate(_object(load_json(body)))
    except ValidationError as error:
        raise InvalidRecord(describe(error, kind)) from None


def _is_json_lines(lines: list[bytes]) -> bool:
    filled = (line for line in lines if line.strip())
    first, second = next(filled, b""), next(filled, b"")
    return first.rstrip().endswith(b"}") and second.lstrip().startswith(b"{")


def _checked(data: object) -> WireRecord:
    return check(_object(data))


def _object(data: object) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise InvalidRecord("a record must be a JSON object")
    return data


def _event(record: WireRecord) -> Event:
    if isinstance(record, Request | Confirm):
        raise InvalidRecord(f"`type`: a {record.type} is no event; send it to /v1/admit or /v1/confirm")
    return record
