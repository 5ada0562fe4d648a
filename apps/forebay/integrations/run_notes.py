"""`remember` and `forget` within one run of an agent."""

import asyncio
import logging
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING

from forebay.client import ForebayError, Refused, Step
from forebay.core.evidence import Evidence
from forebay.integrations.deadline import DeadlineCall
from forebay.integrations.notes import ERASED, Note, Notebook, documents_in, evidence_in
from forebay.schemas.fields import from_micros
from forebay.streams import clock

if TYPE_CHECKING:
    from forebay.integrations.adapter import ModelCall

log = logging.getLogger("forebay.integrations")
_UNCONFIRMED = "Not confirmed yet. It will be tried again during this run."


class RunNotes:
    """Applies a run's notes in the order of their calls. After an outage it retries at the next step or the end."""

    def __init__(self, notebook: Notebook, deadline: float, outer: "RunNotes | None") -> None:
        self._notebook, self._deadline = notebook, deadline
        # A run that starts within another was asked by that run's model, and knows what that model has read.
        self._outer = outer
        self.is_calling_tools: bool = outer.is_calling_tools if outer else False
        # The last call of each conversation, and whether the user began that conversation.
        self._calls: list[tuple[ModelCall, Step | None, bool]] = []
        self._documents: dict[str, None] = {}
        self._is_erased = False
        # Writes date from the model's call. So if another tool of that call erases the user, they are erased too.
        self._times = count(clock.now())
        self._waiting: deque[tuple[Callable[[], str], list[str]]] = deque()
        self._writing = threading.Lock()

    def before_model_call(self, call: "ModelCall", step: Step | None) -> None:
        first = call.first_turn
        # One that begins in mid-turn, as a sub-agent's does, may have a tool's output in its question.
        is_users = next((known for old, _, known in self._calls if old.first_turn == first), not self.is_calling_tools)
        self._calls = [*(each for each in self._calls if each[0].first_turn != first), (call, step, is_users)]
        self._is_erased = step is not None and step.is_erased
        if self._is_erased:
            self._documents.clear()  # A note that derived from them would be erased with them, in any later turn.
        elif step:
            self._documents |= dict.fromkeys(documents_in(step))
        self._times, self.is_calling_tools = count(clock.now()), True

    def remember(self, text: str, subject: str, standing: bool) -> str:
        # After an erasure the model may still see traces of the user, such as its own calls, and must not store them.
        if self._is_erased:
            return ERASED
        note = Note(text, subject or "", standing, self._evidence(), from_micros(next(self._times)))
        return self._in_turn(partial(self._notebook.remember, note))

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

    def _evidence(self) -> Evidence:
        """All that the models of this run, and of the runs around it, have been shown."""
        parts = [replace(self._outer._evidence(), documents=())] if self._outer else []
        for call, step, is_users in self._calls:
            found = evidence_in(call.request, step, call.feedback, call.summaries)
            parts.append(found if is_users else replace(found, said=(), given=()))
        # A document that has left the window may live on in the model's own words.
        has_left = not self._documents.keys() <= {id for part in parts for id in part.documents}
        return Evidence(
            said=[text for part in parts for text in part.said or ()],
            outside=[text for part in parts for text in part.outside],
            given=[text for part in parts for text in part.given],
            has_unseen=has_left or any(part.has_unseen for part in parts),
            documents=list(self._documents),
        )

    def _in_turn(self, write: Callable[[], str]) -> str:
        self._waiting.append((write, answers := list[str]()))
        if not _is_on_event_loop():
            try:
                DeadlineCall(self.flush, self._deadline).result()
            except ForebayError as error:
                log.warning("Forebay has not confirmed a note: %s: %s", error.code, error)
        return answers[0] if answers else _UNCONFIRMED


def _is_on_event_loop() -> bool:
    """Whether this is an event loop's thread, where waiting for a note would block the whole loop."""
    try:
        return asyncio.get_running_loop() is not None
    except RuntimeError:
        return False
