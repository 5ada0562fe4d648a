"""One run of an agent: its steps, each within the deadline, what it asks to retain, and its end."""

import logging
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from forebay.client import ForebayError, Refused, SetupError, Step
from forebay.client.stamps import new_id
from forebay.client.stepping import StepOptions, publish_reply
from forebay.core.messages import CHAT, RESPONSES, Json, Pairing, calls_in, read_message, results_in
from forebay.core.scopes import TASK, without_task
from forebay.integrations.deadline import Deadline, DeadlineCall
from forebay.integrations.options import AdapterOptions
from forebay.schemas.fields import from_micros
from forebay.streams import clock

log = logging.getLogger("forebay.integrations")
_current: ContextVar["AgentRun | None"] = ContextVar("forebay_run", default=None)
_MOST_PARENTS = 100
_REMEMBER = "remember"


def remember(text: str) -> str:
    """Ask that a fact be kept for later conversations.

    Args:
        text: One statement that makes sense by itself.
    """
    if (run := _current.get()) is None:
        raise SetupError("`remember` needs a run under a Forebay adapter; with LangChain, use `with forebay.task():`")
    run.note(text)
    return "Noted."


def current_run(owner: object = None) -> "AgentRun | None":
    """The run that this code is part of, if it is the owner's."""
    return run if (run := _current.get()) and owner in (None, run.owner) else None


@dataclass(frozen=True)
class ModelCall:
    """What a framework is about to send, as the body of a Chat or a Responses request."""

    request: Json
    pin_tools: Collection[str] = ()
    pin_messages: Collection[int] = ()
    can_recall: bool = False

    @property
    def key(self) -> str:
        return "input" if "input" in self.request else "messages"

    @property
    def format(self) -> str:
        return RESPONSES if "input" in self.request else CHAT


