"""One model call of a client's: what goes to the upstream for it, at first and after each recall."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic

from forebay.core.formats import (
    Call,
    Format,
    Headers,
    Json,
    StreamTranslator,
    Text,
    added,
    calls_of,
    overflow_in,
    parse_object,
    read_message,
    strings_in,
)
from forebay.core.layouts.markers import markers_in
from forebay.gateway.answers import HttpRefusal, failure_of
from forebay.proxy.budgets import Counting, lower_budget, model_of, room_in_window
from forebay.proxy.callers import Caller
from forebay.proxy.conversations import Conversation
from forebay.proxy.hidden_recalls import WITHDRAWN, HiddenRecall, Round, Sources
from forebay.proxy.memory import note_tools
from forebay.proxy.service import Owed, ProxyService
from forebay.proxy.steps import log
from forebay.proxy.transcripts import Transcript, decompressed, mark_of, parsed
from forebay.proxy.usage import Bill, UpstreamCall, tokens_in
from forebay.schemas import exact_json
from forebay.schemas.bundle import Problem, Step
from forebay.schemas.codes import ErrorCode
from forebay.schemas.continuity import RECALL_TOOL
from forebay.schemas.errors import error_for

_RECALLS_AT_ONCE = 4
_MOST_OVERFLOWS = 6
_ROUNDS_FOR_NOTES, _NOTES_AT_ONCE = 3, 16
_NOTE_FAILED = "Memory is not available now, so this may not have taken effect. Tell the user."
_RECALL_FAILED = "Recall is not available now. Go on without it."
_NO_MORE_RECALLS = "You have used up the recalls for this turn. Answer with what you have."
_COPIED_MARKER = (
    "No call of this reply was run, because one holds a marker: `[…]`, or brackets with a handle. It stands for text"
    " that was left out of your context. Get the real text first, and then call again."
)


@dataclass(frozen=True)
class Incoming:
    """A client's request. With `only_counts`, it asks for the size of the prompt, and no model is called."""

    format: Format
    raw: bytes
    encodings: list[str]
    headers: Headers
    only_counts: bool


