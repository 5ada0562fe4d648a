"""Applies one ledger partition to Redis, and catches up or rebuilds if Redis has lost data."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from time import monotonic

from forebay.core.letters import letter_for
from forebay.core.tables.fold import fold, likely_reads, memory_changes, spared_in, stand_ins_in, with_stand_ins
from forebay.core.tables.store import DUE, TABLES_FORMAT, WriteBatch
from forebay.schemas.errors import SetupError
from forebay.schemas.ledger import NO_SPACE, Entry
from forebay.schemas.limits import MIB
from forebay.streams import clock
from forebay.streams.broker import Record
from forebay.streams.ledger import Ledger
from forebay.streams.ledger_index import index_commands, indexed_upto
from forebay.streams.outputs import graduation_record, letter_record
from forebay.streams.redis_checks import warn_if_restarts_are_hidden
from forebay.streams.redis_stores import RedisStore, not_ready
from forebay.streams.redis_tables import Command, Partition, PartitionMoved, PartitionState, reaching_redis
from forebay.streams.topics import Outgoing

log = logging.getLogger(__name__)
_BATCH_RECORDS, _BATCH_BYTES = 1000, 8 * MIB
# A rebuild that has not touched its partition for this long is taken over.
_LEASE_SECONDS = 6
_AWAY_SECONDS = 2
_INDEXED_A_CHECK = 5000


class TableWriter:
    """It is not thread-safe, but writers may share a partition: only one of them succeeds in writing each batch."""

    def __init__(
        self,
        ledger: Ledger,
        partition: Partition,
        emit: Callable[[list[Outgoing]], None],
        observe: Callable[[WriteBatch | None], None] = lambda _: None,
    ) -> None:
        """`observe` hears of each draft that was written, and is called with None as a sign of life."""
        self._ledger, self._partition, self._emit, self._observe = ledger, partition, emit, observe
        self.state: PartitionState | None = None
        # It goes with every batch, so that a worker of an earlier release stops before it misreads what this one wrote.
        self._stamp: Command = ("HSET", partition.meta, ("format", TABLES_FORMAT, "ledger", ledger.id))
        self.rebuilds = 0
        self._highest = self._indexed = 0
        self._touched = 0.0
        self._checked: float | None = None
        self._is_rebuilding = False
        self._sparing: list[Entry] = []
        self._stand_ins: dict[int, Entry] = {}

    def advance(self, records: list[Record]) -> None:
        """Apply consecutive ledger records, after whatever is missing before them. With none, only check."""
        while True:
            try:
                if self.state is None or not records:
                    self._restore()
                if fresh := [record for record in records if record.offset >= self._state.cursor]:
                    if fresh[-1].offset - self._state.cursor >= len(fresh):
                        self._catch_up()
                        continue
                    self._apply_all(fresh, announce_from=0)
                return
            except PartitionMoved:
                self.state = None
            except BaseException:
                self.state = None  # A write may have gone through without its reply.
                raise

    def rebuild(self) -> None:
        """Empty the tables and replay the whole ledger. Requests wait meanwhile, as the partition is not ready."""
        start, end = self._ledger.span(self._partition.number)
        if start > 0:
            raise SetupError(
                f"ledger partition {self._partition.number} starts at offset {start}: records were deleted from it, so "
                "Redis cannot be rebuilt whole. Restore the topic, with cleanup.policy=compact, or use a new prefix"
            )
        old = self._partition.read()[0]
        new = PartitionState(self._ledger.id, max(old.epoch + 1, clock.now()), 0, False, False, 0)
        self.state = self._partition.write(old, new, [self._stamp])
        self._is_rebuilding, self._highest, self._indexed = True, 0, 0
        try:
            self._wipe()
            # Read again: what was applied before the new epoch began must be in it.
            end = self._ledger.span(self._partition.number)[1]
            survivors = self._ledger.surviving(self._partition.number, end, self._beat, preview=self._look_ahead)
            self._apply_all(survivors, self._announced())
        finally:
            self._is_rebuilding, self._sparing, self._stand_ins = False, [], {}
        built = replace(self._state, cursor=end, is_built=True)
        self.state = self._partition.write(self._state, built, index_commands(self._partition, [], end), vouch=True)
        self._highest, self._indexed, self.rebuilds = end, end, self.rebuilds + 1
        log.info("built the tables from the ledger", extra={"partition": self._partition.number, "offset": end})

    @property
    def _state(self) -> PartitionState:
        assert self.state is not None
        return self.state

    def _restore(self) -> None:
        state, self._indexed = indexed_upto(self._partition)
        self.state = state
        if state.epoch and state.ledger != self._ledger.id:
            raise SetupError(
                "the ledger topic was recreated, and Redis holds the tables of the old one. Restore the old topic; "
                "or, to give up what it held, run `forebay rebuild --force`"
            )
        if not state.is_built:
            if state.epoch and state.idle_seconds < _LEASE_SECONDS:
                raise not_ready()
            self.rebuild()
        elif not state.is_same_run or state.cursor < self._known_cursor():
            self._catch_up()
        self._highest, self._checked = self._state.cursor, monotonic()
        if self._indexed < self._state.cursor:
            self._index_older_records()

    def _index_older_records(self) -> None:
        """Index some records that an earlier release applied, few enough not to delay new ones."""
        upto = min(self._indexed + _INDEXED_A_CHECK, self._state.cursor)
        records = self._ledger.raw(self._partition.number, self._indexed, upto)
        self._partition.write(self._state, self._state, index_commands(self._partition, records, upto))
        self._indexed = upto

    def _known_cursor(self) -> int:
        """Return the least cursor that Redis should have. After a pause, use other writers' commits too."""
        is_away = self._checked is None or monotonic() - self._checked > _AWAY_SECONDS
        return max(self._highest, self._announced()) if is_away else self._highest

    def _catch_up(self) -> None:
        """Read the ledger from the cursor to its end. If compaction has been there, only a rebuild is right."""
        number, cursor = self._partition.number, self._state.cursor
        end = self._ledger.span(number)[1]
        if cursor > end:
            raise SetupError(
                f"Redis is at offset {cursor} of ledger partition {number}, which ends at {end}: Kafka has lost "
                "records. Restore them; or, to give them up, run `forebay rebuild`"
            )
        # A Redis that has begun to withhold its run id looks like one that restarted, but only this once.
        warn_if_restarts_are_hidden(self._partition.tables)
        # Readers must not be served from the tables as they are on their way.
        meta = self._partition.meta
        commands: list[Command] = [("HDEL", meta, ("run",)), self._stamp]
        # Only a primary's files are rewritten after an erasure, and this one may have been a replica then.
        if self._partition.read([("ZCARD", self._partition.erasures, ())])[1][0]:
            commands.append(("HSET", meta, ("files_hold_erased", 1)))
        self.state = self._partition.write(self._state, self._state, commands)

        def consecutive() -> Iterator[Record]:
            for expected, record in enumerate(self._ledger.raw(number, cursor, end), cursor):
                if record.offset != expected:
                    return
                yield record

        self._apply_all(consecutive(), self._announced())
        if self._state.cursor < end:
            self.rebuild()
        else:
            self.state = self._partition.write(self._state, self._state, vouch=True)

    def _apply_all(self, records: Iterable[Record], announce_from: int) -> None:
        batch: list[Record] = []
        size = 0
        for record in records:
            batch.append(record)
            size += len(record.value or b"")
            if len(batch) >= _BATCH_RECORDS or size >= _BATCH_BYTES:
                self._apply(batch, announce_from)
                batch, size = [], 0
        if batch:
            self._apply(batch, announce_from)

    def _apply(self, records: list[Record], announce_from: int) -> None:
        state, logged = self._state, self._ledger.to_fold(records)
        if due := [offset for offset in self._stand_ins if offset <= records[-1].offset]:
            logged = list(with_stand_ins(logged, {offset: self._stand_ins.pop(offset) for offset in due}))
        store = RedisStore(self._partition, state)
        if logged:
            store.prefetch(likely_reads(logged))
        write_batch = fold(store, logged, spared_in(self._sparing))
        write_batch.verdicts = [pair for pair in write_batch.verdicts if pair[0] >= announce_from]
        write_batch.refusals = [refusal for refusal in write_batch.refusals if refusal.offset >= announce_from]
        # Outputs go first. After a crash they are sent again, whereas after the write they would be lost.
        letters = (letter_record(letter_for(refusal.entry, refusal.problem)) for refusal in write_batch.refusals)
        verdicts, changes = (verdict for _, verdict in write_batch.verdicts), memory_changes(write_batch, announce_from)
        if outputs := [*map(graduation_record, verdicts), *map(graduation_record, changes), *letters]:
            self._emit(outputs)
        moved = replace(state, cursor=records[-1].offset + 1)
        commands = [self._stamp, *self._partition.commands_for(write_batch)]
        if self._indexed == state.cursor:
            commands += index_commands(self._partition, records, moved.cursor)
            self._indexed = moved.cursor
        self.state = self._partition.write(state, moved, commands)
        self._highest = max(self._highest, moved.cursor)
        self._observe(write_batch)
        if not self._is_rebuilding and any(write_batch.writes.get((NO_SPACE, DUE), {}).values()):
            self._emit([Outgoing("due", b"%d" % self._partition.number, b"{}", self._partition.number)])

    def _look_ahead(self, record: Record) -> None:
        """A rebuild must know what later sweeps recorded about a record before it comes to that record."""
        if record.value and (b'"spared":' in record.value or b'"stand_ins":' in record.value):
            entries = [entry for _, entry in self._ledger.to_fold([record])]
            self._sparing += entries
            self._stand_ins |= stand_ins_in(entries)

    def _announced(self) -> int:
        """Return the offset below which all outputs have been sent, which is the table agents' commit."""
        return self._ledger.admin.committed("table").get(("ledger", self._partition.number), 0)

    def _wipe(self) -> None:
        partition = self._partition
        with reaching_redis():
            keys = [key.decode() for key in partition.tables.redis.scan_iter(partition.stem + "*", count=5000)]
        keys = [key for key in keys if key != partition.meta]
        for start in range(0, len(keys), _BATCH_RECORDS):
            doomed = [("UNLINK", key, ()) for key in keys[start : start + _BATCH_RECORDS]]
            partition.write(self._state, self._state, doomed)

    def _beat(self) -> None:
        if monotonic() - self._touched > 1:
            self._touched = monotonic()
            self._partition.write(self._state, self._state)
            self._observe(None)
