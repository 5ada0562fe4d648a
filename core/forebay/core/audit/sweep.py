"""Plans the sweep of one space: the records to append and to tombstone, such that a replay gives the same tables."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TypeVar

import orjson

from forebay.core.answers import entry_of
from forebay.core.audit.ageing import Ageing, spent_vectors
from forebay.core.audit.erasure import ErasedRecords
from forebay.core.audit.survey import Survey
from forebay.core.tables.fold import Logged, stand_in_for, with_stand_ins
from forebay.core.tables.records import FOREVER, Mark, read_receipt
from forebay.core.tables.store import RECEIPTS, UNSWEPT
from forebay.core.tables.withdrawal import HOWS
from forebay.schemas.events import EndTask, Erase, Put, Revoke
from forebay.schemas.ledger import NO_SPACE, Body, Entry, Markers, Scrubbed, Swept, Taken

T = TypeVar("T")
# Half of the smallest message size that Kafka may be given.
_BYTES_A_RECORD = 500_000
# What a name's time, offset and punctuation add to it.
_BYTES_A_NAME = 70
_NO_CUTOFF = -(2**63)


@dataclass(frozen=True)
class Sweep:
    """Append `before`, tombstone the offsets in order, then append `after`. It is safe to stop at any point."""

    before: list[Entry]
    tombstones: list[int]
    after: list[Entry]


def plan_sweep(space: str, records: Sequence[Logged], now: int, cutoff: int | None) -> Sweep:
    """Plan to remove erased content and, with a `cutoff`, whatever stopped mattering before that time."""
    if not records:
        return Sweep([], [], [])
    whole = with_stand_ins(records)
    sweep = _plan(space, whole, now, cutoff)
    going, copies = set(sweep.tombstones), {}
    if has_erasure(records):
        copies = {at: copy for at, entry in records if at not in going and (copy := stand_in_for(at, entry))}
    # A record that has a stand-in goes with the records that carry it.
    carriers: dict[int, list[int]] = {}
    for offset, entry in records:
        for original in entry.body.stand_ins if isinstance(entry.body, Markers) else ():
            carriers.setdefault(original, []).append(offset)
    present = {offset for offset, _ in records}
    tombstones = [at for offset in sweep.tombstones for at in (*carriers.get(offset, ()), offset) if at in present]
    before = [entry_of(space, f"stand-in-{offset}", now, copy) for offset, copy in copies.items()]
    return Sweep([*sweep.before, *before], [*tombstones, *copies], sweep.after)


def _plan(space: str, records: Sequence[Logged], now: int, cutoff: int | None) -> Sweep:
    survey, upto = Survey(space, records), records[-1][0] + 1
    erasures, ageing = ErasedRecords(survey), Ageing(survey, _NO_CUTOFF if cutoff is None else cutoff)
    erased, emptied = erasures.puts(), erasures.answers()
    puts = erased | (set() if cutoff is None else ageing.puts())
    touched = {body.id for offset in puts if isinstance(body := survey.entries[offset].body, Put)}
    versions = {offset for id in touched for offset, _ in survey.puts[id]}
    # These had no effect only because of a put that is going, so they must go first.
    first = survey.repeats | (versions - survey.won) | _refused(survey, any_put_goes=bool(puts))
    undone = versions & survey.undone
    # A watch that stands keeps its record until it ends or its lease runs out.
    erased_others = erasures.others()
    lapsed = [
        id for id in ageing.lapsed_watches(now) if cutoff is not None or ageing.watches[id].renewed in erased_others
    ]
    kept_watches = {stored.renewed for stored in ageing.watches.values()}
    kept_watches -= erased_others.intersection(ageing.watches[id].renewed for id in lapsed)
    others = emptied.keys() | (erased_others - kept_watches) | _spent_bookkeeping(survey)
    # What goes before its time could still be delivered again, and must find its receipt even in rebuilt tables.
    early = (first | undone) - survey.repeats
    early = {at for at in early if cutoff is None or survey.entries[at].appended >= cutoff}
    bodies: list[Body] = [*_spared(survey, touched, upto), *_markers(survey, erased, early)] if puts or early else []
    bodies += (Swept(upto=upto, watches=chunk) for chunk in _chunks(lapsed))
    if cutoff is not None:
        others |= ageing.others(puts | undone)
        bodies += _swept(survey, ageing, upto, cutoff)
    vectors = spent_vectors(survey, puts | first | undone, cutoff)
    is_scrubbed = survey.store.get(NO_SPACE, UNSWEPT, space) is not None and erased_others.isdisjoint(kept_watches)
    return Sweep(
        [*(entry_of(space, f"sweep-{upto}", now, body) for body in bodies), *emptied.values()],
        _in_safe_order(survey, [*vectors, *sorted(first), *sorted(undone)], puts, others),
        [entry_of(space, f"sweep-{upto}", now, Scrubbed(upto=upto))] if is_scrubbed else [],
    )


def has_erasure(records: Sequence[Logged]) -> bool:
    """An erasure that its sender's labels allowed leaves only markers, once the candidate that had them is gone."""
    bodies = (entry.body for _, entry in with_stand_ins(records))
    return any(isinstance(body, Erase) or (isinstance(body, Markers) and body.erased) for body in bodies)


