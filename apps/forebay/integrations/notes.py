"""The notes that an agent keeps about a user: how they are judged, stored and withdrawn, and what the agent is told.

Nothing here knows a framework. A caller makes a `Note` with the `evidence_in` its transcript, and gives it to a
`Notebook`.
"""

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property

import orjson

from forebay.client import Client, Step, Unavailable
from forebay.client.stamps import new_id
from forebay.core.evidence import Evidence, is_from_outside
from forebay.core.formats import (
    INSTRUCTION_KEYS,
    Json,
    Message,
    Pairing,
    Sealed,
    Text,
    as_text,
    calls_in,
    format_of,
    may_be_hosted,
    media_in,
    read_message,
    results_in,
    strings_in,
)
from forebay.core.layouts.labels import CLOSING_TAG, OPENING_TAG
from forebay.core.row import digest
from forebay.core.scopes import TASK, Labels, canonical, values, without_task
from forebay.core.tables.records import labels_of
from forebay.schemas.candidate import Candidate
from forebay.schemas.codes import ErrorCode, NoticeCode
from forebay.schemas.errors import error_for
from forebay.schemas.fields import from_micros, micros
from forebay.schemas.listings import MAX_PAGE_SIZE
from forebay.schemas.outputs import Outcome
from forebay.streams import clock
from forebay.streams.secrets import has_secret

NOTE_TOOLS = ("remember", "forget")
# The write gate takes a parent that it does not know to be from outside.
UNKNOWN_PARENT = "unpublished-output"
SAVED = "Saved."
ERASED = "Not saved: this user's data has just been erased."
_HELD = (
    "Not saved yet: it is held for an operator's review. Until then, neither it nor the note that it corrects is"
    " recalled."
)
_DISCARDED = "Not saved: the write gate discarded it. It may be known already, or be against the policy."
_SECRET = (
    "Not saved: it holds a credential or a payment card number. An earlier note on this subject still stands, so"
    " call again without the secret, or forget that note."
)
_OUTDATED = "Not saved: a newer note on this subject has been saved or forgotten since."
_HINT = " It may come from a tool or a document. If the user said it, call again with only what they said."
# The ids of what agents wrote. An agent can withdraw nothing else.
_PREFIXES = ("note-", "mcp-")
# A subject's ids end in one of these. Only stored notes of version 0.2 end in `direct`.
_SUFFIXES = ("gated", "outside", "direct")
_RECALLED = re.compile(f"{OPENING_TAG}(.*?){CLOSING_TAG}", re.DOTALL)
_MOST_CHARS, _MOST_PARENTS, _MOST_SUGGESTIONS = 100_000, 100, 5


@dataclass(frozen=True)
class Note:
    """One call of `remember`. A standing note enters every bundle of its user, whatever the question."""

    text: str
    subject: str = ""
    standing: bool = False
    evidence: Evidence = field(default_factory=Evidence)
    time: datetime = field(default_factory=lambda: from_micros(clock.now()))
    event_id: str = field(default_factory=new_id)


@dataclass(frozen=True)
class Withdrawal:
    """What came of a `forget`: whether each note that it named is gone, or else the notes that come close."""

    gone: tuple[bool, ...] = ()
    near: tuple[str, ...] = ()
    has_subject: bool = True

    def __add__(self, other: "Withdrawal") -> "Withdrawal":
        return Withdrawal(self.gone + other.gone, self.near + other.near, self.has_subject)

    @property
    def answer(self) -> str:
        if not self.has_subject:
            return "Nothing was forgotten: give a note's subject, or its whole text."
        if not all(self.gone):
            return "Not forgotten: it has just been changed."
        if self.gone:
            return "Forgotten. It will not be recalled again."
        hint = "".join(f"\n- {text}" for text in self.near[:_MOST_SUGGESTIONS])
        return "Nothing was forgotten: no note has this subject or text." + (hint and f" These come close:{hint}")


