"""Brings a space in step with a folder. It keeps no state of its own: the space says what was sent before."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from hashlib import file_digest
from pathlib import Path
from typing import Literal

from forebay.client import Client, InvalidRecord, Refused, SetupError, Unavailable
from forebay.core.row import time_of
from forebay.core.scopes import Labels
from forebay.ingest.document_files import Listing, read_passages
from forebay.ingest.sync_plan import DocumentPlan, Json, StoredDocument, StoredFile, stored_documents
from forebay.schemas.codec import check
from forebay.schemas.codes import ErrorCode
from forebay.schemas.events import Put, Revoke
from forebay.schemas.fields import micros
from forebay.schemas.listings import MAX_PAGE_SIZE
from forebay.streams import clock

_BATCH = 500


@dataclass
class Synced:
    """What happened to one document. `sent` and `withdrawn` count its passages."""

    document: str
    status: Literal["added", "changed", "unchanged", "removed", "failed"]
    sent: int = 0
    withdrawn: int = 0
    error: str | None = None


def stored_files(client: Client, space: str) -> list[StoredFile]:
    """An export reads the space once, and a listing reads it again for each page. Only operators may export."""
    try:
        events = [check(event) for event in client.export(space)]
    except Refused as refusal:
        if refusal.code not in (ErrorCode.NOT_FOUND, ErrorCode.FORBIDDEN):
            raise
        return list(_listed_files(client, space))
    revoked = {event.id: event.time for event in events if isinstance(event, Revoke)}
    return [
        StoredFile(put, is_revoked=(until := revoked.get(put.id)) is not None and time_of(put) <= micros(until))
        for put in events
        if isinstance(put, Put) and put.source == "file"
    ]


def _listed_files(client: Client, space: str) -> Iterator[StoredFile]:
    cursor = None
    while True:
        page = client.candidates(space, source="file", cursor=cursor, limit=MAX_PAGE_SIZE)
        yield from (StoredFile(each.candidate, is_revoked=each.state == "revoked") for each in page.items)
        if (cursor := page.next) is None:
            return


class FolderSync:
    def __init__(self, client: Client, space: str, scope: Labels, is_dry_run: bool) -> None:
        self._client, self._space, self._scope, self._is_dry_run = client, space, scope, is_dry_run
        self._puts: list[tuple[Synced, Json]] = []
        self._revocations: list[tuple[Synced, Json]] = []

    def run(self, name: str, listing: Listing, report: Callable[[int, int | None], None]) -> list[Synced]:
        stored = stored_documents(stored_files(self._client, self._space))
        results = [Synced(f"{name}/{key}", "failed", error=cause) for key, cause in listing.unreadable.items()]
        spared = tuple(f"{result.document}/" for result in results)
        for done, (key, path) in enumerate(listing.documents.items()):
            results.append(self._update(f"{name}/{key}", path, stored.pop(f"{name}/{key}", StoredDocument())))
            if len(self._puts) >= _BATCH:
                self._send()
            report(done + 1, len(listing.documents))
        for document, held in sorted(stored.items()):
            if held.live and document.startswith(f"{name}/") and not f"{document}/".startswith(spared):
                results.append(result := Synced(document, "removed", withdrawn=len(held.live) - 1))
                self._revocations += [(result, event) for event in self._plan(document, held).withdraw()]
        self._send()
        return sorted(results, key=lambda result: result.document)

    def _plan(self, document: str, held: StoredDocument) -> DocumentPlan:
        return DocumentPlan(self._space, self._scope, document, held, clock.now())

    def _update(self, document: str, path: Path, held: StoredDocument) -> Synced:
        plan = self._plan(document, held)
        try:
            with path.open("rb") as file:
                file_hash = file_digest(file, "sha256").hexdigest()
            if plan.is_current(file_hash):
                return Synced(document, "unchanged")
            puts, revocations = plan.update(file_hash, read_passages(path))
        except (InvalidRecord, SetupError, OSError) as error:
            return Synced(document, "failed", error=getattr(error, "strerror", None) or str(error))
        result = Synced(document, "unchanged" if held.live else "added", len(puts) - 1, len(revocations))
        if held.live and (result.sent or result.withdrawn):
            result.status = "changed"
        self._puts += [(result, event) for event in puts]
        self._revocations += [(result, event) for event in revocations]
        return result

    def _send(self) -> None:
        """New passages go before old ones are withdrawn, so that a reader never finds neither."""
        for queue in (self._puts, self._revocations):
            for start in range(0, 0 if self._is_dry_run else len(queue), _BATCH):
                self._apply(queue[start : start + _BATCH])
            queue.clear()

    def _apply(self, batch: list[tuple[Synced, Json]]) -> None:
        receipts = self._client.publish_many(event for _, event in batch)
        waiting = {receipt: result for receipt, (result, _) in zip(receipts, batch, strict=True)}
        while waiting:
            outcomes = self._client.wait(self._space, list(waiting))
            if all(outcome.status == "pending" for outcome in outcomes.values()):
                raise Unavailable(ErrorCode.DEADLINE_EXCEEDED, "events were sent but not applied; run it again later")
            for receipt, outcome in outcomes.items():
                if outcome.status != "pending":
                    result, problem = waiting.pop(receipt), outcome.error or outcome.warning
                    if outcome.status != "applied":
                        result.status, result.error = "failed", problem.message if problem else "it had no effect"
