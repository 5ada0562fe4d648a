"""Compares a document with what a space holds of it, and gives the events that make the two the same.

A document is one `audit` candidate, which no model sees, and its passages, which are derived from it. So revoking or
erasing that one candidate takes the whole document.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import orjson

from forebay.core.row import digest, time_of
from forebay.core.scopes import Labels, canonical
from forebay.ingest.document_files import Passage
from forebay.schemas.candidate import Candidate
from forebay.schemas.fields import from_micros

SYSTEM = "forebay-sync"
_NAME_CHARS, _TITLE_CHARS = 300, 80
Json = dict[str, Any]


class StoredFile(NamedTuple):
    """A candidate whose source is `file`."""

    candidate: Candidate
    is_revoked: bool


@dataclass
class StoredDocument:
    """All that a space holds of one document. `live` has the ids that are not revoked."""

    candidates: dict[str, Candidate] = field(default_factory=dict)
    live: set[str] = field(default_factory=set)


def document_id(name: str) -> str:
    """Return a document's id. It has no `#`, so that it cannot equal the id of another document's passage."""
    text = name.replace("%", "%25").replace("#", "%23")
    return f"doc:{text}" if len(text) <= _NAME_CHARS else f"doc:{text[:_NAME_CHARS]}~{digest(name.encode())}"


def stored_documents(listed: Iterable[StoredFile]) -> dict[str, StoredDocument]:
    """The documents that were synced before, by name."""
    documents: dict[str, StoredDocument] = defaultdict(StoredDocument)
    for candidate, is_revoked in listed:
        is_synced = candidate.provenance is not None and candidate.provenance.system == SYSTEM
        if is_synced and isinstance(name := candidate.meta.get("document"), str):
            documents[name].candidates[candidate.id] = candidate
            if not is_revoked:
                documents[name].live.add(candidate.id)
    return dict(documents)


def ids_to_erase(name: str, listed: Iterable[StoredFile]) -> list[str]:
    """The candidates whose erasure takes a document, whether it was synced or imported."""
    ids = set()
    for candidate, _ in listed:
        if (source := candidate.provenance) and source.system == SYSTEM:
            ids |= {document_id(name)} if candidate.meta.get("document") == name else set()
        elif source and f"{source.reference}#".startswith(f"{name}#"):
            ids.add(candidate.id)
    return sorted(ids)


class DocumentPlan:
    """The events for one document. `now` is in microseconds."""

    def __init__(self, space: str, scope: Labels, name: str, stored: StoredDocument, now: int) -> None:
        self._space, self._scope, self._name, self._stored = space, scope, name, stored
        self._id = document_id(name)
        # An event must be later than what it replaces, even if another machine's clock dated that.
        self._times = count(max([now, *(time_of(candidate) + 1 for candidate in stored.candidates.values())]))

    def is_current(self, file_hash: str) -> bool:
        """Whether the space holds all of this very file, which then need not be parsed."""
        live = {id: self._stored.candidates[id] for id in self._stored.live}
        if not all(map(self._has_scope, live.values())) or (document := live.pop(self._id, None)) is None:
            return False
        return document.meta == self._summary(file_hash, {id: candidate.text for id, candidate in live.items()})

    def update(self, file_hash: str, passages: Sequence[Passage]) -> tuple[list[Json], list[Json]]:
        """The puts, of which the document's own comes first, and the revocations."""
        placed = dict(zip(self._ids_for(passages), passages, strict=True))
        summary = self._summary(file_hash, {id: text for id, (_, text) in placed.items()})
        puts = [self._put(self._id, self._name, self._name, kind="audit", meta=summary)]
        for id, (title, text) in placed.items():
            held = self._stored.candidates.get(id)
            reference = f"{self._name}#{title[:200]}" if title else self._name
            is_same = held and held.provenance and (held.text, held.provenance.reference) == (text, reference)
            if not (held and is_same and id in self._stored.live and self._has_scope(held)):
                own = {"thread": self._id, "derived_from": [self._id], "meta": {"document": self._name}}
                puts.append(self._put(id, text, reference, **own))
        return puts, [self._revoke(id) for id in sorted(self._stored.live - placed.keys() - {self._id})]

    def withdraw(self) -> list[Json]:
        return [self._revoke(self._id)]

    def _ids_for(self, passages: Sequence[Passage]) -> list[str]:
        """Choose the passages' ids. Unchanged text keeps its id, and new text is named after its section."""
        by_text: dict[str, deque[str]] = defaultdict(deque)
        for id in sorted(self._stored.live - {self._id}):
            by_text[self._stored.candidates[id].text].append(id)
        kept = [by_text[text].popleft() if by_text.get(text) else None for _, text in passages]
        taken, ids = set(kept), []
        numbers: dict[str, count[int]] = defaultdict(lambda: count(1))
        for known, (title, _) in zip(kept, passages, strict=True):
            slug = re.sub(r"\W+", "-", title.lower()).strip("-")[:_TITLE_CHARS]
            ids.append(known or next(id for n in numbers[slug] if (id := f"{self._id}#{slug}:{n}") not in taken))
        return ids

    def _has_scope(self, candidate: Candidate) -> bool:
        return canonical(candidate.scope) == canonical(self._scope)

    def _summary(self, file_hash: str, texts: Mapping[str, str]) -> Json:
        return {"document": self._name, "file": file_hash, "passages": digest(orjson.dumps(sorted(texts.items())))}

    def _put(self, id: str, text: str, reference: str, **fields: Any) -> Json:
        # A higher version also lets a passage move to other labels.
        version = held.version + 1 if (held := self._stored.candidates.get(id)) else 1
        own = {"source": "file", "text": text, "version": version, "scope": self._scope, **fields}
        return self._event("put", id) | own | {"provenance": {"system": SYSTEM, "reference": reference}}

    def _revoke(self, id: str) -> Json:
        return self._event("revoke", id)

    def _event(self, type: str, id: str) -> Json:
        return {"type": type, "space": self._space, "id": id, "time": from_micros(next(self._times))}