class AgentRun:
    """A block, for `with` or `async with`. Its own task has a new name each time, since an ended task keeps nothing."""

    def __init__(self, owner: object, options: AdapterOptions) -> None:
        self.owner, self.options = owner, options
        # The ids of its admission requests, for `why`.
        self.requests: list[str] = []
        self._name, self._labels = f"run-{new_id()}", without_task(options.scope)
        self._lock = threading.Lock()
        # A history with another first turn, as in a batch or after a summary, is another conversation.
        self._conversations: list[tuple[object, str]] = []
        self._replies: dict[str, ModelCall] = {}
        self._recalls: dict[str | None, Mapping[str, Any]] = {}
        self._notes: list[Json] = []
        self._from_outside: dict[str, None] = {}
        self._called_at, self._has_ended = clock.now(), False

    def step(self, call: ModelCall) -> Step | None:
        """Publish what is new, and admit. None means that the framework's own input goes through."""
        with self._outage(call):
            return self._told(self._start(call).result())
        return None

    async def step_async(self, call: ModelCall) -> Step | None:
        with self._outage(call):
            return self._told(await self._start(call).result_async())
        return None

    def replied(self, call: ModelCall, step: Step | None, reply: list[Json]) -> None:
        """Keep the model's answer. The next step publishes it, or else the run's end."""
        request = {**call.request, call.key: [*call.request[call.key], *reply]}
        self._replies[self._conversation_of(call)] = ModelCall(request)
        self._recalls |= {made.id: step.recall for each in reply for made in calls_in(read_message(each).parts) if step}

    def recall(self, arguments: str | Mapping[str, Any], call_id: str | None = None) -> str:
        """Answer a call of `forebay_recall`. It blocks, for no longer than the deadline."""
        options, fields = self.options, self._recalls.pop(call_id or "", None) or self._recalls.get(None)
        if fields is None:
            return "Nothing has been left out."
        with self._outage(None):
            return DeadlineCall(
                lambda _: options.client.recall(options.space, arguments, **fields), options.deadline
            ).result()
        return "Recall is not available now."

    def note(self, text: str) -> None:
        """The note derives from what the model has read from outside, so that the write gate knows of it.

        It dates from the model's call. So if another tool of that call erases the user, the note is erased too.
        """
        self._check_open()
        id, own = f"note-{new_id()}", {"source": "state", "kind": "semantic", "authority": "agent", "retain": True}
        with self._lock:
            parents, time = [*self._from_outside][-_MOST_PARENTS:], from_micros(self._called_at + len(self._notes))
            note = {
                "type": "put",
                "space": self.options.space,
                "id": id,
                "event_id": id,
                "text": text,
                "time": time,
                **own,
            }
            self._notes += (
                [{**note, "scope": {**self._labels, TASK: self._name}, "derived_from": parents}] if text.strip() else []
            )

    def __enter__(self) -> Self:
        self._check_open()
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        with self._ending() as ending:
            ending.result()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        with self._ending() as ending:
            await ending.result_async()

    def _start(self, call: ModelCall) -> DeadlineCall[Step]:
        self._check_open()
        return DeadlineCall(partial(self._step, call), self.options.deadline)

    def _step(self, call: ModelCall, deadline: Deadline) -> Step:
        options, conversation, tools = self.options, self._conversation_of(call), call.request.get("tools", ())
        self._replies.pop(conversation, None)
        self._publish_notes()
        request = (
            call.request if len(tools) > options.choose_tools_above else {**call.request, "tool_choice": "required"}
        )
        step = options.client.step(
            *(options.space, conversation, request, options.budget),
            format=call.format,
            scope=options.scope,
            offer_recall=options.recall and call.can_recall,
            pin_tools={_REMEMBER, *options.pin_tools, *call.pin_tools},
            pin_messages=call.pin_messages,
            policy=options.policy,
            tokenizer=options.tokenizer,
            deadline_ms=max(int(deadline.left() * 1000), 1),
        )
        with self._lock:
            self._from_outside |= dict.fromkeys(_from_outside(step))
        return step

    def _told(self, step: Step) -> Step:
        self._called_at, self._recalls[None] = clock.now(), step.recall
        self.requests.append(step.bundle.request)
        if self.options.on_step:
            self.options.on_step(step)
        return step

    def _conversation_of(self, call: ModelCall) -> str:
        if self.options.conversation is not None:
            return self.options.conversation
        first = next((turn for turn in call.request[call.key] if turn.get("role") not in ("system", "developer")), None)
        with self._lock:
            if (name := next((name for turn, name in self._conversations if turn == first), None)) is None:
                name = f"{self._name}.{len(self._conversations) + 1}" if self._conversations else self._name
                self._conversations.append((first, name))
        return name

    def _publish_notes(self) -> None:
        if notes := self._notes[:]:
            self.options.client.publish_many(notes)
            with self._lock:
                self._notes = [note for note in self._notes if note not in notes]

    @contextmanager
    def _outage(self, call: ModelCall | None) -> Iterator[None]:
        try:
            yield
        except ForebayError as error:
            if isinstance(error, Refused) or self.options.fail == "closed":
                raise
            log.warning("Forebay failed open, so the model gets the full history: %s: %s", error.code, error)
            self._called_at = clock.now()
            if call and _outside_results(call.request[call.key]):
                with self._lock:  # The write gate takes an unknown parent to be from outside.
                    self._from_outside[f"{self._name}:unpublished"] = None

    @contextmanager
    def _ending(self) -> Iterator[DeadlineCall[None]]:
        """A failure here must replace neither the run's result nor its exception."""
        _current.reset(self._token)
        self._has_ended = True
        try:
            yield DeadlineCall(self._end, self.options.deadline)
        except (ForebayError, SetupError) as error:
            log.warning("Forebay may not have ended task %s, or kept its notes: %s", self._name, error)

    def _end(self, _: Deadline) -> None:
        """A named conversation goes on, and only the run's own task ends, which sends its notes to the write gate."""
        client, space = self.options.client, self.options.space
        try:
            self._publish_notes()
            for conversation, call in self._replies.items():
                options = StepOptions(self.options.budget, call.format, self.options.scope)
                publish_reply(client, space, conversation, call.request, options)
        except Refused as refusal:
            log.warning("Forebay refused the last answer or a note of task %s: %s", self._name, refusal)
        for task in dict.fromkeys([self._name, *(name for _, name in self._conversations)]):
            client.end_task(space, task, scope=self._labels)

    def _check_open(self) -> None:
        if self._has_ended:
            raise SetupError("this task has ended; finish the run, and read its stream, inside the task's block")


def _from_outside(step: Step) -> list[str]:
    """The ids of the results and documents that the model is shown."""
    bundle, outside = step.bundle, ("retrieval", "file", "tool")
    assert bundle.origins and bundle.messages is not None
    results = {id for at in _outside_results(bundle.messages) for id in bundle.origins.messages[at][:1]}
    shown = results | set(bundle.origins.as_data)
    return [item.id for item in bundle.items if item.id in shown and item.source in outside]


def _outside_results(turns: list[Json]) -> list[int]:
    """The places of all results but those of `remember`."""
    messages, pairing, found = list(map(read_message, turns)), Pairing(), []
    for at, message in enumerate(messages):
        for call in map(pairing.answer, results_in(message.parts)):
            if call is None or calls_in(messages[call[0]].parts)[call[1]].name != _REMEMBER:
                found.append(at)
        pairing.expect(at, message)
    return found
