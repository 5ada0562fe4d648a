"""What the client needs of a back end: this process, the live pipeline, or a gateway."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Protocol

from forebay.client.subscription import Subscription
from forebay.schemas.bundle import Bundle
from forebay.schemas.events import Event, Watch
from forebay.schemas.listings import CandidatePage, CandidateSearch, RequestPage, RequestSearch, Search, SpacePage
from forebay.schemas.outputs import DeadLetter, Outcome, Verdict
from forebay.schemas.reports import Explanation, Funnel, History, PipelineStatus, Remembered, Replayed
from forebay.schemas.request import Request

if TYPE_CHECKING:
    from forebay.core.policy import Policy

Progress = Callable[[int, int | None], None]


@dataclass(frozen=True)
class Selection:
    """Which past requests are meant."""

    space: str | None = None
    request: str | None = None
    since: datetime | None = None
    until: datetime | None = None


class Backend(Protocol):
    """Thread-safe. Records arrive checked, with `event_id` and `time`. A space of None means every space.

    Whatever cannot be reached in time raises Unavailable.
    """

    def labels(self) -> Mapping[str, str | Sequence[str]]:
        """The labels that the caller's token is tied to, which a gateway adds to every scope."""

    def send(self, events: Sequence[Event]) -> None:
        """Returns once the events cannot be lost."""

    def confirm(self, space: str, receipts: Sequence[str], timeout: float) -> dict[str, Outcome]:
        """Returns once none is pending, or at the timeout."""

    def ask(self, request: Request) -> Bundle:
        """An error bundle is returned, not raised."""

    def watch(self, watch: Watch) -> Subscription[Bundle]:
        """Starts the watch, renews its lease while the subscription is open, and ends it on close."""

    def bundles(self, space: str | None, from_start: bool) -> Subscription[Bundle]: ...

    def verdicts(self, space: str | None, from_start: bool) -> Subscription[Verdict]: ...

    def graduates(self, space: str | None, from_start: bool) -> Subscription[Remembered]: ...

    def dead_letters(self, space: str | None) -> Iterator[DeadLetter]: ...

    def reviews(self, space: str | None) -> list[Remembered]: ...

    def spaces(self, search: Search) -> SpacePage: ...

    def candidates(self, search: CandidateSearch) -> CandidatePage: ...

    def requests(self, search: RequestSearch) -> RequestPage: ...

    def why(self, space: str | None, request: str, candidate: str | None, answer: str | None = None) -> Explanation:
        """`answer` is an answer's id or its bundle's hash. Without it, the request's latest answer is meant."""

    def history(self, space: str | None, candidate: str) -> History: ...

    def funnels(self, space: str | None) -> list[Funnel]: ...

    def replay(self, selection: Selection, policy: "Policy | None") -> Iterator[Replayed]: ...

    def export(self, space: str, with_erasures: bool) -> Iterator[Event]: ...

    def status(self) -> PipelineStatus: ...

    def close(self) -> None: ...
