"""All the suites' candidates in one index. A space is then only a set of visible slots, so any can be made up."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from forebay.core.relevance import Turn
from forebay.core.relevance.arrays import Mask, Slots
from forebay.core.relevance.index import RelevanceIndex
from forebay.schemas.candidate import Candidate, Vectored
from forebay.schemas.ledger import Embedding
from forebay.streams.encoder import Encoder, supplied_embedding


@dataclass(frozen=True)
class TuningTask:
    """A request to learn from. `variant` is empty if it is as its suite gave it."""

    suite: str
    variant: str
    fold: int
    query: str
    at: int
    budget: int
    visible: Slots
    needed: frozenset[int]
    embedding: Embedding | None = None
    by_words_only: bool = False
    context: tuple[Turn, ...] = ()


class Pool:
    def __init__(self, encoder: Encoder | None) -> None:
        self.encoder = encoder
        self.candidates: list[Candidate] = []
        self.index = RelevanceIndex(self.candidates.__getitem__)
        self._by_text: dict[str, Embedding] = {}

    def add(self, candidate: Candidate, space: str, *, by_words_only: bool = False) -> int:
        embedding = None if by_words_only else own_embedding(candidate)
        if embedding is None and self.encoder and not by_words_only:
            if candidate.text not in self._by_text:
                self._by_text[candidate.text] = self.encoder.embed_candidate(candidate)
            embedding = self._by_text[candidate.text]
        if candidate.thread:
            candidate = candidate.model_copy(update={"thread": f"{space}\n{candidate.thread}"})
        self.index.add(len(self.candidates), candidate, embedding)
        self.candidates.append(candidate)
        return len(self.candidates) - 1

    def mask(self, slots: Slots | Sequence[int]) -> Mask:
        visible = np.zeros(len(self.candidates), np.bool_)
        visible[slots] = True
        return visible


def own_embedding(record: Vectored) -> Embedding | None:
    return supplied_embedding(record.vector, record.encoder) if record.vector and record.encoder else None
