"""The candidates' vectors, kept apart by encoder, with exact cosines and a quick search by sign bits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forebay.core.relevance.arrays import NO_SLOT, Floats, Mask, Slots, grown, highest
from forebay.core.relevance.passages import MAX_PASSAGES
from forebay.schemas.ledger import Embedding

# Sums of int8 products stay whole in float32 up to this size, so no order of summing can change them.
_MAX_SIZE_FOR_FLOAT32 = 1024
_SAMPLE_STEP = 32


def unpack(embedding: Embedding) -> NDArray[np.int8]:
    count = len(embedding.data) // embedding.size if embedding.size > 0 else 0
    return np.frombuffer(embedding.data, np.int8, count * embedding.size).reshape(count, max(embedding.size, 0))


def quantised(vector: NDArray[np.floating[Any]]) -> NDArray[np.int8]:
    # Only the direction counts, so the largest value may take the whole range.
    return np.asarray(np.rint(vector / (np.abs(vector).max() or 1) * 127), np.int8)


class VectorBank:
    """The vectors of one encoder. Each has a place; place 0 stays zero, and stands for no vector."""

    def __init__(self, size: int) -> None:
        self._exact_type: type[np.floating[Any]] = np.float32 if size <= _MAX_SIZE_FOR_FLOAT32 else np.float64
        self._vectors: NDArray[np.int8] = np.zeros((1, size), np.int8)
        self._owners: Slots = np.full(1, NO_SLOT, np.intp)
        self._inverse_norms: Floats = np.zeros(1)
        self._signs: NDArray[np.uint64] = np.zeros((-(-size // 64), 1), np.uint64)
        self._end = 1
        self._free: list[int] = []

    def __len__(self) -> int:
        return self._end - 1 - len(self._free)

    @property
    def nbytes(self) -> int:
        return 1000 + self._vectors.nbytes + self._signs.nbytes + 2 * self._owners.nbytes

    def add(self, slots: Slots, embeddings: Sequence[Embedding]) -> NDArray[np.int32]:
        """Gives the places of each slot's vectors, in a row that is filled up with zeros."""
        size = self._vectors.shape[1]
        counts = np.array([min(len(each.data) // size, MAX_PASSAGES) for each in embeddings])
        data = b"".join([each.data[:end] for each, end in zip(embeddings, (counts * size).tolist(), strict=True)])
        vectors = np.frombuffer(data, np.int8).reshape(-1, size)
        places = self._take_places(len(vectors))
        self._vectors[places], self._owners[places] = vectors, slots.repeat(counts)
        exact = vectors.astype(self._exact_type)
        self._inverse_norms[places] = 1 / np.sqrt(np.maximum(np.einsum("ij,ij->i", exact, exact), 1, dtype=float))
        self._signs[:, places] = self._packed(vectors).T
        by_slot = np.zeros((len(slots), MAX_PASSAGES), np.int32)
        by_slot[np.arange(MAX_PASSAGES) < counts[:, None]] = places
        return by_slot

    def remove(self, places: list[int]) -> None:
        self._owners[places] = NO_SLOT
        # An erased vector must not stay in memory, or reach a snapshot.
        self._vectors[places] = self._signs[:, places] = self._inverse_norms[places] = 0
        self._free += places

    def owners(self, visible: Mask) -> Slots:
        """The visible slots with a vector here, once for each vector."""
        owners = self._owners[: self._end]
        return owners[visible[owners]]

    def cosines(self, wanted: NDArray[np.int8], places: NDArray[np.int32]) -> Floats:
        """A row for each wanted vector, and a column for each place."""
        exact = wanted.astype(self._exact_type)
        lengths = np.sqrt((exact * exact).sum(axis=1, dtype=np.float64, keepdims=True))
        dots = exact @ self._vectors.take(places, axis=0).astype(self._exact_type).T
        return np.asarray(dots * self._inverse_norms.take(places) / np.maximum(lengths, 1))

    def directions(self, places: NDArray[np.int32]) -> Floats:
        """The vectors at these places, each of unit length."""
        return self._vectors.take(places, axis=0) * self._inverse_norms[places, None]

    def blend(self, places: NDArray[np.int32], weights: Floats | float) -> NDArray[np.int8]:
        """The direction of the weighted mean. It is rounded like any stored vector, so that its cosines are exact."""
        return quantised(np.einsum("i,ij->j", weights * self._inverse_norms[places], self._vectors.take(places, 0)))

    def near(self, wanted: NDArray[np.int8], visible: Mask, tie_breaks: NDArray[np.int64], count: int) -> Slots:
        """The owners of the `count` visible vectors that share most signs with `wanted`. A slot may repeat."""
        owners = self._owners[: self._end]
        if self._end <= count:
            return self.owners(visible)
        agreement = self._agreement(wanted)
        # A sample suggests a cut that leaves a few times `count`. It only saves time: a cut too high is undone.
        sample = np.sort(agreement[::_SAMPLE_STEP])
        for cut in (sample[max(len(sample) - 3 * count // _SAMPLE_STEP - 1, 0)], 0):
            places = (agreement >= cut).nonzero()[0]
            places = places[visible.take(owners.take(places))]
            if len(places) >= count:
                break
        else:
            return owners.take(places)
        agreed = agreement.take(places)
        places = places[agreed >= np.partition(agreed, -count)[-count]]
        if len(places) <= 2 * count:
            return np.asarray(owners[places])
        return highest(agreement[places], owners[places], tie_breaks, count)

    def _agreement(self, wanted: NDArray[np.int8]) -> NDArray[np.int16]:
        agreement, same = np.zeros(self._end, np.int16), np.empty(self._end, np.uint64)
        opposites = ~self._packed(wanted[None])[0]
        # The counts of three words fit in a byte, and adding bytes is several times quicker than widening them.
        for first in range(0, len(opposites), 3):
            counts = np.zeros(self._end, np.uint8)
            for signs, opposite in zip(self._signs[first : first + 3], opposites[first : first + 3], strict=True):
                counts += np.bitwise_count(np.bitwise_xor(signs[: self._end], opposite, out=same))
            agreement += counts
        return agreement

    def _take_places(self, count: int) -> Slots:
        reused = [self._free.pop() for _ in range(min(count, len(self._free)))]
        start, self._end = self._end, self._end + count - len(reused)
        if self._end > len(self._owners):
            self._vectors = grown(self._vectors, self._end)
            self._owners = grown(self._owners, self._end)
            self._inverse_norms = grown(self._inverse_norms, self._end)
            self._signs = np.ascontiguousarray(grown(self._signs.T, self._end).T)
        return np.array([*reused, *range(start, self._end)])

    def _packed(self, vectors: NDArray[np.int8]) -> NDArray[np.uint64]:
        bits = np.zeros((len(vectors), 64 * len(self._signs)), np.bool_)
        bits[:, : vectors.shape[1]] = vectors > 0
        return np.packbits(bits, axis=1).view(np.uint64)
