"""One model call of a client's: what goes to the upstream for it, at first and after each recall."""

import asyncio

import orjson

from forebay.core.formats import RESPONSES, Call, Format, Json, StreamTranslator, added, calls_of, member
from forebay.gateway.answers import failure_of
from forebay.proxy.callers import Caller
from forebay.proxy.conversations import Conversation
from forebay.proxy.hidden_recalls import HiddenRecall
from forebay.proxy.overflow import lower_budget
from forebay.proxy.service import ProxyService
from forebay.proxy.steps import log
from forebay.proxy.transcripts import RequestTranscript, mark_of
from forebay.schemas.bundle import Problem
from forebay.schemas.codec import load_json
from forebay.schemas.continuity import RECALL_TOOL
from forebay.schemas.errors import InvalidRecord, error_for
from forebay.schemas.step import Step

_RECALLS_AT_ONCE = 4
_RECALL_FAILED = "Recall is not available now. Go on without it."
_NO_MORE_RECALLS = "You have used up the recalls for this turn. Answer with what you have."


class ProxiedCall:
    """One client's call. `sending` is the body for the next upstream call, and `notes` become response headers."""

    def __init__(
        self, service: ProxyService, caller: Caller, format: Format, raw: bytes, notes: dict[str, str]
    ) -> None:
        self._service, self._caller, self.format, self._notes = service, caller, format, notes
        self.sending = self._raw = raw
        self.hides_recall = False
        # The usage of the upstream calls that only recalled.
        self.spent: Json = {}
        self._body: Json = {}
        self._known: tuple[Conversation, RequestTranscript] | None = None
        self._step: Step | None = None
        self._shadow: asyncio.Task[Step | None] | None = None
        # The transcript as the model knows it, the recalls of this call, and what a stream has shown of them.
        self._messages: list[Json] | None = None
        self._earlier: list[Json] = []
        self._streamed: list[Json] = []
        self._exchange: list[Json] = []
        self._rounds, self._has_shrunk = 0, False

    async def prepare(self) -> None:
        outcome = "failed"
        try:
            outcome = await self._prepare()
        except Exception as error:
            self._fail(error)
        finally:
            self._service.metrics.requests.labels(self.format.name, outcome).inc()

    async def shrink(self, error: bytes) -> bool:
        """After a context-length error, admit once more with less. Tells whether there is something new to send."""
        if self._has_shrunk or not (self._step and self._known):
            return False
        if (budget := lower_budget(error, self._step.bundle.tokens)) is None:
            return False
        self._has_shrunk, refused = True, self.sending
        try:
            await self._admit(budget)
        except Exception as failure:
            self._report(failure)
            return False
        self._known[0].ceilings[self._model] = budget
        self._service.metrics.overflows.inc()
        self._warn(f"the upstream refused the request as too long, so the budget was lowered to {budget}")
        return self.sending != refused

    async def take_reply(self, response: Json, stream: StreamTranslator | None) -> bool:
        """Answer the recalls in a whole reply. Tells whether the model must be called again before the client hears."""
        if self._known is None:
            return False
        format, (conversation, transcript) = self.format, self._known
        reply = format.reply_in(response)
        shown = format.reply_in(format.without_recall(response)) if self.hides_recall else reply
        calls = calls_of(reply)
        can_answer = self.hides_recall and not format.is_cut_short(response)
        recalls = [call for call in calls if can_answer and call.name == RECALL_TOOL]
        if recalls and len(recalls) == len(calls):
            if self._rounds <= self._service.options.recalls:
                results = await self._recall_all(recalls)
                self._streamed += shown if stream else []
                self._exchange = [*reply, *format.with_results(reply, results, [])]
                return True
            recalls = []
            self._warn("the model kept calling forebay_recall, so its reply ends early")
        results = await self._recall_all(recalls)
        conversation.note_reply(transcript, mark := mark_of([*self._streamed, *shown]))
        if results or self._earlier:
            real = reply if results else shown if self._streamed else None
            conversation.recalls.add(HiddenRecall(transcript.digests, mark, self._earlier, real, results))
        if format.name == RESPONSES and (results or (stream and stream.id != response.get("id"))):
            id, owed = str(response.get("id")), format.with_results(reply, results, [])
            self._service.last_responses[self._caller.key, str(stream.id) if stream else id] = id, owed
        if self._caller.ends_task and self._shadow is None:
            await self._end_task(conversation)
        return False

    async def go_on(self, response: Json) -> None:
        """Prepare the call that gives the model what it recalled. By now the response has its usage."""
        assert self._step
        step, key, exchange = self._step, self.format.key, self._exchange
        self._service.steps.record(self._caller, step, self.format, response, None)
        self.spent = added(self.spent, member(response, "usage"))
        self._rounds += 1
        self._earlier += exchange
        self._messages = [*(self._messages or self.format.messages_in(self._body)), *exchange]
        last, self._step = orjson.loads(self.sending), None
        try:
            await self._admit(self._budget())
        except Exception as error:
            self._fail(error)
            self._step, self.sending = step, self._encoded({**last, key: [*self.format.messages_in(last), *exchange]})

    def finish(self, response: Json) -> None:
        """Record the usage in the last response. Call it however the call ends."""
        if self._known is None:
            return
        conversation = self._known[0]
        conversation.calls_in_progress -= 1
        if self._shadow is not None:
            task = asyncio.create_task(self._finish_shadow(self._shadow, conversation, response))
            self._service.shadow_steps.add(task)
            task.add_done_callback(self._service.shadow_steps.discard)
        elif self._step and response:
            self._service.steps.record(self._caller, self._step, self.format, response, None)

    @property
    def _model(self) -> str:
        return str(self._body.get("model"))

    async def _prepare(self) -> str:
        service, format = self._service, self.format
        if not isinstance(body := load_json(self._raw), dict):
            raise InvalidRecord("the body must be a JSON object")
        self._body = body
        if format.is_kept_by_provider(body):
            if last := service.last_responses.get((self._caller.key, str(body.get("previous_response_id")))):
                items = [*last[1], *(format.messages_in(body) or ())]
                self.sending = orjson.dumps({**body, "previous_response_id": last[0], format.key: items})
            self._warn("the provider keeps this conversation's history, so no budget was applied")
            return "kept_by_provider"
        transcript = RequestTranscript(body, format)
        conversation = service.conversations.recognise(self._caller, transcript)
        conversation.calls_in_progress += 1
        self._known, self._notes["task"] = (conversation, transcript), conversation.name
        for forgotten in service.conversations.evict():
            if not forgotten.is_named_by_caller:  # Nobody else knows its name, so nobody could end it.
                service.steps.erase(forgotten)
        if service.options.shadow:
            self._shadow = asyncio.create_task(self._shadow_step(conversation))
            return "shadow"
        if (turns := conversation.recalls.restore(transcript)) is not None:
            self._messages = [*transcript.instructions, *turns]
        await self._admit(self._budget())
        return "unchanged" if self.sending is self._raw else "changed"

    def _budget(self) -> int:
        ceilings = self._known[0].ceilings if self._known else {}
        return min(self._caller.budget, ceilings.get(self._model, self._caller.budget))

    async def _admit(self, budget: int) -> None:
        assert self._known
        body = self._body if self._messages is None else {**self._body, self.format.key: self._messages}
        offers_recall = self._service.options.recalls > 0 and self.format.can_hide_recall(self._body)
        step = self._step = await self._service.steps.step(self._known[0], body, budget, offers_recall)
        is_as_it_came = self._messages is None and not step.is_changed
        self.hides_recall = offers_recall and not is_as_it_came
        self.sending = self._raw if is_as_it_came else self._encoded(step.request)
        self._notes |= {"task": self._known[0].name, "request": step.bundle.request, "tokens": str(step.bundle.tokens)}

    def _encoded(self, request: Json) -> bytes:
        must_answer = self._rounds > self._service.options.recalls and request.get("tools")
        return orjson.dumps({**request, "tool_choice": self.format.no_tool} if must_answer else request)

    async def _recall_all(self, calls: list[Call]) -> dict[str, str]:
        allowed = calls[:_RECALLS_AT_ONCE] if self._rounds < self._service.options.recalls else []
        return {call.id: await self._recall(call.arguments) if call in allowed else _NO_MORE_RECALLS for call in calls}

    async def _recall(self, arguments: str) -> str:
        assert self._step
        try:
            text = await self._service.steps.recall(self._caller, self._step, arguments)
        except Exception as error:
            self._fail(error)
            return _RECALL_FAILED
        self._service.metrics.recalls.inc()
        return text

    async def _end_task(self, conversation: Conversation) -> None:
        try:
            await self._service.steps.end(self._service.conversations.end(conversation))
        except Exception as error:
            self._report(error)

    async def _shadow_step(self, conversation: Conversation) -> Step | None:
        try:
            return await self._service.steps.step(conversation, self._body, self._budget(), offer_recall=False)
        except Exception as error:
            self._report(error)
            return None

    async def _finish_shadow(
        self, taking: asyncio.Task[Step | None], conversation: Conversation, response: Json
    ) -> None:
        if step := await taking:
            self._service.steps.record(self._caller, step, self.format, response, self._body)
        if self._caller.ends_task and response:
            await self._end_task(conversation)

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
