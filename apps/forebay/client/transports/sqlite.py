"""The in-process back end with its ledger in a file, which several processes may share.

A process takes its turn in a write transaction, and first folds what the others have appended.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import ValidationError

from forebay.client.subscription import Subscription
from forebay.client.transports.local import LocalBackend
from forebay.client.transports.local_ledger import LocalLedger
from forebay.client.transports.sqlite_file import LedgerFile
from forebay.core.answers import entry_of
from forebay.core.tables.fold import Logged
from forebay.core.tables.store import ROWS, UNSWEPT, WriteBatch
from forebay.schemas.bundle import Bundle
from forebay.schemas.errors import Refused, SetupError
from forebay.schemas.fields import micros
from forebay.schemas.ledger import NO_SPACE, Answer, Entry, StoredPolicy, UnreadableEntry, decode_entry
from forebay.schemas.outputs import DeadLetter
from forebay.schemas.queries import Why
from forebay.streams import clock
from forebay.streams.settings import Settings

_ANSWERS_KEPT = 1000


class FileLedger(LocalLedger):
    """Its tables are folded at the first turn, so a query that needs only records does not wait for them."""

    def __init__(self, settings: Settings, file: LedgerFile) -> None:
        self.file = file
        super().__init__(settings, clock.now, file.lock)
        # The latest answers of other processes.
        self.answers = deque[Why](maxlen=_ANSWERS_KEPT)
        self._is_loaded = self._was_loaded = self._is_in_turn = False
        # The file's removals after this process's last sweep, and the offset just past its last erasure.
        self._removals, self._erased = -1, 0
        self._aged, self._scrubbed = file.state().aged, 0

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self.lock:
            if self._is_in_turn:
                yield
                return
            self._follow()  # Most of it, while the others can still write.
            start = self._next
            try:
                with self.file.transaction():
                    self._follow()
                    start, self._is_in_turn = self._next, True
                    yield
            except BaseException:
                self._is_loaded &= self._next == start  # The tables may have what the file has rolled back.
                raise
            finally:
                self._is_in_turn = False

    @property
    def spaces(self) -> list[str]:
        return [space for space in self.file.spaces() if space != NO_SPACE]

    def encoded(self, space: str) -> dict[int, bytes]:
        return {offset: raw for _, offset, raw in self.file.of_space(space)}

    def decode(self, raw: bytes) -> Entry:
        try:
            return decode_entry(raw)
        except UnreadableEntry as error:
            raise SetupError(f"{self.file.path}: {error}") from None

    def mark(self, space: str | None) -> tuple[int, int]:
        return (state := self.file.state()).removals, state.next

    def since(self, space: str | None, mark: tuple[int, int]) -> tuple[list[Logged], tuple[int, int]] | None:
        with self.file.transaction("DEFERRED"):
            if (new := self.mark(space))[0] != mark[0]:
                return None
            found = self.file.since(mark[1])
        return [(at, self.decode(raw)) for name, at, raw in found if name != NO_SPACE and space in (None, name)], new

    def append(self, entries: Iterable[Entry], encoded: bytes | None = None) -> WriteBatch:
        write_batch = super().append(entries, encoded)
        # The end of a watch frees a query that an erasure had to leave.
        if any(write_batch.writes.get((NO_SPACE, UNSWEPT), {}).values()) or (NO_SPACE, ROWS) in write_batch.writes:
            self._scrubbed, self._erased = 0, self._next
        if write_batch.erased_spaces:  # Even if it matched nothing, a dead letter may hold what it names.
            self.file.run("UPDATE state SET removals = removals + 1")
        return write_batch

    def add_letter(self, letter: DeadLetter) -> None:
        self.file.run("INSERT INTO letters VALUES (NULL, ?, ?)", letter.space, _encoded(letter))

    def letters(self, space: str | None) -> list[DeadLetter]:
        return list(self._letters_by_row(space).values())

    def sweep_if_due(self, screen: Callable[[DeadLetter], DeadLetter] = lambda letter: letter) -> bool:
        """Erased content goes at once. If another process was killed on the way, this one finishes the work."""
        if not any(self._due()):
            return False
        with self._sweeping:
            with self.turn():
                state, start, unswept = self.file.state(), self._next, list(self.store.scan(NO_SPACE, UNSWEPT))
                self._aged = state.aged  # Another process may have done it.
                now, (is_ageing, is_scrubbing) = self._now(), self._due()
                if is_ageing:
                    self._aged = now
                    self.file.run("UPDATE state SET aged = ?", now)
            if is_ageing or (is_scrubbing and bool(unswept or state.wiped < state.removals)):
                cutoff = now - int(self._settings.replay_window_seconds * 1e6) if is_ageing else None
                for space in self.spaces if is_ageing else unswept:
                    self._sweep(space, cutoff)
                self._sweep_letters(screen, cutoff)
                self.file.wipe()
            with self.lock:
                if self._erased <= start:  # Or another thread has erased more meanwhile.
                    self._scrubbed = now
        return is_ageing

    def _due(self) -> tuple[bool, bool]:
        """Whether it is time to enforce the replay window, and to look for erased content."""
        now, settings = self._now(), self._settings
        is_ageing = now - self._aged >= settings.sweep_seconds * 1e6
        return is_ageing, now - self._scrubbed >= settings.erasure_sweep_seconds * 1e6

    def _sweep(self, space: str, cutoff: int | None) -> None:
        """Plan without holding anybody up, and plan again if another process has swept meanwhile."""
        while True:
            if (removals := self.file.state().removals) != self._removals or cutoff is not None:
                self._settled.clear()
            sweep = self.plan_sweep(space, cutoff)
            with self.turn():
                if self.file.state().removals == removals:
                    self.carry_out(space, sweep)
                    self._removals = self.file.state().removals
                    return

    def _sweep_letters(self, screen: Callable[[DeadLetter], DeadLetter], cutoff: int | None) -> None:
        for row, letter in self._letters_by_row(None).items():
            is_old = cutoff is not None and micros(letter.time) < cutoff
            if is_old or (screened := screen(letter)) != letter:
                with self.file.transaction():
                    self.file.run("UPDATE state SET removals = removals + 1")
                    if is_old:
                        self.file.run("DELETE FROM letters WHERE number = ?", row)
                    else:
                        self.file.run("UPDATE letters SET letter = ? WHERE number = ?", _encoded(screened), row)

    def _letters_by_row(self, space: str | None) -> dict[int, DeadLetter]:
        rows = self.file.run("SELECT number, letter FROM letters WHERE ? IS NULL OR space = ?", space, space)
        try:
            return {row: DeadLetter.model_validate_json(raw) for row, raw in rows}
        except ValidationError:
            raise self.file.damaged("a dead letter cannot be read") from None

    def _store(self, records: Sequence[Logged], encoded: Sequence[bytes]) -> None:
        self.file.add((entry.space, at, raw) for (at, entry), raw in zip(records, encoded, strict=True))

    def _remove(self, space: str, offsets: Sequence[int]) -> None:
        if offsets:
            self.file.remove(space, offsets)

    def _follow(self) -> None:
        if self._is_loaded and self.file.state().next == self._next:
            return
        with self.file.transaction("DEFERRED"):
            end, is_whole, self._is_loaded = self.file.state().next, self._is_loaded, False
            if is_whole:
                new = self.file.since(self._next)
                self.fold_encoded([(offset, raw) for _, offset, raw in new], is_news=True)
                # With some of them swept already, only a fold from the start is sure to give the right tables.
                is_whole = len(new) == end - self._next
            if not is_whole:
                self.clear_tables()
                for space in self.spaces:
                    self.fold_encoded(list(self.encoded(space).items()), is_news=not self._was_loaded)
            self._next, self._is_loaded, self._was_loaded = end, True, True

    def _tell(self, records: Sequence[Logged], write_batch: WriteBatch) -> None:
        super()._tell(records, write_batch)
        for _, entry in records:
            if isinstance(body := entry.body, Answer) and not body.erased:
                self.answers.append(Why(space=entry.space, request=body.request.id, answer=body.bundle_hash))


def _encoded(letter: DeadLetter) -> bytes:
    return letter.model_dump_json(exclude_none=True).encode()


class FileBackend(LocalBackend):
    ledger: FileLedger

    def __init__(self, settings: Settings, path: Path) -> None:
        super().__init__(settings, FileLedger(settings, LedgerFile(path)))
        self._is_followed = False
        # The tables at the last check of the stored policies. A write that is rolled back replaces them.
        self._checked: object = None

    def bundles(self, space: str | None, from_start: bool) -> Subscription[Bundle]:
        with self.ledger.turn():
            if not (from_start or self._is_followed):
                self.ledger.answers.clear()
            self._is_followed = True
        return super().bundles(space, from_start)

    def close(self) -> None:
        self.ledger.file.close()

    def _settle(self) -> None:
        """A later process may have other policies, and must still replay this one's answers."""
        if self._checked is not self.ledger.store:
            known = self._stored_policies()
            new = {p.stamp.hash: p for p in self.toolkit.policies.values() if p.stamp.hash not in known}
            bodies = (StoredPolicy(hash=hash, policy=policy.model_dump(mode="json")) for hash, policy in new.items())
            self.ledger.append(entry_of(NO_SPACE, body.hash, clock.now(), body) for body in bodies)
            self._checked = self.ledger.store
        super()._settle()

    def _tick(self) -> None:
        """The file holds no bundles, so those of other processes are made again from their ledger records."""
        super()._tick()
        while self._is_followed:
            with self.ledger.lock:
                if not self.ledger.answers:
                    return
                why = self.ledger.answers.popleft()
            with suppress(Refused):  # It has left the replay window.
                if (bundle := self.read(why).bundle) and bundle.hash == why.answer:
                    self._deliver(bundle)