class ProxiedCall:
    """One client's call. `sending` is the body for the next upstream call, and `notes` become response headers."""

    def __init__(self, service: ProxyService, caller: Caller, incoming: Incoming, notes: dict[str, str]) -> None:
        self._service, self._caller, self._incoming, self._notes = service, caller, incoming, notes
        self.format, self.sending = incoming.format, incoming.raw
        # Whether the proxy answers some of the model's calls itself, and the names of those tools.
        self.hides_recall, self.hidden = False, frozenset({RECALL_TOOL})
        self._most_rounds = max(service.options.recalls, _ROUNDS_FOR_NOTES if service.options.memory else 0)
        # What the upstream calls that only recalled add to the usage that the client is told.
        self.spent: Json = {}
        # The client's body, and the one in `sending`.
        self._body: Json = {}
        self._sent: Json = {}
        self._size, self._began = 0, monotonic()
        self._conversation: Conversation | None = None
        self._counting = Counting()
        self._appends = self._has_left = False
        # The budgets that were tried after context-length errors.
        self._lowered: list[int] = []
        self._step: Step | None = None
        self._shadow: asyncio.Task[Step | None] | None = None
        # The transcript as the model knows it, the recalls of this call, and what a stream has shown of them.
        self._messages: list[Json] | None = None
        self._rounds: list[Round] = []
        self._sources: set[Sources] = set()
        self._streamed: list[Json] = []
        self._calls: list[UpstreamCall] = []

    @property
    def is_changed(self) -> bool:
        return self.sending is not self._incoming.raw

    @property
    def may_copy_marker(self) -> bool:
        """Whether the model is shown any text that Forebay wrote or shortened."""
        is_whole = self._step and not self._step.altered and self._messages is None
        return self.hides_recall and not is_whole

    async def prepare(self) -> None:
        outcome = "failed"
        try:
            outcome = await self._prepare()
        except HttpRefusal:
            raise
        except Exception as error:
            self._fail(error)
            if self._conversation:
                await self._fall_back(self._body, self._budget())
        finally:
            if not self._incoming.only_counts:
                self._service.metrics.requests.labels(self.format.name, outcome).inc()

    async def shrink(self, error: bytes) -> bool:
        """After a context-length error, admit again with less. Tells whether there is something new to send."""
        overflow = overflow_in(error, self.format.reply_limit(self._body))
        if overflow is None or len(self._lowered) >= _MOST_OVERFLOWS or self._shadow or not self._conversation:
            return False
        refused, steps = self.sending, self._service.steps
        if self._step:
            tokens = self._step.bundle.tokens
        else:
            tokens = await asyncio.to_thread(lambda: tokens_in(self._sent, self.format, steps.counter()))
        budget = lower_budget(overflow, tokens, max(self._counting.ratio, 1))
        self._lowered.append(budget)
        try:
            await (self._admit(budget) if self._step else self._fall_back(self._sent, budget))
        except Exception as failure:
            self._report(failure)
        if self.sending == refused:
            return False
        self._service.metrics.overflows.inc()
        self._warn(f"the upstream refused the request as too long, so the budget was lowered to {budget}")
        return True

    def refuse_calls(self, response: Json, is_streamed: bool) -> bool:
        """Answer a reply whose calls would write a marker into the agent's files. Tells whether it was one."""
        reply = self.format.reply_in(response) if self.may_copy_marker else []
        calls = calls_of(reply)
        given = [parse_object(call.arguments) or call.arguments for call in calls if call.name != RECALL_TOOL]
        copied = markers_in(strings_in(given))
        # A marker that the agent's own request has is its own text.
        if all(any(marker in text for text in strings_in(self._body)) for marker in copied):
            return False
        if len(self._rounds) > self._most_rounds:
            raise HttpRefusal(502, ErrorCode.UNAVAILABLE, "the model kept copying a marker into its tool calls")
        self._rounds.append(Round(reply, dict.fromkeys((call.id for call in calls), _COPIED_MARKER)))
        texts = [part.text for message in reply for part in read_message(message).parts if isinstance(part, Text)]
        self._streamed += [{"role": "assistant", "content": text} for text in texts if is_streamed]
        self._service.metrics.copied_markers.inc()
        return True

    async def take_reply(self, response: Json, stream: StreamTranslator | None) -> bool:
        """Answer the recalls in a whole reply. Tells whether the model must be called again before the client hears."""
        if (conversation := self._conversation) is None or self._incoming.only_counts:
            return False
        format = self.format
        reply = format.reply_in(response)
        shown = format.reply_in(format.without_recall(response, self.hidden)) if self.hides_recall else reply
        calls = calls_of(reply)
        can_answer = self.hides_recall and not format.is_cut_short(response)
        recalls = [call for call in calls if can_answer and call.name in self.hidden]
        if recalls and len(recalls) == len(calls):
            if len(self._rounds) <= self._most_rounds:
                self._rounds.append(Round(reply, await self._answer_all(recalls, reply)))
                self._streamed += shown if stream else []
                return True
            recalls = []
            self._warn("the model kept calling the proxy's tools, so its reply ends early")
        results, sources = await self._answer_all(recalls, reply), frozenset(self._sources)
        mark = mark_of([*self._streamed, *shown])
        if results or self._rounds:
            last = Round(reply if results else shown if self._streamed else [], results)
            recall = HiddenRecall(len(conversation.transcript.turns), mark, (*self._rounds, last), sources)
            conversation.recalls = conversation.recalls.plus(recall)
        if format.stores_responses and (results or (stream and stream.id != response.get("id"))):
            owed = Owed(str(response.get("id")), results, conversation.name, sources)
            self._service.owed[self._caller.key, str(stream.id) if stream else owed.id] = owed
        self._leave(mark)
        if self._caller.ends_task and self._shadow is None:
            await self._end_task(conversation)
        return False

    async def go_on(self, response: Json) -> None:
        """Prepare the call that gives the model what it recalled. By now the response has its usage."""
        format, exchange = self.format, self._rounds[-1].messages(self.format)
        self._note_call(response)
        self.spent = added(self.spent, format.output_usage(response))
        self._messages = [*(self._messages or format.messages_in(self._body)), *exchange]
        try:
            await self._admit(self._budget())
        except Exception as error:
            self._fail(error)
            await self._fall_back(
                {**self._sent, format.key: [*format.messages_in(self._sent), *exchange]}, self._budget()
            )

    def finish(self, response: Json) -> None:
        """Record the usage in the last response. Call it however the call ends."""
        service, conversation = self._service, self._conversation
        self._leave(None)
        if self._incoming.only_counts:
            if conversation and not self._appends:
                service.conversations.forget(conversation)
                service.steps.discard(conversation)
        elif self._shadow is not None:
            task = asyncio.create_task(self._finish_shadow(self._shadow, response))
            service.shadow_steps.add(task)
            task.add_done_callback(service.shadow_steps.discard)
        else:
            if response:
                self._note_call(response)
            if self._calls:
                baseline = conversation.baseline if conversation else None
                record = partial(self._bill().record, self._calls, baseline, self._began, self._appends)
                service.steps.later(record, self._size)

    async def _prepare(self) -> str:
        service, format, raw = self._service, self.format, self._incoming.raw
        if encodings := self._incoming.encodings:
            raw = await asyncio.to_thread(decompressed, raw, encodings, service.gateway.limits.body_bytes)
        body = self._body = self._sent = parsed(raw)
        self._size, self._caller = len(raw), self._caller.named_in(body)
        transcript = None if format.is_kept_by_provider(body) else Transcript(body, format, len(raw))
        if transcript is None:
            await self._send_what_is_owed()
            self._warn("the provider keeps this conversation's history, so no budget was applied")
            return "kept_by_provider"
        # An agent also counts a lone message, to learn the size of a file.
        if self._incoming.only_counts and (service.options.shadow or len(transcript.turns) < 2):
            return "unchanged"
        conversation = await self._enter(transcript)
        if service.options.shadow:
            self._shadow = asyncio.create_task(self._shadow_step(conversation))
            return "shadow"
        if gone := await service.steps.changed(self._caller, conversation.name, conversation.recalls.sources):
            conversation.recalls = conversation.recalls.without(gone, transcript)
        if (turns := conversation.recalls.restore(transcript)) is not None:
            self._messages = [*transcript.leading, *turns]
        await self._admit(self._budget())
        return "changed" if self.is_changed else "unchanged"

    async def _enter(self, transcript: Transcript) -> Conversation:
        conversations = self._service.conversations
        conversation, self._appends = await conversations.enter(self._caller, transcript, self._incoming.only_counts)
        self._conversation, self._notes["task"] = conversation, conversation.name
        self._counting = conversation.counting = self._service.ratios.counting(
            conversation.counting, model_of(self._body)
        )
        for forgotten in conversations.evict():
            if not forgotten.is_named_by_caller:  # Nobody else knows its name, so nobody could end it.
                self._service.steps.discard(forgotten)
        return conversation

    def _leave(self, reply_mark: str | None) -> None:
        if self._conversation and not self._has_left:
            self._has_left = True
            self._service.conversations.leave(self._conversation, reply_mark)

    async def _send_what_is_owed(self) -> None:
        format, body = self.format, self._body
        if not (owed := self._service.owed.get((self._caller.key, format.previous_response(body) or ""))):
            return
        # The provider needs an answer even if the check fails.
        self._send(format.continuing(body, owed.id, dict.fromkeys(owed.results, WITHDRAWN)))
        if not await self._service.steps.changed(self._caller, owed.task, owed.sources):
            self._send(format.continuing(body, owed.id, owed.results))

    def _budget(self) -> int:
        if (limit := self._caller.budget) is None:
            limit = room_in_window(self._body, self.format, self._incoming.headers)
        return self._counting.budget(limit)

    def _as_the_model_knows_it(self) -> Json:
        return self._body if self._messages is None else {**self._body, self.format.key: self._messages}

    async def _admit(self, budget: int) -> None:
        assert self._conversation
        body, can_hide = self._as_the_model_knows_it(), self.format.can_hide_recall(self._body)
        tools = note_tools(self._body, self.format) if can_hide and self._service.options.memory else {}
        if tools:
            body = {**body, "tools": [*(body.get("tools") or ()), *tools.values()]}
            self.hidden = self.hidden.union(tools)
        offers_recall = can_hide and self._service.options.recalls > 0
        step = self._step = await self._service.steps.step(self._conversation, body, budget, offers_recall, list(tools))
        self._send(step.request if step.is_changed else body)
        self.hides_recall = can_hide and self.is_changed
        self._notes["task"] = self._conversation.name
        self._notes |= {"request": step.bundle.request, "tokens": str(step.bundle.tokens)}

    async def _fall_back(self, body: Json, budget: int) -> None:
        """Send this body, for which Forebay could take no step, cut to the budget if it is over it."""
        self._step = None
        try:
            # No token is shorter than a byte.
            is_small = body is self._body and self._size <= budget
            fitted = body if is_small else await self._service.steps.fit(self._caller, body, self.format, budget)
        except Exception as error:
            fitted = body
            self._warn(f"{self._notes.get('warning')}; it may not fit ({failure_of(error).error.code})")
        self._send(fitted)
        self.hides_recall = self.is_changed and self.format.can_hide_recall(self._body)

    def _send(self, body: Json) -> None:
        self._sent = self.format.without_calls(body) if len(self._rounds) > self._most_rounds else body
        self.sending = self._incoming.raw if self._sent is self._body else exact_json.dumps(self._sent)

    async def _answer_all(self, calls: list[Call], reply: list[Json]) -> dict[str, str]:
        notes = [call for call in calls if call.name != RECALL_TOOL]
        recalls = [call for call in calls if call.name == RECALL_TOOL and self._service.options.recalls]
        results = dict.fromkeys((call.id for call in calls), _NO_MORE_RECALLS)
        results |= dict.fromkeys((call.id for call in notes), _NOTE_FAILED)
        for call in notes[:_NOTES_AT_ONCE]:
            results[call.id] = await self._take_note(call, reply)
        for call in recalls[:_RECALLS_AT_ONCE] if len(self._rounds) < self._most_rounds else ():
            results[call.id] = await self._recall(call.arguments)
        return results

    async def _take_note(self, call: Call, reply: list[Json]) -> str:
        if not self._step:
            return _NOTE_FAILED
        try:
            request = self._as_the_model_knows_it()
            text = await self._service.steps.take_note(self._caller, call, request, reply, self._step)
        except Exception as error:
            self._fail(error)
            return _NOTE_FAILED
        if "\n" in text:  # It lists other notes, without their ids, so it is not sent in a later request.
            self._sources.add(Sources((), None))
        return text

    async def _recall(self, arguments: str) -> str:
        if not (self._step and self._conversation):
            return _RECALL_FAILED
        try:
            text, sources = await self._service.steps.recall(self._conversation, self._step, arguments)
        except Exception as error:
            self._fail(error)
            return _RECALL_FAILED
        self._sources |= {sources} if sources else set()
        self._service.metrics.recalls.inc()
        return text

    async def _end_task(self, conversation: Conversation) -> None:
        try:
            await self._service.steps.end(self._service.conversations.end(conversation))
        except Exception as error:
            self._report(error)

    def _note_call(self, response: Json) -> None:
        call = UpstreamCall(self._sent, response, breaks_prefix=True)
        if self._step:
            bundle = self._step.bundle
            breaks = bool(bundle.continuity and bundle.continuity.cause)
            call = replace(call, request=bundle.request, tokens=bundle.tokens, breaks_prefix=breaks)
            self._service.ratios.learn(self._counting, bundle.tokens, response, self.format)
        if self._lowered:  # It is kept only now that it has proved to be the remedy.
            self._counting.ceiling = self._lowered[-1]
        self._calls.append(call)

    def _bill(self) -> Bill:
        service = self._service
        return Bill(self._caller, self.format, self._body, service.metrics, service.steps.counter)

    async def _shadow_step(self, conversation: Conversation) -> Step | None:
        try:
            return await self._service.steps.step(conversation, self._body, self._budget(), offer_recall=False)
        except Exception as error:
            self._report(error)
            return None

    async def _finish_shadow(self, taking: asyncio.Task[Step | None], response: Json) -> None:
        if step := await taking:
            self._service.steps.later(partial(self._bill().record_shadow, step, response), self._size)
        if self._conversation and self._caller.ends_task and response:
            await self._end_task(self._conversation)

    def _fail(self, error: Exception) -> None:
        problem = self._report(error)
        if self._service.options.strict:
            raise error_for(problem) from None

    def _report(self, error: Exception) -> Problem:
        problem = failure_of(error).error
        self._service.metrics.failures.labels(problem.code).inc()
        self._warn(f"Forebay failed ({problem.code}): {problem.message}")
        return problem

    def _warn(self, text: str) -> None:
        self._notes["warning"] = text[:500]
        log.warning(text, extra={"task": self._notes.get("task")})
