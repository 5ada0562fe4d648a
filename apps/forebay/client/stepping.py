"""One step of an agent: publish what is new in its request, admit, and give back a request that is ready to send."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from forebay.client.published import Sent
from forebay.core.formats import as_text, parse_object
from forebay.core.scopes import TASK, Labels, values, without_task
from forebay.ingest.bodies import Body
from forebay.ingest.drafts import ContentOwner
from forebay.schemas.bundle import Bundle
from forebay.schemas.codes import ErrorCode
from forebay.schemas.continuity import RECALL_TOOL
from forebay.schemas.errors import Refused, Unavailable
from forebay.schemas.events import Put
from forebay.schemas.fields import from_micros
from forebay.schemas.step import Step
from forebay.streams import clock

if TYPE_CHECKING:
    from forebay.client.blocking import Client

_QUERY_CHARS = 4000
_ATTEMPTS = 4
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
    catalogue: bool = False
    fields: Mapping[str, Any] = field(default_factory=dict)


def take_step(
    client: "Client", space: str, conversation: str, request: Mapping[str, Any], options: StepOptions
) -> Step:
    stepper, sent = _prepare(client, space, conversation, request, options)
    # An earlier step may be stuck on the network. Waiting here keeps their number at one.
    if not sent.lock.acquire(timeout=options.fields.get("deadline_ms", 30_000) / 1000):
        raise Unavailable(ErrorCode.DEADLINE_EXCEEDED, "an earlier step of this conversation has not finished")
    try:
        return stepper.run(sent) or stepper.after_erasure(request, sent.erased_before or 0)
    finally:
        sent.lock.release()


def publish_reply(
    client: "Client", space: str, conversation: str, request: Mapping[str, Any], options: StepOptions
) -> None:
    """Publish what is new in a request without asking for a bundle, as for a run's last answer."""
    stepper, sent = _prepare(client, space, conversation, request, options)
    with sent.lock:
        if sent.erased_before is None:
            stepper.publish_new(sent)


def answer_recall(client: "Client", space: str, arguments: str | Mapping[str, Any], fields: Mapping[str, Any]) -> str:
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


def _prepare(
    client: "Client", space: str, conversation: str, request: Mapping[str, Any], options: StepOptions
) -> tuple["_Stepper", Sent]:
    # Ids follow from the scope. With its token's labels in it, two users may give their conversations one name.
    options = replace(options, scope={**client._backend.labels(), **options.scope})
    origin = ContentOwner(space, conversation, without_task(options.scope))
    body, sent = Body(request, origin, options.format), client._published.of(space, origin.key)
    digests, sent.chunks = body.messages.digests(sent.chunks)
    return _Stepper(client, origin, body, digests, options), sent


