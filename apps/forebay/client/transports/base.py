"""What the client needs of a back end, and what the two that hold or reach the ledger have in common."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from forebay.client.stamps import new_id, stamped
from forebay.client.subscription import Subscription
from forebay.schemas.bundle import Bundle
from forebay.schemas.errors import ForebayError, error_for
from forebay.schemas.events import Event, Unwatch, Watch
from forebay.schemas.limits import DEFAULT_DEADLINE_MS
from forebay.schemas.outputs import DeadLetter, MemoryChange, Outcome, Verdict
from forebay.schemas.queries import DeadLetters, Export, Query, ReplayOrder, Reviews, SpaceQuery, SpaceSearch, TuneOrder
from forebay.schemas.reports import PipelineStatus, Remembered
from forebay.schemas.request import Request
from forebay.streams import clock
from forebay.streams.settings import Settings

if TYPE_CHECKING:
    from forebay.client.transports.audit_cache import AuditCache, LedgerSource
    from forebay.core.tables.fold import Logged
    from forebay.core.withholding import Screen

Result = TypeVar("Result")


class Backend(Protocol):
    """Carries a client's calls to this process, to Kafka or to a gateway. Implementations are thread-safe.

    Records arrive validated, with `event_id` and `time` set. A space of None means every space. Any method raises
    Unavailable if the service cannot be reached in time.
    """

    def labels(self) -> Mapping[str, str | Sequence[str]]:
        """Return the labels that the caller's token is tied to, which a gateway adds to every scope."""

    def settings(self) -> Settings:
        """Return the settings of this process, which need not be those of the workers."""

    def send(self, events: Sequence[Event]) -> None:
        """Publish the events, and return once they cannot be lost. They may not have been applied yet."""

    def confirm(self, space: str, receipts: Sequence[str], timeout: float) -> dict[str, Outcome]:
        """Return the outcome of each receipt, as soon as none is pending or when `timeout` seconds have passed."""

    def ask(self, request: Request) -> Bundle:
        """Answer a request once the events in its `after` are applied. An error bundle is returned, not raised."""

    def watch(self, watch: Watch) -> Subscription[Bundle]:
        """Start the watch, renew its lease while the subscription is open, and end it when that is closed."""

    def bundles(self, space: str | None, from_start: bool) -> Subscription[Bundle]:
        """Subscribe to new bundles. With `from_start`, those that are still retained come first."""

    def verdicts(self, space: str | None, from_start: bool) -> Subscription[Verdict]:
        """Subscribe to the write gate's verdicts. With `from_start`, those that are still retained come first."""

    def graduates(self, space: str | None, from_start: bool) -> Subscription[Remembered]:
        """Subscribe to what becomes memory, leaving out versions that were replaced, revoked or erased since."""

    def memory_changes(self, space: str | None, from_start: bool) -> Subscription[MemoryChange]:
        """Subscribe to what is stored as memory or withdrawn from it, each with the content that stands now."""

    def read(self, query: Query[Result]) -> Result:
        """Answer an operator's query. Raises Refused if the one thing that it names is not stored."""

    def status(self) -> PipelineStatus:
        """Report the current state of the pipeline."""

    def close(self) -> None:
        """Release the back end's connections and threads."""


class Auditor(ABC):
    """Implements the audit methods of `Backend`, which documents them, for a back end that can read the ledger.

    The core is imported inside each method, so that a client which only publishes and admits never loads it.
    """

    def labels(self) -> dict[str, str]:
        """Return no labels, because only a gateway ties labels to a token."""
        return {}

    @abstractmethod
    def verdicts(self, space: str | None, from_start: bool) -> Subscription[Verdict]:
        """Subscribe to the write gate's verdicts. With `from_start`, those that are still retained come first."""

    @abstractmethod
    def dead_letters(self, space: str | None) -> Iterator[DeadLetter]:
        """Yield the retained dead letters. Their content is withheld if an erasure touches it."""

    @abstractmethod
    def settings(self) -> Settings:
        """Return the settings of this process."""

    @property
    @abstractmethod
    def _source(self) -> "LedgerSource":
        """The ledger that queries are answered from."""

    @cached_property
    def _audits(self) -> "AuditCache":
        from forebay.client.transports.audit_cache import AuditCache

        return AuditCache(self.settings().cache_bytes)

    @abstractmethod
    def _erasure_position(self, space: str) -> int:
        """Return the offset just past the space's latest erasure, or 0 if it has had none."""

    @cached_property
    def _screen(self) -> "Screen":
        from forebay.core.audit.sweep import without_erased
        from forebay.core.withholding import Screen

        def records(space: str) -> Sequence["Logged"]:
            return next((without_erased(space, archive.records) for archive in self._source.archives(space)), ())

        return Screen(self._erasure_position, records, lambda: self._source.erased_spaces())

    def graduates(self, space: str | None, from_start: bool) -> Subscription[Remembered]:
        verdicts = self.verdicts(space, from_start)
        return verdicts.select(
            lambda verdict: self._source.graduate(verdict) if verdict.decision == "graduated" else None
        )

    def read(self, query: Query[Result]) -> Result:
        from forebay.core.audit.listings import space_page
        from forebay.core.audit.queries import answer_query
        from forebay.core.audit.space_audit import SpaceAudit

        found: Any
        match query:
            case SpaceSearch():
                found = space_page(self._source.space_names(), query)
            case Reviews():
                found = self._source.reviews(query.space)
            case DeadLetters():
                found = self.dead_letters(query.space)
            # These take long, so they must not hold the cached audits.
            case Export() | ReplayOrder(request=None) | TuneOrder():
                found = answer_query(
                    query, map(SpaceAudit, self._source.archives(query.space)), self._source.counter, clock.now()
                )
            case SpaceQuery():
                with self._audits.audits(self._source, query.space) as audits:
                    found = answer_query(query, audits, self._source.counter, clock.now())
                    found = iter(list(found)) if isinstance(query, ReplayOrder) else found
        return cast(Result, found)


def keep_watch(backend: Backend, watch: Watch, bundles: Subscription[Bundle]) -> Subscription[Bundle]:
    """Start a watch, renew its lease, drop repeated bundles, and end it when the subscription is closed.

    `bundles` must already be listening where the watch's bundles will come.
    """
    closed = threading.Event()
    last: tuple[int, str | None] | None = None

    def end() -> None:
        backend.send([stamped(Unwatch(space=watch.space, id=watch.id))])

    def renew() -> None:
        while not closed.wait(watch.lease_seconds / 3):
            with suppress(ForebayError):  # The next renewal may get through, and would start it anew.
                backend.send([watch.model_copy(update={"event_id": new_id()})])

    def stop() -> None:
        closed.set()
        bundles.close()
        with suppress(ForebayError):  # Then the lease ends it.
            end()

    def pick(bundle: Bundle) -> Bundle | None:
        nonlocal last
        if (bundle.space, bundle.request) != (watch.space, watch.id) or not bundle.watch:
            return None
        seen, last = last, (bundle.watch.sequence, bundle.hash)
        return None if seen == last else bundle

    try:
        end()  # So that an id which is in use starts again, with a first bundle.
        backend.send([watch])
        receipt = watch.event_id or ""
        if error := backend.confirm(watch.space, [receipt], DEFAULT_DEADLINE_MS / 1000)[receipt].error:
            raise error_for(error)
    except BaseException:
        bundles.close()
        raise
    threading.Thread(target=renew, name="forebay-lease", daemon=True).start()
    return bundles.select(pick, stop)
