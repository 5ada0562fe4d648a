"""Recent embeddings by a hash of their text, so that a text is embedded once however often it comes."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from hashlib import blake2b
from time import monotonic

from forebay.schemas.ledger import Embedding

# A vector says something about its text, so one that is not used again must not outlive an erasure for long.
_SECONDS = 3600
_ENTRY_OVERHEAD_BYTES = 700


class EmbeddingCache:
    """Thread-safe. A thread that asks for a text which another is embedding waits for that result."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._nbytes = capacity, 0
        self._lock = threading.Lock()
        self._kept: OrderedDict[bytes, tuple[Embedding, float]] = OrderedDict()
        self._running: dict[bytes, Future[Embedding]] = {}

    def get(self, kind: str, text: str, embed: Callable[[], Embedding]) -> Embedding:
        """`kind` tells apart the ways of embedding one text, such as a query and a candidate."""
        key = blake2b(f"{kind}\n{text}".encode(), digest_size=20).digest()
        with self._lock:
            if key in self._kept:
                return self._keep(key, self._kept[key][0])
            is_running = key in self._running
            result = self._running.setdefault(key, Future())
        if not is_running:
            try:
                result.set_result(embed())
            except BaseException as error:
                result.set_exception(error)
            with self._lock:
                del self._running[key]
                self._keep(key, result.result())
        return result.result()

    def expire(self) -> None:
        with self._lock:
            self._trim()

    def _keep(self, key: bytes, embedding: Embedding) -> Embedding:
        if self._kept.pop(key, None) is None:
            self._nbytes += len(embedding.data) + _ENTRY_OVERHEAD_BYTES
        self._kept[key] = embedding, monotonic() + _SECONDS
        self._trim()
        return embedding

    def _trim(self) -> None:
        while self._kept and (self._nbytes > self._capacity or next(iter(self._kept.values()))[1] < monotonic()):
            _, (embedding, _) = self._kept.popitem(last=False)
            self._nbytes -= len(embedding.data) + _ENTRY_OVERHEAD_BYTES
