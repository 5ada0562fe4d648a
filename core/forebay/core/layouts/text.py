"""The plain text layout: labelled blocks, with the stable ones first and the most needed nearest the end."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import lru_cache

from forebay.core.formats import attachments, not_shown
from forebay.core.layouts.base import Placed, Rendered, Segment, segment_after, segment_digest
from forebay.core.layouts.labels import escape, label
from forebay.core.row import is_tool
from forebay.core.tokens import Counter, Paragraph
from forebay.schemas.bundle import Section
from forebay.schemas.fields import EPOCH

RECALLED: tuple[Section, ...] = ("memory", "retrieval", "file")
_GAP = "\n\n"
_REMEMBERED_COUNTS = 4096


class TextLayout:
    exact = True

    def __init__(self, counter: Counter) -> None:
        self._counter = counter
        self._count = lru_cache(_REMEMBERED_COUNTS)(counter.count)

    def margin(self, budget: int) -> int:
        return 0

    def cost(self, item: Placed) -> int:
        # A gap after punctuation usually joins its token.
        gap = self._count(item.text[-1:] + _GAP) - self._count(item.text[-1:])
        # Working state keeps its order, so two items with one label need not be neighbours.
        own_label = self._count(label(item) + "\n") if _keeps_its_order(item) else 0
        unsaid = self._count(note) if (note := _unsaid_attachments(item)) else 0
        return item.tokens + max(gap, 0) + own_label + unsaid

    def shared(self, item: Placed) -> tuple[Hashable, int]:
        if _keeps_its_order(item):
            return None, 0
        shown = label(item)
        return (item.section, shown), self._count(shown + "\n")

    def render(self, items: Sequence[Placed]) -> Rendered:
        order = arrange(items)
        paragraphs: list[Paragraph] = []
        shares: dict[Section, int] = {}
        block = None
        for item in order:
            tokens = item.tokens
            if block != (block := (item.section, label(item))):
                paragraphs.append((block[1], self._count(block[1]), "\n"))
                tokens += self._count(block[1] + "\n")
            paragraphs.append(_paragraph(item, is_last=item is order[-1]))
            shares[item.section] = shares.get(item.section, 0) + tokens
        return self._rendered(order, paragraphs, shares, [])

    def lay_out(self, items: list[Placed], known: Mapping[str, int], last: Rendered | None = None) -> Rendered:
        paragraphs: list[Paragraph] = []
        segments, shares, before = list[Segment](), dict[Section, int](), None
        for number, item in enumerate(items, 1):
            shown, paragraph = label(item), _paragraph(item, is_last=number == len(items))
            heading = "" if shown == before else shown + "\n"
            paragraphs += [(shown, self._count(shown), "\n"), paragraph] if heading else [paragraph]
            piece = (_GAP if before else "") + heading + paragraph[0]
            tokens, before = item.tokens + self._count(heading), shown
            segments.append(segment_after(segments, segment_digest(piece.encode()), tokens, [item]))
            shares[item.section] = shares.get(item.section, 0) + tokens
        return self._rendered(items, paragraphs, shares, segments)

    def _rendered(
        self, order: Sequence[Placed], paragraphs: list[Paragraph], shares: dict[Section, int], segments: list[Segment]
    ) -> Rendered:
        tokens = self._counter.count_joined(paragraphs)
        text = "".join([text + breaks for text, _, breaks in paragraphs])
        return Rendered(order, tokens, apportion(tokens, shares), text, segments, tuple(each[1:3] for each in segments))


def _paragraph(item: Placed, is_last: bool) -> Paragraph:
    shown = escape(item.text + _unsaid_attachments(item))
    # The count of a cut text may come from an earlier step, and the parts that it was cut from may have gone since.
    return shown, item.tokens if shown == item.text and item.spans is None else None, "" if is_last else _GAP


def _keeps_its_order(item: Placed) -> bool:
    return item.section == "state" or item.place == "turn"


def arrange(items: Sequence[Placed]) -> list[Placed]:
    """Order the items: pins, then tools, then standing facts, then recalled data, then the task's state."""

    def of(*sections: Section) -> list[Placed]:
        return [item for item in items if item.section in sections and not item.is_standing]

    return [
        *sorted(of("pinned"), key=lambda item: (not is_tool(item.candidate), *chronological(item))),
        *sorted(of("tools"), key=lambda item: (label(item), item.candidate.id)),
        *sorted((item for item in items if item.is_standing), key=chronological),
        *_by_rising_need(of(*RECALLED)),
        *in_order(of("state", "observation")),
    ]


def chronological(item: Placed) -> tuple[datetime, str]:
    return item.candidate.time or EPOCH, item.candidate.id


def in_order(items: Iterable[Placed]) -> list[Placed]:
    """Sort by time, except that a thread's turns keep their stated positions whatever their times."""
    order = sorted(items, key=chronological)
    threads: dict[str, list[tuple[int, int]]] = {}
    for place, item in enumerate(order):
        native, thread = item.candidate.native, item.candidate.thread
        if native is not None and native.position is not None and thread is not None:
            threads.setdefault(thread, []).append((native.position, place))
    for turns in threads.values():
        for (_, place), item in zip(turns, [order[place] for _, place in sorted(turns)], strict=True):
            order[place] = item
    return order


def apportion(total: int, weights: dict[Section, int]) -> dict[Section, int]:
    """Split `total` into whole numbers in proportion to the weights, so that the shares add up exactly."""
    shares, weight, given = {}, 0, 0
    whole = sum(weights.values()) or 1
    for section, part in weights.items():
        weight += part
        shares[section] = total * weight // whole - given
        given += shares[section]
    return shares


def _unsaid_attachments(item: Placed) -> str:
    """A line for each image or file that the item's text does not mention."""
    if item.candidate.native is None:
        return ""
    return "".join(f"\n{note}" for note in map(not_shown, attachments(item.candidate)) if note not in item.text)


def _by_rising_need(items: Iterable[Placed]) -> list[Placed]:
    """Group items by label, with the most needed group last. History goes just before its successor's group."""
    blocks: dict[str, list[Placed]] = {}
    for item in sorted(items, key=chronological):
        blocks.setdefault(label(item), []).append(item)
    block_of = {item.candidate.id: shown for shown, block in blocks.items() for item in block}
    need = {shown: max(item.score for item in block) for shown, block in blocks.items()}

    def place(shown: str) -> tuple[float, str, bool, str]:
        beside = next((block_of[item.successor] for item in blocks[shown] if item.successor in block_of), shown)
        return need[beside], blocks[beside][0].candidate.id, beside == shown, shown

    return [item for shown in sorted(blocks, key=place) for item in blocks[shown]]
