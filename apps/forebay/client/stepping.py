"""One step of an agent: publish what is new in its request, admit, and give back a request that is ready to send."""

import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, count, groupby
from time import monotonic
from typing import Any

from forebay.client.published import Sent
from forebay.client.publisher import Publisher
from forebay.core.formats import FORMATS, parse_object
from forebay.core.scopes import TASK, Labels, values, without_task
from forebay.ingest.bodies import Body
from forebay.ingest.drafts import ContentOwner, PutDraft
from forebay.schemas.bundle import Bundle, Step
from forebay.schemas.codes import ErrorCode
from forebay.schemas.continuity import RECALL_TOOL
from forebay.schemas.errors import Refused, Unavailable
from forebay.schemas.events import Put
from forebay.schemas.fields import from_micros
from forebay.schemas.limits import DEFAULT_DEADLINE_MS
from forebay.streams import clock

_QUERY_CHARS = 4000
_ATTEMPTS = 4
_PUTS_AT_ONCE = 200
_ERASED_TURN = {"role": "user", "content": "[The earlier turns were erased.]"}
_ERASED_WARNING = "the conversation was erased, so nothing of this turn is stored or recalled"
# The options that name something which only the workers may have, by the refusal that says so.
_CONFIGURED = {ErrorCode.UNKNOWN_POLICY: "policy", ErrorCode.UNKNOWN_TOKENIZER: "tokenizer"}
# A recalled page takes this share of the budget, so that it enters the next step whole.
_PAGE_SHARE, _LEAST_PAGE, _MOST_PAGE = 0.2, 100, 4000


@dataclass(frozen=True)
class StepOptions:
    """The options of one step. `fields` are further fields of the admission request, such as `policy`."""

    budget: int
    format: str | None
    scope: Labels
    query: str | None = None
    pin_tools: Collection[str] = ()
    pin_messages: Collection[int] = ()
    keep_tools: bool = False
    catalogue: bool = False
    fields: Mapping[str, Any] = field(default_factory=dict)
    # Once it is set, nobody waits for the step any more.
    abandoned: threading.Event | None = None


def take_step(
    client: Publisher, space: str, conversation: str, request: Mapping[str, Any], options: StepOptions
) -> Step:
    with _stepper(client, space, conversation, request, options) as stepper:
        return stepper.run() or stepper.after_erasure(request)


def publish_reply(
    client: Publisher, space: str, conversation: str, request: Mapping[str, Any], options: StepOptions
) -> None:
    """Publish what is new in a request without asking for a bundle, as for a run's last answer."""
    with _stepper(client, space, conversation, request, options) as stepper:
        stepper.publish_unless_erased()


def answer_recall(client: Publisher, space: str, arguments: str | Mapping[str, Any], fields: Mapping[str, Any]) -> str:
    """Return the result of the model's recall call. The model's own mistakes are returned as text, not raised."""
    given = parse_object(arguments) if isinstance(arguments, str) else arguments
    handle, query, page = ((given or {}).get(key) for key in ("handle", "query", "page"))
    if not (handle or query):
        return "Give a `handle` or a `query`."
    page = int(page) if isinstance(page, float) and page.is_integer() else page  # Gemini's numbers are all floats.
    number = min(max(int(str(page)[:9]), 1), 1_000_000) if str(page).isdecimal() else 1
    recall = {"handle": str(handle)[:100] if handle else None, "page": number}
    try:
        return client.admit(space, str(query or "")[:_QUERY_CHARS], recall=recall, **fields).text
    except Refused as refusal:
        if refusal.code is not ErrorCode.NOT_FOUND:
            raise
        return f"Nothing was found: {refusal.message}."


@contextmanager
def _stepper(
    client: Publisher, space: str, conversation: str, request: Mapping[str, Any], options: StepOptions
) -> Iterator["_Stepper"]:
    """Take the conversation's turn. An earlier step may be stuck on the network, and waiting keeps them at one."""
    seconds = options.fields.get("deadline_ms", DEFAULT_DEADLINE_MS) / 1000
    deadline = monotonic() + seconds
    # Ids follow from the scope. With its token's labels in it, two users may give their conversations one name.
    options = replace(options, scope={**client._backend.labels(), **options.scope})
    origin = ContentOwner(space, conversation, without_task(options.scope))
    sent = client._published.of(space, origin.key)
    if not sent.lock.acquire(timeout=seconds):
        raise Unavailable(ErrorCode.DEADLINE_EXCEEDED, "an earlier step of this conversation has not finished")
    try:
        body = Body(request, origin, options.format, sent.last)
        yield _Stepper(client, origin, sent, body, options, deadline)
    finally:
        sent.lock.release()
        client._published.keep(space, origin.key, sent)


