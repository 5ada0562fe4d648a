"""The operator's questions, answered from ledger records, for any back end that can read them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from forebay.client.backend import Result
from forebay.client.subscription import Subscription
from forebay.schemas.outputs import DeadLetter, Verdict
from forebay.schemas.queries import DeadLetters, Query, Reviews, SpaceQuery, SpaceSearch
from forebay.schemas.reports import Remembered
from forebay.streams import clock

if TYPE_CHECKING:
    from forebay.core.audit.replay import Archive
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
    def _archives(self, space: str | None) -> Iterator["Archive"]:
        """Yield the ledger records of one space, or of each space in turn, with erased content left out."""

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
        from forebay.core.withholding import Screen

        def records(space: str) -> Sequence["Logged"]:
            return next((archive.records for archive in self._archives(space)), ())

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

        found: Any
        match query:
            case SpaceSearch():
                found = space_page(self._space_names(), query)
            case Reviews():
                found = self.reviews(query.space)
            case DeadLetters():
                found = self.dead_letters(query.space)
            case SpaceQuery():
                found = answer_query(query, self._archives(query.space), self._counter, clock.now())
        return cast(Result, found)
