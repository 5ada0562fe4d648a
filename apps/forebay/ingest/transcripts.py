"""A transcript's messages as candidates, with their kinds, groups and pins. Only the messages asked for are read."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import orjson

from forebay.core.formats import (
    Call,
    Json,
    Message,
    Pairing,
    Sealed,
    Unreadable,
    as_parameter,
    as_text,
    calls_in,
    canonical,
    detach_media,
    format_shown_by,
    is_same_response,
    may_be_users,
    media_in,
    read_message,
    read_turn,
    results_in,
    split_results,
    without_cache_marks,
    without_credentials,
    without_text,
)
from forebay.core.layouts.markers import sources_in
from forebay.core.row import digest
from forebay.ingest.drafts import ContentOwner, PutDraft
from forebay.ingest.media import media_tokens
from forebay.ingest.oversize import within_record_limit
from forebay.ingest.plain import plain
from forebay.schemas import exact_json
from forebay.schemas.continuity import RECALL_TOOL
from forebay.schemas.errors import InvalidRecord
from forebay.schemas.limits import MAX_NAME_CHARS

_INSTRUCTION = {"source": "state", "kind": "instruction", "authority": "user"}
_KIND_AND_AUTHORITY = {
    "system": _INSTRUCTION,
    "developer": _INSTRUCTION,
    "user": {"source": "state", "kind": "message", "authority": "user"},
    "assistant": {"source": "state", "kind": "message", "authority": "agent"},
    "tool": {"source": "tool", "kind": "observation", "authority": "live"},
}


@dataclass(slots=True)
class MessagePiece:
    """A message, or one of the parts into which a message with results is split."""

    id: str
    value: Json
    message: Message
    group: str | None = None
    is_recall: bool = False


class MessageList:
    """A transcript: first the instructions that were given separately, then the messages.

    Leading instructions and turns are numbered separately. With `is_light`, images, files and cache marks are left out
    of what is published, and the caller puts them back.
    """

    def __init__(
        self,
        instructions: list[Any],
        messages: Sequence[Any],
        origin: ContentOwner,
        format: str | None,
        is_light: bool = False,
    ) -> None:
        self.apart = len(instructions)
        self.given = [*({"role": "system", "content": content} for content in instructions), *messages]
        self._origin, self._format, self._is_light = origin, format, is_light
        self._pieces: dict[int, list[MessagePiece]] = {}
        self._values: dict[int, Json] = {}
        self._digests: dict[int, str] = {}
        # The bytes of each message that has been hashed.
        self.sizes: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self.given)

    @cached_property
    def leading(self) -> int:
        """How many instructions stand before the first turn."""
        is_instruction = (self._read(self.value(at), at).role in ("system", "developer") for at in range(len(self)))
        return next((at for at, holds in enumerate(is_instruction) if not holds), len(self))

    @property
    def ends(self) -> tuple[int, int]:
        return self.leading, len(self) - self.leading

    def id(self, at: int) -> str:
        number = f"system{at + 1}" if at < self.leading else at - self.leading + 1
        return f"{self._origin.thread}:{number}"

    def value(self, at: int) -> Json:
        if at not in self._values:
            if not isinstance(value := plain(self.given[at]), dict):
                raise InvalidRecord(f"{self._where(at)}: expected an object with a `role`, or a Responses item")
            self._values[at] = as_parameter(value)
        return self._values[at]

    def digest(self, at: int) -> str:
        """Hash what a message says, without the cache marks and stamps that change from request to request."""
        if at not in self._digests:
            raw = exact_json.dumps(canonical(self.value(at)), option=orjson.OPT_SORT_KEYS)
            self._digests[at], self.sizes[at] = digest(raw)[:16], len(raw)
        return self._digests[at]

    def is_users(self, at: int) -> bool:
        """Whether the user says anything in it."""
        if isinstance(value := self.given[at], dict) and not may_be_users(value):
            return False
        return any(piece.message.role == "user" for piece in self.pieces(at))

    def pieces(self, at: int) -> list[MessagePiece]:
        if at not in self._pieces:
            ids = (f"{self.id(at)}.{number}" if number else self.id(at) for number in range(1 << 16))
            values = split_results(self.value(at))
            self._pieces[at] = [MessagePiece(id, v, self._read(v, at)) for id, v in zip(ids, values, strict=False)]
        return self._pieces[at]

    def drafts(self, wanted: Collection[int]) -> Iterator[PutDraft]:
        """The candidates of these messages, in order."""
        first_turn = min((at for at in wanted if at >= self.leading), default=None)
        if first_turn is not None and not self._group_from(self._answer_before(first_turn)):
            self._group_from(self.leading)
        for at in sorted(wanted):
            own_digest = self.digest(at)
            for number, piece in enumerate(self.pieces(at)):
                fields = self._fields(at, number, piece, own_digest)
                yield from (PutDraft(self._where(at), each) for each in within_record_limit(fields, piece.message))

    def _fields(self, at: int, number: int, piece: MessagePiece, own_digest: str) -> Json:
        origin, message, value = self._origin, piece.message, piece.value
        text, is_leading = as_text(message.parts), at < self.leading
        if "tools" in value:  # An item that brings tools may bring their credentials.
            value = {**value, **without_credentials({"tools": value["tools"]})}
            text = as_text(read_message(value).parts)
        value, detached = detach_media(without_cache_marks(value)) if self._is_light else (value, {})
        native = origin.native(
            self._format or format_shown_by(value),
            without_text(value, text),
            position=at + 1 - (0 if is_leading else self.leading),
            piece=number,
            digest=own_digest,
            ends=self.ends if at == len(self) - 1 else None,
            media_tokens=media_tokens(media := list(media_in(message.parts))),
            media_bytes=sum(len(each.data) for each in media) if detached else None,
        )
        fields: Json = {"id": piece.id, "text": text, "thread": origin.thread, "native": native}
        if is_leading:
            return {**fields, **_INSTRUCTION, "pin": True}
        producer = message.speaker[:MAX_NAME_CHARS] or (origin.producer if message.role != "user" else None)
        fields |= {**_KIND_AND_AUTHORITY[message.role], "group": piece.group, "producer": producer or message.role}
        return {**fields, "derived_from": sources_in(text)} if piece.is_recall else fields

    def _answer_before(self, at: int) -> int:
        """Where the answer begins that this message belongs to, or whose calls it may answer."""
        while at > self.leading and self.pieces(at)[0].message.role == "tool":
            at -= 1
        while (
            at > self.leading and self.pieces(at)[0].message.role == self.pieces(at - 1)[-1].message.role == "assistant"
        ):
            at -= 1
        return at

    def _group_from(self, start: int) -> bool:
        """Name each group by its first member. Tells whether all that the messages refer to was found."""
        pieces = [piece for at in range(start, len(self)) for piece in self.pieces(at)]
        pairing, is_complete = Pairing(), True
        for number, piece in enumerate(pieces):
            message, before = piece.message, pieces[number - 1] if number else None
            results = results_in(message.parts)
            calls = [call for result in results if (call := pairing.answer(result))]
            openers = [pairing.opener(id) for id in (*(result.id for result in results), *message.follows)]
            is_complete &= None not in openers
            if (opener := next((each for each in openers if each is not None), None)) is not None:
                piece.group = pieces[calls[0][0] if calls else opener].group
            elif before and before.group and is_same_response(before.message, message):
                piece.group = before.group
            elif message.role == "assistant" and any(isinstance(part, Call | Sealed) for part in message.parts):
                piece.group = piece.id
            piece.is_recall = any(calls_in(pieces[at].message.parts)[n].name == RECALL_TOOL for at, n in calls)
            pairing.expect(number, message)
        return is_complete or start == self.leading

    def _read(self, value: Json, at: int) -> Message:
        try:
            return read_turn(value)
        except Unreadable as error:
            raise InvalidRecord(f"{self._where(at)}: {error}") from None

    def _where(self, at: int) -> str:
        return "`system`" if at < self.apart else f"message {at - self.apart + 1}"
