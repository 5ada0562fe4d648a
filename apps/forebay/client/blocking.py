"""The blocking client: one method for each event, request and query."""

import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Unpack

from forebay.client.fields import (
    Data,
    Decision,
    EndTaskFields,
    EraseFields,
    FeedbackFields,
    MessageOptions,
    PutFields,
    RecallFields,
    ReviewFields,
    RevokeFields,
    Time,
    WatchFields,
)
from forebay.client.publisher import Publisher, checked_as
from forebay.client.stamps import new_id, stamped
from forebay.client.subscription import Subscription
from forebay.client.transports.base import Backend, Result
from forebay.schemas.bundle import Bundle, Step
from forebay.schemas.codec import check, to_data
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import InvalidRecord, Refused
from forebay.schemas.events import Event, Watch
from forebay.schemas.limits import DEFAULT_DEADLINE_MS
from forebay.schemas.listings import PAGE_SIZE, CandidatePage, RequestPage, SpacePage, StoredCandidate
from forebay.schemas.outputs import DeadLetter, MemoryChange, Verdict
from forebay.schemas.queries import (
    CandidateSearch,
    DeadLetters,
    Export,
    Funnels,
    Grants,
    HistoryOf,
    ReplayOrder,
    RequestSearch,
    Reviews,
    SpaceQuery,
    SpaceSearch,
    TuneOrder,
    Why,
)
from forebay.schemas.reports import Explanation, Funnel, History, PipelineStatus, Remembered, Replayed, Tuning
from forebay.schemas.request import Confirm, Request


