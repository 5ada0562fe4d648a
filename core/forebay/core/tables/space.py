"""One space's tables at one ledger offset, with the bookkeeping that every kind of event shares."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

from forebay.core.row import Row, decode_row, digest, encode_row, text_digest, time_of, with_dispute
from forebay.core.scopes import TASK, Labels, canonical, carries, is_owned, values, without_task
from forebay.core.tables.records import Erasure, Head, Mark, Receipt, pack
from forebay.core.tables.store import (
    DERIVED,
    DISPUTES,
    DUE,
    EARLIER,
    ENDED,
    ERASURE,
    HEADS,
    LATEST,
    MARKS,
    OF_TASK,
    RECEIPTS,
    REVIEWS,
    ROWS,
    TEXTS,
    UNSWEPT,
    UPDATES,
    WRITERS,
    Store,
    WriteBatch,
    compound,
)
from forebay.schemas.candidate import Candidate
from forebay.schemas.codes import NoticeCode
from forebay.schemas.ledger import NO_SPACE
from forebay.schemas.outputs import Change, Decision, MemoryChange


def is_memory(candidate: Candidate) -> bool:
    return candidate.source == "memory" and TASK not in candidate.scope


def text_key(text: str, scope: Labels) -> str:
    return digest(text_digest(text).encode() + orjson.dumps(canonical(scope))) if scope else text_digest(text)


def updates_table(scope: Labels) -> str:
    return UPDATES + digest(orjson.dumps(canonical(scope)))


def claim_digest(candidate: Candidate) -> str | None:
    return digest(candidate.claim.key.encode()) if candidate.claim else None


class Update(NamedTuple):
    """What the write gate needs to tell whether a lasting candidate has outdated a memory. It holds no content."""

    time: int
    supersedes: list[str]
    claim: str | None
    is_graduate: bool


class Ending(NamedTuple):
    """The part of a task that has ended."""

    scope: Labels
    owner: Labels | None = None

    def covers(self, scope: Labels) -> bool:
        return carries(scope, self.scope) and is_owned(scope, self.owner)


def _update_of(candidate: Candidate) -> Update | None:
    is_graduate = candidate.provenance is not None and candidate.provenance.task is not None
    if TASK in candidate.scope or not (is_graduate or candidate.claim or candidate.supersedes):
        return None
    return Update(time_of(candidate), list(candidate.supersedes), claim_digest(candidate), is_graduate)


class SpaceReader:
    """Reads and decodes one space's tables."""

    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name

    def head(self, id: str) -> Head | None:
        return Head(*orjson.loads(raw)) if (raw := self.store.get(self.name, HEADS, id)) else None

    def mark(self, id: str) -> Mark:
        return Mark(*orjson.loads(raw)) if (raw := self.store.get(self.name, MARKS, id)) else Mark()

    def row(self, id: str) -> Row | None:
        return decode_row(raw) if (raw := self.store.get(self.name, ROWS, id)) else None

    def held(self, id: str) -> tuple[Row, dict[str, Any]] | None:
        """A row under review, and the verdict that held it."""
        if (raw := self.store.get(self.name, REVIEWS, id)) is None:
            return None
        verdict, _, row = raw.partition(b"\n")
        return decode_row(row), orjson.loads(verdict)

    def earlier(self, id: str) -> tuple[Head, Row] | None:
        """The memory that a task's version of the id has replaced, while that version may still be discarded."""
        if (raw := self.store.get(self.name, EARLIER, id)) is None:
            return None
        head, _, row = raw.partition(b"\n")
        return Head(*orjson.loads(head)), decode_row(row)

    def earlier_heads(self) -> Iterator[tuple[str, Head]]:
        for id, raw in sorted(self.store.scan(self.name, EARLIER).items()):
            yield id, Head(*orjson.loads(raw.partition(b"\n")[0]))

    def disputes(self, id: str) -> dict[str, tuple[int, Labels]]:
        """The time and labels of each held item that supersedes the id."""
        return orjson.loads(raw) if (raw := self.store.get(self.name, DISPUTES, id)) else {}

    def with_memory(self, change: MemoryChange) -> MemoryChange:
        """Add the memory that has the change's id and scope now, unless it is withdrawn."""
        row = self.row(change.id)
        if row is None or row.revoked or row.disputed or not is_memory(row.candidate):
            return change
        is_same_scope = canonical(row.candidate.scope) == canonical(change.scope)
        return change.model_copy(update={"candidate": row.candidate}) if is_same_scope else change

    def latest_erasure(self) -> Erasure:
        return Erasure(*orjson.loads(raw)) if (raw := self.store.get(self.name, ERASURE, LATEST)) else Erasure()

    def endings(self, task: str) -> list[Ending]:
        stored = orjson.loads(raw) if (raw := self.store.get(self.name, ENDED, task)) else []
        return [Ending(part) if isinstance(part, dict) else Ending(*part) for part in stored]

    def has_ended(self, scope: Labels, but_for: str | None = None) -> bool:
        """Whether every task in the scope has ended for it. State that tasks share lasts as long as any of them."""
        tasks = values(scope, TASK)
        return bool(tasks) and all(
            task == but_for or any(part.covers(scope) for part in self.endings(task)) for task in tasks
        )


