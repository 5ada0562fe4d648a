"""The markers that stand where text was taken out, and the handles by which the model asks for it back.

A recall's answer comes back as a tool's result, which is a copy. Its last line names its sources, so that the copy is
published as derived from them, and is revoked and erased with them.
"""

from collections.abc import Sequence
from hashlib import blake2b

import orjson

from forebay.schemas.limits import MAX_NAME_CHARS

_START = "[sources: "
_MOST_SOURCES = 16


def handle_of(id: str) -> str:
    """Return an id's handle. It is the first four bytes of the hash in the index's `tie_breaks`."""
    return blake2b(id.encode(), digest_size=8).digest()[:4].hex()


def cut_marker(id: str) -> str:
    return f"[…cut, handle {handle_of(id)}…]"


def cleared_marker(id: str, names: Sequence[str] = ()) -> str:
    return f"[cleared, handle {handle_of(id)}{'; it mentions ' if names else ''}{' '.join(names)}]"


def sources_line(ids: list[str]) -> str:
    return f"{_START}{orjson.dumps(ids).decode()}]"


def sources_in(text: str) -> list[str]:
    line = text.rstrip().rpartition("\n")[2]
    try:
        ids = orjson.loads(line.removeprefix(_START)[:-1]) if line.startswith(_START) else []
    except orjson.JSONDecodeError:
        return []
    ids = ids[:_MOST_SOURCES] if isinstance(ids, list) else []
    return [id for id in ids if isinstance(id, str) and 0 < len(id) <= MAX_NAME_CHARS]