class Client(Publisher):
    """Publishes events and asks for bundles. It is thread-safe, and its requests see all that it has published.

    Keyword arguments are the fields of the wire format.
    """

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        # The verdict of each held item in the latest listing.
        self._listed: dict[tuple[str, str], str] = {}

    def publish(self, event: Event | Data) -> str:
        """Send one event, and return its receipt once it cannot be lost."""
        return self.publish_many([event])[0]

    def publish_many(self, events: Iterable[Event | Data]) -> list[str]:
        """Send events in order, and return their receipts. If any is malformed, none is sent."""
        return self._publish([stamped(_checked_event(event)) for event in events])

    def put(self, /, space: str, **fields: Unpack[PutFields]) -> str:
        """Add or replace a candidate. It needs `id`, `source` and `text`."""
        return self.publish({"type": "put", "space": space, **fields})

    def publish_messages(
        self, /, space: str, task: str | None, data: Any, **options: Unpack[MessageOptions]
    ) -> list[str]:
        """Publish a transcript, tool list or tool result in its provider's own format. Options are `to_events`'s."""
        from forebay.client.publishing import publish_messages

        return publish_messages(self, space, task, data, **options)

    def revoke(self, /, space: str, id: str, **fields: Unpack[RevokeFields]) -> str:
        """Withdraw a candidate, and everything that was derived from it."""
        return self.publish({"type": "revoke", "space": space, "id": id, **fields})

    def erase(self, /, space: str, **fields: Unpack[EraseFields]) -> str:
        """Destroy content. It needs one of `id`, `scope` and `all=True`."""
        return self.publish({"type": "erase", "space": space, **fields})

    def end_task(self, /, space: str, task: str, **fields: Unpack[EndTaskFields]) -> str:
        """End a task, which sends its state through the write gate. The receipt resolves after the verdicts."""
        return self.publish({"type": "end_task", "space": space, "task": task, **fields})

    def feedback(self, /, space: str, request: str, **fields: Unpack[FeedbackFields]) -> str:
        """Report what became of the bundle of a past request."""
        return self.publish({"type": "feedback", "space": space, "request": request, **fields})

    def review(self, /, space: str, id: str, decision: Decision, **fields: Unpack[ReviewFields]) -> str:
        """Decide on an item that the write gate held. `decision` is `approve` or `reject`.

        If this client's latest `reviews` listed the item, a version that has replaced it since is not decided.
        """
        listed = self._listed.pop((space, id), None)
        fields["verdict"] = fields.get("verdict") or listed
        return self.publish({"type": "review", "space": space, "id": id, "decision": decision, **fields})

    def grant(self, /, space: str, shared: Sequence[str]) -> str:
        """Let the space draw on these shared spaces, and on no others."""
        return self.publish({"type": "grant", "space": space, "shared": shared})

    def step(
        self,
        space: str,
        conversation: str,
        request: Data,
        budget: int,
        *,
        format: str | None = None,
        scope: Mapping[str, str | Sequence[str]] | None = None,
        offer_recall: bool = False,
        query: str | None = None,
        pin_tools: Collection[str] = (),
        pin_messages: Collection[int] = (),
        keep_tools: bool = False,
        catalogue: bool = False,
        restart: bool = False,
        policy: str | None = None,
        tokenizer: str | None = None,
        deadline_ms: int = DEFAULT_DEADLINE_MS,
        at: Time | None = None,
        abandoned: threading.Event | None = None,
    ) -> Step:
        """Take the body of a provider's request, and give back one that fits the budget and extends the last one.

        `conversation` is the name of its task. Pass the whole transcript each time: only what is new is published.
        """
        from forebay.client.stepping import StepOptions, take_step

        fields: dict[str, Any] = {
            "offer_recall": offer_recall,
            "policy": policy,
            "tokenizer": tokenizer,
            "deadline_ms": deadline_ms,
        }
        fields |= {"continuity": "restart" if restart else "extend", "at": at}
        options = StepOptions(
            budget, format, scope or {}, query, pin_tools, pin_messages, keep_tools, catalogue, fields, abandoned
        )
        return take_step(self, space, conversation, request, options)

    def recall(self, /, space: str, arguments: str | Data, budget: int = 2000, **fields: Unpack[RecallFields]) -> str:
        """Answer the model's call of `forebay_recall`. Pass a step's `recall`, or your request's scope and format."""
        from forebay.client.stepping import answer_recall

        return answer_recall(self, space, arguments, {**fields, "budget": budget})

    def watch(
        self, /, space: str, query: str = "", budget: int | None = None, **fields: Unpack[WatchFields]
    ) -> Subscription[Bundle]:
        """Subscribe to a first bundle, and to another whenever its content would differ, until you close it."""
        watch = checked_as({"id": new_id(), "space": space, "query": query, "budget": budget, **fields}, Watch, "watch")
        self._await(space, self._receipts.pending(space))
        return self._backend.watch(stamped(watch))

    def bundles(self, space: str | None = None, from_start: bool = False) -> Subscription[Bundle]:
        """Subscribe to new bundles. With `from_start`, those that are still retained come first."""
        return self._backend.bundles(space, from_start)

    def verdicts(self, space: str | None = None, from_start: bool = False) -> Subscription[Verdict]:
        """Subscribe to the write gate's verdicts. With `from_start`, those that are still retained come first."""
        return self._backend.verdicts(space, from_start)

    def graduates(self, space: str | None = None, from_start: bool = False) -> Subscription[Remembered]:
        """Subscribe to what becomes memory, with its content, unless it was replaced, revoked or erased since."""
        return self._backend.graduates(space, from_start)

    def memory_changes(self, space: str | None = None, from_start: bool = False) -> Subscription[MemoryChange]:
        """Subscribe to every change of memory. To keep a copy, store each `candidate`, and delete an id without one."""
        return self._backend.memory_changes(space, from_start)

    def dead_letters(self, space: str | None = None) -> Iterator[DeadLetter]:
        """Yield the records that were refused, each with its cause."""
        return self._read(DeadLetters.of(space=space))

    def reviews(self, space: str | None = None) -> list[Remembered]:
        """List the items that the write gate holds for review."""
        held = self._read(Reviews.of(space=space))
        self._listed = {(item.verdict.space, item.verdict.id): item.verdict.verdict_id for item in held}
        return held

    def grants(self, space: str | None = None) -> dict[str, tuple[str, ...]]:
        """Return the shared spaces of each space that has a grant."""
        return {each.space: each.shared for each in self._read(Grants.of(space=space))}

    def spaces(self, *, search: str = "", cursor: str | None = None, limit: int = PAGE_SIZE) -> SpacePage:
        """A page of the spaces that have held a candidate. Pass a page's `next` as `cursor` for the one after it."""
        return self._backend.read(SpaceSearch.of(search=search, cursor=cursor, limit=limit))

    def candidates(
        self,
        space: str | None = None,
        *,
        scope: Mapping[str, str | Sequence[str]] | None = None,
        search: str = "",
        source: str | None = None,
        state: str | None = None,
        shared: bool = False,
        cursor: str | None = None,
        limit: int = PAGE_SIZE,
    ) -> CandidatePage:
        """A page of the stored candidates that carry the labels of `scope` and hold every word of `search`.

        With `shared`, the spaces that `space` draws on are searched too. A gateway's token must cover them.
        """
        filters = {"scope": scope, "search": search, "source": source, "state": state}
        others = self.grants(space).get(space, ()) if shared and space is not None else ()
        searches = [CandidateSearch.of(space=name, cursor=cursor, limit=limit, **filters) for name in (space, *others)]
        if not others:
            return self._read(searches[0])
        from forebay.core.audit.listings import candidate_page

        # One order holds across spaces, so they all take the same cursor.
        pages = list(map(self._read, searches))
        merged = candidate_page((row for page in pages for row in page.items), searches[0])
        following = next((page.next for page in (merged, *pages) if page.next), None)
        return CandidatePage(items=merged.items, total=sum(page.total for page in pages), next=following)

    def candidate(self, space: str | None, id: str) -> StoredCandidate:
        """The version of a candidate that is stored now, with its state."""
        found = self._read(CandidateSearch.of(space=space, id=id or ""))
        if not found.items:
            raise Refused(ErrorCode.NOT_FOUND, f"no candidate {id!r} is stored")
        if len({stored.space for stored in found.items}) > 1:
            raise Refused(ErrorCode.NOT_FOUND, f"several spaces have a candidate {id!r}; name the space")
        # While a new version is held for review, the earlier memory still stands.
        return min(found.items, key=lambda stored: stored.state == "held")

    def requests(
        self,
        space: str | None = None,
        *,
        scope: Mapping[str, str | Sequence[str]] | None = None,
        task: str | None = None,
        request: str | None = None,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        search: str = "",
        cursor: str | None = None,
        limit: int = PAGE_SIZE,
    ) -> RequestPage:
        """A page of past requests, newest first. `search` looks in the query and the request's id."""
        filters = {"scope": scope, "task": task, "request": request, "since": since, "until": until, "search": search}
        return self._read(RequestSearch.of(space=space, cursor=cursor, limit=limit, **filters))

    def why(
        self, space: str | None, request: str, candidate: str | None = None, answer: str | None = None
    ) -> Explanation:
        """Explain why one candidate, or each that the bundle lists, entered a past bundle or was left out.

        A watch or a reused id has several answers. By default the latest is meant; `answer` picks another, by the
        `answer` that `requests` gives or by the bundle's `hash`.
        """
        return self._read(Why.of(space=space, request=request, candidate=candidate, answer=answer))

    def history(self, space: str | None, candidate: str) -> History:
        """Return what has happened to one candidate, as the ledger records it."""
        return self._read(HistoryOf.of(space=space, candidate=candidate))

    def funnel(self, space: str | None = None) -> list[Funnel]:
        """Return, for each space, how many candidates reached each stage from storage to use."""
        return self._read(Funnels.of(space=space))

    def replay(
        self,
        space: str | None = None,
        request: str | None = None,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        policy: Path | str | None = None,
    ) -> Iterator[Replayed]:
        """Verify past bundles; with a `policy` file, also show what it would have changed."""
        from forebay.streams.toolkit import load_policy

        values = load_policy(Path(policy)).model_dump(mode="json") if policy else None
        return self._read(ReplayOrder.of(space=space, request=request, since=since, until=until, policy=values))

    def tune(self, space: str, output: Path | str | None = None, policy: Path | str | None = None) -> Tuning:
        """Fit a policy to the space's feedback and recalls. Write it to `output` if it is better on later requests.

        It starts from the file `policy`, or else from the policy that answered the latest request.
        """
        from forebay.streams.policy_file import save_policy
        from forebay.streams.toolkit import load_policy

        values = load_policy(Path(policy)).model_dump(mode="json", exclude_unset=True) if policy else None
        tuning = self._read(TuneOrder.of(space=space, policy=values))
        if output and tuning.policy:
            save_policy(Path(output), tuning.policy)
        return tuning

    def export(self, space: str, with_erasures: bool = False) -> Iterator[dict[str, Any]]:
        """Yield the space as events, from which `publish_many` can recreate it."""
        return map(to_data, self._read(Export.of(space=space, with_erasures=with_erasures)))

    def status(self) -> PipelineStatus:
        """Report the current state of the pipeline."""
        return self._backend.status()

    def _read(self, query: SpaceQuery[Result]) -> Result:
        """Answer a query once this client's writes to its space have been applied."""
        if query.space is not None:
            self._await(query.space, self._receipts.pending(query.space))
        return self._backend.read(query)


def _checked_event(event: Event | Data) -> Event:
    if isinstance(record := check(event), Request | Confirm):
        raise InvalidRecord(f"`type`: a {record.type} is no event; use `admit` or `ask` for a request")
    return record
