"""Keeps the spaces that were audited lately, so that the next query reads only what the ledger has gained since."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import attrgetter
from time import sleep
from typing import Any, Protocol

from cachetools import TTLCache

from forebay.core.audit.replay import Archive
from forebay.core.audit.space_audit import SpaceAudit
from forebay.core.tables.fold import Logged
from forebay.core.tokens import Counter
from forebay.schemas.candidate import Candidate
from forebay.schemas.outputs import Verdict
from forebay.schemas.reports import Remembered
from forebay.streams.forking import after_fork

# What is kept may have been erased since. It is never shown, and this is how long it can stay in memory.
_IDLE_SECONDS = 60
# A record with its row, its decoded vectors and its place in a replay's index.
_BYTES_A_RECORD, _BYTES_A_CHARACTER = 15_000, 10


class LedgerSource(Protocol):
    """A ledger, which can be read whole and then followed, and its tables. A space of None means every space."""

    def archives(self, space: str | None) -> Iterator[Archive]:
        """Yield each space's records as they are stored, which may be with erased content."""

    def mark(self, space: str | None) -> Any:
        """Return a note of where the ledger ends now."""

    def since(self, space: str | None, mark: Any) -> tuple[Sequence[Logged], Any] | None:
        """Return the records after a mark and a new mark, or None if the ledger must be read again."""

    def space_names(self) -> list[str]:
        """List the spaces that have held a candidate, without reading the ledger."""

    def erased_spaces(self) -> list[str]:
        """List at least the spaces that have had an erasure."""

    def reviews(self, space: str | None) -> list[Remembered]:
        """Return the items that the write gate holds for review, ordered by space and id."""

    def graduate(self, verdict: Verdict) -> Remembered | None:
        """Return the memory that a verdict made, or None if it has since been replaced, revoked or erased."""

    def counter(self, name: str | None) -> Counter:
        """Return the token counter with this name, or the default one for None."""


@dataclass
class _Kept:
    lock: threading.Lock = field(default_factory=threading.Lock)
    audits: dict[str, SpaceAudit] = field(default_factory=dict)
    mark: Any = None
    size: int = 0


class AuditCache:
    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._start()
        after_fork(self._start)

    def _start(self) -> None:
        self._kept: TTLCache[str | None, _Kept] = TTLCache(
            self._most_bytes, _IDLE_SECONDS, getsizeof=attrgetter("size")
        )
        self._lock = threading.Lock()
        self._is_expiring = False

    @contextmanager
    def audits(self, source: LedgerSource, space: str | None) -> Iterator[Iterator[SpaceAudit]]:
        """Give the present audit of a space, or of each. One thread at a time has them."""
        with self._lock:
            kept = self._kept.setdefault(space, _Kept())
        with kept.lock:
            try:
                yield (
                    iter(kept.audits.values()) if self._follow(source, space, kept) else self._load(source, space, kept)
                )
            finally:
                with self._lock:
                    self._kept[space] = kept
                    self._expire_later()

    def _follow(self, source: LedgerSource, space: str | None, kept: _Kept) -> bool:
        # The mark is put back only if all goes well, so that an audit which was left half changed is loaded again.
        mark, kept.mark = kept.mark, None
        if mark is None or (found := source.since(space, mark)) is None:
            return False
        by_space: dict[str, list[Logged]] = {}
        for record in found[0]:
            by_space.setdefault(record[1].space, []).append(record)
        if (size := kept.size + _size(found[0])) > self._most_bytes:
            return False
        if not all(name in kept.audits and kept.audits[name].extend(records) for name, records in by_space.items()):
            return False
        kept.mark, kept.size = found[1], size
        return True

    def _load(self, source: LedgerSource, space: str | None, kept: _Kept) -> Iterator[SpaceAudit]:
        """What does not fit is passed on one space at a time, and not kept."""
        kept.audits, kept.size = {}, 0
        audits, mark, size = dict[str, SpaceAudit](), source.mark(space), 0
        for archive in source.archives(space):
            audits[archive.space] = SpaceAudit(archive)
            yield audits[archive.space]
            if (size := size + _size(archive.records)) > self._most_bytes:
                audits.clear()
        if size <= self._most_bytes:
            kept.audits, kept.mark, kept.size = audits, mark, size

    def _expire_later(self) -> None:
        if not self._is_expiring:
            self._is_expiring = True
            threading.Thread(target=self._expire_until_empty, name="forebay-audit-expiry", daemon=True).start()

    def _expire_until_empty(self) -> None:
        while True:
            sleep(_IDLE_SECONDS / 4)
            with self._lock:
                self._kept.expire()
                if not self._kept:
                    self._is_expiring = False
                    return


def _size(records: Sequence[Logged]) -> int:
    characters = sum(len(entry.body.text) for _, entry in records if isinstance(entry.body, Candidate))
    return _BYTES_A_RECORD * len(records) + _BYTES_A_CHARACTER * characters
