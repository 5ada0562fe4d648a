"""What the frameworks' adapters share: their options, a call of a model, and a run with its steps and its end."""

import logging
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic
from typing import Any, Literal, Self

from forebay.client import AsyncClient, Client, ForebayError, InvalidRecord, Refused, SetupError, Step
from forebay.client.stamps import new_id
from forebay.client.stepping import StepOptions, publish_reply
from forebay.core.formats import Format, Json, calls_of, format_of
from forebay.core.scopes import Canonical, Labels, canonical, without_task
from forebay.integrations.deadline import DeadlineCall
from forebay.integrations.notes import NOTE_TOOLS, Notebook
from forebay.integrations.run_notes import RunNotes
from forebay.schemas.codec import check
from forebay.schemas.continuity import RECALL_TOOL
from forebay.schemas.limits import DEFAULT_DEADLINE_MS, MAX_DEADLINE_MS

Fail = Literal["open", "closed"]
log = logging.getLogger("forebay.integrations")
_current: ContextVar["AgentRun | None"] = ContextVar("forebay_run", default=None)


@dataclass(frozen=True)
class AdapterOptions:
    """An adapter's options. They are validated at once, so that a mistake does not first show during an outage."""

    client: Client
    space: str
    budget: int
    scope: Labels
    fail: Fail
    deadline: float
    pin_tools: Collection[str]
    choose_tools_above: int
    policy: str | None
    tokenizer: str | None
    recall: bool
    conversation: str | None
    on_step: Callable[[Step], object] | None

    def __post_init__(self) -> None:
        if self.fail not in ("open", "closed"):
            raise InvalidRecord("`fail`: must be `open` or `closed`")
        if not 0 < self.deadline <= MAX_DEADLINE_MS / 1000:
            raise InvalidRecord(f"`deadline`: give seconds, above 0 and up to {MAX_DEADLINE_MS // 1000}")
        own = {name: getattr(self, name) for name in ("space", "budget", "scope", "policy", "tokenizer")}
        check({"type": "request", "id": "-", "query": "", **own})
        if self.conversation is not None and not 0 < len(str(self.conversation)) <= 400:
            raise InvalidRecord("`conversation`: give a name of up to 400 characters")


@dataclass(frozen=True)
class ModelCall:
    """One call of a model. `request` is the body of a Chat or a Responses request."""

    request: Json
    pin_tools: Collection[str] = ()
    pin_messages: Collection[int] = ()
    can_recall: bool = False
    # The framework cannot take a tool away, so the budget must cover them all.
    keep_tools: bool = False
    # The places of what the framework wrote in the user's voice: its feedback, and its summaries of earlier turns.
    feedback: Collection[int] = ()
    summaries: Collection[int] = ()
    # The labels of the agent that makes the call, beyond those of its run.
    labels: Labels = field(default_factory=dict)

    @property
    def format(self) -> Format:
        return format_of(self.request)

    @property
    def first_turn(self) -> Json | None:
        """The first message that is not an instruction, which tells the conversations of a run apart."""
        turns = self.request[self.format.key]
        return next((turn for turn in turns if turn.get("role") not in ("system", "developer")), None)


def remember(text: str, subject: str = "", standing: bool = False) -> str:
    """Keep a fact for later conversations.

    Args:
        text: One whole statement.
        subject: Such as "contact". Replaces the earlier note on it.
        standing: Always needed, like an allergy.
    """
    return _open_run("remember").notes.remember(text, subject, standing)


def forget(subject: str) -> str:
    """Withdraw a note that is wrong or no longer wanted.

    Args:
        subject: The note's subject, or its whole text.
    """
    return _open_run("forget").notes.forget(subject)


def _open_run(tool: str) -> "AgentRun":
    if (run := _current.get()) is None:
        raise SetupError(f"`{tool}` needs a run under a Forebay adapter; with LangChain, use `with forebay.task():`")
    run.check_open()
    return run


def current_run(owner: object = None) -> "AgentRun | None":
    """The run that this code is part of, if it is the owner's."""
    return run if (run := _current.get()) and owner in (None, run.owner) else None


