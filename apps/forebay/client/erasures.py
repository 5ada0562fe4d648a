"""How a reader of the output topics learns of a space's latest erasure, with nothing but Kafka if need be."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from time import monotonic

from cachetools.func import ttl_cache

from forebay.core.tables.fold import latest_erasure_in
from forebay.schemas.errors import Unavailable
from forebay.schemas.outputs import LatestErasure
from forebay.streams.broker import Admin
from forebay.streams.ledger import Ledger

# How long an answer that came by way of Kafka is trusted.
TRUST_SECONDS = 0.1
# A failed try costs a whole deadline, so the tables are left alone for a while after one.
_RETRY_SECONDS = 60
_SPACES_KEPT = 10_000


class Erasures:
    """Asks the tables. While they cannot be reached it folds the space's ledger, which is slower."""

    def __init__(self, from_tables: Callable[[str], LatestErasure], admin: Admin) -> None:
        self._from_tables, self._admin = from_tables, admin
        self._retry_at = 0.0
        self._from_ledger = ttl_cache(_SPACES_KEPT, TRUST_SECONDS)(self._at_end)
        self._folded = lru_cache(_SPACES_KEPT)(self._fold)

    def __call__(self, space: str) -> LatestErasure:
        if monotonic() >= self._retry_at:
            try:
                return self._from_tables(space)
            except Unavailable:
                self._retry_at = monotonic() + _RETRY_SECONDS
        return self._from_ledger(space)

    def _at_end(self, space: str) -> LatestErasure:
        return self._folded(space, self._ledger.span(self._ledger.partition_of(space))[1])

    def _fold(self, space: str, end: int) -> LatestErasure:
        logs = self._ledger.spaces(self._ledger.partition_of(space), end, lambda: None, [space])
        return latest_erasure_in(space, [record for log in logs if log.space == space for record in log.records])

    @cached_property
    def _ledger(self) -> Ledger:
        return Ledger(self._admin)
