"""Chooses the passages of a candidate that get a vector each."""

from itertools import pairwise

from forebay.core.relevance.outline import outline
from forebay.core.row import is_tool, searched_text
from forebay.core.scopes import TASK
from forebay.schemas.candidate import Candidate

MAX_PASSAGES = 4
_PASSAGE_CHARS = 700
_HEADING_CHARS = 30
_BROUGHT_TOOL_CHARS = 200


def passages_of(candidate: Candidate) -> list[str]:
    """A task's first step waits for the vectors of all the tools that it brings, so each gets one short passage."""
    passages = split_passages(searched_text(candidate))
    return [passage[:_BROUGHT_TOOL_CHARS] for passage in passages[:1]] if is_brought_tool(candidate) else passages


def is_brought_tool(candidate: Candidate) -> bool:
    return is_tool(candidate) and TASK in candidate.scope


def split_passages(text: str) -> list[str]:
    """Split a text into passages, with its opening first. A text that is too long for them is sampled evenly."""
    title, purpose, body = outline(text)
    passages = [purpose[:_PASSAGE_CHARS]] if purpose else []
    passages += _even_stretches(body, 1) if purpose else few_paragraphs(body) or _even_stretches(body, MAX_PASSAGES)
    return [f"{title}: {passage}" if title else passage for passage in passages if passage.strip()]


def few_paragraphs(body: str) -> list[str]:
    """A long text's paragraphs, if each can have a vector. A short one is then not lost among its neighbours."""
    if not _PASSAGE_CHARS < len(body) <= MAX_PASSAGES * _PASSAGE_CHARS:
        return []
    paragraphs = [paragraph for paragraph in body.split("\n\n") if len(paragraph) > _HEADING_CHARS]
    fit = len(paragraphs) <= MAX_PASSAGES and all(len(paragraph) <= _PASSAGE_CHARS for paragraph in paragraphs)
    # A list of short lines is no heading, and must not be left out.
    return paragraphs if fit and sum(map(len, paragraphs)) > 0.9 * len(body) else []


def _even_stretches(text: str, most: int) -> list[str]:
    count = min(-(-len(text) // _PASSAGE_CHARS), most)
    edges = [_word_start(text, len(text) * edge // max(count, 1)) for edge in range(count + 1)]
    return [text[start:end][:_PASSAGE_CHARS] for start, end in pairwise(edges)]


def _word_start(text: str, position: int) -> int:
    space = text.find(" ", position, position + 30) if position else -1
    return position if space < 0 else space + 1
