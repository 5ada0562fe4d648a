"""What the client needs of a back end: this process, the live pipeline, or a gateway."""

from collections.abc import Mapping, Sequence
from typing import Protocol, TypeVar

from forebay.client.subscription import Subscription
from forebay.schemas.bundle import Bundle
from forebay.schemas.events import Event, Watch
from forebay.schemas.outputs import MemoryChange, Outcome, Verdict
from forebay.schemas.queries import Query
from forebay.schemas.reports import PipelineStatus, Remembered
from forebay.schemas.request import Request
from forebay.streams.settings import Settings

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
