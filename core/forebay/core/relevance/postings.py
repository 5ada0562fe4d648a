"""The inverted index: for each term, the slots that hold it."""

from collections.abc import Container, Iterable, Mapping
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

# A posting is one word of 32 bits: the slot, then how often the term occurs in it.
COUNT_BITS = 4
MAX_COUNT = (1 << COUNT_BITS) - 1
_POSTING = np.dtype("<u4")
_BYTES_A_TERM = 150


class Postings:
    """Each term's postings are kept as bytes, so that those of many terms are gathered with no Python step for each."""

    def __init__(self) -> None:
        # Most terms occur once. Those of one row share an immutable value, and only a second row makes it a bytearray.
        self._by_term: dict[str, bytes | bytearray] = {}
        self._total = 0

    @property
    def nbytes(self) -> int:
        return _BYTES_A_TERM * len(self._by_term) + 5 * self._total

    @property
    def terms(self) -> Container[str]:
        return self._by_term.keys()

    def add(self, slot: int, counts: Mapping[str, int]) -> None:
        by_term, once = self._by_term, _posting(slot, 1)
        for term, count in counts.items():
            posting = once if count == 1 else _posting(slot, count)
            held = by_term.get(term)
            if held is None:
                by_term[term] = posting
            elif isinstance(held, bytearray):
                held += posting
            else:
                by_term[term] = bytearray(held + posting)
        self._total += len(counts)

    def remove(self, slot: int, counts: Mapping[str, int]) -> None:
        size = _POSTING.itemsize
        for term, count in counts.items():
            held = self._by_term[term]
            if not isinstance(held, bytearray) or len(held) == size:
                del self._by_term[term]
                continue
            at = size * int((np.frombuffer(held, _POSTING) == (slot << COUNT_BITS | min(count, MAX_COUNT))).argmax())
            held[at : at + size] = held[-size:]
            del held[-size:]
        self._total -= len(counts)

    def gather(self, terms: Iterable[str]) -> tuple[NDArray[np.uint32], NDArray[np.intp]]:
        """The postings of the terms end to end, and how many each term has."""
        found = list(map(self._by_term.get, terms, repeat(b"")))
        sizes = np.fromiter(map(len, found), np.intp, len(found)) // _POSTING.itemsize
        return np.frombuffer(b"".join(found), _POSTING), sizes


def _posting(slot: int, count: int) -> bytes:
    return (slot << COUNT_BITS | min(count, MAX_COUNT)).to_bytes(_POSTING.itemsize, "little")
