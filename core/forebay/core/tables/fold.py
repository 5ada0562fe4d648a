"""Applies ledger records to the tables, which is called folding. Only the first copy of an event has an effect."""

from collections.abc import Iterable, Mapping, Sequence

from forebay.core.scopes import TASK, values
from forebay.core.tables import grants, puts, tasks, vectors, watches, withdrawal
from forebay.core.tables.records import FOREVER, Receipt, labels_of, pack, read_receipt
from forebay.core.tables.space import Space, SpaceReader
from forebay.core.tables.store import (
    DISPUTES,
    EARLIER,
    ENDED,
    FENCES,
    HEADS,
    MARKS,
    RECEIPTS,
    REVIEWS,
    ROWS,
    UNSWEPT,
    MemoryStore,
    Refusal,
    Spared,
    Store,
    Table,
    WriteBatch,
    compound,
)
from forebay.schemas.errors import Refused
from forebay.schemas.events import EndTask, Erase, GrantAccess, Put, Review, Revoke, Unwatch, Watch
from forebay.schemas.fields import micros
from forebay.schemas.ledger import (
    NO_SPACE,
    Answer,
    Ended,
    Entry,
    Markers,
    Reembedded,
    Rejected,
    Scrubbed,
    StoredPolicy,
    Swept,
    decode_entry,
    encode_entry,
)
from forebay.schemas.outputs import LatestErasure, MemoryChange, Verdict

Logged = tuple[int, Entry]


def fold(store: Store, records: Iterable[Logged], spared: Spared | None = None) -> WriteBatch:
    """Return the writes and outputs that these records cause, in order. The store itself is not changed.

    A caller that folds a swept ledger in several calls must pass the `spared_in` of all its records to each call.
    """
    records = list(records)
    write_batch = WriteBatch(store, spared_in(entry for _, entry in records) if spared is None else spared)
    for offset, entry in records:
        apply(write_batch, offset, entry)
    return write_batch


def memory_changes(write_batch: WriteBatch, first_offset: int = 0) -> list[MemoryChange]:
    """The records for subscribers. They are made only here, since most folds publish nothing."""
    return [
        MemoryChange.model_construct(
            space=space,
            id=id,
            change=change,
            offset=offset,
            scope={label: names[0] if len(names) == 1 else names for label, names in scope},
        )
        for (offset, space, id, scope), change in write_batch.memory_changes.items()
        if offset >= first_offset
    ]


def spared_in(entries: Iterable[Entry]) -> Spared:
    """What sweeps have recorded about earlier puts, which the fold must know before it comes to those puts."""
    spared: dict[str, dict[int, int]] = {}
    for entry in entries:
        for fate, offsets in entry.body.spared.items() if isinstance(entry.body, Markers) else ():
            known = spared.setdefault(fate, {})
            known.update((put, max(until, known.get(put, 0))) for put, until in offsets.items())
    return spared


def latest_erasure_in(space: str, records: Iterable[Logged]) -> LatestErasure:
    """Return what the tables would say of the space's latest erasure, from its ledger records alone."""
    store = MemoryStore()
    store.save(fold(store, records))
    return SpaceReader(store, space).latest_erasure().report


def likely_reads(records: Iterable[Logged]) -> dict[Table, set[str]]:
    """Keys that the fold will probably read, so that a remote store can fetch them in one step."""
    wanted: dict[Table, set[str]] = {}

    def want(space: str, table: str, *keys: str) -> None:
        wanted.setdefault((space, table), set()).update(keys)

    for _, entry in records:
        space, body = entry.space, entry.body
        want(space, RECEIPTS, entry.event_id)
        if isinstance(body, Put):
            want(space, HEADS, body.id, *body.supersedes)
            want(space, DISPUTES, body.id)
            want(space, MARKS, body.id, *body.derived_from)
            want(space, FENCES, *withdrawal.fence_keys(labels_of(body)))
            if TASK in body.scope:
                want(space, ENDED, *values(body.scope, TASK))
                want(space, EARLIER, body.id)
        elif isinstance(body, Revoke | Verdict):
            want(space, HEADS, body.id)
            want(space, MARKS, body.id)
            want(space, ROWS, body.id)
            want(space, DISPUTES, body.id)
            want(space, EARLIER, body.id)
        elif isinstance(body, Reembedded):
            for table in (ROWS, REVIEWS, EARLIER, DISPUTES):
                want(space, table, body.id)
        elif isinstance(body, Ended):
            want(space, RECEIPTS, body.receipt)
            want(space, ENDED, body.task)
    return wanted


