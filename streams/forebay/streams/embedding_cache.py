"""Recent embeddings by a hash of their text, so that a text is embedded once however often it comes."""

import threading
from collections.abc import Callable
from hashlib import blake2b

from cachetools import TTLCache, cached

from forebay.schemas.ledger import Embedding
from forebay.streams.forking import after_fork

# A vector says something about its text, so it must not outlive an erasure for long.
_SECONDS = 3600
_ENTRY_OVERHEAD_BYTES = 800


class EmbeddingCache:
    """A thread-safe cache. If another thread is embedding the same text, the caller waits for that result."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._start()
        after_fork(self._start)  # A child would wait for ever for a text that a thread of the parent was embedding.

    def _start(self) -> None:
        self._kept: TTLCache[bytes, Embedding] = TTLCache(self._capacity, _SECONDS, getsizeof=_size)
        self._guard = threading.Condition()
        self.get = cached(self._kept, _key, condition=self._guard)(_embed)

    def expire(self) -> None:
        with self._guard:
            self._kept.expire()


def _embed(kind: str, text: str, embed: Callable[[], Embedding]) -> Embedding:
    return embed()


def _key(kind: str, text: str, embed: Callable[[], Embedding]) -> bytes:
    """`kind` tells apart the ways of embedding one text, such as a query and a candidate."""
    return blake2b(f"{kind}\n{text}".encode(), digest_size=20).digest()


def _size(embedding: Embedding) -> int:
    return len(embedding.data) + _ENTRY_OVERHEAD_BYTES
