"""Array types and helpers that the index's parts share."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Slots = NDArray[np.intp]
Mask = NDArray[np.bool_]
_Item = TypeVar("_Item", bound=np.generic)

# Columns keep their last row empty, so that indexing by this gives zeros with no branch.
NO_SLOT = -1


def grown(array: NDArray[_Item], length: int) -> NDArray[_Item]:
    """A copy with room for a quarter more than `length` rows, the new ones zero."""
    larger = np.zeros((length + length // 4 + 1, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


def highest(values: NDArray[Any], slots: Slots, tie_breaks: NDArray[np.int64], count: int) -> Slots:
    """The `count` slots with the highest values, best first. No slot number decides a tie."""
    if len(slots) > 2 * count:
        close = (values >= np.partition(values, -count)[-count]).nonzero()[0]
        values, slots = values[close], slots[close]
    return slots[np.lexsort((tie_breaks[slots], -values))[:count]]


def distinct(slots: Slots) -> Slots:
    """Do what `np.unique` does, but much faster on a few hundred values."""
    ordered = np.sort(slots, axis=None)
    first = np.ones(len(ordered), np.bool_)
    np.not_equal(ordered[1:], ordered[:-1], out=first[1:])
    return ordered[first]
