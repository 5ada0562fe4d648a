"""`forebay sync`: brings a space in step with a folder. Its only state is what the space holds."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import file_digest
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Exit, Option

from forebay.cli.options import Json, Labels, Space, Url, format_scope, live_client, parse_scope
from forebay.client import Client, InvalidRecord, Refused, SetupError, Unavailable
from forebay.core.row import time_of
from forebay.ingest.document_files import Listing, list_documents, read_passages
from forebay.ingest.sync_guard import FoundFile, SyncGuard, enclosing
from forebay.ingest.sync_plan import Data, DocumentPlan, StoredDocument, StoredFile, SyncOptions, stored_documents
from forebay.schemas.codec import check
from forebay.schemas.codes import ErrorCode
from forebay.schemas.events import Put, Revoke
from forebay.schemas.fields import micros
from forebay.schemas.listings import MAX_PAGE_SIZE
from forebay.streams import clock
from forebay.terminal.output import counted, emit, one_line, progress, say, show

_STATUSES = ("added", "changed", "removed", "unchanged", "failed")
_BATCH = 500
Report = Callable[[int, int | None], None]


def sync(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="Markdown, text, HTML and PDF files, at any depth.")],
    space: Space,
    name: Annotated[
        str | None, Option(help="The first part of each document's name. By default, the folder's own name.")
    ] = None,
    scope: Labels = None,
    exclude: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Leave out files or folders by name or path. Repeatable.")
    ] = None,
    drop_label: Annotated[
        list[str] | None, Option(metavar="LABEL", help="Take a label of the last sync off the documents. Repeatable.")
    ] = None,
    drop_exclude: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Stop applying a pattern of an earlier --exclude. Repeatable.")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Go on even if the folder looks emptied, or like another of the same name.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would change, and send nothing.")] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Keep a space in step with a folder: send what changed, and withdraw what was deleted."""
    if not folder.is_dir():
        raise BadParameter(f"{folder} is not a folder", param_hint="FOLDER")
    name, labels = folder.resolve().name if name is None else name, parse_scope(scope)
    # With a slash, one folder's documents could pass for another's, and be withdrawn by its sync.
    if not 0 < len(name) <= 200 or "/" in name or not name.isprintable():
        raise BadParameter("give a name of at most 200 printable characters, with no slash", param_hint="--name")
    with live_client(url) as client:
        folder_sync = FolderSync(client, space, name)
        options = folder_sync.guard.options(folder, labels, exclude or (), drop_label or (), drop_exclude or ())
        if options.scope and not labels:
            say(f"Keeping the labels of the last sync: {format_scope(options.scope)}")
        if kept := [glob for glob in options.exclude if glob not in (exclude or ())]:
            say(one_line(f"Still leaving out: {' '.join(kept)}"))
        listing = list_documents(folder, options.exclude)
        with progress("documents") as report:
            results = folder_sync.plan(listing, options, force, report)
        if not dry_run:
            with progress("events") as report:
                folder_sync.send(report)
    for result in results:
        if as_json:
            emit(result)
        elif result.error:
            say(one_line(f"{result.document}: {result.error}"))
        elif result.status != "unchanged":
            show(f"{result.status:<8}{one_line(result.document)}: {result.sent:,} sent, {result.withdrawn:,} withdrawn")
    counts = Counter[str](result.status for result in results)
    summary = ", ".join(f"{counts[status]:,} {status}" for status in _STATUSES if counts[status]) or "none found"
    others = f"; {counted(listing.other_files, 'file')} of other types left out" if listing.other_files else ""
    say(f"Documents: {summary}{others}.{' Nothing was sent.' if dry_run else ''}")
    raise Exit(1 if counts["failed"] else 0)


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


@dataclass
class _Change:
    result: Synced
    puts: Sequence[Data] = ()
    revocations: Sequence[Data] = ()


