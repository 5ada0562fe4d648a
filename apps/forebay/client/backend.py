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
from forebay.streams.settings import Settings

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

    def dead_letters(self, space: str | None) -> Iterator[DeadLetter]:
        """Yield the retained dead letters. Their content is withheld if an erasure touches it."""

    def reviews(self, space: str | None) -> list[Remembered]:
        """Return the items that the write gate holds for review, ordered by space and id."""

    def spaces(self, search: Search) -> SpacePage:
        """Return one page of the spaces that have held a candidate."""

    def candidates(self, search: CandidateSearch) -> CandidatePage:
        """Return one page of the stored candidates that match the search."""

    def requests(self, search: RequestSearch) -> RequestPage:
        """Return one page of the past requests that match the search, newest first."""

    def why(self, space: str | None, request: str, candidate: str | None, answer: str | None = None) -> Explanation:
        """Explain a past bundle, or one candidate's part in it. Raises Refused if the ledger has no such request.

        `answer` is an answer's id or its bundle's hash. Without it, the request's latest answer is explained.
        """

    def history(self, space: str | None, candidate: str) -> History:
        """Return what has happened to one candidate. Raises Refused if the ledger has no such candidate."""

    def funnels(self, space: str | None) -> list[Funnel]:
        """Return, for each space, how many candidates reached each stage from storage to use."""

    def replay(self, selection: Selection, policy: "Policy | None") -> Iterator[Replayed]:
        """Admit past requests again and compare the bundles. With a `policy`, also show what it would change."""

    def export(self, space: str, with_erasures: bool) -> Iterator[Event]:
        """Yield events that recreate the space when they are published. `with_erasures` includes its erasures."""

    def status(self) -> PipelineStatus:
        """Report the current state of the pipeline."""

    def close(self) -> None:
        """Release the back end's connections and threads."""
