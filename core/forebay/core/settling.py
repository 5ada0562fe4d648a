"""Turns what is due in the tables into ledger records: verdicts, and the ends of tasks. Both back ends use it."""

from collections.abc import Callable, Iterable, Mapping

import orjson

from forebay.core.answers import entry_of
from forebay.core.graduation import Judge
from forebay.core.tables.fold import apply
from forebay.core.tables.records import Due, outcome_of
from forebay.core.tables.space import Ending, SpaceReader
from forebay.core.tables.store import DUE, EARLIER, ENDED, HEADS, OF_TASK, RECEIPTS, ROWS, Store, Table, WriteBatch
from forebay.core.tables.vectors import vectors_entry
from forebay.core.tool_steps import is_passing_tool_step
from forebay.core.waiting import verdict_on_receipts
from forebay.schemas.ledger import NO_SPACE, Ended, Entry
from forebay.schemas.outputs import Verdict

# Tells a remote store which keys will be read, so that it can fetch them in one step.
Prefetch = Callable[[Mapping[Table, Iterable[str]]], None]

# Records that were handed out are not made again for this long, while the table agent gets to them.
_RESEND_MICROSECONDS = 30_000_000
# One round settles at most this many for a space, so that a burst in one space does not hold up the others.
_MOST_A_SPACE = 250


class Settler:
    """Ends the tasks of one ledger partition. It remembers how long each has waited, and which records it made."""

    def __init__(self) -> None:
        self._noticed: dict[tuple[str, int], int] = {}
        self._handed_out: dict[tuple[str, int], int] = {}
        self.waiting_since: int | None = None

    def settle(self, judge: Judge, store: Store, now: int, prefetch: Prefetch = lambda _: None) -> list[Entry]:
        """The records to append now, in order. Each judgement sees the effect of those before it."""
        found = ((key, Due(*orjson.loads(raw))) for key, raw in store.scan(NO_SPACE, DUE).items())
        dues = {(key, due.offset): due for key, due in sorted(found, key=lambda pair: (pair[1].offset, pair[0]))}
        self._noticed = {key: self._noticed.get(key, now) for key in dues}
        self._handed_out = {
            key: at for key, at in self._handed_out.items() if key in dues and now - at < _RESEND_MICROSECONDS
        }
        # A space waits until its last verdicts are in the tables, or two tasks could both graduate one text.
        room = {due.space: _MOST_A_SPACE for due in dues.values()} | {dues[key].space: 0 for key in self._handed_out}
        prefetch(_receipts_and_endings(due for due in dues.values() if room[due.space]))

        write_batch, entries, waiting, settled = WriteBatch(store), [], [], []
        for key, due in dues.items():
            if not room[due.space]:
                waiting.append(now)
            elif write_batch.get(NO_SPACE, DUE, key[0]):
                is_overdue = now - self._noticed[key] >= due.deadline_ms * 1000
                bodies = settlement(judge, write_batch, due, is_overdue, prefetch)
                for body in bodies:
                    entries += _missing_vectors(judge, write_batch, body, now)
                    entries.append(entry_of(due.space, f"due-{due.offset}", now, body))
                    apply(write_batch, due.offset, entries[-1])
                if bodies:
                    settled.append(key)
                    room[due.space] -= 1
                else:
                    waiting.append(self._noticed[key])
        # Only now, since a read that fails on the way hands out nothing.
        self._handed_out |= dict.fromkeys(settled, now)
        self.waiting_since = max(waiting, default=None)
        return entries


def settlement(
    judge: Judge, store: Store, due: Due, is_overdue: bool, prefetch: Prefetch = lambda _: None
) -> list[Verdict | Ended]:
    """Make the verdicts for a task's end or a late arrival. There are none while an end waits for its receipts.

    An end always takes effect, because an item that comes after it passes through the same gate.
    """
    space = SpaceReader(store, due.space)
    if due.kind == "late":
        row = space.row(due.name)
        return [*judge.verdicts(store, due, [row] if row and row.offset == due.offset else [])]
    outcomes = {id: outcome_of(store.get(due.space, RECEIPTS, id)) for id in due.after or () if id != due.name}
    if not is_overdue and any(outcome.status == "pending" for outcome in outcomes.values()):
        return []
    ids, ending = list(store.scan(due.space, OF_TASK + due.task)), Ending(due.scope or {}, due.owner)
    if ids:
        prefetch({(due.space, table): ids for table in (ROWS, HEADS, EARLIER)})
    rows = [
        row
        for row in map(space.row, ids)
        if row and ending.covers(row.candidate.scope) and space.has_ended(row.candidate.scope, but_for=due.task)
    ]
    unmet = verdict_on_receipts(outcomes, is_overdue=True)[1]
    ended = {"receipt": due.name, "task": due.task, "judged": len(rows), "unmet": unmet, **ending._asdict()}
    return [*judge.verdicts(store, due, rows), Ended.model_validate(ended)]


def _missing_vectors(judge: Judge, store: Store, body: Verdict | Ended, now: int) -> list[Entry]:
    """Embed a kept item that was not embedded on arrival. This precedes its verdict, so no memory lacks vectors."""
    if isinstance(body, Ended) or body.decision == "discarded":
        return []
    row = SpaceReader(store, body.space).row(body.id)
    if row is None or row.embedding or not is_passing_tool_step(row.candidate):
        return []
    embedding = judge.embed(row.candidate)
    return [vectors_entry(body.space, row, embedding, now)] if embedding else []


def _receipts_and_endings(dues: Iterable[Due]) -> dict[Table, set[str]]:
    wanted: dict[Table, set[str]] = {}
    for due in dues:
        wanted.setdefault((due.space, RECEIPTS), set()).update([due.name, *(due.after or ())])
        wanted.setdefault((due.space, ENDED), set()).add(due.task)
    return wanted