class _Stepper:
    def __init__(
        self, client: "Client", origin: ContentOwner, body: Body, digests: dict[str, str], options: StepOptions
    ) -> None:
        self._client, self._origin, self._body, self._options = client, origin, body, options
        messages = self._messages = body.messages
        self._digests = digests | {draft.fields["id"]: draft.fields["native"]["digest"] for draft in body.tools}
        self._question = next((at for at in reversed(range(len(messages))) if messages.is_users(at)), None)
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

    def run(self, sent: Sent) -> Step | None:
        """None if the conversation was erased during the present turn."""
        if sent.erased_before is not None and (self._question or 0) < sent.erased_before <= len(self._messages):
            return None
        sent.erased_before = None
        if not sent.digests and self._messages.ends[1] > 1:  # Another client may have begun this conversation.
            sent.digests = self._stored()
        places = map(self._body.place_of, self._new_ids(sent))
        new = sorted(at for at in places if at is not None and at >= self._messages.leading)
        receipts = self.publish_new(sent)
        stored: dict[str, str] | None = None
        for _ in range(_ATTEMPTS):
            bundle = self._admit(stored, self._body.must_call_a_tool)
            if bundle is None or not self._is_as_given(bundle):
                # Another client published another version, or the space has lost some of the conversation.
                stored = self._stored()
                if self._messages.ends[1] and self._messages.id(len(self._messages) - 1) not in stored:
                    self._refuse_if_ended(receipts)
                    # While the user's turn stands, only a result went, as a recall's answer does with its source.
                    if self._question is None or self._messages.id(self._question) not in stored:
                        sent.erased_before = new[0] if new else len(self._messages)
                        return None
                if wrong := self._to_repair(stored):
                    self._publish(sent, wrong, is_repair=True)
                    continue
            if bundle is not None:
                sent.stepped_at = clock.now()
                return self._body.step(bundle, self._recall_fields())
        message = "the conversation keeps changing; give each branch that runs at the same time a name of its own"
        raise Unavailable(ErrorCode.OVERLOADED, message)

    def publish_new(self, sent: Sent) -> list[str]:
        return self._publish(sent, self._new_ids(sent), is_repair=False)

    def after_erasure(self, request: Mapping[str, Any], start: int) -> Step:
        from forebay.client.erased_turn import step_after_erasure

        settings = self._client._backend.settings()
        step = step_after_erasure(settings, self._origin.space, request, self._body, start, self._options)
        return step.model_copy(update={"recall": self._recall_fields()})

    def _publish(self, sent: Sent, ids: set[str], is_repair: bool) -> list[str]:
        messages, origin = self._messages, self._origin
        wanted = {at for id in ids if (at := self._body.place_of(id)) is not None}
        tools = {draft.fields["id"]: draft for draft in self._body.tools if draft.fields["id"] in ids}
        puts = origin.puts([*tools.values(), *messages.drafts(wanted)])
        ready = [sent.to_send(put, is_repair or put.id in sent.digests) for put in puts]
        receipts = self._client.publish_many(ready if is_repair else self._dated(sent, ready))
        sent.note(puts, ready)
        return receipts

    def _dated(self, sent: Sent, puts: list[Put]) -> list[Put]:
        """The model's answer and its results date from the model's call. So if a tool erases its user, they go too."""
        dated, time = list[Put](), sent.stepped_at
        for put in puts:
            if put.authority == "user" and not put.pin:
                time = None
            is_answer = time is not None and put.id not in sent.digests and put.kind != "capability" and not put.pin
            dated.append(put.model_copy(update={"time": from_micros(time + len(dated))}) if is_answer and time else put)
        return dated

    def _admit(self, stored: Mapping[str, str] | None, pins_all_tools: bool) -> Bundle | None:
        """None if the space lacks one of the caller's own pins.

        A model that must call a tool may also answer by one, so it keeps them all unless they cannot fit.
        """
        options, messages = self._options, self._messages
        count = len(messages) - messages.apart
        turns = [messages.id(messages.apart + at % count) for at in options.pin_messages if -count <= at < count]
        pins = [
            *(self._body.tool_ids if pins_all_tools else self._body.needed_tools({RECALL_TOOL, *options.pin_tools})),
            *(id for id in turns if id in (stored or turns)),
        ]
        fields = {**options.fields, **self._reader, "pin": [*pins, *options.fields.get("pin", ())]}
        try:
            return self._client.admit(self._origin.space, self._query(), options.budget, **fields)
        except Refused as refusal:
            if pins_all_tools and refusal.code is ErrorCode.PINS_EXCEED_BUDGET:
                return self._admit(stored, pins_all_tools=False)
            is_own_pin = refusal.code is ErrorCode.PIN_UNAVAILABLE and any(repr(id) in refusal.message for id in pins)
            if is_own_pin and (stored is None or self._to_repair(stored)):
                return None
            raise

    def _is_as_given(self, bundle: Bundle) -> bool:
        """Whether it shows only the caller's version, and has the instructions, a tool and the last message."""
        shown, messages = bundle.origins.digests if bundle.origins else {}, self._messages
        needed = [*range(messages.leading), *range(len(messages))[-1:]]
        has_tool = not self._body.tool_ids or not shown.keys().isdisjoint(self._body.tool_ids)
        is_same = all(self._digests.get(id, digest) == digest for id, digest in shown.items())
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

    def _new_ids(self, sent: Sent) -> set[str]:
        known = sent.digests
        return {id for id, digest in self._digests.items() if known.get(id) != digest}

    def _query(self) -> str:
        if self._options.query is not None or self._question is None:
            return self._options.query or ""
        pieces = self._messages.pieces(self._question)
        return "\n".join(as_text(piece.message.parts) for piece in pieces if piece.message.role == "user")[
            :_QUERY_CHARS
        ]

    def _recall_fields(self) -> dict[str, Any]:
        return {**self._reader, "budget": min(max(int(self._options.budget * _PAGE_SHARE), _LEAST_PAGE), _MOST_PAGE)}
