"""The inverted index: for each term, the slots that hold it."""

from collections import defaultdict
from collections.abc import Container, Iterable
from itertools import count, pairwise, repeat

import numpy as np
from numpy.typing import NDArray

from forebay.core.relevance.terms import count_terms, split_stretches, terms_in

# A posting is one word of 32 bits: the slot, then how often the term occurs in it.
COUNT_BITS = 4
MAX_COUNT = (1 << COUNT_BITS) - 1
_POSTING = np.dtype("<u4")
_SIZE = _POSTING.itemsize
_BYTES_A_TERM = 150
_MOST_BYTES_DRAFTED, _MOST_TERMS_DRAFTED = 2 << 20, 200_000


class _Stretches(dict[bytes, bytes]):
    """The numbers of each stretch's terms, so that a word is stemmed and looked up only once."""

    def __init__(self, numbers: dict[str, bytes], prefix: str) -> None:
        self._numbers, self._prefix = numbers, prefix

    def __missing__(self, stretch: bytes) -> bytes:
        found = self[stretch] = b"".join([self._numbers[self._prefix + term] for term in terms_in(stretch)])
        return found


class Draft:
    """Rows whose terms are numbered but not yet filed. Filing many rows at once takes no Python step for a posting."""

    def __init__(self) -> None:
        self._numbers: dict[str, bytes] = defaultdict((number.to_bytes(_SIZE, "little") for number in count()).__next__)
        self._stretches: dict[str, _Stretches] = {}
        self._slots: list[int] = []
        self._sizes: list[int] = []
        self.found = bytearray()

    @property
    def term_count(self) -> int:
        return len(self._numbers)

    def add_text(self, slot: int, text: str, prefix: str = "") -> int:
        """Add the terms that `count_terms` counts, each with this prefix. Gives their number."""
        if (stretches := split_stretches(text)) is None:
            return self._add(slot, b"".join([self._numbers[prefix + t] * n for t, n in count_terms(text).items()]))
        if (known := self._stretches.get(prefix)) is None:
            known = self._stretches[prefix] = _Stretches(self._numbers, prefix)
        return self._add(slot, b"".join(map(known.__getitem__, stretches)))

    def add_term(self, slot: int, term: str) -> None:
        self._add(slot, self._numbers[term])

    def take_postings(self) -> list[tuple[str, bytes]]:
        """Each term with its postings. The draft forgets their rows, but not the words that it has read."""
        numbers = np.frombuffer(self.found, _POSTING).astype(np.int64)
        slots = np.array(self._slots, np.int64).repeat(self._sizes)
        self.found, self._slots, self._sizes = bytearray(), [], []
        pairs, counts = np.unique(numbers << 32 | slots << COUNT_BITS, return_counts=True)
        packed = (pairs | np.minimum(counts, MAX_COUNT)).astype(_POSTING).tobytes()
        edges = pairwise((pairs.searchsorted(np.arange(len(self._numbers) + 1) << 32) * _SIZE).tolist())
        return [
            (term, packed[start:end]) for term, (start, end) in zip(self._numbers, edges, strict=True) if start < end
        ]

    def _add(self, slot: int, found: bytes) -> int:
        self._slots.append(slot)
        self._sizes.append(size := len(found) // _SIZE)
        self.found += found
        return size


class Postings:
    """Each term's postings are kept as bytes, so that those of many terms are gathered with no Python step for each."""

    def __init__(self) -> None:
        # Most terms occur once, and bytes take less room than a bytearray.
        self._by_term: dict[str, bytes | bytearray] = {}
        self._bytes = 0
        self._draft: Draft | None = None

    def __getstate__(self) -> dict[str, object]:
        self._filed()
        return self.__dict__

    @property
    def nbytes(self) -> int:
        return _BYTES_A_TERM * len(self._filed()) + self._bytes * 5 // 4

    @property
    def terms(self) -> Container[str]:
        return self._filed().keys()

    def draft(self) -> Draft:
        """Where to add the next row's terms. They are filed before anything is read or removed."""
        if self._draft is None or self._draft.term_count > _MOST_TERMS_DRAFTED:
            self._filed()
            self._draft = Draft()
        elif len(self._draft.found) > _MOST_BYTES_DRAFTED:
            self._file(self._draft)
        return self._draft

    def remove(self, row: Draft) -> None:
        by_term = self._filed()
        for term, posting in row.take_postings():
            self._bytes -= _SIZE
            if len(held := by_term[term]) == _SIZE:
                del by_term[term]
                continue
            if not isinstance(held, bytearray):
                held = by_term[term] = bytearray(held)
            at = _SIZE * int((np.frombuffer(held, _POSTING) == int.from_bytes(posting, "little")).argmax())
            held[at : at + _SIZE] = held[-_SIZE:]
            del held[-_SIZE:]

    def gather(self, terms: Iterable[str]) -> tuple[NDArray[np.uint32], NDArray[np.intp]]:
        """The postings of the terms end to end, and how many each term has."""
        found = list(map(self._filed().get, terms, repeat(b"")))
        sizes = np.fromiter(map(len, found), np.intp, len(found)) // _SIZE
        return np.frombuffer(b"".join(found), _POSTING), sizes

    def _filed(self) -> dict[str, bytes | bytearray]:
        if self._draft:
            self._file(self._draft)
            self._draft = None
        return self._by_term

    def _file(self, draft: Draft) -> None:
        by_term = self._by_term
        for term, postings in draft.take_postings():
            if (held := by_term.get(term)) is None:
                by_term[term] = postings
            elif isinstance(held, bytearray):
                held += postings
            else:
                by_term[term] = bytearray(held + postings)
            self._bytes += len(postings)
