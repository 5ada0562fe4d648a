"""One pass of the fold over a space's records, noting what each record did."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import orjson

from forebay.core.tables.fold import Logged, fold, spared_in
from forebay.core.tables.puts import is_put_back
from forebay.core.tables.records import Head, read_receipt
from forebay.core.tables.space import Space, SpaceReader
from forebay.core.tables.store import EARLIER, HEADS, RECEIPTS, ROWS, MemoryStore, WriteBatch
from forebay.schemas.events import Event, Put
from forebay.schemas.ledger import Answer, Ended, Entry, Markers, Rejected, Taken
from forebay.schemas.outputs import Verdict


class RowChange(NamedTuple):
    """What one record did to an id's row. Both sides are the same if only the id's head changed."""

    offset: int
    id: str
    before: bytes | None
    after: bytes | None


class Survey:
    """Replays a space's records one at a time, and keeps what sweeps and audits need to know about each."""

    def __init__(self, space: str, records: Sequence[Logged]) -> None:
        self.space, self.records = space, records
        self.entries: dict[int, Entry] = {}
        self.changes: list[RowChange] = []
        self.store = MemoryStore()
        self.tables = SpaceReader(self.store, space)
        self.puts: dict[str, list[tuple[int, Put]]] = defaultdict(list)
        self.verdicts: list[tuple[int, Verdict]] = []
        self.outcomes: dict[int, str] = {}
        self.repeats: set[int] = set()
        # The parts of an import that counted although their event ids were known.
        self.put_back: set[int] = set()
        self.stopped: set[int] = set()
        # By a put's offset: where it took its id, where it was discarded or revoked, and where it lost the id.
        self.won: set[int] = set()
        self.died: dict[int, int] = {}
        self.left: dict[int, int] = {}
        # A task's puts that gave way again to the version that they had replaced.
        self.undone: set[int] = set()
        # By a put's offset: where it was revoked or erased, or could no longer stand again.
        self.withdrawn: dict[str, dict[int, int]] = {"revoked": {}, "erased": {}}
        self.spared = spared_in(entry for _, entry in records)
        self.taken: dict[str, dict[str, Taken]] = {"revoked": {}, "erased": {}}
        # The puts that erasures took or that passed one on, each before those that it led to.
        self.destroyed: list[int] = []
        self._holders: dict[str, int] = {}
        self._earlier: dict[str, int] = {}
        self._answers: dict[str, tuple[int, Entry, Answer]] = {}
        self._surveyed = 0
        self.follow()

    @property
    def answers(self) -> list[tuple[int, Entry, Answer]]:
        return list(self._answers.values())

    def follow(self) -> None:
        """Take in what was appended to `records` since. That must not include a sweep's markers."""
        for offset, entry in self.records[self._surveyed :]:
            self.entries[offset] = entry
            self._step(offset, entry)
        self._surveyed = len(self.records)

    def _step(self, offset: int, entry: Entry) -> None:
        body = entry.body
        # Only events have receipts: the id of any other record may be one that a producer has used too.
        is_event = isinstance(body, Event | Rejected)
        if is_known := is_event and bool(self._status(entry.event_id)):
            space = Space(WriteBatch(self.store, self.spared), self.space, offset, entry.appended)
            self.put_back.update([offset] if is_put_back(space, entry) else [])
        if isinstance(body, Answer):
            self._note_answer(offset, entry, body)
        elif (is_known and offset not in self.put_back) or (
            isinstance(body, Ended) and self._status(body.receipt) not in (None, "pending")
        ):
            self.repeats.add(offset)
        elif isinstance(body, Put):
            self.puts[body.id].append((offset, body))
        write_batch = fold(self.store, [(offset, entry)], self.spared)
        self.destroyed += write_batch.stopped if write_batch.taken else []
        self.destroyed += [
            self._holders[id] for how, id, _ in write_batch.taken if how == "erased" and id in self._holders
        ]
        for how, id, _ in write_batch.taken:
            is_this_put = (
                isinstance(body, Put) and id == body.id and id in write_batch.writes.get((self.space, HEADS), {})
            )
            if (holder := offset if is_this_put else self._holders.get(id)) is not None:
                self.withdrawn[how].setdefault(holder, offset)
        self._note_changes(offset, write_batch)
        self._note_earlier(offset, write_batch)
        ids = {id for table in (ROWS, HEADS) for id in write_batch.writes.get((self.space, table), ())}
        before = {id: self.store.get(self.space, ROWS, id) for id in ids}
        self.store.save(write_batch)
        self.changes += [RowChange(offset, id, before[id], self.store.get(self.space, ROWS, id)) for id in ids]
        if is_event and offset not in self.repeats:
            self.outcomes[offset] = self._status(entry.event_id) or ""
        for how, id, time in write_batch.taken:
            # Markers repeat what an earlier record took; the offset must stay that record's.
            stated: Taken | None = getattr(body, how).get(id) if isinstance(body, Markers) else None
            known = self.taken[how].get(id, Taken(time=time, offset=0))
            at = stated.offset if stated else offset
            self.taken[how][id] = Taken(time=max(time, known.time), offset=max(at, known.offset))

    def _status(self, receipt: str) -> str | None:
        return read_receipt(raw).status if (raw := self.store.get(self.space, RECEIPTS, receipt)) else None

    def _note_answer(self, offset: int, entry: Entry, answer: Answer) -> None:
        first = self._answers.get(entry.event_id)
        if first and (first[2].erased or not answer.erased):
            self.repeats.add(offset)
            return
        if first:  # An erased copy replaces the one that held content.
            self.repeats.add(first[0])
        self._answers[entry.event_id] = (offset, entry, answer)

    def _note_changes(self, offset: int, write_batch: WriteBatch) -> None:
        self.verdicts += write_batch.verdicts
        self.stopped.update(write_batch.stopped)
        for id, raw in write_batch.writes.get((self.space, HEADS), {}).items():
            head, holder = Head(*orjson.loads(raw)) if raw else None, self._holders.pop(id, None)
            if holder is not None and (head is None or head.offset != holder):
                self.left[holder] = offset
            if head is not None and holder is not None and head.offset < holder:
                self.undone.update(at for at, _ in self.puts[id] if at > head.offset and at in self.won)
                for withdrawn in self.withdrawn.values():
                    withdrawn.setdefault(holder, offset)
            if head is not None:
                self._holders[id] = head.offset
                self.won.add(head.offset)
                if head.revoked or head.state == "discarded":
                    self.died.setdefault(head.offset, offset)

    def _note_earlier(self, offset: int, write_batch: WriteBatch) -> None:
        """A memory that a task's version has replaced has not left while it may still stand again."""
        for id in write_batch.writes.get((self.space, EARLIER), {}):
            before, earlier = self._earlier.pop(id, None), SpaceReader(write_batch, self.space).earlier(id)
            if before is not None and earlier is None and before != self._holders.get(id):
                self.left[before] = offset
                for withdrawn in self.withdrawn.values():
                    withdrawn.setdefault(before, offset)
            if earlier:
                self._earlier[id] = earlier[0].offset
                self.left.pop(earlier[0].offset, None)
