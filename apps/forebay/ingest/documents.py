"""A text or Markdown document as a thread of passages which, joined, are the document again."""

import re
from collections.abc import Iterator

from forebay.core.row import digest
from forebay.ingest.drafts import ContentOwner, PutDraft

MOST_CHARS = 2000
_HEADING_OR_FENCE = re.compile(
    r"^ {0,3}(?:(?P<fence>`{3,}|~{3,})(?P<info>.*)|#{1,6}[ \t]+(?P<hashed>.*)"
    r"|(?P<underlined>\S.*)\n {0,3}={3,}[ \t\r]*$)",
    re.MULTILINE,
)
_GAPS = ("\n\n", "\n\r\n", "\n", ". ", "。", " ")


def document_drafts(text: str, origin: ContentOwner) -> Iterator[PutDraft]:
    """Yield the document's passages. One without a name is identified by its content, so it replaces no other."""
    thread = origin.thread if origin.name else f"document:{digest((origin.key + text).encode())[:16]}"
    for number, (title, passage) in enumerate(split_passages(text), 1):
        reference = "#".join(filter(None, (origin.name, title[:200])))
        fields = {"id": f"{thread}:part{number}", "source": "file", "text": passage, "thread": thread}
        provenance = {"reference": reference} if reference else None
        yield PutDraft(f"passage {number}", {**fields, "provenance": provenance}, "passage")


def split_passages(text: str) -> list[tuple[str, str]]:
    """Each passage with the title of its section."""
    sections = _sections(text) if text.strip() else ()
    return [(title, passage) for title, section in sections for passage in _passages(section)]


def _sections(text: str) -> Iterator[tuple[str, str]]:
    """Yield each section with its title. Headings in code blocks, or directly after another, start no section."""
    start, body, title, fence = 0, 0, "", ""
    for found in _HEADING_OR_FENCE.finditer(text):
        if mark := found["fence"]:
            if not fence:
                fence = "" if mark[0] == "`" and "`" in found["info"] else mark
            elif mark.startswith(fence) and not found["info"].strip():
                fence = ""
        elif not fence:
            if text[body : found.start()].strip():
                yield title, text[start : found.start()]
                start = found.start()
            body, title = found.end(), (found["hashed"] or found["underlined"] or "").strip("# \t\r")
    yield title, text[start:]


def _passages(section: str) -> Iterator[str]:
    start, last = 0, len(section.rstrip())
    while last - start > MOST_CHARS:
        cuts = ((section.rfind(gap, start + MOST_CHARS // 4, start + MOST_CHARS), len(gap)) for gap in _GAPS)
        end = next((at + width for at, width in cuts if at >= 0), start + MOST_CHARS)
        yield section[start:end]
        start = end
    yield section[start:]
