"""Finds the documents in a folder, and reads Markdown, text, HTML and PDF as passages."""

import logging
import os
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from forebay.ingest.documents import split_passages
from forebay.ingest.files import MAX_VALUE_BYTES, read_text
from forebay.schemas.errors import InvalidRecord, SetupError
from forebay.schemas.limits import MIB

# A section's title, and a passage of that section.
Passage = tuple[str, str]


@dataclass
class Listing:
    """The documents found in a folder. Keys are paths relative to the folder, with forward slashes."""

    documents: dict[str, Path] = field(default_factory=dict)
    # Files and folders that cannot be looked at, with the cause. What the space holds of them must stay.
    unreadable: dict[str, str] = field(default_factory=dict)
    other_files: int = 0


def list_documents(folder: Path, excluded: Sequence[str] = ()) -> Listing:
    """Find the documents in a folder. Hidden files and folders are skipped, and so are links to folders."""
    listing, root = Listing(), folder.resolve()

    def key(path: Path) -> str:
        # macOS spells accented names differently from other systems, and a name need not be UTF-8.
        text = os.fsencode(path.relative_to(root).as_posix()).decode(errors="backslashreplace")
        return unicodedata.normalize("NFC", text)

    def is_wanted(path: Path) -> bool:
        is_excluded = any(fnmatchcase(name, glob.rstrip("/")) for glob in excluded for name in (key(path), path.name))
        return not (path.name.startswith((".", "~$")) or is_excluded)

    def note(error: OSError) -> None:
        if Path(error.filename) == root:
            raise error
        listing.unreadable[key(Path(error.filename))] = error.strerror or "it cannot be read"

    for parent, folders, files in os.walk(root, onerror=note):
        folders[:] = sorted(name for name in folders if is_wanted(Path(parent, name)))
        for path in filter(is_wanted, (Path(parent, name) for name in sorted(files))):
            if path.suffix.lower() not in _READERS:
                listing.other_files += 1
            elif not path.is_file():
                listing.unreadable[key(path)] = "it is a broken link, or not a regular file"
            elif not path.resolve().is_relative_to(root):
                listing.unreadable[key(path)] = "it links to a file outside the folder; copy that file in"
            elif path.stat().st_size > MAX_VALUE_BYTES:
                listing.unreadable[key(path)] = f"it is over the limit of {MAX_VALUE_BYTES // MIB} MiB; split it"
            else:
                listing.documents[key(path)] = path
    return listing


def read_passages(path: Path) -> list[Passage]:
    """Read a document as passages. Raises InvalidRecord or SetupError, with the cause, if it cannot be read."""
    try:
        passages = _READERS[path.suffix.lower()](path)
    except ModuleNotFoundError:
        raise SetupError(
            "it needs the `documents` extra; in Forebay's checkout, run: pip install '.[documents]'"
        ) from None
    # White space at either end would make a passage change whenever a section is added after it.
    return [(title, text.strip("\n").rstrip()) for title, text in passages if text.strip()]


def _text_passages(path: Path) -> list[Passage]:
    return split_passages(_with_newlines(read_text(path)))


def _with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _html_passages(path: Path) -> list[Passage]:
    from bs4 import BeautifulSoup, UnicodeDammit
    from markdownify import MarkdownConverter

    markup = UnicodeDammit(path.read_bytes(), is_html=True, user_encodings=["utf-8"]).unicode_markup
    try:
        page = BeautifulSoup(_with_newlines(markup or ""), "html.parser")
        for element in page.select("title, script, style, template, noscript, nav, svg, [hidden]"):
            element.extract()
        for image in page.select("img"):
            image.replace_with(str(image.get("alt") or ""))
        converter = MarkdownConverter(heading_style="ATX", escape_underscores=False, escape_asterisks=False)
        return split_passages(converter.convert_soup(page))
    except RecursionError:
        raise InvalidRecord("its elements are nested too deeply") from None


def _pdf_passages(path: Path) -> list[Passage]:
    from pypdf import PdfReader
    from pypdf.errors import FileNotDecryptedError

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # Its warnings name no file.
    try:
        pages = [page.extract_text() for page in PdfReader(path).pages]
    except FileNotDecryptedError:
        raise InvalidRecord("the PDF needs a password; save a copy without one") from None
    except Exception as error:  # A damaged PDF fails in many ways.
        raise InvalidRecord(f"the PDF cannot be read ({type(error).__name__})") from None
    if not any(map(str.strip, pages)):
        raise InvalidRecord("the PDF has no text; if it is a scan, run OCR on it first")
    # A font's own table may give half of a surrogate pair.
    pages = [page.encode("utf-16", "surrogatepass").decode("utf-16", "replace") for page in pages]
    return [(f"page={number}", text) for number, page in enumerate(pages, 1) for _, text in split_passages(page)]


_READERS: dict[str, Callable[[Path], list[Passage]]] = {
    **dict.fromkeys((".md", ".markdown", ".mdx", ".txt", ".text", ".rst"), _text_passages),
    **dict.fromkeys((".html", ".htm"), _html_passages),
    ".pdf": _pdf_passages,
}
