"""What is known of English terms before any space is seen: how common each is, and which others are close to it."""

from collections.abc import Iterable
from functools import cache
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

LEXICON_FILE = "lexicon.npz"
_UNKNOWN_RANK = 15_000


class Lexicon:
    """`terms` run from common to rare. Row n of `related` and `closeness` (0 to 255) lists the neighbours of term n."""

    def __init__(self, terms: list[str], related: NDArray[np.uint16], closeness: NDArray[np.uint8]) -> None:
        self._terms = terms
        self._ranks = {term: rank for rank, term in enumerate(terms)}
        self._related = related
        self._closeness = closeness

    def __contains__(self, term: str) -> bool:
        return term in self._ranks

    def ranks(self, terms: Iterable[str]) -> dict[str, int]:
        """How far down a list of words by frequency each term would be. A lone character or digit is a common one."""
        known = self._ranks
        return {term: known.get(term, _UNKNOWN_RANK if len(term) > 1 else 0) for term in terms}

    def related(self, terms: list[str], most: int) -> tuple[NDArray[np.intp], list[str], NDArray[np.float64]]:
        """Up to `most` neighbours of each term: the place in `terms` that each is for, itself, and its closeness."""
        known = [place for place, term in enumerate(terms) if term in self._ranks]
        ranks = [self._ranks[terms[place]] for place in known]
        closeness = self._closeness.take(ranks, axis=0)[:, :most]
        rows, columns = closeness.nonzero()
        others = self._related.take(ranks, axis=0)[rows, columns].tolist()
        return (
            np.array(known, np.intp)[rows],
            list(map(self._terms.__getitem__, others)),
            closeness[rows, columns] / 255,
        )


@cache
def load_lexicon() -> Lexicon:
    with files(__package__).joinpath(LEXICON_FILE).open("rb") as file, np.load(file) as arrays:
        return Lexicon(arrays["terms"].tobytes().decode().split(), arrays["related"], arrays["closeness"])