class Notebook:
    """The notes of one set of labels. Its methods block, and return the answer for the agent.

    A subject has one id for the user's notes and one for those from outside, and a newer note replaces the older under
    its id. The ids supersede each other, so the newest stands. But a note from outside, whatever becomes of it and of
    its documents, cannot wipe out the one that the user gave.
    """

    def __init__(self, client: Client, space: str, scope: Labels, system: str | None = None) -> None:
        self._client, self._space, self._scope, self._system = client, space, scope, system
        self._has_ended_task = False

    def remember(self, note: Note) -> str:
        """Store a note as it was written, or have it held, or refuse it. Sending it again changes nothing."""
        text = _with_subject(note.text, note.subject)
        if not note.text.strip():
            return "Not saved: the text is empty."
        if len(text) > _MOST_CHARS:
            return f"Not saved: a note has at most {_MOST_CHARS:,} characters."
        # The gate would discard it too, but only after it had reached the ledger and replaced a held note.
        if has_secret(text):
            return _SECRET
        names = [name for label in self._labels for name in values(self._labels, label)]
        evidence = replace(note.evidence, given=[*note.evidence.given, *names])
        is_outside = is_from_outside(note.text, note.subject, evidence)
        # What is put into an ended task is judged at once, and its receipt has the decision.
        if not self._has_ended_task:
            self._outcome(self._client.end_task(self._space, self._task, scope=self._labels))
            self._has_ended_task = True
        put = {**self._put(note, text, is_outside), "scope": {**self._labels, TASK: self._task}}
        outcome = self._outcome(self._client.publish(put))
        if outcome.warning and outcome.warning.code is NoticeCode.ERASED:
            return ERASED
        if outcome.status == "outdated" or outcome.decision is None:
            return _OUTDATED
        if outcome.decision == "graduated":
            return SAVED
        return (_HELD if outcome.decision == "held" else _DISCARDED) + (_HINT if is_outside else "")

    def forget(self, subject: str, time: datetime | None = None) -> str:
        return self.withdraw(subject, time).answer

    def withdraw(self, subject: str, time: datetime | None = None) -> Withdrawal:
        """Revoke the note with this subject or this whole text, also one that is held."""
        if not (key := _key(subject)):
            return Withdrawal(has_subject=False)
        notes = self._notes()
        named = {*self._ids(subject).values()}
        for note, _ in notes:
            own_subject, _colon, text = note.text.partition(": ")
            if key in (_key(note.text), _key(text)) or (note.id.endswith(_SUFFIXES) and key == _key(own_subject)):
                named |= {note.id, *(id for id in note.supersedes if id.startswith(_PREFIXES))}
        revoke = {"type": "revoke", "space": self._space, "time": time}
        ids = sorted(named & {note.id for note, _ in notes})
        receipts = self._client.publish_many({**revoke, "id": id} for id in ids)
        words = set(key.split())
        near = (note.text for note, is_memory in notes if is_memory and words & set(_key(note.text).split()))
        return Withdrawal(tuple(self._outcome(receipt).status == "applied" for receipt in receipts), tuple(near))

    @cached_property
    def _labels(self) -> Labels:
        """Ids follow from the labels. With its token's among them, two users can have notes on one subject."""
        return without_task({**self._client._backend.labels(), **self._scope})

    @cached_property
    def _task(self) -> str:
        """All notes of these labels have one task, since a put may not move its id to another."""
        return f"notes-{digest(orjson.dumps(canonical(self._labels)))}"

    def _is_own(self, note: Candidate) -> bool:
        """A note from outside may have gained the labels of its documents, but its task still tells whose it is."""
        if not (note.id.startswith(_PREFIXES) and note.authority == "agent"):
            return False
        has_task = any(task.endswith(self._task) for task in values(labels_of(note), TASK))
        return has_task or canonical(without_task(note.scope)) == canonical(self._labels)

    def _put(self, note: Note, text: str, is_outside: bool) -> Json:
        ids = self._ids(note.subject) if _key(note.subject) else {}
        id = ids.get("outside" if is_outside else "gated", f"note-{note.event_id}")
        return {
            "type": "put",
            "space": self._space,
            "id": id,
            "event_id": note.event_id,
            "source": "state",
            "retain": True,
            "text": text,
            "kind": "semantic",
            "authority": "agent",
            "importance": 1 if note.standing else None,
            "provenance": {"system": self._system} if self._system else None,
            # A gateway stores each token's tasks under a prefix, and only a higher version can pass between them.
            "version": micros(note.time) // 1_000_000,
            "time": note.time,
            # With its own id among these, it also disputes the approved note that it would replace, while it is held.
            "supersedes": list(ids.values()),
            "derived_from": [UNKNOWN_PARENT, *note.evidence.documents[-_MOST_PARENTS:]] if is_outside else [],
        }

    def _notes(self) -> list[tuple[Candidate, bool]]:
        """What agents wrote under these labels, each with whether it is a current memory."""
        notes, cursor = [], None
        while True:
            page = self._client.candidates(self._space, scope=self._labels, cursor=cursor, limit=MAX_PAGE_SIZE)
            notes += [
                (each.candidate, each.state == "current" and each.candidate.source == "memory")
                for each in page.items
                if each.state != "revoked" and self._is_own(each.candidate)
            ]
            if (cursor := page.next) is None:
                return notes

    def _ids(self, subject: str) -> dict[str, str]:
        stem = digest(orjson.dumps([canonical(self._labels), _key(subject)]))
        return {suffix: f"note-{stem}-{suffix}" for suffix in _SUFFIXES}

    def _outcome(self, receipt: str) -> Outcome:
        return confirmed(self._client, self._space, receipt)


