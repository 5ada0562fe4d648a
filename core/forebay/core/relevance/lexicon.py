"""What is known of English terms before any space is seen: how common each is, and which others are close to it."""

from functools import cache, lru_cache
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

LEXICON_FILE = "lexicon.npz"
_TERMS_REMEMBERED = 2048


class Lexicon:
    """`terms` run from common to rare. Row n of `related` and `closeness` (0 to 255) lists the neighbours of term n."""

    def __init__(self, terms: list[str], related: NDArray[np.uint16], closeness: NDArray[np.uint8]) -> None:
        self._terms = terms
        self._ranks = {term: rank for rank, term in enumerate(terms)}
        self._related = related
        self._closeness = closeness
        self.related = lru_cache(maxsize=_TERMS_REMEMBERED)(self._related_to)

    def __contains__(self, term: str) -> bool:
        return term in self._ranks

    def rank(self, term: str) -> int | None:
        return self._ranks.get(term)

    def _related_to(self, term: str) -> list[tuple[str, float]]:
        if (rank := self._ranks.get(term)) is None:
            return []
        pairs = zip(self._related[rank].tolist(), self._closeness[rank].tolist(), strict=True)
        return [(self._terms[other], closeness / 255) for other, closeness in pairs if closeness]


@cache
def load_lexicon() -> Lexicon:
    with files(__package__).joinpath(LEXICON_FILE).open("rb") as file, np.load(file) as arrays:
        return Lexicon(arrays["terms"].tobytes().decode().split(), arrays["related"], arrays["closeness"])
