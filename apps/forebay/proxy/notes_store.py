"""The back end of a proxy that keeps notes in a file. Transcripts stay in memory, so not even a kill leaves one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, groupby
from pathlib import Path

from forebay.client.transports.local import LocalBackend
from forebay.client.transports.local_ledger import LocalLedger
from forebay.client.transports.sqlite import FileBackend
from forebay.client.transports.sqlite_file import LedgerFile
from forebay.gateway.token_scope import RUN
from forebay.schemas.events import Event, Feedback, Unwatch, Watch
from forebay.schemas.ledger import NO_SPACE, Answer, Entry, Markers, Reembedded, Scrubbed, StoredPolicy, Swept
from forebay.schemas.outputs import DeadLetter, Verdict
from forebay.streams import clock
from forebay.streams.settings import Settings


class NotesBackend(LocalBackend):
    """It answers everything from a ledger in memory. Lasting events go to the file, and come back from there."""

    def __init__(self, settings: Settings, path: Path) -> None:
        self._lasting = FileBackend(settings, path)
        super().__init__(settings, _CopyingLedger(settings, self._lasting.ledger.file))
        self._lasting.sweep()

    def send(self, events: Sequence[Event]) -> None:
        for is_passing, run in groupby(events, _is_passing):
            (super().send if is_passing else self._lasting.send)(list(run))

    def dead_letters(self, space: str | None) -> Iterator[DeadLetter]:
        return chain(self._lasting.dead_letters(space), super().dead_letters(space))

    def close(self) -> None:
        self._lasting.close()


def _is_passing(event: Event) -> bool:
    return isinstance(event, Feedback | Watch | Unwatch) or RUN in (getattr(event, "scope", None) or ())


class _CopyingLedger(LocalLedger):
    """It begins as a copy of the file's ledger, and appends what that gains, from any process, at each turn."""

    def __init__(self, settings: Settings, file: LedgerFile) -> None:
        super().__init__(settings, clock.now)
        self._file = file
        with self.lock, file.transaction("DEFERRED"):
            for space in set(file.spaces()) - {NO_SPACE}:
                self.log[space] = {offset: raw for _, offset, raw in file.of_space(space)}
                self.fold_encoded(list(self.log[space].items()), is_news=False)
            self._next = self._shared = self._copied = file.state().next
        # From `_shared` on, a record has one offset in the file and another here.
        self._offsets: dict[int, int] = {}

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self.lock:
            for _, offset, raw in self._file.since(self._copied) if self._file.state().next > self._copied else ():
                entry, self._offsets[offset], self._copied = self.decode(raw), self._next, offset + 1
                # Each ledger has its own requests and sweeps.
                if not isinstance(entry.body, Answer | Watch | Unwatch | Feedback | StoredPolicy | Swept | Scrubbed):
                    self.on_news(self.append([self._moved(entry)]))
            yield

    def _moved(self, entry: Entry) -> Entry:
        """The entry with this ledger's offsets. One of a record that was swept before it was copied becomes -1."""

        def here(offset: int) -> int:
            return offset if offset < self._shared else self._offsets.get(offset, -1)

        match body := entry.body:
            case Verdict() | Reembedded():
                body = body.model_copy(update={"offset": here(body.offset)})
            case Markers():
                moved = {
                    how: {id: taken.model_copy(update={"offset": here(taken.offset)}) for id, taken in holds.items()}
                    for how, holds in (("revoked", body.revoked), ("erased", body.erased))
                }
                body = body.model_copy(update={**moved, "spared": {}, "stand_ins": {}})
        return entry.model_copy(update={"body": body})
