"""The markers that stand where text was taken out, and the handles by which the model asks for it back.

A recall's answer comes back as a tool's result, which is a copy. Its last line names its sources, so that the copy is
published as derived from them, and is revoked and erased with them.
"""

import re
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from itertools import pairwise

import orjson

from forebay.schemas.limits import MAX_NAME_CHARS

GAP = "[…]"
# Any marker, as a model would copy it. Only the first gap in a text has a handle, and the others have their own lines.
_MARKER = re.compile(r"\[[^\[\]\n]{0,80}?(handle [0-9a-f]{8})|(?:^|\\n)[ \t+-]*(\[…\])(?:$|\\n)", re.MULTILINE)
_START = "[sources: "
_MOST_SOURCES = 16
# As `cat -n` and agents' tools for reading files write them.
LINE_NUMBER = re.compile(r"^ *(\d{1,9})(?:→|\t|\| |: )", re.MULTILINE)
_LEAST_NUMBERED_LINES = 8


def handle_of(id: str) -> str:
    """Return an id's handle. It is the first four bytes of the hash in the index's `tie_breaks`."""
    return blake2b(id.encode(), digest_size=8).digest()[:4].hex()


def cut_marker(id: str) -> str:
    return f"[…cut, handle {handle_of(id)}…]"


def cleared_marker(id: str, names: Sequence[str] = ()) -> str:
    return f"[cleared, handle {handle_of(id)}{'; it mentions ' if names else ''}{' '.join(names)}]"


def names_marker(id: str, names: Sequence[str]) -> str:
    return f"[…cut, handle {handle_of(id)}; the cut parts mention {' '.join(names)}]"


def repeat_marker(id: str) -> str:
    return f"[…forebay: these lines are the same as shown above, handle {handle_of(id)}…]"


def markers_in(texts: Iterable[str]) -> set[str]:
    return {found[1] or found[2] for text in texts for found in _MARKER.finditer(text)}


def with_fewer_numbers(text: str, id: str) -> str:
    """Keep the number of every tenth line of a listing, and of each line that does not follow the one before.

    The numbers may be data, such as a table's ids, so the text never goes without a handle.
    """
    numbers = [int(found[1]) for found in LINE_NUMBER.finditer(text)]
    follows = [number == before + 1 for before, number in pairwise([-2, *numbers])]
    if sum(follows) < max(_LEAST_NUMBERED_LINES, 0.8 * text.count("\n")):
        return text
    is_kept = (not is_next or number % 10 == 0 for is_next, number in zip(follows, numbers, strict=True))
    text = LINE_NUMBER.sub(lambda found: found[0].lstrip() if next(is_kept) else "", text)
    return text if handle_of(id) in text else f"{text}\n[…most line numbers cut, handle {handle_of(id)}…]"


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
