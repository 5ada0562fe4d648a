"""A text or Markdown document as a thread of passages which, joined, are the document again."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from forebay.core.row import digest
from forebay.ingest.drafts import ContentOwner, PutDraft

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

MOST_CHARS, _LEAST_CHARS = 2000, 500
_NAME_CHARS, _TITLE_CHARS, _HEADER_CHARS = 400, 200, 2000
_GAPS = ("\n\n", "\n\r\n", "\n", ". ", "。", " ")
_FRONT_MATTER = re.compile(r"---[ \t]*(?>\r\n?|\n)\S(?:[^\r\n]*+(?>\r\n?|\n)){1,200}?---[ \t]*(?=[\r\n]|\Z)")
_LINE_END = re.compile(r"\r\n?|\n")
_LINK = re.compile(r"\[([^][]*)\]\([^()]*\)")


class Passage(NamedTuple):
    """A stretch of a document, with the headings above it and the header row of the table that it has rows of."""

    text: str
    titles: tuple[str, ...] = ()
    table_header: str = ""

    def provenance(self, document: str | None) -> dict[str, str]:
        reference = "#".join(filter(None, (document, *self.titles[-1:])))
        place = " > ".join(filter(None, (" ".join((document or "").split())[-_NAME_CHARS:], *self.titles)))
        found = {"reference": reference, "heading": f"{place}\n{self.table_header}".rstrip()}
        return {name: value for name, value in found.items() if value}


class _Block(NamedTuple):
    """A heading with its level, or a table with the level 0 and its header row as the title."""

    start: int
    end: int
    level: int
    title: str


def document_drafts(text: str, origin: ContentOwner) -> Iterator[PutDraft]:
    """Yield the document's passages. One without a name is identified by its content, so it replaces no other."""
    thread = origin.thread if origin.name else f"document:{digest((origin.key + text).encode())[:16]}"
    # A named document that has become empty still needs a last part, to withdraw the passages that it had.
    passages = split_passages(text) or ([Passage("")] if origin.name else [])
    for number, passage in enumerate(passages, 1):
        fields = {"id": f"{thread}:part{number}", "source": "file", "text": passage.text, "thread": thread}
        part = {"is_last": number == len(passages)} if origin.name else None
        more = {"provenance": passage.provenance(origin.name) or None, "part": part}
        yield PutDraft(f"passage {number}", fields | more | ({} if passage.text else {"kind": "audit"}), "passage")


def split_passages(text: str) -> list[Passage]:
    """Cut a text at its headings, between its tables, and wherever a passage would grow too long."""
    passages = []
    for start, end, titles, table in _sections(text) if text.strip() else ():
        for first, last in pairwise([start, *_cuts(text, start, end, table), end]):
            has_rows = table and table.start < last and first < table.end
            passages.append(Passage(text[first:last], titles, table.title if table and has_rows else ""))
    return passages


def _sections(text: str) -> Iterator[tuple[int, int, tuple[str, ...], _Block | None]]:
    """Yield stretches that have one table at most. A heading that directly follows another starts no stretch."""
    start, body, above, table = 0, 0, dict[int, str](), None
    for block in _blocks(text):
        if not block.level:
            if table:
                yield start, table.end, tuple(above.values()), table
                start = table.end
            table = block
            continue
        if text[body : block.start].strip():
            yield start, block.start, tuple(above.values()), table
            start, table = block.start, None
        above = {level: title for level, title in above.items() if level < block.level} | {block.level: block.title}
        body = block.end
    yield start, len(text), tuple(above.values()), table


def _blocks(text: str) -> Iterator[_Block]:
    # The line that ends front matter would make a heading of the line above it.
    skipped = found.end() if (found := _FRONT_MATTER.match(text)) else 0
    lines = [skipped, *(found.end() for found in _LINE_END.finditer(text, skipped)), len(text)]
    tokens = _parser().parse(text[skipped:])
    for at, token in enumerate(tokens):
        first, last = token.map or (0, 0)
        if token.type == "table_open":
            yield _Block(lines[first], lines[last], 0, text[lines[first] : lines[first + 1]].strip()[:_HEADER_CHARS])
        # A rule under a whole paragraph is meant as a rule.
        elif token.type == "heading_open" and token.level == 0 and (token.markup != "-" or last - first == 2):
            title = _LINK.sub(r"\1", tokens[at + 1].content.rpartition("\n")[2][: _TITLE_CHARS * 4])
            yield _Block(lines[first], lines[last], int(token.tag[1]), " ".join(title.split())[:_TITLE_CHARS])


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark", {"html": False}).enable("table").disable(["inline", "reference"])


def _cuts(text: str, start: int, end: int, table: _Block | None) -> Iterator[int]:
    """Cut at the largest gap within reach. A long table is cut every few rows, since a question needs few of them."""
    last = start + len(text[start:end].rstrip())
    rows = range(table.start, table.end) if table and table.end - table.start > MOST_CHARS else range(0)
    while last - start > MOST_CHARS or start + 2 * _LEAST_CHARS in rows:
        least, most = start + _LEAST_CHARS, start + MOST_CHARS
        if least in rows and (row_end := text.find("\n", least, min(most, last - 1))) >= 0:
            start = row_end + 1
        elif last - start > MOST_CHARS:
            gaps = ((text.rfind(gap, least, most), len(gap)) for gap in _GAPS)
            start = next((at + width for at, width in gaps if at >= 0), most)
        else:
            return
        yield start
