"""One attempt to answer a request, on a thread: read Redis once, and admit if the awaited events are applied."""

from contextlib import suppress
from dataclasses import dataclass, field

from forebay.core.admission.account import error_bundle
from forebay.core.admission.admit import Question
from forebay.core.answers import Answered, answer
from forebay.core.continuity.reader import reader_of
from forebay.core.tables.records import outcome_of
from forebay.core.tables.store import RECEIPTS
from forebay.core.waiting import verdict_on_receipts
from forebay.schemas.bundle import Bundle, Problem
from forebay.schemas.codec import encode_output
from forebay.schemas.errors import Unavailable
from forebay.schemas.limits import MAX_BUNDLE_BYTES
from forebay.schemas.outputs import Outcome
from forebay.schemas.request import Confirm, Request
from forebay.streams import clock
from forebay.streams.following import Follower
from forebay.streams.index_cache import IndexCache
from forebay.streams.redis_tables import RequestKeys, RequestOrder
from forebay.streams.toolkit import Toolkit

_PENDING = Outcome(status="pending")


@dataclass
class EncodedReply:
    """A bundle's bytes, and those of its ledger record if admission ran. `bundle` is absent when it is sent again."""

    value: bytes
    answer: bytes | None = None
    bundle: Bundle | None = None


@dataclass
class Job:
    """A request in progress, with what earlier attempts have found out."""

    request: Request | Confirm
    order: RequestOrder
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    question: Question | None = None
    outage: Problem | None = None

    def __post_init__(self) -> None:
        self.outcomes = dict.fromkeys(self.request.after, _PENDING)

    @property
    def pending(self) -> list[str]:
        return [receipt for receipt, outcome in self.outcomes.items() if outcome.status == "pending"]


def error_reply(space: str, request: str, problem: Problem) -> EncodedReply:
    bundle = error_bundle(space, request, problem)
    return EncodedReply(encode_output(bundle), None, bundle)


def reply_of(answered: Answered) -> EncodedReply:
    return EncodedReply(answered.value, answered.record, answered.bundle)


class Answerer:
    def __init__(self, toolkit: Toolkit, follower: Follower, cache: IndexCache, largest_value: int) -> None:
        self._most_bytes = min(MAX_BUNDLE_BYTES, largest_value)
        self._toolkit, self._follower, self._cache = toolkit, follower, cache

    def answer(self, job: Job, request: Request, is_alone: bool) -> EncodedReply | None:
        """Return the reply, or None while the request must wait for its receipts."""
        if job.question is None:
            # A request with receipts may be waiting for an embedding that needs the other cores.
            threads = self._toolkit.lone_threads if is_alone and not job.pending else 1
            job.question = self._toolkit.resolve_request(request, job.order.timestamp, None, threads)
        space, event_id, pending = request.space, request.event_id or "", job.pending
        reader = reader_of(job.question.request) or ""
        index, changes = self._cache.refresh(space, RequestKeys(event_id, pending, reader))
        job.outcomes |= zip(pending, map(outcome_of, changes.receipts), strict=True)
        is_decided, problem = verdict_on_receipts(job.outcomes, is_overdue=False)
        # The receipts are checked first, because one may be an erasure that removes the stored answer.
        if is_decided and changes.first_answer:
            return _unpack(changes.first_answer)
        if problem or not is_decided:
            return error_reply(space, request.id, problem) if problem else None
        answered = answer(index, job.question, changes.manifest, job.outcomes, clock.now(), self._most_bytes)
        if answered.record:
            with suppress(Unavailable):  # A Redis that is out of memory can still be read.
                packed = answered.value + b"\n" + answered.record
                if first := self._follower.partition_of(space).remember(
                    space, index.position, event_id, packed, reader, answered.manifest, job.order
                ):
                    return _unpack(first)
        return reply_of(answered)

    def confirm(self, job: Job) -> bool:
        """Update the job's outcomes from Redis, and return whether every receipt is resolved."""
        space = job.request.space
        partition = self._follower.partition_of(space)
        floor = self._follower.floor(partition)
        state, found = partition.fetch({(space, RECEIPTS): job.pending})
        self._follower.check(partition, state, floor)
        job.outcomes |= {receipt: outcome_of(raw) for (_, _, receipt), raw in found.items() if raw}
        return not job.pending


def _unpack(first: bytes) -> EncodedReply:
    value, _, record = first.partition(b"\n")
    return EncodedReply(value, record)
