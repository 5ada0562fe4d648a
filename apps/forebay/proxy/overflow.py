"""Reads a provider's context-length error."""

import re

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum context length|prompt is too long"
    r"|exceeds? (the )?(available )?context (window|limit|size)|exceeds the maximum number of tokens",
    re.IGNORECASE,
)
# Each finds the size of the request and the limit, by the provider's own count.
_SIZES = [
    re.compile(pattern)
    for pattern in (
        r"maximum context length is (?P<limit>\d{1,9}) tokens\D+(?P<size>\d{1,9})",
        r"(?P<size>\d{1,9}) tokens > (?P<limit>\d{1,9})",
        r"(?P<size>\d{1,9}) \+ (?P<reply>\d{1,9}) > (?P<limit>\d{1,9})",
        r'"n_prompt_tokens": ?(?P<size>\d{1,9}), ?"n_ctx": ?(?P<limit>\d{1,9})',
        r"token count \((?P<size>\d{1,9})\)\D+(?P<limit>\d{1,9})",
    )
]
_READ_BYTES = 8192
_BLIND_SHARE = 0.7
# The rest is left for the reply, and for the difference between two tokenizers.
_SAFE_SHARE = 0.85


def lower_budget(error: bytes, tokens: int) -> int | None:
    """The budget to try after a request of this many tokens was refused, or None if its length was not the cause."""
    text = error[:_READ_BYTES].decode(errors="replace")
    if not _OVERFLOW.search(text):
        return None
    for found in filter(None, (pattern.search(text) for pattern in _SIZES)):
        sizes = {name: int(number) for name, number in found.groupdict().items()}
        if 0 < (room := sizes["limit"] - sizes.get("reply", 0)) <= sizes["size"]:
            return int(tokens * _SAFE_SHARE * room / sizes["size"])
    return int(tokens * _BLIND_SHARE)
