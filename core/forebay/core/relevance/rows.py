"""What the index keeps of each candidate, whatever the request."""

import re
from collections.abc import Sequence
from functools import lru_cache, partial
from hashlib import blake2b
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from forebay.core.relevance.arrays import grown
from forebay.core.relevance.outline import Outline, outline
from forebay.core.relevance.passages import MAX_PASSAGES, few_paragraphs
from forebay.core.relevance.postings import Draft, Postings
from forebay.core.relevance.terms import STOP_WORDS, split_words, terms_of_each
from forebay.core.relevance.threads import Threads
from forebay.core.relevance.vectors import VectorBank
from forebay.core.row import searched_text, time_of
from forebay.schemas.candidate import Candidate
from forebay.schemas.ledger import Embedding

Kind = Literal["tool", "turn", "passage", "note"]
KINDS: tuple[Kind, ...] = get_args(Kind)
# No word gives a term that starts with one of these.
HEADING, TITLE = "^", "="
MAX_TITLE_TERMS = 6
NEUTRAL_IMPORTANCE = 0.5
_PURPOSE_CHARS = 1000
_SPEAKER = re.compile(r"(\w[\w .'-]{0,30}): ")
_NOTE_CHARS = 500
_ROW = np.dtype([("thread", np.int64), ("producer", np.int64), ("shape", np.int32)])


class Shape:
    """Bits that describe a candidate. Not an enum, whose members are slow to reach."""

    CAPABILITY = 1
    PINNED = 2
    MESSAGE = 4
    DOCUMENT = 8
    LONG = 16
    TITLED = 32


class Rows:
    """Columns by slot, with the postings, threads and vectors. The last row of each column stays empty."""

    def __init__(self) -> None:
        self.postings = Postings()
        self.threads = Threads()
        self.banks: dict[tuple[str, int], VectorBank] = {}
        self.details: NDArray[np.void] = np.zeros(1, _ROW)
        # Where the vectors of each row's passages are in its bank, or 0.
        self.places: NDArray[np.int32] = np.zeros((1, MAX_PASSAGES), np.int32)
        self.times: NDArray[np.int64] = np.zeros(1, np.int64)
        self.tie_breaks: NDArray[np.int64] = np.zeros(1, np.int64)
        self.lengths: NDArray[np.float32] = np.zeros(1, np.float32)
        self.given_scores: NDArray[np.float32] = np.zeros(1, np.float32)
        self.bank_of: NDArray[np.int64] = np.zeros(1, np.int64)
        # Of rows whose producer rated them above the neutral 0.5; of the others, 0.
        self.importance: NDArray[np.float32] = np.zeros(1, np.float32)
        self.given_count = self.title_count = self.important_count = 0

    @property
    def nbytes(self) -> int:
        parts = self.postings.nbytes + self.threads.nbytes + sum(bank.nbytes for bank in self.banks.values())
        return 2000 + parts + (_ROW.itemsize + 52) * len(self.details)

    def add(self, slots: Sequence[int], candidates: Sequence[Candidate], vectors: Sequence[Embedding | None]) -> None:
        """A row costs far less as one of many, because each column and each term is written once for all."""
        if (last := max(slots)) + 1 >= len(self.details):
            self._grow(last)
        at, outlines = np.array(slots), [outline(searched_text(candidate)) for candidate in candidates]
        self.lengths[at] = list(map(partial(_add_terms, self.postings.draft()), slots, outlines))
        self.title_count += sum(map(_is_titled, outlines))
        self.details[at] = np.array(list(map(_details, candidates, outlines)), _ROW)
        self.tie_breaks[at] = [_stable_hash(candidate.id) for candidate in candidates]
        self.times[at] = times = list(map(time_of, candidates))
        for slot, candidate, time in zip(slots, candidates, times, strict=True):
            if candidate.thread is not None:
                self.threads.add(slot, candidate.thread, time, candidate.id)
            if (candidate.importance or 0) > NEUTRAL_IMPORTANCE:
                self.importance[slot] = candidate.importance
                self.important_count += 1
            if candidate.score:
                self.given_scores[slot] = candidate.score
                self.given_count += 1
        by_bank: dict[tuple[str, int], dict[int, Embedding]] = {}
        for slot, embedding in zip(slots, vectors, strict=True):
            if embedding is not None and len(embedding.data) >= embedding.size > 0:
                by_bank.setdefault((embedding.encoder, embedding.size), {})[slot] = embedding
        for key, embeddings in by_bank.items():
            if key not in self.banks:
                self.banks[key] = VectorBank(key[1])
            owners = np.array(list(embeddings))
            self.places[owners] = self.banks[key].add(owners, list(embeddings.values()))
            self.bank_of[owners] = bank_number(key)

    def remove(self, slot: int, candidate: Candidate) -> None:
        parts = outline(searched_text(candidate))
        _add_terms(draft := Draft(), slot, parts)
        self.postings.remove(draft)
        self.title_count -= _is_titled(parts)
        if candidate.thread is not None:
            self.threads.remove(slot)
        if number := self.bank_of[slot]:
            key = next(key for key in self.banks if bank_number(key) == number)
            self.banks[key].remove([place for place in self.places[slot].tolist() if place])
            if not self.banks[key]:
                del self.banks[key]
        self.given_count -= bool(candidate.score)
        self.important_count -= bool(self.importance[slot])
        self.places[slot] = self.bank_of[slot] = 0
        self.given_scores[slot] = self.importance[slot] = 0

    def _grow(self, slot: int) -> None:
        self.details = grown(self.details, slot + 2)
        self.places = grown(self.places, slot + 2)
        self.times = grown(self.times, slot + 2)
        self.tie_breaks = grown(self.tie_breaks, slot + 2)
        self.lengths = grown(self.lengths, slot + 2)
        self.given_scores = grown(self.given_scores, slot + 2)
        self.importance = grown(self.importance, slot + 2)
        self.bank_of = grown(self.bank_of, slot + 2)
        self.threads.reserve(slot)