def apply(write_batch: WriteBatch, offset: int, entry: Entry) -> None:
    """Add the effects of one ledger record to the unsaved writes."""
    space = Space(write_batch, entry.space, offset, entry.appended)
    match entry.body:
        case Verdict() as verdict:
            tasks.carry_out(space, verdict)
        case Answer() as answer:
            watches.note_sent(space, answer)
        case Reembedded() as reembedded:
            vectors.replace_vectors(space, reembedded, entry.embeddings.get(""))
        case Markers() as markers:
            withdrawal.restore(space, markers)
        case Swept() as swept:
            _forget(space, swept)
        case Scrubbed(upto=upto):
            if (last := space.store.get(NO_SPACE, UNSWEPT, space.name)) and int(last) < upto:
                space.write_batch.set(NO_SPACE, UNSWEPT, space.name, None)
        case Ended() as ended:
            known = space.store.get(space.name, RECEIPTS, ended.receipt)
            if known is None or read_receipt(known).status == "pending":
                tasks.end(space, ended)
        case StoredPolicy():
            pass
        case body if space.store.get(space.name, RECEIPTS, entry.event_id) and not puts.is_put_back(space, entry):
            if isinstance(body, Put):
                puts.repeat(space, body)
        case _:
            try:
                receipt = _apply_event(space, entry)
            except Refused as refusal:
                space.write_batch.refusals.append(Refusal(space.offset, entry, refusal.problem))
                receipt = Receipt("rejected", space.offset, None, refusal.code, refusal.message)
            space.set(RECEIPTS, entry.event_id, pack(receipt))


def _apply_event(space: Space, entry: Entry) -> Receipt:
    event = entry.body
    if isinstance(event, Put):
        receipt = puts.put(space, entry, event)
        puts.withdraw_rest(space, event)
        return receipt
    if isinstance(event, Rejected):
        return Receipt("rejected", space.offset, None, event.error.code, event.error.message)
    time = micros(stated) if (stated := getattr(event, "time", None)) else entry.appended
    match event:
        case Revoke():
            return withdrawal.revoke(space, event, time)
        case Erase():
            return withdrawal.erase(space, event, time)
        case EndTask():
            return tasks.ask_to_end(space, entry.event_id, event, time)
        case Review():
            return tasks.review(space, event)
        case GrantAccess():
            return grants.grant(space, event, entry.empty_spaces)
        case Watch() | Unwatch():
            watches.set_watch(space, event.id, entry if isinstance(event, Watch) else None)
    return Receipt("applied", space.offset)


def _forget(space: Space, swept: Swept) -> None:
    for id in swept.ids:
        if (head := space.head(id)) and head.offset < swept.upto:
            expired = [] if head.revoked else space.versions(id)
            space.remove(id, head)
            for version in expired:
                space.announce(version, "expired")
    for id in swept.watches:
        raw = space.store.get(NO_SPACE, ROWS, compound(space.name, id))
        if raw and watches.read_watch(raw).renewed < swept.upto:
            watches.set_watch(space, id, None)
    for event_id, raw in space.store.scan(space.name, RECEIPTS).items() if swept.receipts_before else ():
        if (receipt := read_receipt(raw)).offset != FOREVER and receipt.offset < swept.receipts_before:
            space.set(RECEIPTS, event_id, None)


def stand_in_for(offset: int, entry: Entry) -> Markers | None:
    """Copy, without its `meta`, a record of format 1 that must outlast an erasure. None if it needs no copy.

    Its place in the order matters and Kafka cannot rewrite a record, so a sweep appends this copy, which names the
    original's offset, and tombstones the original.
    """
    if not (isinstance(entry.body, Revoke | Erase | Review | EndTask | Unwatch) and entry.body.meta):
        return None
    clean = entry.model_copy(update={"body": entry.body.model_copy(update={"meta": {}})})
    return Markers(stand_ins={offset: encode_entry(clean).decode()})


def stand_ins_in(entries: Iterable[Entry]) -> dict[int, Entry]:
    markers = (entry.body for entry in entries if isinstance(entry.body, Markers))
    return {offset: decode_entry(raw.encode()) for each in markers for offset, raw in each.stand_ins.items()}


def with_stand_ins(records: Sequence[Logged], stand_ins: Mapping[int, Entry] | None = None) -> Sequence[Logged]:
    """The records in their order, with a stand-in wherever the original is gone."""
    if stand_ins is None:
        stand_ins = stand_ins_in(entry for _, entry in records)
    return sorted({**stand_ins, **dict(records)}.items()) if stand_ins else records
