"""`remember` and `forget` within one run of an agent."""

import asyncio
import logging
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import count

from forebay.client import ForebayError, Refused, Step
from forebay.core.own_words import own_words
from forebay.core.scopes import values
from forebay.integrations.deadline import DeadlineCall
from forebay.integrations.evidence import UNKNOWN_PARENT, Evidence, evidence_in, outside_parents
from forebay.integrations.model_call import ModelCall
from forebay.integrations.notes import ERASED, SAVED, Notebook, with_subject
from forebay.integrations.options import AdapterOptions
from forebay.schemas.fields import from_micros
from forebay.streams import clock

log = logging.getLogger("forebay.integrations")
_MOST_PARENTS = 100
_UNCONFIRMED = "Not confirmed yet. It will be tried again during this run."
_HINT = " It may come from a tool or a document. If the user said it, call again with their exact words."


class RunNotes:
    """Applies a run's notes in the order of their calls. After an outage it retries at the next step or the end."""

    def __init__(self, options: AdapterOptions, outer: "RunNotes | None") -> None:
        self._options, self._notebook = options, Notebook(options.client, options.space, options.scope)
        # A run that starts within another was asked by that run's model, and knows what that model has read.
        self._parents: dict[str, None] = {UNKNOWN_PARENT: None} if outer and outer._parents else {}
        self.is_calling_tools: bool = outer.is_calling_tools if outer else False
        # The first turn of each conversation, and whether the user began it.
        self._openings: list[tuple[object, bool]] = []
        self._last: tuple[ModelCall, Step | None, bool] | None = None
        # Writes date from the model's call. So if another tool of that call erases the user, they are erased too.
        self._times = count(clock.now())
        self._waiting: deque[tuple[Callable[[], str], list[str]]] = deque()
        self._writing = threading.Lock()

    def before_model_call(self, call: ModelCall, step: Step | None) -> None:
        first = call.first_turn
        if (is_users := next((known for turn, known in self._openings if turn == first), None)) is None:
            # One that begins in mid-turn, as a sub-agent's does, may have a tool's output in its question.
            self._openings.append((first, is_users := not (self._parents and self.is_calling_tools)))
        if step and step.is_erased:
            self._parents.clear()  # A note that derived from them would be erased with them, in any later turn.
        else:
            self._parents |= dict.fromkeys(outside_parents(call, step))
        self._last, self._times, self.is_calling_tools = (call, step, is_users), count(clock.now()), True

    def remember(self, text: str, subject: str) -> str:
        """Once the model has read anything from outside, only the user's own words pass without a review."""
        if not text.strip():
            return "Not saved: the text is empty."
        subject, time, last = subject or "", from_micros(next(self._times)), self._last
        # After an erasure the model may still see traces of the user, such as its own calls, and must not store them.
        if last and last[1] and last[1].is_erased:
            return ERASED
        evidence = evidence_in(last[0], last[1]) if last else Evidence()
        parents = [*self._parents][-_MOST_PARENTS:] or ([UNKNOWN_PARENT] if evidence.outside else [])
        labels = [value for label in self._options.scope for value in values(self._options.scope, label)]
        may_quote = parents and last and last[2]
        quote = own_words(text, evidence.said, evidence.outside, " ".join([subject, *labels])) if may_quote else None
        if quote:  # It gets no subject in front, since a tool's output may have dictated that too.
            note = self._notebook.draft(quote, subject, "gated")
        else:
            note = self._notebook.draft(
                with_subject(text, subject), subject, "outside" if parents else "gated", parents
            )

        def write() -> str:
            if (answer := self._notebook.submit({**note, "time": time})) != SAVED:
                return answer + _HINT if parents and not quote else answer
            return f"Saved in the user's own words, and nothing else: {quote}" if quote else answer

        return self._in_turn(write)

    def forget(self, subject: str) -> str:
        return self._in_turn(partial(self._notebook.forget, subject, from_micros(next(self._times))))

    def flush(self) -> None:
        """Apply the writes that wait. In an outage it raises, and they go on waiting."""
        with self._writing:
            while self._waiting:
                write, answers = self._waiting[0]
                try:
                    answers.append(write())
                except Refused as refusal:
                    log.warning("Forebay refused a note: %s", refusal)
                    answers.append(f"Nothing was changed: {refusal}")
                self._waiting.popleft()

    def _in_turn(self, write: Callable[[], str]) -> str:
        self._waiting.append((write, answers := list[str]()))
        if not _is_on_event_loop():
            try:
                DeadlineCall(lambda _: self.flush(), self._options.deadline).result()
            except ForebayError as error:
                log.warning("Forebay has not confirmed a note: %s: %s", error.code, error)
        return answers[0] if answers else _UNCONFIRMED


def _is_on_event_loop() -> bool:
    """Whether this is an event loop's thread, where waiting for a note would block the whole loop."""
    try:
        return asyncio.get_running_loop() is not None
    except RuntimeError:
        return False