def title_terms(words: list[str]) -> list[str]:
    """One term a word, in order: the form in which a title is kept, and looked for in other text."""
    return [terms[0] for terms in terms_of_each(words) if terms]


def bank_number(key: tuple[str, int]) -> int:
    return name_number(f"{key[1]} {key[0]}")


@lru_cache(maxsize=4096)
def name_number(name: str) -> int:
    return _stable_hash(name)


def _stable_hash(name: str) -> int:
    return int.from_bytes(blake2b(name.encode(errors="replace"), digest_size=8).digest(), signed=True) | 1


def _add_terms(draft: Draft, slot: int, parts: Outline) -> int:
    """Gives the row's length in terms."""
    length = draft.add_text(slot, parts.body)
    if parts.title or parts.purpose:
        length += draft.add_text(slot, f"{parts.title} {parts.purpose}")
        draft.add_text(slot, f"{parts.title} {parts.title} {parts.purpose[:_PURPOSE_CHARS]}", HEADING)
    # What a title adds in brackets tells it from its namesakes, and other text leaves that out.
    if _is_titled(parts) and (title := title_terms(split_words(parts.title.partition(" (")[0]))[:MAX_TITLE_TERMS]):
        draft.add_term(slot, TITLE + " ".join(title))
    # One paragraph may answer, so a text that is matched paragraph by paragraph is as long as one of them.
    return length // (len(few_paragraphs(parts.body)) or 1)


def _details(candidate: Candidate, parts: Outline) -> tuple[int, int, int]:
    return name_number(candidate.thread) if candidate.thread else 0, _producer(candidate), _shape(candidate, parts)


def _is_titled(parts: Outline) -> bool:
    return bool(parts.title and not parts.purpose)


def _producer(candidate: Candidate) -> int:
    """The first word of the producer's name, or of the speaker's that opens a turn of a thread."""
    name = candidate.producer
    if name is None and candidate.thread and (speaker := _SPEAKER.match(candidate.text)):
        name = speaker[1]
    return _first_word_number(name) if name else 0


@lru_cache(maxsize=4096)
def _first_word_number(name: str) -> int:
    words = [word for word in split_words(name.casefold()) if word not in STOP_WORDS]
    return name_number(words[0]) if words else 0


def _shape(candidate: Candidate, parts: Outline) -> int:
    return (
        Shape.CAPABILITY * (candidate.kind == "capability" or bool(parts.purpose))
        | Shape.TITLED * _is_titled(parts)
        | Shape.PINNED * candidate.pin
        | Shape.MESSAGE * (candidate.kind in ("message", "goal"))
        | Shape.DOCUMENT * (candidate.source in ("retrieval", "file"))
        | Shape.LONG * (len(candidate.text) > _NOTE_CHARS)
    )
