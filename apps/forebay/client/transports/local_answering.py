"""Answers requests in this process, so that a long one does not hold up the others.

Most are decided under the ledger's lock. One that takes too long there starts again on a copy of its index.
"""

import pickle
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from time import monotonic, thread_time

from cachetools import FIFOCache

from forebay.client.transports.local_ledger import LocalLedger
from forebay.client.transports.whole_bundles import bundle_bytes
from forebay.core.admission.account import error_bundle
from forebay.core.admission.admit import Question
from forebay.core.admission.manifest import reader_of
from forebay.core.answers import Answered, LastStep, answer
from forebay.core.caches import BytesLRU
from forebay.core.index import SpaceIndex
from forebay.core.tables.grants import granted
from forebay.core.tables.space import SpaceReader
from forebay.schemas.bundle import Bundle, Problem
from forebay.schemas.codes import ErrorCode
from forebay.schemas.outputs import Outcome
from forebay.streams import clock

_MANIFEST_BYTES, _FIRST_ANSWER_BYTES, _WINDOW_BYTES = 64 << 20, 16 << 20, 256 << 20
# A request keeps the lock for this much CPU time, and for as long again as copying its index would hold it.
_LOCKED_SECONDS, _BYTES_COPIED_A_SECOND = 0.05, 500e6
_LATE = Problem(code=ErrorCode.DEADLINE_EXCEEDED, message="the request was not decided by its deadline")


class _OutOfTime(Exception):
    pass


class _WindowSizes(BytesLRU[str, int]):
    """The bytes of each space's live windows. An index bounds only its own, and a process may have many."""

    def __init__(self, ledger: LocalLedger) -> None:
        super().__init__(_WINDOW_BYTES, lambda size: size)
        self._ledger = ledger

    def popitem(self) -> tuple[str, int]:
        space, size = super().popitem()
        self._ledger.drop_windows(space)
        return space, size


class LocalAnswerer:
    def __init__(self, ledger: LocalLedger) -> None:
        self._ledger, self._window_sizes = ledger, _WindowSizes(ledger)
        self._first_answers = FIFOCache[tuple[str, str | None], Bundle](
            _FIRST_ANSWER_BYTES, lambda bundle: min(bundle_bytes(bundle), _FIRST_ANSWER_BYTES)
        )
        self._steps = BytesLRU[tuple[str, str], LastStep](_MANIFEST_BYTES, lambda step: step.nbytes)

    def answer(self, question: Question, outcomes: dict[str, Outcome], deadline: float) -> Bundle:
        """Call it without the lock. A repeated request gets its first answer again."""
        request, ledger = question.request, self._ledger
        space, reader = request.space, reader_of(request) or ""

        def decide(index: SpaceIndex, last: LastStep | None, now: Callable[[], float], end: float) -> Answered:
            return answer(index, replace(question, check=partial(_check, now, end)), last, outcomes, clock.now())

        while True:
            ledger.load_index(space)
            with ledger.turn():
                if first := self._first_answers.get((space, request.event_id)):
                    return first
                index, last = ledger.index(space), self._steps.get((space, reader))
                seconds = _LOCKED_SECONDS + (index.nbytes - index.windows.currsize) / _BYTES_COPIED_A_SECOND
                with suppress(_OutOfTime):
                    return self._keep(question, reader, decide(index, last, thread_time, thread_time() + seconds))
                pickled = pickle.dumps(index, protocol=5)
            try:
                answered = decide(copy := pickle.loads(pickled), last, monotonic, deadline)
            except _OutOfTime:
                return error_bundle(space, request.id, _LATE)
            with ledger.turn():
                if not self._holds_withdrawn(space, copy):
                    if not request.candidates:
                        index.adopt_window(reader, copy)
                    return self._first_answers.get((space, request.event_id)) or self._keep(question, reader, answered)

    def forget(self, spaces: Collection[str]) -> None:
        """Drop the first answers of spaces that have had an erasure or a new grant. Hold the lock."""
        for key in [key for key in self._first_answers if key[0] in spaces] if spaces else ():
            del self._first_answers[key]

    def _holds_withdrawn(self, space: str, copy: SpaceIndex) -> bool:
        """Whether an erasure or a new grant has come since the copy was made."""
        store, positions = self._ledger.store, {space: copy.position, **copy.shared}
        is_erased = any(SpaceReader(store, name).latest_erasure().position > at for name, at in positions.items())
        return is_erased or tuple(granted(store, space)) != tuple(copy.shared)

    def _keep(self, question: Question, reader: str, answered: Answered) -> Bundle:
        request, bundle = question.request, answered.bundle
        self._ledger.append([answered.entry] if answered.entry else [], answered.record)
        if answered.step:
            self._steps[request.space, reader] = answered.step
            self._window_sizes.pop(request.space, None)  # Or making room for its new size could drop its own windows.
            if size := int(self._ledger.index(request.space).windows.currsize):
                self._window_sizes[request.space] = size
        if request.transcript:  # The live window goes on using these objects.
            parts = {"messages": bundle.messages, "tools": bundle.tools, "system": bundle.system}
            bundle = bundle.model_copy(update=pickle.loads(pickle.dumps(parts)))
        self._first_answers[request.space, request.event_id] = bundle
        return bundle


def _check(now: Callable[[], float], end: float) -> None:
    if now() > end:
        raise _OutOfTime
