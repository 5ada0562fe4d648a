"""What the core needs of a tokenizer."""

from collections.abc import Sequence
from typing import Protocol

# Above every budget, so that a text which the tokenizer cannot take never fits.
UNCOUNTABLE = 1 << 40
# A text, its own count if that is known, and the line breaks that follow it.
Paragraph = tuple[str, int | None, str]


class Counter(Protocol):
    """Counts tokens with one tokenizer."""

    def __hash__(self) -> int:
        """A counter must be hashable, because it is used in the keys of caches."""

    @property
    def name(self) -> str:
        """The tokenizer's name. Stored token counts are filed under it, and bundles report it."""

    def count(self, text: str) -> int:
        """Return the exact count, or UNCOUNTABLE if the tokenizer fails. No special token is added or recognised."""

    def count_joined(self, paragraphs: Sequence[Paragraph]) -> int:
        """Return the exact count of the paragraphs end to end. The known counts only save time."""
