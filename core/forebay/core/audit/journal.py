"""The journal of erasures: `erase` events, which hold no content, for a ledger that has lost some of them."""

from collections.abc import Iterable, Iterator

import orjson

from forebay.core.row import digest
from forebay.core.scopes import Labels, canonical
from forebay.core.tables.fold import stand_ins_in
from forebay.core.tables.space import SpaceReader
from forebay.core.tables.store import FENCES, MARKS, RECEIPTS
from forebay.schemas.events import Erase
from forebay.schemas.fields import from_micros, micros
from forebay.schemas.ledger import Entry, Markers

# Starts the receipt of an erasure that is known only by its effect, such as that on a derived candidate.
_EFFECT = "erased-"


def erasures_in_ledger(entries: Iterable[Entry]) -> Iterator[Erase]:
    """The entries must be as a sweep leaves them, which is without the erasures that were refused."""
    for entry in entries:
        if isinstance(event := entry.body, Erase):
            stamps = {"event_id": entry.event_id, "time": event.time or from_micros(entry.appended)}
            # Its sender's rights were checked when it was applied.
            yield event.model_copy(update=stamps | {"within": None, "owner": None, "meta": {}})
        elif isinstance(event, Markers):
            yield from (_effect(entry.space, taken.time, id=id) for id, taken in event.erased.items())
            yield from erasures_in_ledger(stand_ins_in([entry]).values())


def erasures_in_tables(tables: SpaceReader) -> Iterator[Erase]:
    yield from (_effect(tables.name, time, scope=scope) for scope, time in _fences(tables))
    for id in tables.store.scan(tables.name, MARKS):
        if (time := tables.mark(id).erased) is not None:
            yield _effect(tables.name, time, id=id)


def is_effect(event: Erase) -> bool:
    return (event.event_id or "").startswith(_EFFECT)


def in_order(journal: Iterable[Erase]) -> list[Erase]:
    """Each erasure once, oldest first, and without the effects that only repeat an event."""
    events = {(event.space, event.event_id): event for event in journal}.values()
    stated = {_target(event) for event in events if not is_effect(event)}
    needed = (event for event in events if not (is_effect(event) and _target(event) in stated))
    return sorted(needed, key=lambda event: (time_of(event), is_effect(event)))


def missing_from(tables: SpaceReader, journal: Iterable[Erase]) -> Iterator[Erase]:
    """Those of a space's erasures that its tables do not know. To repeat another would take what was put after it."""
    fences = dict[object, int]()
    for scope, time in sorted(_fences(tables), key=lambda fence: fence[1]):
        fences[canonical(scope)] = time
    for event in journal:
        held = fences.get(canonical(event.scope or {})) if event.id is None else tables.mark(event.id).erased
        is_in_force = is_effect(event) and held is not None and held >= time_of(event)
        if not is_in_force and tables.store.get(tables.name, RECEIPTS, event.event_id or "") is None:
            yield event


def time_of(event: Erase) -> int:
    assert event.time is not None
    return micros(event.time)


def _fences(tables: SpaceReader) -> Iterator[tuple[Labels, int]]:
    return (fence for raw in tables.store.scan(tables.name, FENCES).values() for fence in orjson.loads(raw))


def _target(event: Erase) -> tuple[object, ...]:
    return event.space, event.id, canonical(event.scope or {}), time_of(event)


def _effect(space: str, time: int, id: str | None = None, scope: Labels | None = None) -> Erase:
    receipt = _EFFECT + digest(orjson.dumps([id, canonical(scope or {}), time]))
    target = {"id": id} if id is not None else {"scope": scope} if scope else {"all": True}
    return Erase.model_validate({"space": space, "event_id": receipt, "time": from_micros(time), **target})
