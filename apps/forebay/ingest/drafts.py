"""Makes puts of converted candidates: it gives them their ids, labels, times and event ids.

A call or result too large for one record is stored shortened, and its whole text in candidates beside it.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from secrets import token_hex
from typing import Any, cast

import orjson

from forebay.core.formats import Json, Message, to_json, with_short_strings, with_text
from forebay.core.layouts.markers import cut_marker
from forebay.core.layouts.providers.roles import has_fixed_shape
from forebay.core.row import continuation_id, digest
from forebay.core.scopes import TASK
from forebay.schemas import exact_json
from forebay.schemas.codec import check
from forebay.schemas.errors import InvalidRecord
from forebay.schemas.events import Put
from forebay.schemas.fields import from_micros
from forebay.schemas.limits import MAX_RECORD_BYTES, MAX_TEXT_BYTES
from forebay.streams import clock

# Even if JSON escapes every character, this many fit a record.
_PART_CHARS = 400_000
_STUB_CHARS = 2000
_STRING_CHARS = 16_000
_ROOM_FOR_OTHER_FIELDS = 64_000


@dataclass(frozen=True, slots=True)
class PutDraft:
    """A put's fields before its labels, time and event id are added.

    `where` names it in an error. Drafts of one `sequence` get times that keep them in order.
    """

    where: str
    fields: dict[str, Any]
    sequence: str | None = None


class ContentOwner:
    """Identifies a conversation, catalogue or document by its space, labels, producer and name."""

    def __init__(
        self,
        space: str,
        task: str | None,
        scope: Mapping[str, Any] | None = None,
        producer: str | None = None,
        name: str | None = None,
        block_tokens: int | None = None,
    ) -> None:
        own = {"space": space, "scope": scope, "producer": producer, "thread": name}
        if task is not None and isinstance(scope, Mapping | None):
            own["scope"] = {TASK: str(task), **(scope or {})}
        probe = _checked({"id": "-", "source": "state", "text": "", **own})
        self.space, self.producer, self.name = probe.space, probe.producer, probe.thread
        self.scope = dict(probe.scope)
        if task is not None and scope and TASK in scope and self.scope[TASK] != str(task):
            raise InvalidRecord("`scope`: its `task` label differs from `task`")
        self._block_tokens = block_tokens
        labels = {key: sorted({value} if isinstance(value, str) else set(value)) for key, value in self.scope.items()}
        self.key = digest(json.dumps([labels, self.producer, self.name], sort_keys=True).encode())[:16]
        self.thread = f"{(self.name or labels.get(TASK, ['thread'])[0])[-60:]}:{self.key}"

    def native(self, format: str, value: dict[str, Any], **fields: Any) -> dict[str, Any]:
        return {"format": format, "value": value, "block_tokens": self._block_tokens, **fields}

    def puts(self, drafts: Iterable[PutDraft]) -> list[Put]:
        """Complete the drafts as puts. Event ids are derived from the content, so the ledger ignores a repeat."""
        puts: list[Put] = []
        last: dict[str | None, str] = {}
        for draft in drafts:
            fields = {"space": self.space, "scope": self.scope, "producer": self.producer, **draft.fields}
            # What follows an edit in a sequence is put again, and so stays after it.
            before = last.get(draft.sequence, "") if draft.sequence else ""
            event_id = last[draft.sequence] = (
                f"m{digest(exact_json.dumps([before, _content(fields)], option=orjson.OPT_SORT_KEYS))}"
            )
            try:
                puts.append(_checked({**fields, "event_id": event_id, "time": from_micros(clock.now())}))
            except InvalidRecord as error:
                raise InvalidRecord(f"{draft.where}: {error.message}") from None
        return puts


def as_new_event(put: Put) -> Put:
    """The put under an event id of its own, so that it counts even if the same content was published before."""
    return put.model_copy(update={"event_id": f"m{token_hex(12)}"})


def _content(fields: dict[str, Any]) -> dict[str, Any]:
    """Return what the event id is derived from. A message counts by its digest, which ignores cache marks."""
    native = fields.get("native")
    if not (native and native.get("digest")):
        return fields
    return {**fields, "text": "", "native": [native["digest"], native["block_tokens"]]}


def _checked(fields: dict[str, Any]) -> Put:
    return cast(Put, check({"type": "put", **fields}))


def within_record_limit(fields: Json, message: Message) -> list[Json]:
    """The candidate's fields, followed by those of its continuations if it needs any."""
    text, native = fields["text"], fields.get("native")
    is_small = len(text) < MAX_TEXT_BYTES // 8 and not native
    if is_small or fields["kind"] == "instruction" or _fits(text, fields):
        return [fields]
    if message.role == "user" and len(text.encode()) <= MAX_TEXT_BYTES // 2:
        # It is the attachments that are too large. Dropping a user's file would be worse than refusing.
        return [fields]
    id, native = fields["id"], native or {"format": "mcp", "value": {"content": []}}
    value = native["value"]
    value = {key: text if inner is True and key in ("content", "output") else inner for key, inner in value.items()}
    if has_fixed_shape(value, message):
        value = with_short_strings(value, _STRING_CHARS, cut_marker(id))
    else:
        with_media = with_text(value, "", keep_media=True)
        value = with_media if _fits("", with_media) else with_text(value, "", keep_media=False)
    parts = [text[start : start + _PART_CHARS] for start in range(0, len(text), _PART_CHARS)] or [""]
    first = {**fields, "text": text[:_STUB_CHARS], "native": {**native, "value": value, "continuations": len(parts)}}
    own = {"source": fields["source"], "kind": "continuation", "derived_from": [id]}
    return [first, *({**own, "id": continuation_id(id, number), "text": part} for number, part in enumerate(parts))]


def _fits(text: str, fields: Json) -> bool:
    size = len(to_json(fields).encode())
    return size <= MAX_RECORD_BYTES - _ROOM_FOR_OTHER_FIELDS and len(text.encode()) <= MAX_TEXT_BYTES
