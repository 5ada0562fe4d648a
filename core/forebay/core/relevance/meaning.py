"""Compares a request's vectors with those of the same encoder among the visible candidates."""

from functools import cache, cached_property
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from forebay.core.relevance.arrays import Floats, Mask, Slots, distinct, highest
from forebay.core.relevance.parts import MAX_PARTS
from forebay.core.relevance.passages import MAX_PASSAGES
from forebay.core.relevance.rows import Rows, bank_number
from forebay.core.relevance.vectors import quantised, unpack
from forebay.schemas.ledger import Embedding

_SIGN_SEARCH_WIDTH = 6
_SAMPLE = 64
_RIDGE = 2
DIRECTION_MODEL, DIRECTION_FILE = "all-MiniLM-L6-v2", "self_contained.npy"


class MeaningMatch:
    def __init__(self, rows: Rows, embedding: Embedding, visible: Mask, centred_encoders: tuple[str, ...]) -> None:
        key = embedding.encoder, embedding.size
        self._rows, self._visible, self._encoder = rows, visible, embedding.encoder
        self._bank, self._number = rows.banks[key], bank_number(key)
        self._wanted = unpack(embedding)[: 1 + MAX_PARTS]
        self._background = 0.0
        if embedding.encoder not in centred_encoders:
            self._background = self._unrelated_cosine()

    def comparable(self, slots: Slots) -> Mask:
        return np.asarray(self._rows.bank_of[slots] == self._number)

    def best(self, count: int, count_a_part: int) -> list[Slots]:
        """The closest slots to the whole request, then to each of its parts."""
        parts = range(1, len(self._wanted))
        return [
            self.best_among(self._visible, count),
            *(self.best_among(self._visible, count_a_part, self._wanted[n]) for n in parts),
        ]

    def best_among(self, allowed: Mask, count: int, wanted: NDArray[np.int8] | None = None) -> Slots:
        wanted, tie_breaks = self._wanted[0] if wanted is None else wanted, self._rows.tie_breaks
        slots = distinct(self._bank.near(wanted, allowed, tie_breaks, _SIGN_SEARCH_WIDTH * count))
        return highest(self._closest(wanted[None], slots)[0][0], slots, tie_breaks, count)

    def blend(self, slots: Slots, weights: Floats | float = 1.0) -> NDArray[np.int8] | None:
        """One vector for the first passages of these slots, if any has one."""
        places = self._places(slots)[:, 0]
        return self._bank.blend(places, weights) if places.any() else None

    def with_request(self, vector: NDArray[np.int8]) -> NDArray[np.int8]:
        """The direction halfway between the vector and the request's."""
        pair = np.array([vector, self._wanted[0]], np.float64)
        return quantised((pair / np.maximum(np.linalg.norm(pair, axis=1, keepdims=True), 1)).sum(axis=0))

    def cosines(self, slots: Slots, wanted: NDArray[np.int8] | None = None) -> tuple[Floats, Floats]:
        """Return the cosines of each slot's closest passage, and of its first passage.

        Row 0 is for the whole request, and the other rows are for its parts.
        """
        closest, first = self._closest(self._wanted if wanted is None else wanted, slots)
        if self._background:
            closest, first = (np.maximum(c - self._background, 0) / (1 - self._background) for c in (closest, first))
        return closest, first

    def distinct_cosines(self, slots: Slots) -> Floats:
        """Like `cosines`, with the part of the request's vector that a sample of the space cannot explain."""
        rest = self._unexplained(self._bank.directions(self._places(self._sample)[:, 0]))
        # Rounded, so that the last digits of the solution cannot change a score.
        scale = round(float(np.linalg.norm(rest)) / (1 - self._background), 4)
        return np.asarray(self._closest(quantised(rest)[None], slots)[0][0] * scale)

    def topic_cosines(self, slots: Slots, turns: Slots, speakers: NDArray[np.int64]) -> Floats:
        """The same, with the part that each speaker's sum of `turns` cannot explain. A name outweighs a topic."""
        groups = (distinct(speakers)[:, None] == speakers).astype(np.float64)
        groups /= np.sqrt(groups.sum(axis=1, keepdims=True))
        rest = self._unexplained(groups @ self._bank.directions(self._places(turns)[:, 0]))
        return np.asarray(self._closest(quantised(rest)[None], slots)[0][0] / (1 - self._background))

    def self_contained(self) -> float:
        """The request's cosine with a shipped direction. It is 0 for an encoder that the direction was not made for."""
        direction = _self_contained_direction()
        is_known = self._encoder.endswith(DIRECTION_MODEL) and len(direction) == len(self._direction)
        return round(float(self._direction @ direction), 6) if is_known else 0.0

    @cached_property
    def _direction(self) -> Floats:
        wanted = self._wanted[0].astype(np.float64)
        return np.asarray(wanted / max(np.linalg.norm(wanted), 1))

    @cached_property
    def _sample(self) -> Slots:
        """Visible slots with a vector, chosen and ordered by the hashes of their ids."""
        slots, hashes = (self._visible & (self._rows.bank_of == self._number)).nonzero()[0], self._rows.tie_breaks
        return highest(hashes[slots] >> 1, slots, hashes, _SAMPLE)

    def _unexplained(self, vectors: Floats) -> Floats:
        """What is left of the request's direction after a ridge regression on the vectors."""
        overlaps = vectors @ vectors.T + _RIDGE * np.eye(len(vectors))
        return np.asarray(self._direction - np.linalg.solve(overlaps, vectors @ self._direction) @ vectors)

    def _closest(self, wanted: NDArray[np.int8], slots: Slots) -> tuple[Floats, Floats]:
        places = self._places(slots).T.ravel()
        present = places.nonzero()[0]
        # A missing first passage counts as unrelated, and a missing later one never wins.
        cosines = np.full((len(wanted), len(places)), -1.0)
        cosines[:, : len(slots)] = 0
        cosines[:, present] = self._bank.cosines(wanted, places.take(present))
        by_passage = cosines.reshape(len(wanted), MAX_PASSAGES, len(slots))
        return by_passage.max(axis=1), by_passage[:, 0]

    def _places(self, slots: Slots) -> NDArray[np.int32]:
        """The places of each slot's passages. They are 0 for the vectors of another encoder."""
        places = self._rows.places.take(slots, axis=0)
        return places * self.comparable(slots)[:, None] if len(self._rows.banks) > 1 else places

    def _unrelated_cosine(self) -> float:
        """Estimate from a sample the cosine of unrelated texts, which is 0.7 with some encoders."""
        if len(sample := self._sample) < 2:
            return 0.0
        cosines = np.sort(self._closest(self._wanted[:1], sample)[1][0])
        return float(np.clip(cosines[len(sample) // 8] * (1 - 1 / len(sample) ** 2), 0, 0.9))


@cache
def _self_contained_direction() -> Floats:
    with files(__package__).joinpath(DIRECTION_FILE).open("rb") as file:
        return np.asarray(np.load(file), np.float64)


def match_meaning(
    rows: Rows, embedding: Embedding | None, visible: Mask, centred_encoders: tuple[str, ...]
) -> MeaningMatch | None:
    if embedding is None or not len(unpack(embedding)) or (embedding.encoder, embedding.size) not in rows.banks:
        return None
    return MeaningMatch(rows, embedding, visible, centred_encoders)


def mixed_encoders(rows: Rows, embedding: Embedding | None, visible: Mask) -> tuple[str, ...]:
    """A warning for each encoder of visible vectors that the request's vector cannot be compared with."""
    if embedding is None:
        return ()
    return tuple(
        f"candidates with vectors of {name!r} ({size} values) were matched by words alone, "
        f"because the query's vector is of {embedding.encoder!r} ({embedding.size} values)"
        for name, size in sorted(rows.banks)
        if (name, size) != (embedding.encoder, embedding.size) and len(rows.banks[name, size].owners(visible))
    )