class Space(SpaceReader):
    """Changes one space's tables on behalf of the ledger record at `offset`."""

    def __init__(self, write_batch: WriteBatch, name: str, offset: int, appended: int) -> None:
        super().__init__(write_batch, name)
        self.write_batch, self.offset, self.appended = write_batch, offset, appended

    def is_spared(self, fate: str, put: int) -> bool:
        """Whether a later sweep recorded that this put was not yet revoked, erased or in conflict at this offset.

        The sweep has removed the puts on which that decision rested, so a replay cannot work it out again.
        """
        return fate in self.write_batch.spared and self.offset < self.write_batch.spared[fate].get(put, 0)

    def set(self, table: str, key: str, value: bytes | None) -> None:
        self.write_batch.set(self.name, table, key, value)

    def set_row(self, id: str, raw: bytes | None) -> None:
        if raw and self.disputes(id):
            raw = with_dispute(raw, self._is_disputed(decode_row(raw).candidate))
        self.set(ROWS, id, raw)
        self.write_batch.positions[self.name] = self.offset + 1

    def hold(self, row: Row, verdict: dict[str, Any]) -> None:
        """Queue a row for review. What it corrects is not admitted meanwhile."""
        held = row.candidate
        self.set(REVIEWS, held.id, orjson.dumps(verdict) + b"\n" + encode_row(row))
        for id in verdict.get("disputes", ()):
            self._set_disputes(id, {**self.disputes(id), held.id: (time_of(held), without_task(held.scope))})

    def release(self, id: str) -> None:
        """Take a row out of the review queue, and end its disputes."""
        for old in held[1].get("disputes", ()) if (held := self.held(id)) else ():
            self._set_disputes(old, {other: facts for other, facts in self.disputes(old).items() if other != id})
        self.set(REVIEWS, id, None)

    def _set_disputes(self, id: str, disputes: dict[str, tuple[int, Labels]]) -> None:
        self.set(DISPUTES, id, orjson.dumps(disputes, option=orjson.OPT_SORT_KEYS) if disputes else None)
        if raw := self.store.get(self.name, ROWS, id):
            self.set_row(id, with_dispute(raw, False))
            if not (old := decode_row(raw)).revoked and old.disputed != self._is_disputed(old.candidate):
                self.announce(old.candidate, "stored" if old.disputed else "disputed")

    def _is_disputed(self, old: Candidate) -> bool:
        """A row is disputed if an approval would make it historical for all of its readers."""
        return TASK not in old.scope and any(
            is_owned(old.scope, labels) and (new not in old.supersedes or (time, new) >= (time_of(old), old.id))
            for new, (time, labels) in self.disputes(old.id).items()
        )

    def remember(self, candidate: Candidate) -> None:
        """Announce a row that has just been set, and index it for the write gate's search for duplicates."""
        is_disputed = bool(self.disputes(candidate.id)) and self._is_disputed(candidate)
        self.announce(candidate, "disputed" if is_disputed else "stored")
        if update := _update_of(candidate):
            self.set(updates_table(candidate.scope), candidate.id, pack(update))
        if candidate.source == "memory":
            self.set(TEXTS, text_key(candidate.text, candidate.scope), candidate.id.encode())

    def announce(self, candidate: Candidate, change: Change) -> None:
        """Tell subscribers what this record did to a candidate, if that is a memory."""
        if is_memory(candidate):
            key = self.offset, self.name, candidate.id, canonical(candidate.scope)
            self.write_batch.memory_changes.pop(key, None)
            self.write_batch.memory_changes[key] = change

    def versions(self, id: str) -> list[Candidate]:
        """The id's row, and the version behind it."""
        rows = [self.row(id), earlier[1] if (earlier := self.earlier(id)) else None]
        return [row.candidate for row in rows if row]

    def link(self, id: str, head: Head, present: bool = True) -> None:
        for parent in head.parents or ():
            self.set(DERIVED + parent, id, b"1" if present else None)
        if not head.state:
            for task in values(head.scope, TASK):
                self.set(OF_TASK + task, id, b"1" if present else None)

    def close(self, id: str, head: Head, decision: Decision | None = None) -> None:
        """Stop a version from waiting for the write gate, and resolve the receipt that waited for its verdict."""
        if not head.state and TASK in head.scope:
            for task in values(head.scope, TASK):
                self.set(OF_TASK + task, id, None)
            self.write_batch.set(NO_SPACE, DUE, compound(self.name, "late", id), None)
        if head.waiting:
            receipt = Receipt("applied", self.offset, notice=NoticeCode.TASK_ENDED, decision=decision)
            self.set(RECEIPTS, head.waiting, pack(receipt))

    def remove(self, id: str, head: Head) -> None:
        """Remove everything about an id, except the marks of its revocation and erasure."""
        self.close(id, head)
        self.link(id, head, present=False)
        self.set(HEADS, id, None)
        self.set(WRITERS, id, None)
        self.drop_earlier(id, head)
        if head.state == "held":
            self.release(id)
        elif head.state != "discarded":
            self.drop_row(id)

    def drop_earlier(self, id: str, head: Head) -> None:
        """Give up the memory that this head has replaced. While the head is held, that memory is the id's row."""
        if TASK in head.scope and head.state in ("", "held") and self.store.get(self.name, EARLIER, id):
            self.set(EARLIER, id, None)
            if head.state == "held":
                self.drop_row(id)

    def give_way(self, id: str, head: Head) -> None:
        """Remove a task's version, and make the version that it replaced the id's own again."""
        earlier, _, raw = (self.store.get(self.name, EARLIER, id) or b"").partition(b"\n")
        self.remove(id, head)
        self.link(id, Head(*orjson.loads(earlier)))
        self.set(HEADS, id, earlier)
        self.set_row(id, raw)
        self.remember(decode_row(raw).candidate)

    def drop_row(self, id: str) -> None:
        if (row := self.row(id)) and _update_of(row.candidate):
            self.set(updates_table(row.candidate.scope), id, None)
        if row and not row.revoked:
            self.announce(row.candidate, "replaced")
        if row and row.candidate.source == "memory":
            key = text_key(row.candidate.text, row.candidate.scope)
            if self.store.get(self.name, TEXTS, key) == id.encode():
                self.set(TEXTS, key, None)
        self.set_row(id, None)

    def owe_sweep(self) -> None:
        """Note that the ledger holds erased content, up to this record."""
        self.write_batch.set(NO_SPACE, UNSWEPT, self.name, b"%d" % self.offset)
