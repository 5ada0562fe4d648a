"""Numbers the distinct scopes of a space, so that a request's permissions are checked once for each scope."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from forebay.core.scopes import Canonical, Labels, canonical, values

FREE = 0
UNSCOPED = 1


class ScopeIndex:
    def __init__(self) -> None:
        self._numbers: dict[Canonical, int] = {}
        self._scopes: dict[int, Canonical] = {}
        self._uses: Counter[int] = Counter()
        self._by_label: dict[tuple[str, str], set[int]] = {}
        self._spare: list[int] = []

    def __len__(self) -> int:
        return len(self._scopes)

    def acquire(self, labels: Labels) -> int:
        if not labels:
            return UNSCOPED
        scope = canonical(labels)
        if (number := self._numbers.get(scope)) is None:
            number = self._spare.pop() if self._spare else len(self._scopes) + UNSCOPED + 1
            self._numbers[scope], self._scopes[number] = number, scope
            for pair in _pairs(scope):
                self._by_label.setdefault(pair, set()).add(number)
        self._uses[number] += 1
        return number

    def release(self, number: int) -> None:
        if number == UNSCOPED:
            return
        self._uses[number] -= 1
        if not self._uses[number]:
            scope = self._scopes.pop(number)
            del self._numbers[scope], self._uses[number]
            self._spare.append(number)
            for pair in _pairs(scope):
                self._by_label[pair].discard(number)
                if not self._by_label[pair]:
                    del self._by_label[pair]

    def seen_from(self, labels: Labels) -> NDArray[np.bool_]:
        """Return a mask, indexed by scope number, of the scopes that a request with these labels may see."""
        matched: Counter[int] = Counter()
        for label in labels:
            matched.update(set().union(*(self._by_label.get((label, value), ()) for value in values(labels, label))))
        seen = np.zeros(len(self._scopes) + len(self._spare) + UNSCOPED + 1, np.bool_)
        seen[[UNSCOPED, *(number for number, count in matched.items() if count == len(self._scopes[number]))]] = True
        return seen


def _pairs(scope: Canonical) -> list[tuple[str, str]]:
    return [(label, value) for label, names in scope for value in names]