class AgentRun:
    """One run, used with `with` or `async with`. Its task gets a new name each time, since an ended one is closed."""

    def __init__(self, owner: object, options: AdapterOptions) -> None:
        self.owner, self.options = owner, options
        # The ids of its admission requests, for `why`.
        self.requests: list[str] = []
        self._name, self._labels = f"run-{new_id()}", without_task(options.scope)
        self._lock = threading.Lock()
        # A history with another first turn, as in a batch or after a summary, is another conversation.
        self._conversations: list[tuple[object, str]] = []
        self._replies: dict[str, ModelCall] = {}
        # What a recall may see: by the id of its call, and by each agent's labels for that agent's latest step.
        self._recalls: dict[str | Canonical, Mapping[str, Any]] = {}
        self._has_ended = False
        outer = _current.get()
        notebook = Notebook(options.client, options.space, options.scope)
        self.notes: RunNotes = RunNotes(notebook, options.deadline, outer.notes if outer else None)

    def step(self, call: ModelCall) -> Step | None:
        """Publish what is new, and admit. None means that the framework's own input goes through."""
        step = None
        with self._outage():
            step = self._start(call).result()
        return self._announced(call, step)

    async def step_async(self, call: ModelCall) -> Step | None:
        step = None
        with self._outage():
            step = await self._start(call).result_async()
        return self._announced(call, step)

    def replied(self, call: ModelCall, step: Step | None, reply: list[Json]) -> None:
        """Keep the model's answer. The next step publishes it, or else the run's end."""
        request = {**call.request, call.format.key: [*call.request[call.format.key], *reply]}
        self._replies[self._conversation_of(call)] = ModelCall(request, labels=call.labels)
        calls = calls_of(reply)
        self._recalls |= {made.id: step.recall for made in calls if step and made.name == RECALL_TOOL}
        self.notes.is_calling_tools = bool(calls)

    def recall(self, arguments: str | Mapping[str, Any], call_id: str = "", labels: Labels | None = None) -> str:
        """Answer a call of `forebay_recall`. It blocks, for no longer than the deadline."""
        options, deadline = self.options, self.options.deadline
        fields = self._recalls.pop(call_id, None) or self._recalls.get(canonical(labels or {}))
        if fields is None:
            return "Nothing has been left out."
        with self._outage():
            return DeadlineCall(partial(options.client.recall, options.space, arguments, **fields), deadline).result()
        return "Recall is not available now."

    def __enter__(self) -> Self:
        self.check_open()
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
        self.check_open()
        return DeadlineCall(partial(self._step, call, monotonic() + self.options.deadline), self.options.deadline)

    def _step(self, call: ModelCall, end: float) -> Step:
        options, conversation, tools = self.options, self._conversation_of(call), call.request.get("tools", ())
        self._replies.pop(conversation, None)
        self.notes.flush()
        return options.client.step(
            *(options.space, conversation, call.request, options.budget),
            format=call.format.name,
            scope={**options.scope, **call.labels},
            offer_recall=options.recall and call.can_recall,
            pin_tools={*NOTE_TOOLS, *options.pin_tools, *call.pin_tools},
            pin_messages=call.pin_messages,
            keep_tools=call.keep_tools or len(tools) <= options.choose_tools_above,
            policy=options.policy,
            tokenizer=options.tokenizer,
            deadline_ms=max(int((end - monotonic()) * 1000), 1),
        )

    def _announced(self, call: ModelCall, step: Step | None) -> Step | None:
        self.notes.before_model_call(call, step)
        if step:
            self._recalls[canonical(call.labels)] = step.recall
            self.requests.append(step.bundle.request)
            if self.options.on_step:
                self.options.on_step(step)
        return step

    def _conversation_of(self, call: ModelCall) -> str:
        if self.options.conversation is not None:
            return self.options.conversation
        first = call.first_turn
        with self._lock:
            if (name := next((name for turn, name in self._conversations if turn == first), None)) is None:
                name = f"{self._name}.{len(self._conversations) + 1}" if self._conversations else self._name
                self._conversations.append((first, name))
        return name

    @contextmanager
    def _outage(self) -> Iterator[None]:
        try:
            yield
        except ForebayError as error:
            if isinstance(error, Refused) or self.options.fail == "closed":
                raise
            log.warning("Forebay failed open, so the model gets the full history: %s: %s", error.code, error)

    @contextmanager
    def _ending(self) -> Iterator[DeadlineCall[None]]:
        """A failure here must replace neither the run's result nor its exception."""
        _current.reset(self._token)
        self._has_ended = True
        try:
            yield DeadlineCall(self._end, self.options.deadline)
        except (ForebayError, SetupError) as error:
            log.warning("Forebay may not have ended task %s, or kept its notes: %s", self._name, error)

    def _end(self) -> None:
        """A named conversation goes on. Those that the run named itself end with it."""
        client, space = self.options.client, self.options.space
        self.notes.flush()
        try:
            for conversation, call in self._replies.items():
                options = StepOptions(self.options.budget, call.format.name, {**self.options.scope, **call.labels})
                publish_reply(client, space, conversation, call.request, options)
        except Refused as refusal:
            log.warning("Forebay refused the last answer of task %s: %s", self._name, refusal)
        for _turn, task in self._conversations:
            client.end_task(space, task, scope=self._labels)

    def check_open(self) -> None:
        if self._has_ended:
            raise SetupError("this task has ended; finish the run, and read its stream, inside the task's block")


class Adapter:
    """The base of the frameworks' adapters. It keeps no state of a run, so any number of runs may share one."""

    def __init__(
        self,
        client: Client | AsyncClient,
        space: str,
        *,
        budget: int,
        scope: Labels | None = None,
        fail: Fail = "closed",
        deadline: float = DEFAULT_DEADLINE_MS / 1000,
        pin_tools: Collection[str] = (),
        choose_tools_above: int = 8,
        policy: str | None = None,
        tokenizer: str | None = None,
        recall: bool = True,
        conversation: str | None = None,
        on_step: Callable[[Step], object] | None = None,
    ) -> None:
        """`deadline` is the seconds that one step may take. Past it, `fail` decides: go on without Forebay, or raise.

        Up to `choose_tools_above` tools are always sent. Of more, some may be held back when the window is full.
        Runs that name one `conversation` continue one task. `on_step` is called with each step, which has its id.
        """
        blocking = client.blocking if isinstance(client, AsyncClient) else client
        pinned = [pin_tools] if isinstance(pin_tools, str) else pin_tools
        self._options = AdapterOptions(
            *(blocking, space, budget, dict(scope or {}), fail, deadline, pinned, choose_tools_above),
            *(policy, tokenizer, recall, conversation, on_step),
        )

    def _run(self, scope: Labels | None = None, conversation: str | None = None) -> AgentRun:
        own = self._options
        return AgentRun(
            self, replace(own, scope={**own.scope, **(scope or {})}, conversation=conversation or own.conversation)
        )
