"""What operators and memory systems read from the tables."""

from collections.abc import Iterable

from forebay.core.tables.fold import Logged, fold
from forebay.core.tables.space import SpaceReader
from forebay.core.tables.store import REVIEWS, MemoryStore, Store
from forebay.schemas.outputs import LatestErasure, Verdict
from forebay.schemas.reports import Remembered


def held_items(store: Store, spaces: Iterable[str]) -> list[Remembered]:
    return [
        Remembered(verdict=Verdict.model_validate(held[1]), candidate=held[0].candidate)
        for space in sorted(spaces)
        for id in sorted(store.scan(space, REVIEWS))
        if (held := SpaceReader(store, space).held(id))
    ]


def graduate_of(store: Store, verdict: Verdict) -> Remembered | None:
    row = SpaceReader(store, verdict.space).row(verdict.id)
    if row is None or row.revoked or row.offset != verdict.offset or row.candidate.source != "memory":
        return None
    return Remembered(verdict=verdict, candidate=row.candidate)


def latest_erasure_in(space: str, records: Iterable[Logged]) -> LatestErasure:
    """Return what the tables would say of the space's latest erasure, from its ledger records alone."""
    store = MemoryStore()
    store.save(fold(store, records))
    return SpaceReader(store, space).latest_erasure().report
