"""Applies one token's permissions to the back end. Routes reach the pipeline only through this."""

from collections.abc import Sequence

from forebay.client.blocking import Client
from forebay.client.stamps import new_id, stamped
from forebay.client.subscription import Subscription
from forebay.client.transports.base import Backend, Result
from forebay.core.row import digest
from forebay.core.scopes import Labels, is_owned
from forebay.gateway import outbound
from forebay.gateway.inbound import check_space, confined_ask, confined_event
from forebay.gateway.queries import TokenReader
from forebay.gateway.token_scope import TokenScope, forbidden
from forebay.gateway.tokens import Grant
from forebay.schemas.bundle import Bundle
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Refused
from forebay.schemas.events import Event, Review, Watch
from forebay.schemas.outputs import MemoryChange, Outcome, Verdict
from forebay.schemas.queries import Query, Reviews
from forebay.schemas.reports import PipelineStatus, Remembered
from forebay.schemas.request import Request
from forebay.streams import clock
from forebay.streams.settings import Settings

# Not the caller's to set: the gateway renews it, and a short one would flood the ledger with renewals.
_LEASE_SECONDS = 120


class Tenant:
    """A back end whose every call passes one token's checks."""

    def __init__(self, backend: Backend, grant: Grant) -> None:
        self.grant, self.token_scope = grant, TokenScope(grant)
        self._backend = backend
        self._reader = TokenReader(backend, grant, self.token_scope)

    def labels(self) -> Labels:
        return self.grant.scope

    def status(self) -> PipelineStatus:
        self.need_overview()
        return self._backend.status()

    def close(self) -> None:
        """The gateway closes the back end, which all of its tenants share."""

    def send(self, events: Sequence[Event]) -> None:
        self.publish(events)

    def settings(self) -> Settings:
        return self._backend.settings()

    def publish(self, events: Sequence[Event]) -> list[str]:
        """Send the events in order and return their receipts. If any is forbidden, none is sent."""
        confined, now = [], clock.now()
        for number, event in enumerate(events, 1):
            try:
                confined.append(confined_event(self.grant, self.token_scope, stamped(event), now))
            except Refused as refusal:
                raise (Refused(refusal.code, f"event {number}: {refusal}") if len(events) > 1 else refusal) from None
        if self.token_scope.tied:
            confined = [self._own_review(event) if isinstance(event, Review) else event for event in confined]
        # A client that lasts for this call keeps the order within it, and no receipts after it.
        receipts = Client(self._backend).publish_many(confined)
        return list(map(self.token_scope.public, receipts))

    def confirm(self, space: str, receipts: Sequence[str], timeout: float) -> dict[str, Outcome]:
        check_space(self.grant, space)
        outcomes = (
            self._backend.confirm(space, self.token_scope.all_private(receipts, "after"), timeout) if receipts else {}
        )
        return {
            self.token_scope.public(id): outbound.shown_outcome(self.token_scope, outcome)
            for id, outcome in outcomes.items()
        }

    def ask(self, request: Request) -> Bundle:
        request = confined_ask(self.grant, self.token_scope, stamped(request))
        if not self.grant.is_unbounded:  # A repeat gets the first answer, so no two tokens may share an event id.
            own = digest(f"{len(self.grant.name)} {self.grant.name} {request.event_id}".encode())
            request = request.model_copy(update={"event_id": own})
        return outbound.shown_bundle(self.token_scope, self._backend.ask(request))

    def watch(self, watch: Watch) -> Subscription[Bundle]:
        """Start a watch for this connection. It gets a new event id, because a repeated one would be ignored."""
        # Starting a watch ends any other of its id, and a reader may end nothing.
        id = new_id() if self.grant.role == "reader" else watch.id
        renewed = stamped(watch, id=id, event_id=new_id(), lease_seconds=_LEASE_SECONDS)
        confined = confined_ask(self.grant, self.token_scope, renewed)
        return self._backend.watch(confined).select(lambda bundle: bundle.model_copy(update={"request": watch.id}))

    def bundles(self, space: str | None, from_start: bool) -> Subscription[Bundle]:
        def pick(bundle: Bundle) -> Bundle | None:
            is_own = self.grant.reaches(bundle.space) and self.token_scope.is_own(bundle.request)
            return outbound.shown_bundle(self.token_scope, bundle) if is_own else None

        return self._backend.bundles(self._reader.narrowed(space), from_start).select(pick)

    def verdicts(self, space: str | None, from_start: bool) -> Subscription[Verdict]:
        def pick(verdict: Verdict) -> Verdict | None:
            is_own = self.grant.reaches(verdict.space) and self.token_scope.is_own(verdict.task)
            return outbound.shown_verdict(self.token_scope, verdict) if is_own else None

        return self._backend.verdicts(self._reader.narrowed(space), from_start).select(pick)

    def graduates(self, space: str | None, from_start: bool) -> Subscription[Remembered]:
        def pick(item: Remembered) -> Remembered | None:
            return outbound.own_remembered(self.token_scope, item) if self.grant.reaches(item.verdict.space) else None

        return self._backend.graduates(self._reader.narrowed(space), from_start).select(pick)

    def memory_changes(self, space: str | None, from_start: bool) -> Subscription[MemoryChange]:
        def pick(change: MemoryChange) -> MemoryChange | None:
            is_own = self.grant.reaches(change.space) and self.token_scope.may_read(change.scope)
            return outbound.shown_change(self.token_scope, change) if is_own else None

        return self._backend.memory_changes(self._reader.narrowed(space), from_start).select(pick)

    def read(self, query: Query[Result]) -> Result:
        return self._reader.read(query)

    def need_overview(self) -> None:
        """Refuse a token that does not cover everything, because lag and metrics count everybody's traffic."""
        self._reader.need_no_scope()
        if not self.grant.has_every_space:
            raise forbidden("this takes a token for every space")

    def _own_review(self, review: Review) -> Review:
        """Tie a review to the verdict that was checked here, so that it fails if the item changes meanwhile."""
        for held in self._backend.read(Reviews(space=review.space)):
            verdict, scope = held.verdict, held.candidate.scope
            is_meant = verdict.id == review.id and review.verdict in (None, verdict.verdict_id)
            if is_meant and self.token_scope.may_read(scope) and is_owned(scope, self.token_scope.tied):
                return review.model_copy(update={"verdict": verdict.verdict_id})
        raise Refused(ErrorCode.NOT_FOUND, "`id`: no such item awaits this token's review")
