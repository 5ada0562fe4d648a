"""The notes that an agent keeps about a user: how they are named, stored and withdrawn, and what the agent is told."""

import re
import unicodedata
from collections.abc import Sequence
from datetime import datetime
from typing import Literal, get_args

import orjson

from forebay.client import Client, Unavailable
from forebay.client.stamps import new_id
from forebay.core.formats import Json
from forebay.core.row import digest
from forebay.core.scopes import TASK, Labels, canonical, without_task
from forebay.schemas.candidate import Candidate
from forebay.schemas.codes import ErrorCode, NoticeCode
from forebay.schemas.errors import error_for
from forebay.schemas.fields import from_micros
from forebay.schemas.listings import MAX_PAGE_SIZE
from forebay.schemas.outputs import Outcome
from forebay.streams import clock

# Through the write gate, through it after the model read from outside, or past it.
Way = Literal["gated", "outside", "direct"]
SAVED = "Saved."
_HELD = "Not saved yet: it is held for an operator's review, and will not be recalled until that is approved."
_DISCARDED = "Not saved: the write gate discarded it. It may hold a secret, be known already, or be against the policy."
ERASED = "Not saved: this user's data has just been erased."
_OUTDATED = "Not saved: a newer note on this subject has been saved or forgotten since."
# The ids of what agents wrote. An agent can withdraw nothing else.
_PREFIXES = ("note-", "mcp-")
_MOST_SUGGESTIONS = 5


class Notebook:
    """The notes of one set of labels.

    A subject has one id for each way in which a note can arrive, and a newer note replaces the older under its id.
    The ids supersede each other, so the newest stands. And a note from outside, whatever the write gate does with
    it, cannot wipe out the one that the user gave.
    """

    def __init__(self, client: Client, space: str, scope: Labels) -> None:
        self._client, self._space, self._labels = client, space, without_task(scope)
        # All notes of these labels have one task, since a put may not move its id to another.
        self._task, self._has_ended_task = f"notes-{digest(orjson.dumps(canonical(self._labels)))}", False

    def draft(self, text: str, subject: str, way: Way, derived_from: Sequence[str] = ()) -> Json:
        """A put, without its source and scope."""
        ids, now = self._ids(subject) if _key(subject) else {way: f"note-{new_id()}"}, clock.now()
        return {
            "type": "put",
            "space": self._space,
            "id": ids.pop(way),
            "event_id": new_id(),
            "text": text,
            "kind": "semantic",
            "authority": "agent",
            # A gateway stores each token's tasks under a prefix, and only a higher version can pass between them.
            "version": now // 1_000_000,
            "time": from_micros(now),
            "supersedes": list(ids.values()),
            "derived_from": list(derived_from),
        }

    def submit(self, note: Json) -> str:
        """Send a note through the write gate, and give the answer for the agent. Sending it again changes nothing.

        What is put into an ended task is judged at once, and its receipt has the decision.
        """
        if not self._has_ended_task:
            self._outcome(self._client.end_task(self._space, self._task, scope=self._labels))
            self._has_ended_task = True
        return self._put({**note, "source": "state", "retain": True, "scope": {**self._labels, TASK: self._task}})

    def store(self, note: Json) -> str:
        """Write a note as memory, past the write gate."""
        return self._put({**note, "source": "memory", "scope": self._labels})

    def forget(self, subject: str, time: datetime | None = None) -> str:
        """Revoke the note with this subject or this whole text, also one that is held. Gives the agent's answer."""
        if not (key := _key(subject)):
            return "Nothing was forgotten: give a note's subject, or its whole text."
        notes = self._notes()
        named = {*self._ids(subject).values()}
        for note, _ in notes:
            if key in (_key(note.text), _key(note.text.partition(": ")[2])):
                named |= {note.id, *(id for id in note.supersedes if id.startswith(_PREFIXES))}
        revoke = {"type": "revoke", "space": self._space, "time": time}
        ids = sorted(named & {note.id for note, _ in notes})
        receipts = self._client.publish_many({**revoke, "id": id} for id in ids)
        if outcomes := list(map(self._outcome, receipts)):
            is_gone = all(outcome.status == "applied" for outcome in outcomes)
            return (
                "Forgotten. It will not be recalled again." if is_gone else "Not forgotten: it has just been changed."
            )
        words = set(key.split())
        near = [note.text for note, is_memory in notes if is_memory and words & set(_key(note.text).split())]
        hint = "".join(f"\n- {text}" for text in near[:_MOST_SUGGESTIONS])
        return "Nothing was forgotten: no note has this subject or text." + (hint and f" These come close:{hint}")

    def _notes(self) -> list[tuple[Candidate, bool]]:
        """What agents wrote under exactly these labels, each with whether it is a current memory."""
        notes, cursor, labels = [], None, canonical(self._labels)
        while True:
            page = self._client.candidates(self._space, scope=self._labels, cursor=cursor, limit=MAX_PAGE_SIZE)
            notes += [
                (each.candidate, each.state == "current" and each.candidate.source == "memory")
                for each in page.items
                if each.candidate.id.startswith(_PREFIXES) and each.candidate.authority == "agent"
                if each.state != "revoked" and canonical(without_task(each.candidate.scope)) == labels
            ]
            if (cursor := page.next) is None:
                return notes

    def _ids(self, subject: str) -> dict[Way, str]:
        stem = digest(orjson.dumps([canonical(self._labels), _key(subject)]))
        return {way: f"note-{stem}-{way}" for way in get_args(Way)}

    def _put(self, note: Json) -> str:
        outcome = self._outcome(self._client.publish(note))
        if outcome.warning and outcome.warning.code is NoticeCode.ERASED:
            return ERASED
        if outcome.status == "outdated" or (TASK in note["scope"] and outcome.decision is None):
            return _OUTDATED
        return {"held": _HELD, "discarded": _DISCARDED}.get(outcome.decision or "", SAVED)

    def _outcome(self, receipt: str) -> Outcome:
        return confirmed(self._client, self._space, receipt)


def with_subject(text: str, subject: str) -> str:
    """A note begins with its subject, so that the model of a later run can name that subject again."""
    subject = " ".join(subject.split())
    return text if not _key(subject) or _key(text.partition(":")[0]) == _key(subject) else f"{subject}: {text}"


def confirmed(client: Client, space: str, receipt: str) -> Outcome:
    """Wait for an event, and raise unless it was accepted."""
    outcome = client.wait(space, [receipt])[receipt]
    if outcome.error:
        raise error_for(outcome.error)
    if outcome.status == "pending":
        raise Unavailable(ErrorCode.DEADLINE_EXCEEDED, "it was sent, but is not applied yet; do not send it again")
    return outcome


def _key(text: str) -> str:
    """Models write one subject in several ways, such as `Contact preference` and `contact_preference`."""
    return re.sub(r"[\s_:.,;!?'\"`-]+", " ", unicodedata.normalize("NFKC", text).casefold()).strip()
