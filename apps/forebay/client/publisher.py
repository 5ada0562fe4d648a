"""Keeps a client's writes and requests in order, so that each request sees all that the client has published."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from time import monotonic
from typing import Self, TypeVar, Unpack

from forebay.client.fields import AdmitFields, Data
from forebay.client.published import PublishedCache
from forebay.client.receipts import ORDERED, Receipts
from forebay.client.stamps import new_id, stamped
from forebay.client.transports.base import Backend
from forebay.schemas.bundle import Bundle
from forebay.schemas.codec import check
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import InvalidRecord, Unavailable, error_for
from forebay.schemas.events import EndTask, Event, GrantAccess
from forebay.schemas.limits import DEFAULT_DEADLINE_MS, MAX_LINKS
from forebay.schemas.outputs import Outcome
from forebay.schemas.request import Record, Request

R = TypeVar("R", bound=Record)
_TIMEOUT = DEFAULT_DEADLINE_MS / 1000
_BATCH = 500


class Publisher:
    """The part of `Client` that steps and transcripts are built on."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._receipts = Receipts()
        self._published = PublishedCache()
        # The shared spaces of each space, as far as this client's own grants and bundles have told it.
        self._grants: dict[str, tuple[str, ...]] = {}

    def wait(self, space: str, receipts: Sequence[str] | None = None, timeout: float = _TIMEOUT) -> dict[str, Outcome]:
        """Wait for these receipts and return their outcomes.

        By default, wait for all of this client's unresolved ones.
        """
        wanted = (
            self._receipts.pending(space) if receipts is None else [receipts] if isinstance(receipts, str) else receipts
        )
        outcomes: dict[str, Outcome] = {}
        for start in range(0, len(wanted), MAX_LINKS):
            outcomes |= self._backend.confirm(space, wanted[start : start + MAX_LINKS], timeout)
        self._receipts.forget(space, (id for id, outcome in outcomes.items() if outcome.status != "pending"))
        return outcomes

    def admit(self, /, space: str, query: str = "", budget: int | None = None, **fields: Unpack[AdmitFields]) -> Bundle:
        """Return a bundle for the query, which is empty if nothing was relevant. Any failure raises a ForebayError."""
        bundle = self.ask({"id": new_id(), "space": space, "query": query, "budget": budget, **fields})
        if bundle.error:
            raise error_for(bundle.error)
        return bundle

    def ask(self, request: Request | Data) -> Bundle:
        """Like `admit`, but an error bundle is returned. With no answer at all it raises Unavailable."""
        checked = checked_as(request, Request, "request")
        checked = self._after_shared_writes(checked)
        own = self._receipts.pending(checked.space)
        bundle = self._backend.ask(stamped(checked, after=_joined(checked.after, own)))
        _check_is_reply(bundle, checked)
        if bundle.position is not None:
            self._receipts.forget(checked.space, own)
            self._note_grant(checked.space, bundle.shared_positions or ())
        elif bundle.error and bundle.error.code is ErrorCode.DEPENDENCY_REJECTED:
            with suppress(Unavailable):  # A refusal is reported once, and must not fail every later request.
                self.wait(checked.space, own, timeout=1)
        return bundle

    def close(self) -> None:
        """Release the client's connections and threads."""
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _publish(self, ready: Sequence[Event]) -> list[str]:
        """The events must be checked and stamped."""
        batch: list[Event] = []
        for event in ready:
            is_ordered = event.type in ORDERED
            if batch and (len(batch) >= _BATCH or is_ordered != (batch[0].type in ORDERED) or event.type == "end_task"):
                self._send(batch)
                batch = []
            batch.append(event)
        self._send(batch)
        return [event.event_id or "" for event in ready]

    def _scratch(self) -> Self:
        """A client with this one's policies and tokenizers, whose store is in this process and goes with it."""
        from forebay.client.transports.local import LocalBackend

        return type(self)(LocalBackend(self._backend.settings().model_copy(update={"encoder": "none"})))

    def _send(self, batch: list[Event]) -> None:
        """No order holds between source topics, so an ordered event and the puts around it wait for each other."""
        if not batch:
            return
        for space in {event.space for event in batch}:
            self._await(space, self._receipts.pending(space, ordered=batch[0].type not in ORDERED))
        for shared in {name for event in batch if isinstance(event, GrantAccess) for name in event.shared}:
            self._await(shared, self._receipts.pending(shared))  # Or the grant would find that space empty.
        if isinstance(end := batch[0], EndTask):
            own = self._receipts.before_end(end.space, end.task)
            batch[0] = end.model_copy(update={"after": _joined(end.after, own)})
        self._backend.send(batch)
        self._receipts.add(batch)
        for event in batch:
            if isinstance(event, GrantAccess):
                self._note_grant(event.space, event.shared)
        for space in {event.space for event in batch if event.type == "erase"}:
            self._published.forget_texts(space)

    def _note_grant(self, space: str, shared: Collection[str]) -> None:
        if shared:
            self._grants[space] = tuple(shared)
        else:
            self._grants.pop(space, None)

    def _after_shared_writes(self, request: Request) -> Request:
        """A request's `after` covers only its own space, so the client waits for the others, within its deadline."""
        end = monotonic() + request.deadline_ms / 1000
        for shared in self._grants.get(request.space, ()):
            if receipts := self._receipts.pending(shared):
                self._await(shared, receipts, end - monotonic())
                request = request.model_copy(update={"deadline_ms": max(int((end - monotonic()) * 1000), 1)})
        return request

    def _await(self, space: str, receipts: list[str], timeout: float = _TIMEOUT) -> None:
        """Wait for receipts. One with a refusal or a warning is kept, so that the next request or `wait` reports it."""
        outcomes = self._backend.confirm(space, receipts, timeout) if receipts else {}
        accepted = {id: outcome for id, outcome in outcomes.items() if outcome.status in ("applied", "outdated")}
        self._receipts.set_aside(space, (id for id, outcome in accepted.items() if outcome.warning))
        self._receipts.forget(space, (id for id, outcome in accepted.items() if not outcome.warning))
        if any(outcome.status == "pending" for outcome in outcomes.values()):
            raise Unavailable(ErrorCode.DEADLINE_EXCEEDED, "this must follow earlier events, which are not applied yet")


def _check_is_reply(bundle: Bundle, request: Request) -> None:
    """A request that repeats an `event_id` gets the first answer, which may carry the first request's id."""
    if bundle.space != request.space or (bundle.request != request.id and request.event_id is None):
        raise Unavailable(ErrorCode.UNAVAILABLE, "the reply was the bundle of another request, so it was discarded")


def checked_as(record: Record | Data, kind: type[R], name: str) -> R:
    if not isinstance(checked := check({"type": name, **record} if isinstance(record, Mapping) else record), kind):
        raise InvalidRecord(f"`type`: must be {name}")
    return checked


def _joined(given: Sequence[str], own: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*given, *reversed(own)]))[:MAX_LINKS]
