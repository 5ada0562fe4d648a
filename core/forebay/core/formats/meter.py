"""Estimates a request's tokens: the count of each string in it, plus a generous allowance for each object."""

from typing import Any

from forebay.core.formats.blocks import attachment
from forebay.core.formats.message import CIPHERS, TEXT_BLOCKS, UNSEEN, Json, Media, string, to_json
from forebay.core.tokens import Counter

_PER_OBJECT = 4
_PER_TOOL = 8
# Base64 of four characters is three bytes, and a token of prose is more than three.
_CIPHER_CHARS_A_TOKEN = 4


class Meter:
    """Counts a request's text. Images and files have declared costs, so it only tallies them in `media_seen`."""

    PER_REQUEST = 3

    def __init__(self, counter: Counter) -> None:
        self.media_seen = 0
        # A deferred tool is paid for where a search loads it.
        self.deferred: dict[str, Json] = {}
        self._counter = counter
        self._counts: dict[str, int] = {}

    def know(self, text: str, tokens: int) -> None:
        self._counts[text] = tokens

    def text(self, text: str) -> int:
        if (count := self._counts.get(text)) is None:
            count = self._counts[text] = self._counter.count(text)
        return count

    def tool(self, definition: Json) -> int:
        if definition.get("defer_loading") is True:
            return _PER_TOOL + self.text(string(definition, "name", "server_label"))
        return _PER_TOOL + self.text(to_json({k: v for k, v in definition.items() if k != "cache_control"}))

    def value(self, value: Any) -> int:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list):
            return sum(map(self.value, value))
        if not isinstance(value, dict):
            return 0 if value is None else self.text(to_json(value))
        kind = string(value, "type")
        if kind and kind not in TEXT_BLOCKS and isinstance(attachment(value), Media):
            self.media_seen += 1
            return 0
        loaded = self.deferred.get(string(value, "tool_name")) if kind == "tool_reference" else None
        own = sum(self._member(kind, key, inner) for key, inner in value.items())
        return _PER_OBJECT + own + (self.text(to_json(loaded)) if loaded else 0)

    def _member(self, kind: str, key: str, value: Any) -> int:
        if key in UNSEEN:
            return 0
        if key in ("input", "action", "tools") and not isinstance(value, str):
            return self.text(to_json(value))
        if isinstance(value, str) and (key in CIPHERS or (kind, key) == ("redacted_thinking", "data")):
            return -(-len(value) // _CIPHER_CHARS_A_TOKEN)
        return self.value(value)
