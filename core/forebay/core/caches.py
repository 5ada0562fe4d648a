"""The cache that is bounded by bytes."""

from collections.abc import Callable
from typing import TypeVar

from cachetools import LRUCache

K = TypeVar("K")
V = TypeVar("V")


class BytesLRU(LRUCache[K, V]):
    """A value that alone is over the capacity counts as filling it, so that the one in use always stays."""

    def __init__(self, most_bytes: int, size_of: Callable[[V], int]) -> None:
        super().__init__(most_bytes, lambda value: min(size_of(value), most_bytes))
