"""Chooses the passages of a candidate that get a vector each."""

from forebay.core.relevance.outline import outline

MAX_PASSAGES = 4
_PASSAGE_CHARS = 700


def split_passages(text: str) -> list[str]:
    """Split a text into passages, with its opening first. A text that is too long for them is sampled evenly."""
    title, purpose, body = outline(text)
    passages = [purpose[:_PASSAGE_CHARS]] if purpose else []
    count = min(-(-len(body) // _PASSAGE_CHARS), 1 if purpose else MAX_PASSAGES)
    for place in range(count):
        start, end = (_word_start(body, len(body) * edge // count) for edge in (place, place + 1))
        passages.append(body[start:end][:_PASSAGE_CHARS])
    return [f"{title}: {passage}" if title else passage for passage in passages if passage.strip()]


def _word_start(text: str, position: int) -> int:
    space = text.find(" ", position, position + 30) if position else -1
    return position if space < 0 else space + 1
