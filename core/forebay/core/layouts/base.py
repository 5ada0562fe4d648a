"""What packing hands to a layout, and what it needs back."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from operator import attrgetter
from typing import Any, Literal, NamedTuple, Protocol

import orjson

from forebay.core.edits import common_prefix
from forebay.core.row import Memo
from forebay.schemas.bundle import Section, Status
from forebay.schemas.candidate import Candidate
from forebay.schemas.continuity import Spans
from forebay.schemas.fields import Form

# Where an item stands in a task's window: among the pins, the tools, the task's turns, or the recalled data.
Place = Literal["pin", "tool", "turn", "data"]
_FACTS = attrgetter(
    "candidate.id", "candidate.version", "form", "status", "tokens", "section", "pinned", "conflict", "score"
)


@dataclass(slots=True)
class Placed:
    """A candidate in one form. `tokens` is the count of `text` alone."""

    candidate: Candidate
    form: Form
    text: str
    tokens: int
    status: Status
    conflict: bool
    section: Section
    pinned: bool
    score: float
    successor: str | None = None
    place: Place = "pin"
    # The step of the task at which it entered.
    step: int = 0
    # What a shortened turn keeps of its text. A message with a fixed shape keeps that much of each string instead.
    spans: Spans | None = None
    # The spans are what is left of an old result: passages with fewer line numbers, and names for its marker.
    lists_names: bool = False
    # The spans leave out only what is shown above, and most line numbers are left out too.
    is_thinned: bool = False
    keeps_media: bool = True
    keeps_thinking: bool = True
    # A fact that enters whatever the query. It only decides where the item is first placed.
    is_standing: bool = field(default=False, compare=False)
    # Set for a stored message, which a task lays out again after each break.
    memo: Memo | None = field(default=None, compare=False, repr=False)
    # Kept by `label`, which planning and rendering ask for many times.
    label: str = field(default="", init=False, compare=False)


class Segment(NamedTuple):
    """A part of the output that is cached, or not, as a whole.

    Equal digests mean equal bytes. Equal chains mean that all up to here is equal, in its bytes and in its items.
    """

    chain: bytes
    digest: str
    tokens: int
    items: Sequence[Placed]


def segment_digest(content: bytes) -> str:
    return blake2b(content, digest_size=6).hexdigest()


def segment_after(earlier: Sequence[Segment], digest: str, tokens: int, items: Sequence[Placed]) -> Segment:
    facts = [(*_FACTS(item), item.candidate.native and item.candidate.native.digest) for item in items]
    chain = blake2b((earlier[-1].chain if earlier else b"") + orjson.dumps([digest, tokens, facts]), digest_size=16)
    return Segment(chain.digest(), digest, tokens, items)


@dataclass(frozen=True)
class Rendered:
    """`shares` sum to `tokens`, and `order` holds every item that was handed in.

    `counts` has each segment's digest and tokens, as a manifest keeps them.
    """

    order: Sequence[Placed] = ()
    tokens: int = 0
    shares: dict[Section, int] = field(default_factory=dict)
    text: str = ""
    segments: Sequence[Segment] = ()
    counts: tuple[tuple[str, int], ...] = ()

    @property
    def digest(self) -> str:
        """Stands for all of the output and its items."""
        return self.segments[-1].chain.hex() if self.segments else "empty"

    def shares_with(self, last: "Rendered") -> tuple[int, int]:
        """How many items, and how many messages, at the start are the same as in an earlier output."""
        changed = self.segments[common_prefix(last.segments, self.segments) :]
        return len(self.order) - sum(len(segment.items) for segment in changed), 0

    def fields(self, items: int, messages: int, digests: dict[str, str]) -> dict[str, Any]:
        """The bundle's fields for the output, less so many items and messages at its start."""
        return {"text": self.text}


class Layout(Protocol):
    """An output format. Packing estimates with `cost` and `shared`, and checks the budget with `render`."""

    @property
    def exact(self) -> bool:
        """Whether `tokens` is the count that the model's tokenizer gives."""

    def margin(self, budget: int) -> int:
        """Return how many tokens of the budget to keep free because the count is not exact."""

    def cost(self, item: Placed) -> int:
        """Estimate the tokens that the item adds, apart from its shared cost."""

    def shared(self, item: Placed) -> tuple[Hashable, int]:
        """Return a key and a cost that is paid once for all the items with that key, such as the cost of a label."""

    def render(self, items: Sequence[Placed]) -> Rendered:
        """Order the items, render them and count the result. With no items, the output has no tokens."""

    def lay_out(self, items: list[Placed], known: Mapping[str, int], last: Rendered | None = None) -> Rendered:
        """Render the items in the given order, with segments.

        `known` has token counts by segment digest, and `last` is an earlier output. Both only save time.
        """
