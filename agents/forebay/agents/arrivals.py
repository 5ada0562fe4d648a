"""Wakes a waiting request once this process has applied its receipt. Other workers' writes are found by polling."""

import asyncio
from weakref import WeakValueDictionary

from forebay.core.tables.store import RECEIPTS, WriteBatch


class Arrivals:
    """The receipts that requests are waiting for. Use it only on the event loop's thread."""

    def __init__(self) -> None:
        self._awaited: WeakValueDictionary[tuple[str, str], asyncio.Event] = WeakValueDictionary()
        # The ledger partitions that this process folded when it last looked.
        self.partitions: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._awaited)

    def of(self, space: str, receipt: str) -> asyncio.Event:
        return self._awaited.setdefault((space, receipt), asyncio.Event())

    def announce(self, write_batch: WriteBatch) -> None:
        for (space, receipt), arrived in list(self._awaited.items()):
            if receipt in write_batch.writes.get((space, RECEIPTS), ()):
                del self._awaited[space, receipt]
                arrived.set()
