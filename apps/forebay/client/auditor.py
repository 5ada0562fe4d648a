"""The operator's questions, answered from ledger records, for any back end that can read them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from forebay.client.backend import Selection
from forebay.client.subscription import Subscription
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Refused
from forebay.schemas.events import Event
from forebay.schemas.fields import micros
from forebay.schemas.ledger import Answer, Entry
from forebay.schemas.listings import CandidatePage, CandidateSearch, RequestPage, RequestSearch, Search, SpacePage
from forebay.schemas.outputs import Verdict
from forebay.schemas.reports import Explanation, Funnel, History, Remembered, Replayed
from forebay.streams import clock

if TYPE_CHECKING:
    from forebay.core.audit.replay import Archive
    from forebay.core.policy import Policy
    from forebay.core.tables.fold import Logged
    from forebay.core.tokens import Counter
    from forebay.core.withholding import Screen

T = TypeVar("T")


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

    def spaces(self, search: Search) -> SpacePage:
        from forebay.core.audit.paging import space_page

        return space_page(self._space_names(), search)

    def candidates(self, search: CandidateSearch) -> CandidatePage:
        from forebay.core.audit.inventory import Inventory
        from forebay.core.audit.paging import candidate_page

        inventories = (Inventory(each.space, each.records, clock.now()) for each in self._archives(search.space))
        return candidate_page((row for inventory in inventories for row in inventory.find(search)), search)

    def requests(self, search: RequestSearch) -> RequestPage:
        from forebay.core.audit.paging import request_page
        from forebay.core.audit.past_requests import find_requests

        archives = self._archives(search.space)
        return request_page((row for archive in archives for row in find_requests(archive, search)), search)

    def why(self, space: str | None, request: str, candidate: str | None, answer: str | None = None) -> Explanation:
        from forebay.core.audit.explain import explain
        from forebay.core.audit.past_requests import describe_answer, find_answer

        def find(archive: "Archive") -> tuple["Archive", Entry, Answer] | None:
            return (archive, *pair) if (pair := find_answer(archive, request, answer)) else None

        archive, entry, body = self._only(space, find, describe_answer(request, answer))
        return explain(archive, self._counter, entry, body, candidate)

    def history(self, space: str | None, candidate: str) -> History:
        from forebay.core.audit.history import history

        return self._only(space, lambda archive: history(archive, candidate, clock.now()), f"candidate {candidate!r}")

    def funnels(self, space: str | None) -> list[Funnel]:
        from forebay.core.audit.funnel import funnel

        now = clock.now()
        return sorted((funnel(archive, now) for archive in self._archives(space)), key=lambda found: found.space)

    def replay(self, selection: Selection, policy: "Policy | None") -> Iterator[Replayed]:
        from forebay.core.audit.replay import replay

        def is_wanted(entry: Entry, answer: Answer) -> bool:
            return (
                selection.request in (None, answer.request.id)
                and (selection.since is None or entry.appended >= micros(selection.since))
                and (selection.until is None or entry.appended <= micros(selection.until))
            )

        for archive in self._archives(selection.space):
            yield from replay(archive, self._counter, is_wanted, policy)

    def export(self, space: str, with_erasures: bool) -> Iterator[Event]:
        from forebay.core.audit.export import export

        return export(self._only(space, lambda archive: archive, f"space {space!r}"), with_erasures)

    def _only(self, space: str | None, find: Callable[["Archive"], T | None], what: str) -> T:
        """Return what `find` gives for the one space in which it finds anything. Raises Refused for none or several."""
        found = {archive.space: result for archive in self._archives(space) if (result := find(archive)) is not None}
        if not found:
            raise Refused(ErrorCode.NOT_FOUND, f"the ledger has no {what}")
        if len(found) > 1:
            some = ", ".join(map(repr, sorted(found)[:5]))
            raise Refused(ErrorCode.NOT_FOUND, f"{len(found)} spaces have a {what}, such as {some}; name the space")
        return next(iter(found.values()))
