"""One attempt to answer a request, on a thread: read Redis once, and admit if the awaited events are applied."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from forebay.core.admission.account import error_bundle
from forebay.core.admission.admit import Question
from forebay.core.admission.manifest import reader_of
from forebay.core.answers import Answered, LastStep, answer
from forebay.core.caches import BytesLRU
from forebay.core.edits import decode_manifest
from forebay.core.tables.records import outcome_of, verdict_on_receipts
from forebay.core.tables.store import RECEIPTS
from forebay.schemas.bundle import Bundle, Problem
from forebay.schemas.codec import encode_output
from forebay.schemas.errors import Unavailable
from forebay.schemas.limits import MAX_BUNDLE_BYTES
from forebay.schemas.outputs import Outcome
from forebay.schemas.request import Confirm, Request
from forebay.streams import clock
from forebay.streams.index_cache import IndexCache
from forebay.streams.redis_stores import Follower
from forebay.streams.redis_tables import PartitionMoved, RequestKeys, RequestOrder
from forebay.streams.toolkit import Toolkit

_PENDING = Outcome(status="pending")
_MANIFEST_BYTES = 64 * 1024 * 1024


@dataclass
class EncodedReply:
    """A bundle's bytes, and those of its ledger record if admission ran. `bundle` is absent when it is sent again."""

    value: bytes
    answer: bytes | None = None
    bundle: Bundle | None = None
    # To be called once the ledger has the record.
    on_logged: Callable[[], None] = lambda: None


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


class Answerer:
    def __init__(self, toolkit: Toolkit, follower: Follower, cache: IndexCache, largest_value: int) -> None:
        self._most_bytes = min(MAX_BUNDLE_BYTES, largest_value)
        self._toolkit, self._follower, self._cache = toolkit, follower, cache
        self._lock = threading.Lock()
        self._steps = BytesLRU[tuple[str, str], LastStep](_MANIFEST_BYTES, lambda step: step.nbytes)

    def answer(self, job: Job, request: Request, is_alone: bool) -> EncodedReply | None:
        """Return the reply, or None while the request must wait for its receipts."""
        if job.question is None:
            # A request with receipts may be waiting for an embedding that needs the other cores.
            threads = self._toolkit.lone_threads if is_alone and not job.pending else 1
            job.question = self._toolkit.resolve_request(request, job.order.timestamp, None, threads)
        space, event_id, pending = request.space, request.event_id or "", job.pending
        reader = reader_of(job.question.request) or ""
        with self._lock:
            last = self._steps.get((space, reader))
        index, changes = self._cache.refresh(
            space, RequestKeys(event_id, pending, reader, last.manifest.id if last else "")
        )
        job.outcomes |= zip(pending, map(outcome_of, changes.receipts), strict=True)
        is_decided, problem = verdict_on_receipts(job.outcomes, is_overdue=False)
        # The receipts are checked first, because one may be an erasure that removes the stored answer.
        if is_decided and changes.first_answer:
            return _unpack(changes.first_answer)
        if problem or not is_decided:
            return error_reply(space, request.id, problem) if problem else None
        if not changes.is_manifest_held:
            manifest = decode_manifest(changes.manifest) if changes.manifest else None
            last = LastStep(manifest) if manifest else None
        answered = answer(index, job.question, last, job.outcomes, clock.now(), self._most_bytes)
        if answered.record:
            with suppress(Unavailable):  # A Redis that is out of memory can still be read.
                if first := self._remember(job, index.position, reader, answered):
                    return _unpack(first)
        reply = EncodedReply(answered.value, answered.record, answered.bundle)
        if step := answered.step:
            self._hold((space, reader), replace(step, logged=None))
            reply.on_logged = partial(self._hold, (space, reader), step, only_if_held=True)
        return reply

    def _remember(self, job: Job, position: int, reader: str, answered: Answered) -> bytes | None:
        request, packed = job.request, answered.value + b"\n" + (answered.record or b"")
        partition = self._follower.partition_of(request.space)
        remember = partial(partition.remember, request.space, position, request.event_id or "", packed, reader)
        try:
            return remember(answered.stored, job.order)
        except PartitionMoved:  # Another worker has answered this reader meanwhile.
            return remember(answered.step.manifest if answered.step else None, job.order)

    def _hold(self, key: tuple[str, str], step: LastStep, only_if_held: bool = False) -> None:
        with self._lock:
            if not only_if_held or (key in self._steps and self._steps[key].manifest is step.manifest):
                self._steps[key] = step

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
