"""One space's archive with the indexes that queries need, which follow the ledger as records are appended."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from forebay.core.audit.erasure import may_hold_erased
from forebay.core.audit.inventory import Inventory
from forebay.core.audit.listings import PastRequests
from forebay.core.audit.replay import Archive, Replayer
from forebay.core.audit.sweep import has_erasure, without_erased
from forebay.core.tables.fold import Logged
from forebay.core.tables.store import UNSWEPT
from forebay.core.tokens import Counter
from forebay.schemas.events import Erase
from forebay.schemas.ledger import NO_SPACE, Answer, Markers, Scrubbed, Swept


class SpaceAudit:
    """Each index is built when it is first used. It is not thread-safe."""

    def __init__(self, stored: Archive) -> None:
        """`stored` is as the ledger has it. `archive` is the same without erased content."""
        self.space, self._last = stored.space, stored.records[-1][0] if stored.records else -1
        self._has_erasure = has_erasure(stored.records)
        self._records = list(without_erased(stored.space, stored.records))
        read_shared = stored.shared_records
        self.archive = replace(
            stored, records=self._records, shared_records=lambda space: without_erased(space, read_shared(space))
        )
        self._replayer: Replayer | None = None
        self._inventory: Inventory | None = None

    @property
    def inventory(self) -> Inventory:
        survey = self.archive.survey()
        self._inventory = self._inventory or Inventory(survey)
        self._inventory.follow()
        return self._inventory

    @cached_property
    def requests(self) -> PastRequests:
        return PastRequests(self._records)

    def extend(self, appended: Sequence[Logged]) -> bool:
        """Take in later records. Returns False if they may change the past, and then this audit must not be used."""
        if not (new := [record for record in appended if record[0] > self._last]):
            return True
        # Until a sweep has run, the archive ends with the records that it will write, at offsets that are guesses.
        awaits_sweep = bool(self._records) and self._records[-1][0] > self._last
        if awaits_sweep or any(isinstance(entry.body, Erase | Markers | Swept | Scrubbed) for _, entry in new):
            return False
        self._records += new
        self._last = new[-1][0]
        if "requests" in vars(self):
            self.requests.extend(new)
        if not self._has_erasure:
            return True
        tables = self.archive.survey().tables
        stopped_a_put = int(tables.store.get(NO_SPACE, UNSWEPT, self.space) or -1) >= new[0][0]
        return not (stopped_a_put or any(may_hold_erased(tables, entry) for _, entry in new))

    def replayer(self, answer: Answer, counter_for: Callable[[str | None], Counter]) -> Replayer:
        """A shared space is read anew each time, since nothing here follows it."""
        if self._replayer is None or self._replayer.index.shared or answer.shared_positions:
            self._replayer = Replayer(self.archive, counter_for)
        return self._replayer
