"""The back end that calls a gateway over HTTP."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin

import orjson
from pydantic import BaseModel, Field, TypeAdapter

from forebay.client.subscription import Subscription
from forebay.client.transports.http_calls import Calls, EventReader, Parameters, error_in, lines_of
from forebay.schemas.bundle import Bundle
from forebay.schemas.codec import encode
from forebay.schemas.events import Event, Watch
from forebay.schemas.limits import MAX_DEADLINE_MS, MAX_LINKS, MIB
from forebay.schemas.listings import MAX_PAGE_SIZE
from forebay.schemas.outputs import Confirmation, MemoryChange, Outcome, Verdict
from forebay.schemas.queries import Export, Query
from forebay.schemas.reports import PipelineStatus, Remembered
from forebay.schemas.request import Request
from forebay.streams.forking import after_fork
from forebay.streams.settings import Settings, load_settings

T = TypeVar("T")
_BATCH_BYTES = 8 * MIB
_SECONDS = 60
_ACCESS_SECONDS = 10
# The audit routes read a space's whole ledger.
_AUDIT_SECONDS = 600
# For an answer that leaves the gateway at its deadline.
_GRACE_SECONDS = 2
_ANY_EVENT = cast("type[Event]", Annotated[Event, Field(discriminator="type")])
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class _Grant(BaseModel):
    scope: dict[str, str | list[str]]


class _Access(BaseModel):
    grant: _Grant


class HttpBackend:
    def __init__(self, address: str, token: str | None = None) -> None:
        self._calls = Calls(address, token)
        self._readers: set[EventReader[Any]] = set()
        self._labels: dict[str, str | list[str]] | None = None
        after_fork(self._leave_streams)

    def labels(self) -> dict[str, str | list[str]]:
        if self._labels is None:
            self._labels = self._parse(_Access, self._calls.read("v1/access", _ACCESS_SECONDS)).grant.scope
        return self._labels

    def settings(self) -> Settings:
        return load_settings()

    def send(self, events: Sequence[Event]) -> None:
        for batch in _batches(events):
            raw = self._calls.read("v1/events", _SECONDS, {"wait": False}, batch)
            if not raw.startswith(b'{"type":"published"'):
                raise self._calls.stranger("no receipts")

    def confirm(self, space: str, receipts: Sequence[str], timeout: float) -> dict[str, Outcome]:
        deadline_ms = max(int(min(timeout * 1000, MAX_DEADLINE_MS)), 1)
        body = _json({"space": space, "after": list(receipts), "deadline_ms": deadline_ms})
        raw = self._calls.read("v1/confirm", deadline_ms / 1000 + _GRACE_SECONDS, body=body)
        return self._parse(Confirmation, raw).outcomes

    def ask(self, request: Request) -> Bundle:
        raw = self._calls.read("v1/admit", request.deadline_ms / 1000 + _GRACE_SECONDS, body=encode(request))
        return self._parse(Bundle, raw)

    def watch(self, watch: Watch) -> Subscription[Bundle]:
        """The gateway renews the lease for as long as the connection is open."""
        return self._events(Bundle, "v1/watch", body=encode(watch))

    def bundles(self, space: str | None, from_start: bool) -> Subscription[Bundle]:
        return self._events(Bundle, "v1/bundles", {"space": space, "from_start": from_start})

    def verdicts(self, space: str | None, from_start: bool) -> Subscription[Verdict]:
        return self._events(Verdict, "v1/verdicts", {"space": space, "from_start": from_start})

    def graduates(self, space: str | None, from_start: bool) -> Subscription[Remembered]:
        return self._events(Remembered, "v1/graduates", {"space": space, "from_start": from_start})

    def memory_changes(self, space: str | None, from_start: bool) -> Subscription[MemoryChange]:
        return self._events(MemoryChange, "v1/memory-changes", {"space": space, "from_start": from_start})

    def read(self, query: Query[T]) -> T:
        fields, kind = query.model_dump(mode="json", exclude_defaults=True), query.result_type()
        if "limit" in fields:  # A gateway in front of this one asks for every match at once.
            fields["limit"] = min(fields["limit"], MAX_PAGE_SIZE)
        parameters = {name: value if isinstance(value, str) else json.dumps(value) for name, value in fields.items()}
        sent = (None, _json(fields)) if query.method == "POST" else (parameters, None)
        if get_origin(kind) is not Iterator:
            return cast(T, self._parse(kind, self._calls.read(f"v1/{query.path}", _AUDIT_SECONDS, *sent)))
        response = self._calls.open(f"v1/{query.path}", _AUDIT_SECONDS, *sent)

        def outputs() -> Iterator[Any]:
            line_type = _ANY_EVENT if isinstance(query, Export) else get_args(kind)[0]
            with self._calls.reading(response):
                yield from (self._parse(line_type, line) for line in lines_of(response))

        return cast(T, outputs())

    def status(self) -> PipelineStatus:
        return self._parse(PipelineStatus, self._calls.read("v1/status", _SECONDS))

    def close(self) -> None:
        for reader in list(self._readers):
            reader.stop()
        self._calls.close()

    def _leave_streams(self) -> None:
        """Forget the parent's streams after a fork. Stopping one would close the parent's socket too."""
        self._readers = set()

    def _events(
        self, kind: type[T], path: str, query: Parameters | None = None, body: bytes | None = None
    ) -> Subscription[T]:
        response = self._calls.open(path, _SECONDS, query, body)
        reader = EventReader(self._calls, response, lambda raw: self._parse(kind, raw))
        self._readers.add(reader)

        def stop() -> None:
            self._readers.discard(reader)
            reader.stop()

        return Subscription(reader.poll, stop)

    def _parse(self, kind: type[T], raw: bytes) -> T:
        try:
            if raw.startswith(b'{"type":"error"') and (error := error_in(orjson.loads(raw))):
                raise error
            return cast(T, _adapter(kind).validate_json(raw, extra="ignore"))  # A newer gateway may add fields.
        except ValueError:
            raise self._calls.stranger("a body that this release cannot read") from None


def _json(data: object) -> bytes:
    """Encode with `json`, because these values are not validated yet and orjson refuses a lone surrogate."""
    return json.dumps(data, default=str).encode()


def _batches(events: Sequence[Event]) -> Iterator[bytes]:
    batch: list[bytes] = []
    size = 0
    for line in map(encode, events):
        if batch and (size + len(line) > _BATCH_BYTES or len(batch) >= MAX_LINKS):
            yield b"\n".join(batch)
            batch, size = [], 0
        batch.append(line)
        size += len(line)
    if batch:
        yield b"\n".join(batch)
