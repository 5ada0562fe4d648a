"""Chooses the passages of a candidate that get a vector each."""

from itertools import pairwise

from forebay.core.relevance.outline import outline

MAX_PASSAGES = 4
_PASSAGE_CHARS = 700
_HEADING_CHARS = 30


def split_passages(text: str) -> list[str]:
    """Split a text into passages, with its opening first. A text that is too long for them is sampled evenly."""
    title, purpose, body = outline(text)
    passages = [purpose[:_PASSAGE_CHARS]] if purpose else []
    passages += _stretches(body, 1 if purpose else MAX_PASSAGES)
    return [f"{title}: {passage}" if title else passage for passage in passages if passage.strip()]


def _stretches(body: str, most: int) -> list[str]:
    """A long text is cut between its paragraphs if they are few, so that a short one is not lost in its neighbours."""
    if len(body) > _PASSAGE_CHARS:
        paragraphs = [paragraph for paragraph in body.split("\n\n", 2 * most) if len(paragraph) > _HEADING_CHARS]
        pieces = [piece for paragraph in paragraphs for piece in _even_stretches(paragraph, most + 1)]
        if len(pieces) <= most:
            return pieces
    return _even_stretches(body, most)


def _even_stretches(text: str, most: int) -> list[str]:
    count = min(-(-len(text) // _PASSAGE_CHARS), most)
    edges = [_word_start(text, len(text) * edge // max(count, 1)) for edge in range(count + 1)]
    return [text[start:end][:_PASSAGE_CHARS] for start, end in pairwise(edges)]


def _word_start(text: str, position: int) -> int:
    space = text.find(" ", position, position + 30) if position else -1
    return position if space < 0 else space + 1