class _Stepper:
    def __init__(
        self, client: Publisher, origin: ContentOwner, sent: Sent, body: Body, options: StepOptions, deadline: float
    ) -> None:
        self._client, self._origin, self._sent, self._body = client, origin, sent, body
        self._options, self._deadline = options, deadline
        messages = self._messages = body.messages
        self._digests, self._question = body.seen.digests, body.seen.question
        transcript = {
            "thread": origin.thread,
            "tools": list(dict.fromkeys(body.tool_ids)),
            "catalogue": options.catalogue,
        }
        self._reader = {
            "scope": {**origin.scope, TASK: [*values(origin.scope, TASK), *values(options.scope, TASK)]},
            "format": body.format,
            "transcript": {**transcript, "instructions": messages.ends[0], "turns": messages.ends[1]},
            **{key: value for key, value in options.fields.items() if key in ("policy", "tokenizer", "reader")},
        }

    def run(self) -> Step | None:
        """None if the conversation was erased during the present turn."""
        sent, body = self._sent, self._body
        if sent.erased_before is not None and (self._question or 0) < sent.erased_before <= len(self._messages):
            return None
        sent.erased_before = None
        if not sent.digests and self._messages.ends[1] > 1:  # Another client may have begun this conversation.
            sent.digests = self._stored()
        new_ids = self._new_ids()
        new = sorted(at for at in map(body.place_of, new_ids) if at is not None and at >= self._messages.leading)
        receipts = self._publish(new_ids, is_repair=False)
        stored: dict[str, str] | None = None
        for _ in range(_ATTEMPTS):
            reply = self._admit(stored, self._options.keep_tools or body.must_call_a_tool)
            bundle = reply and body.whole(reply)
            if not (reply and bundle and self._is_as_given(bundle, reply)):
                # Another client published another version, or the space has lost some of the conversation.
                stored = self._stored()
                if self._messages.ends[1] and self._messages.id(len(self._messages) - 1) not in stored:
                    self._refuse_if_ended(receipts)
                    # While the user's turn stands, only a result went, as a recall's answer does with its source.
                    if self._question is None or self._messages.id(self._question) not in stored:
                        sent.erased_before, sent.last = new[0] if new else len(self._messages), None
                        return None
                if wrong := self._to_repair(stored):
                    self._publish(wrong, is_repair=True)
                    continue
            if reply and bundle:
                step = body.step(bundle, reply.edit.messages if reply.edit else 0, self._recall_fields())
                sent.stepped_at, sent.last = clock.now(), body.seen
                return step
        message = "the conversation keeps changing; give each branch that runs at the same time a name of its own"
        raise Unavailable(ErrorCode.OVERLOADED, message)

    def publish_unless_erased(self) -> None:
        if self._sent.erased_before is None:
            self._publish(self._new_ids(), is_repair=False)

    def after_erasure(self, request: Mapping[str, Any]) -> Step:
        """Go on from the instructions and what came after the erasure, in a store that is thrown away."""
        messages, given, options, start = self._messages, self._body.given, self._options, self._sent.erased_before or 0
        leading, first = messages.leading - messages.apart, start - messages.apart
        gap = [] if start < len(messages) and messages.is_users(start) else [_ERASED_TURN]
        # For each message that is left, its place in the caller's list.
        places = [*range(leading), *(None for _ in gap), *range(first, len(given))]
        rest = {**request, FORMATS[self._body.format].key: [*given[:leading], *gap, *given[first:]]}
        pinned = {*options.pin_messages, *(at + len(given) for at in options.pin_messages if at < 0)}
        pins = [at for at, place in enumerate(places) if place in pinned]
        named = {key: options.fields.get(key) for key in _CONFIGURED.values()}
        options = replace(options, format=self._body.format, scope={}, pin_messages=pins, catalogue=False, fields=named)

        step, warnings = None, [_ERASED_WARNING]
        with self._client._scratch() as scratch:
            while step is None:
                try:
                    step = take_step(scratch, self._origin.space, "erased", rest, options)
                except Refused as refusal:
                    if not named.get(key := _CONFIGURED.get(refusal.code, "")):
                        raise
                    warnings.append(f"this process lacks the {key} {named.pop(key)!r}, so its default was used")
        sources = tuple(None if source is None else places[source] for source in step.sources)
        altered = tuple(sorted({*step.altered, *(at for at, source in enumerate(sources) if source is None)}))
        bundle = step.bundle.model_copy(update={"warnings": (*step.bundle.warnings, *warnings)})
        changes = {"sources": sources, "altered": altered, "bundle": bundle, "recall": self._recall_fields()}
        return step.model_copy(update={**changes, "is_changed": True, "is_erased": True})

    def _publish(self, ids: set[str], is_repair: bool) -> list[str]:
        """Publish in batches. What was sent stays sent, so the retry of a long step goes on where it was abandoned."""
        sent, receipts = self._sent, list[str]()
        wanted = {at for id in ids if (at := self._body.place_of(id)) is not None}
        tools = {draft.fields["id"]: draft for draft in self._body.tools if draft.fields["id"] in ids}
        is_answer = False
        if not self._body.last.digests.keys().isdisjoint(ids):
            sent.last = None  # If this step fails, a return to the last body must not pass for no change.
        times = None if is_repair or sent.stepped_at is None else count(sent.stepped_at)
        for batch in _batches(chain(tools.values(), self._messages.drafts(wanted))):
            self._remaining_ms()
            puts, ready = self._origin.puts(batch), list[Put]()
            for put in (sent.to_send(put, is_repair or put.id in sent.digests) for put in puts):
                times = None if put.authority == "user" and not put.pin else times
                # The model's answer and its results date from its call. So if a tool erases its user, they go too.
                if not (put.native and put.native.piece):  # An older piece would pass for a leftover of an edit.
                    is_answer = put.id not in sent.digests and put.kind != "capability" and not put.pin
                ready.append(put.model_copy(update={"time": from_micros(next(times))}) if times and is_answer else put)
            receipts += self._client._publish(ready)
            sent.note(puts, ready)
        return receipts

    def _remaining_ms(self) -> int:
        """Raises Unavailable if the step's caller has given up."""
        left = int((self._deadline - monotonic()) * 1000)
        if left <= 0 or (self._options.abandoned and self._options.abandoned.is_set()):
            raise Unavailable(ErrorCode.DEADLINE_EXCEEDED, "the step was not finished in time; a retry goes on")
        return left

    def _admit(self, stored: Mapping[str, str] | None, pins_all_tools: bool) -> Bundle | None:
        """None if the space lacks one of the caller's own pins.

        A model that must call a tool may also answer by one, so it keeps them all unless they cannot fit.
        """
        options, messages = self._options, self._messages
        given = len(messages) - messages.apart
        turns = [messages.id(messages.apart + at % given) for at in options.pin_messages if -given <= at < given]
        pins = [
            *(self._body.tool_ids if pins_all_tools else self._body.needed_tools({RECALL_TOOL, *options.pin_tools})),
            *(id for id in turns if id in (stored or turns)),
        ]
        fields = {**options.fields, **self._reader, "pin": [*pins, *options.fields.get("pin", ())]}
        last, query = self._body.last.bundle, self._body.seen.query if options.query is None else options.query
        asked = self._body.seen.asked if options.query is None else None
        fields["transcript"] = {**fields["transcript"], "asked": asked}
        fields["cache"] = self._body.cache_terms() if options.fields.get("offer_recall") else None
        fields |= {"since": last and last.hash, "model": self._body.model, "deadline_ms": self._remaining_ms()}
        try:
            return self._client.admit(self._origin.space, query, options.budget, **fields)
        except Refused as refusal:
            if pins_all_tools and refusal.code is ErrorCode.PINS_EXCEED_BUDGET:
                return self._admit(stored, pins_all_tools=False)
            is_own_pin = refusal.code is ErrorCode.PIN_UNAVAILABLE and refusal.id in pins
            if is_own_pin and (stored is None or self._to_repair(stored)):
                return None
            raise

    def _is_as_given(self, bundle: Bundle, reply: Bundle) -> bool:
        """Whether it shows only the caller's version, and has the instructions, a tool and the last message."""
        shown, messages = bundle.origins.digests if bundle.origins else {}, self._messages
        needed = [*range(messages.leading), *range(len(messages))[-1:]]
        has_tool = not self._body.tool_ids or not shown.keys().isdisjoint(self._body.tool_ids)
        # What an edit keeps was checked at the last step.
        unchecked = [*(reply.origins.digests if reply.origins else ()), *self._body.changed]
        is_same = all(self._digests[id] == shown[id] for id in unchecked if id in shown and id in self._digests)
        return is_same and has_tool and all(messages.id(at) in shown for at in needed)

    def _to_repair(self, stored: Mapping[str, str]) -> set[str]:
        """A turn that is gone was erased, and stays so. Instructions and tools are the caller's to send again."""
        standing = [*map(self._messages.id, range(self._messages.leading)), *self._body.tool_ids]
        return {id for id in standing if id not in stored} | {
            id for id, d in stored.items() if self._digests.get(id, d) != d
        }

    def _stored(self) -> dict[str, str]:
        bundle = self._client.admit(self._origin.space, "", 0, recall={"stored": True}, **self._reader)
        return dict(bundle.origins.digests) if bundle.origins else {}

    def _refuse_if_ended(self, receipts: list[str]) -> None:
        outcomes = self._client.wait(self._origin.space, receipts[-1:]).values()
        if any(outcome.decision for outcome in outcomes):
            raise Refused(ErrorCode.NOT_FOUND, "this conversation's task has ended; go on under a new name")

    def _new_ids(self) -> set[str]:
        return {id for id, digest in self._body.changed.items() if self._sent.digests.get(id) != digest}

    def _recall_fields(self) -> dict[str, Any]:
        return {**self._reader, "budget": min(max(int(self._options.budget * _PAGE_SHARE), _LEAST_PAGE), _MOST_PAGE)}


def _batches(drafts: Iterable[PutDraft]) -> Iterator[list[PutDraft]]:
    """The pieces of one message stay together, because the first stands for them all."""
    batch: list[PutDraft] = []
    for _, pieces in groupby(drafts, lambda draft: draft.where):
        if len(batch := [*batch, *pieces]) >= _PUTS_AT_ONCE:
            yield batch
            batch = []
    yield from [batch] if batch else []