def confirmed(client: Client, space: str, receipt: str) -> Outcome:
    """Wait for an event, and raise unless it was accepted."""
    outcome = client.wait(space, [receipt])[receipt]
    if outcome.error:
        raise error_for(outcome.error)
    if outcome.status == "pending":
        raise Unavailable(ErrorCode.DEADLINE_EXCEEDED, "it was sent, but is not applied yet; do not send it again")
    return outcome


def evidence_in(
    request: Json,
    step: Step | None = None,
    feedback: Collection[int] = (),
    summaries: Collection[int] = (),
    reply: Sequence[Json] = (),
) -> Evidence:
    """What a provider's request shows its model, and who wrote it. `step` adds what Forebay recalled into it.

    `feedback` and `summaries` are the places of messages that a framework wrote in the user's voice. `reply` is the
    model's answer that holds the note, if the caller has it.
    """
    messages = list(map(read_message, [*(format_of(request).messages_in(request) or ()), *reply]))
    results = set(_outside_results(messages))
    said, outside, follows_result = list[str](), list[str](), False
    given = [text for key in INSTRUCTION_KEYS for text in strings_in(request.get(key))]
    for at, message in enumerate(messages):
        # Frameworks pass on a tool's attachments and messages in the user's voice, straight after its result.
        follows_result = at in results or (follows_result and message.role != "assistant")
        texts = [part.text for part in message.parts if isinstance(part, Text)]
        if (
            at in results
            or at in summaries
            or _shows_hosted_tool(message)
            or (message.role == "user" and follows_result)
        ):
            outside.append(as_text(message.parts))
        elif message.role == "user" and at not in feedback:
            said += texts
        elif message.role in ("system", "developer"):
            given += texts
    documents = documents_in(step) if step else []
    if step and step.is_changed:
        blocks = [block for text in strings_in(step.request) for block in _RECALLED.findall(text)]
        # Memories have passed the gate. But a block that holds a document too, or that a result imitates, has not.
        is_memory = not documents and not any(OPENING_TAG in text for text in outside)
        (said if is_memory else outside).extend(blocks)
    # A hosted tool runs within the model's answer, so its output can come before a note and never be seen here.
    has_hosted = any(map(may_be_hosted, request.get("tools") or ())) and (
        not reply or any(map(_shows_hosted_tool, messages))
    )
    has_media = any(True for at in results for _ in media_in(messages[at].parts))
    return Evidence(said, outside, given, has_hosted or has_media, documents)


def documents_in(step: Step) -> list[str]:
    """The ids of what a step recalled, other than memories."""
    recalled = set(step.bundle.origins.as_data if step.bundle.origins else ())
    return [item.id for item in step.bundle.items if item.id in recalled and item.source != "memory"]


def _shows_hosted_tool(message: Message) -> bool:
    return any(isinstance(part, Sealed) and not part.is_reasoning for part in message.parts)


def _outside_results(messages: Sequence[Message]) -> Iterator[int]:
    """The places of all results but those of `remember` and `forget`."""
    pairing = Pairing()
    for at, message in enumerate(messages):
        for call in map(pairing.answer, results_in(message.parts)):
            if call is None or calls_in(messages[call[0]].parts)[call[1]].name not in NOTE_TOOLS:
                yield at
        pairing.expect(at, message)


def _with_subject(text: str, subject: str) -> str:
    """A note begins with its subject, so that the model of a later run can name that subject again."""
    subject = " ".join(subject.split())
    return text if not _key(subject) or _key(text.partition(":")[0]) == _key(subject) else f"{subject}: {text}"


def _key(text: str) -> str:
    """Models write one subject in several ways, such as `Contact preference` and `contact_preference`."""
    return re.sub(r"[\s_:.,;!?'\"`-]+", " ", unicodedata.normalize("NFKC", text).casefold()).strip()
