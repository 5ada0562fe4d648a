"""Gives converted candidates their ids, labels, times and event ids."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from secrets import token_hex
from typing import Any, cast

import orjson

from forebay.core.row import digest
from forebay.core.scopes import TASK
from forebay.schemas import exact_json
from forebay.schemas.codec import check
from forebay.schemas.errors import InvalidRecord
from forebay.schemas.events import Put
from forebay.schemas.fields import from_micros
from forebay.streams import clock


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