def without_erased(space: str, records: Sequence[Logged]) -> Sequence[Logged]:
    """The records as they will stand after the next sweep, so that no tool shows erased content meanwhile."""
    if not has_erasure(records):
        return with_stand_ins(records)
    sweep = plan_sweep(space, records, records[-1][1].appended, None)
    gone = set(sweep.tombstones)
    kept = [record for record in records if record[0] not in gone]
    return with_stand_ins([*kept, *enumerate(sweep.before, records[-1][0] + 1)])


def _in_safe_order(survey: Survey, first: list[int], puts: set[int], others: set[int]) -> list[int]:
    """Order tombstones so that effects go before causes: answers before their items, children before parents."""
    answers = others.intersection(offset for offset, _, _ in survey.answers)
    destroyed = [offset for offset in reversed(survey.destroyed) if offset in puts]
    by_id = sorted(([at for at, _ in versions if at in puts] for versions in survey.puts.values()), reverse=True)
    last = set(destroyed)
    ahead = [at for at in chain(first, sorted(answers), *by_id) if at not in last]
    return list(dict.fromkeys([*ahead, *destroyed, *sorted(others)]))


def _refused(survey: Survey, any_put_goes: bool) -> set[int]:
    """Events that were refused because of another candidate, and might be accepted once that one's put is gone."""
    return {
        offset
        for offset, entry in survey.records
        if survey.outcomes.get(offset) == "rejected"
        and (
            isinstance(entry.body, Revoke | Erase)
            or (any_put_goes and isinstance(entry.body, Put | EndTask) and entry.body.owner)
        )
    }


def _spared(survey: Survey, touched: set[str], upto: int) -> Iterator[Markers]:
    """Record what became of the puts whose fate depended on a version that is going."""
    withdrawn_once = {id for id in touched if survey.tables.mark(id) != Mark()}
    won = [(offset, put) for versions in survey.puts.values() for offset, put in versions if offset in survey.won]
    for children in _chunks(offset for offset, put in won if not withdrawn_once.isdisjoint(put.derived_from)):
        yield Markers(spared={how: {at: survey.withdrawn[how].get(at, upto) for at in children} for how in HOWS})
    checked = survey.spared.get("conflict", {})
    conditional = (
        at for at, put in won if at in survey.put_back or (put.expected_version is not None and put.id in touched)
    )
    for offsets in _chunks(at for at in conditional if at not in checked):
        yield Markers(spared={"conflict": dict.fromkeys(offsets, upto)})


def _markers(survey: Survey, erased: set[int], early: set[int]) -> Iterator[Markers]:
    recorded = [entry.body for _, entry in survey.records if isinstance(entry.body, Markers)]
    for how in HOWS:
        known: dict[str, Taken] = {id: taken for markers in recorded for id, taken in getattr(markers, how).items()}
        for chunk in _chunks(pair for pair in sorted(survey.taken[how].items()) if known.get(pair[0]) != pair[1]):
            yield Markers.model_validate({how: dict(chunk)})
    for receipts in _chunks(sorted({survey.entries[offset].event_id for offset in erased})):
        yield Markers(events=receipts, erased_events=receipts)
    for receipts in _chunks(sorted({survey.entries[offset].event_id for offset in early - erased})):
        yield Markers(events=receipts)


def _chunks(names: Iterable[T]) -> Iterator[tuple[T, ...]]:
    """Split names, or pairs that start with a name, so that each part fits in one record."""
    chunk: list[T] = []
    size = 0
    for each in names:
        cost = len(orjson.dumps(each[0] if isinstance(each, tuple) else each)) + _BYTES_A_NAME
        if size + cost > _BYTES_A_RECORD:
            yield tuple(chunk)
            chunk, size = [], 0
        chunk.append(each)
        size += cost
    if chunk:
        yield tuple(chunk)


def _swept(survey: Survey, ageing: Ageing, upto: int, cutoff: int) -> Iterator[Swept]:
    yield from (Swept(upto=upto, ids=chunk) for chunk in _chunks(ageing.dead_ids))
    window = next((offset for offset, entry in survey.records if entry.appended >= cutoff), upto)
    receipts = map(read_receipt, survey.store.scan(survey.space, RECEIPTS).values())
    if any(receipt.offset != FOREVER and receipt.offset < window for receipt in receipts):
        yield Swept(upto=upto, receipts_before=window)


def _spent_bookkeeping(survey: Survey) -> set[int]:
    """Find the records of earlier sweeps that a later one replaces, or whose subjects are all gone."""
    spent: set[int] = set()
    latest: dict[str, int] = {}
    watched = {getattr(entry.body, "id", None) for _, entry in survey.records if entry.body.type == "watch"}
    for offset, entry in survey.records:
        body = entry.body
        if isinstance(body, Scrubbed) or (isinstance(body, Swept) and body.receipts_before):
            spent.update([latest[body.type]] if body.type in latest else [])
            latest[body.type] = offset
        elif isinstance(body, Markers) and body.spared:
            if not any(at in survey.entries for puts in body.spared.values() for at in puts):
                spent.add(offset)
        elif isinstance(body, Swept):
            has_puts = any(at < body.upto for id in body.ids for at, _ in survey.puts.get(id, ()))
            spent.update([] if has_puts or not watched.isdisjoint(body.watches) else [offset])
    return spent