class FolderSync:
    """Plans the whole sync before it sends anything, so that a sync that is refused changes nothing."""

    def __init__(self, client: Client, space: str, name: str) -> None:
        self._client, self._space, self._name = client, space, name
        stored = stored_documents(stored_files(client, space))
        self._erased = {held.erased.meta.get("file"): held.erased.id for held in stored.values() if held.erased}
        self.guard = SyncGuard(name, stored)
        self._found: dict[str, FoundFile] = {}
        self._changes: list[_Change] = []

    def plan(self, listing: Listing, options: SyncOptions, force: bool, report: Report) -> list[Synced]:
        """Raises SetupError if the folder looks like a mistake. `send` may still change a result to `failed`."""
        stored = self.guard.stored

        def plan_of(key: str) -> DocumentPlan:
            held = stored.get(key, StoredDocument())
            return DocumentPlan(self._space, options, f"{self._name}/{key}", held, clock.now())

        for key, path in listing.documents.items():
            self._changes.append(self._update(key, path, plan_of(key)))
            report(len(self._changes), len(listing.documents))
        failed = {key: Synced(f"{self._name}/{key}", "failed", error=why) for key, why in listing.unreadable.items()}
        self._changes += map(_Change, failed.values())
        missing = []
        for key in sorted(key for key, held in stored.items() if held.live and key not in listing.documents):
            if unreadable := enclosing(key, failed):
                self._changes.append(_Change(failed[unreadable], plan_of(key).keep()))
            else:
                result = Synced(f"{self._name}/{key}", "removed", withdrawn=len(stored[key].passages))
                self._changes.append(_Change(result, *plan_of(key).withdraw()))
                missing += [] if enclosing(key, listing.excluded) else [key]
        self.guard.check_not_exposed(self._found, options)
        if not force:
            self.guard.check_same_folder(self._found, missing, options)
            self.guard.check_not_emptied(self._found, missing, listing.empty_folders)
        return [result for _, result in sorted({each.result.document: each.result for each in self._changes}.items())]

    def _update(self, key: str, path: Path, plan: DocumentPlan) -> _Change:
        document, held = f"{self._name}/{key}", self.guard.stored.get(key, StoredDocument())
        try:
            with path.open("rb") as file:
                file_hash = file_digest(file, "sha256").hexdigest()
            if plan.is_current(file_hash):
                self._found[key], puts = FoundFile(file_hash, [each.text for each in held.passages]), plan.keep()
                return _Change(Synced(document, "changed" if puts[1:] else "unchanged", len(puts[1:])), puts)
            if (marker := self._erased.get(file_hash)) and not held.live:
                raise InvalidRecord(f"it was erased; delete the file, or allow it again with: erase --id {marker!r}")
            passages = read_passages(path)
        except (InvalidRecord, SetupError, OSError) as error:
            # What is stored of it stays, but must not stay visible under labels that the folder no longer has.
            cause = getattr(error, "strerror", None) or str(error)
            return _Change(Synced(document, "failed", error=cause), plan.keep())
        self._found[key] = FoundFile(file_hash, [each.text for each in passages])
        puts, revocations = plan.update(file_hash, passages)
        result = Synced(document, "unchanged" if held.live else "added", len(puts) - 1, len(revocations))
        if held.live and (result.sent or result.withdrawn):
            result.status = "changed"
        return _Change(result, puts, revocations)

    def send(self, report: Report) -> None:
        """New passages go before old ones are withdrawn, so that a reader never finds neither."""
        puts = [(change.result, event) for change in self._changes for event in change.puts]
        revocations = [(change.result, event) for change in self._changes for event in change.revocations]
        for done, queue in ((0, puts), (len(puts), revocations)):
            for start in range(0, len(queue), _BATCH):
                report(done + start, len(puts) + len(revocations))
                self._apply(queue[start : start + _BATCH])

    def _apply(self, batch: list[tuple[Synced, Data]]) -> None:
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
