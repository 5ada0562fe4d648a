"""The operator's questions, answered from ledger records, for any back end that can read them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from forebay.client.backend import Result
from forebay.client.subscription import Subscription
from forebay.schemas.outputs import DeadLetter, Verdict
from forebay.schemas.queries import DeadLetters, Export, Query, ReplayOrder, Reviews, SpaceQuery, SpaceSearch
from forebay.schemas.reports import Remembered
from forebay.streams import clock
from forebay.streams.settings import Settings

if TYPE_CHECKING:
    from forebay.client.audit_cache import AuditCache, LedgerSource
    from forebay.core.tables.fold import Logged
    from forebay.core.tokens import Counter
    from forebay.core.withholding import Screen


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
    def reviews(self, space: str | None) -> list[Remembered]:
        """Return the items that the write gate holds for review, ordered by space and id."""

    @abstractmethod
    def settings(self) -> Settings:
        """Return the settings of this process."""

    @property
    @abstractmethod
    def _source(self) -> "LedgerSource":
        """The ledger that queries are answered from."""

    @cached_property
    def _audits(self) -> "AuditCache":
        from forebay.client.audit_cache import AuditCache

        return AuditCache(self.settings().cache_bytes)

    @abstractmethod
    def _space_names(self) -> list[str]:
        """List the spaces that have held a candidate, without reading the ledger."""

    @abstractmethod
    def _counter(self, name: str | None) -> "Counter":
        """Return the token counter with this name, or the default one for None."""

    @abstractmethod
    def _graduate(self, verdict: Verdict) -> Remembered | None:
        """Return the memory that a verdict made, or None if it has since been replaced, revoked or erased."""

    @abstractmethod
    def _erasure_position(self, space: str) -> int:
        """Return the offset just past the space's latest erasure, or 0 if it has had none."""

    @cached_property
    def _screen(self) -> "Screen":
        from forebay.core.audit.sweep import without_erased
        from forebay.core.withholding import Screen

        def records(space: str) -> Sequence["Logged"]:
            return next((without_erased(space, archive.records) for archive in self._source.archives(space)), ())

        return Screen(self._erasure_position, records, self._erased_spaces)

    @abstractmethod
    def _erased_spaces(self) -> list[str]:
        """List at least the spaces that have had an erasure."""

    def graduates(self, space: str | None, from_start: bool) -> Subscription[Remembered]:
        verdicts = self.verdicts(space, from_start)
        return verdicts.select(lambda verdict: self._graduate(verdict) if verdict.decision == "graduated" else None)

    def read(self, query: Query[Result]) -> Result:
        from forebay.core.audit.listings import space_page
        from forebay.core.audit.queries import answer_query
        from forebay.core.audit.space_audit import SpaceAudit

        found: Any
        match query:
            case SpaceSearch():
                found = space_page(self._space_names(), query)
            case Reviews():
                found = self.reviews(query.space)
            case DeadLetters():
                found = self.dead_letters(query.space)
            case Export() | ReplayOrder():  # Their results are read bit by bit, for as long as the caller likes.
                found = answer_query(
                    query, map(SpaceAudit, self._source.archives(query.space)), self._counter, clock.now()
                )
            case SpaceQuery():
                with self._audits.audits(self._source, query.space) as audits:
                    found = answer_query(query, audits, self._counter, clock.now())
        return cast(Result, found)
