"""Compares a document with what a space holds of it, and gives the events that make the two the same.

A document is one `audit` candidate, which no model sees, and its passages, which are derived from it. So revoking or
erasing that one candidate takes the whole document.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import orjson

from forebay.core.row import digest, time_of
from forebay.core.scopes import Labels, canonical
from forebay.ingest.documents import Passage
from forebay.schemas.candidate import Candidate
from forebay.schemas.fields import from_micros

SYSTEM = "forebay-sync"
_NAME_CHARS, _TITLE_CHARS = 300, 80
Data = dict[str, Any]
# A passage's text and provenance.
_Content = tuple[str, Data]


class SyncOptions(NamedTuple):
    """What a sync was run with. Each document's record keeps it, for the next sync to compare with."""

    scope: Labels
    exclude: Sequence[str] = ()
    folder: str | None = None


class StoredFile(NamedTuple):
    """A candidate whose source is `file`."""

    candidate: Candidate
    is_revoked: bool


@dataclass
class StoredDocument:
    """All that a space holds of one document. `live` has the ids that are not revoked."""

    candidates: dict[str, Candidate] = field(default_factory=dict)
    live: set[str] = field(default_factory=set)
    # The document's own `audit` candidate, and the one that says which file was erased.
    record: Candidate | None = None
    erased: Candidate | None = None

    @property
    def passages(self) -> list[Candidate]:
        return [self.candidates[id] for id in sorted(self.live) if self.candidates[id] is not self.record]

    @property
    def file_hash(self) -> str | None:
        return self.record.meta.get("file") if self.record else None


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
            document = documents[name]
            if candidate.id == f"{document_id(name)}#erased":
                document.erased = None if is_revoked else candidate
                continue
            document.candidates[candidate.id] = candidate
            document.record = candidate if candidate.kind == "audit" else document.record
            document.live |= set() if is_revoked else {candidate.id}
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


def erasure_marker(space: str, name: str, listed: Iterable[StoredFile]) -> list[Data]:
    """The put, if the document was synced, that keeps later syncs from publishing the same file again."""
    stored = stored_documents(listed).get(name)
    if not stored or not stored.record:
        return []
    fields = {"id": f"{document_id(name)}#erased", "source": "file", "kind": "audit", "text": name}
    version = stored.erased.version + 1 if stored.erased else 1
    more = {"scope": stored.record.scope, "meta": stored.record.meta | {"passages": None}, "version": version}
    return [{"type": "put", "space": space, "provenance": {"system": SYSTEM}, **fields, **more}]


class DocumentPlan:
    """The events for one document. `now` is in microseconds."""

    def __init__(self, space: str, options: SyncOptions, name: str, stored: StoredDocument, now: int) -> None:
        self._space, self._scope, self._name, self._stored = space, options.scope, name, stored
        self._options = {"folder": options.folder, "exclude": list(options.exclude)}
        self._id = document_id(name)
        # An event must be later than what it replaces, even if another machine's clock dated that.
        self._times = count(max([now, *(time_of(candidate) + 1 for candidate in stored.candidates.values())]))

    def is_current(self, file_hash: str) -> bool:
        """Whether the space holds all of this very file, which then need not be parsed."""
        record = self._stored.record if self._id in self._stored.live else None
        contents = {each.id: _content_of(each) for each in self._stored.passages}
        return record is not None and self._summary(file_hash, contents).items() <= record.meta.items()

    def update(self, file_hash: str, passages: Sequence[Passage]) -> tuple[list[Data], list[Data]]:
        """The puts, of which the document's own comes first, and the revocations."""
        contents = {
            id: (passage.text, {"system": SYSTEM, **passage.provenance(self._name)})
            for id, passage in zip(self._ids_for(passages), passages, strict=True)
        }
        puts = [self._record(self._summary(file_hash, contents)), *self._passages(contents)]
        return puts, [self._revoke(id) for id in sorted(self._stored.live - contents.keys() - {self._id})]

    def keep(self) -> list[Data]:
        """The puts that bring what is stored under this run's options, with the document's own first."""
        if not (record := self._stored.record) or self._id not in self._stored.live:
            return []
        is_same = self._has_scope(record) and self._options.items() <= record.meta.items()
        puts = [self._record(record.meta), *self._passages({p.id: _content_of(p) for p in self._stored.passages})]
        return [] if is_same and len(puts) == 1 else puts

    def withdraw(self) -> tuple[list[Data], list[Data]]:
        """The record stays as a revoked one, so it is brought up to date for the next run to read its options."""
        record = self._stored.record
        return [self._record(record.meta)] if record else [], [self._revoke(self._id)]

    def _ids_for(self, passages: Sequence[Passage]) -> list[str]:
        """Choose the passages' ids. Unchanged text keeps its id, and new text is named after its section."""
        by_text: dict[str, deque[str]] = defaultdict(deque)
        for held in self._stored.passages:
            by_text[held.text].append(held.id)
        kept = [by_text[each.text].popleft() if by_text.get(each.text) else None for each in passages]
        taken, ids = set(kept), []
        numbers: dict[str, count[int]] = defaultdict(lambda: count(1))
        for known, passage in zip(kept, passages, strict=True):
            slug = re.sub(r"\W+", "-", "".join(passage.titles[-1:]).lower()).strip("-")[:_TITLE_CHARS]
            ids.append(known or next(id for n in numbers[slug] if (id := f"{self._id}#{slug}:{n}") not in taken))
        return ids

    def _has_scope(self, candidate: Candidate) -> bool:
        return canonical(candidate.scope) == canonical(self._scope)

    def _summary(self, file_hash: str, contents: Mapping[str, _Content]) -> Data:
        passages = digest(orjson.dumps(contents, option=orjson.OPT_SORT_KEYS))
        return {"document": self._name, "file": file_hash, "passages": passages}

    def _record(self, summary: Data) -> Data:
        provenance = {"system": SYSTEM, "reference": self._name}
        return self._put(self._id, self._name, provenance, kind="audit", meta=summary | self._options)

    def _passages(self, contents: Mapping[str, _Content]) -> Iterator[Data]:
        own: Data = {"thread": self._id, "derived_from": [self._id], "meta": {"document": self._name}}
        for id, content in contents.items():
            held = self._stored.candidates.get(id)
            if not (held and id in self._stored.live and _content_of(held) == content and self._has_scope(held)):
                yield self._put(id, *content, **own)

    def _put(self, id: str, text: str, provenance: Data, **fields: Any) -> Data:
        # A higher version also lets a passage move to other labels.
        version = held.version + 1 if (held := self._stored.candidates.get(id)) else 1
        own = {"source": "file", "text": text, "version": version, "scope": self._scope, "provenance": provenance}
        return self._event("put", id) | own | fields

    def _revoke(self, id: str) -> Data:
        return self._event("revoke", id)

    def _event(self, type: str, id: str) -> Data:
        return {"type": type, "space": self._space, "id": id, "time": from_micros(next(self._times))}


def _content_of(candidate: Candidate) -> _Content:
    return candidate.text, candidate.provenance.model_dump(exclude_none=True) if candidate.provenance else {}
