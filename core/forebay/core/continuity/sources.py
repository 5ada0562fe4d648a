"""The line that ends a recall's answer and names its sources.

The answer comes back as a tool's result, which is a copy. The line lets that copy be published as derived from its
sources, so that it is revoked and erased with them.
"""

import orjson

from forebay.schemas.limits import MAX_NAME_CHARS

_START = "[sources: "
_MOST_SOURCES = 16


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
