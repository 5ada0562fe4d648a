"""Shared spaces: how their rows appear in the index of a space that draws on them.

Admission sees one index. A shared row's id is `@SPACE/ID` there, so that no tenant's row can take its place.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from forebay.core.index import SpaceIndex
from forebay.core.row import decode_row, digest, encode_row
from forebay.core.scopes import TASK
from forebay.core.tables.store import trimmed
from forebay.schemas.limits import MAX_NAME_CHARS

Changes = Iterable[tuple[str, bytes | None]]
_LISTS_OF_IDS = ("supersedes", "requires", "derived_from")
_NAMES = ("id", "group", "thread")
_LONGEST_PREFIX = 200


def shared_id(space: str, id: str) -> str:
    return _shortened(shared_prefix(space) + id, MAX_NAME_CHARS)


def plain_id(id: str) -> str:
    """The id that a row has in its own space."""
    return id.partition("/")[2] or id if id.startswith("@") else id


def shared_space_of(index: SpaceIndex, id: str) -> str | None:
    return next((space for space in index.shared if id.startswith(shared_prefix(space))), None)


def index_for(shared: Iterable[str]) -> SpaceIndex:
    """An empty index of a space with this grant. When the grant changes, the index is made anew."""
    index = SpaceIndex()
    index.shared = dict.fromkeys(shared, 0)
    return index


class IndexPart:
    """The rows that one space gives to an index: the index's own space, or one that it draws on."""

    def __init__(self, index: SpaceIndex, space: str) -> None:
        self._index, self._space, self._is_shared = index, space, space in index.shared
        self._prefixes = tuple(map(shared_prefix, [space] if self._is_shared else index.shared))

    @property
    def position(self) -> int:
        return self._index.shared[self._space] if self._is_shared else self._index.position

    def move_to(self, position: int) -> None:
        if self._is_shared:
            self._index.shared[self._space] = position
        else:
            self._index.position = position

    def update(self, changes: Changes) -> None:
        """The ids and rows are as their own space has them."""
        self._index.update(self._renamed(changes) if self._prefixes else changes)

    def keep_only(self, ids: Iterable[str]) -> None:
        others = self._index.slots.keys() - (map(self._id, ids) if self._prefixes else ids)
        self._index.update([(id, None) for id in others if id.startswith(self._prefixes) == self._is_shared])

    def _id(self, id: str) -> str:
        # A space's own id that looks like a shared one is set apart in the same way.
        return shared_id(self._space, id) if self._is_shared or id.startswith(self._prefixes) else id

    def _renamed(self, changes: Changes) -> Iterator[tuple[str, bytes | None]]:
        for id, raw in changes:
            new_id = self._id(id)
            yield new_id, self._row(raw, new_id) if raw and new_id != id else raw

    def _row(self, raw: bytes, id: str) -> bytes | None:
        row = decode_row(raw)
        candidate, names = row.candidate, dict[str, Any](id=id)
        if self._is_shared:
            if TASK in candidate.scope:  # Working state is never shared: two tenants may give a task one name.
                return None
            names |= {field: self._id(name) for field in _NAMES if (name := getattr(candidate, field))}
            names |= {field: tuple(map(self._id, getattr(candidate, field))) for field in _LISTS_OF_IDS}
        return trimmed(encode_row(replace(row, candidate=candidate.model_copy(update=names))))


def shared_prefix(space: str) -> str:
    """The name's own slashes are escaped, so that no space's prefix starts with another's."""
    return f"@{_shortened(space.replace('%', '%25').replace('/', '%2F'), _LONGEST_PREFIX)}/"


def _shortened(name: str, most: int) -> str:
    return name if len(name) <= most else f"{name[: most - 25]}~{digest(name.encode())}"
