"""Finds the documents in a folder, and reads Markdown, text, HTML and PDF as passages."""

import logging
import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from pypdf import PdfReader
from pypdf.errors import DependencyError, FileNotDecryptedError

from forebay.ingest.documents import Passage, split_passages
from forebay.ingest.files import MAX_VALUE_BYTES, read_text
from forebay.schemas.errors import InvalidRecord, SetupError
from forebay.schemas.limits import MIB

_RST_TITLE = re.compile(r"^(?P<over>([=~^*+#'\"`-])\2{2,}\n *)?(\w.*)\n([=~^*+#'\"`-])\4{2,} *$", re.MULTILINE)
_NEEDS_EXTRA = "it needs the `documents` extra; in Forebay's checkout, run: pip install '.[documents]'"


@dataclass
class Listing:
    """The documents found in a folder. Keys are paths relative to the folder, with forward slashes."""

    documents: dict[str, Path] = field(default_factory=dict)
    # Files and folders that cannot be looked at, with the cause. What the space holds of them must stay.
    unreadable: dict[str, str] = field(default_factory=dict)
    # The files and folders that a pattern left out, and the folders that hold nothing at all.
    excluded: set[str] = field(default_factory=set)
    empty_folders: set[str] = field(default_factory=set)
    other_files: int = 0


def list_documents(folder: Path, excluded: Sequence[str] = ()) -> Listing:
    """Find the documents in a folder. Hidden files and folders are skipped, and so are links to folders."""
    listing, root = Listing(), folder.resolve()

    def key(path: Path) -> str:
        # macOS spells accented names differently from other systems, and a name need not be UTF-8.
        text = os.fsencode(path.relative_to(root).as_posix()).decode(errors="backslashreplace")
        return unicodedata.normalize("NFC", text)

    def is_wanted(path: Path) -> bool:
        if any(fnmatchcase(name, glob.rstrip("/")) for glob in excluded for name in (key(path), path.name)):
            listing.excluded.add(key(path))
            return False
        return not path.name.startswith((".", "~$"))

    def note(error: OSError) -> None:
        if Path(error.filename) == root:
            raise error
        listing.unreadable[key(Path(error.filename))] = error.strerror or "it cannot be read"

    for parent, folders, files in os.walk(root, onerror=note):
        if not folders and not files:
            listing.empty_folders.add(key(Path(parent)))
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
    except (ModuleNotFoundError, DependencyError):
        raise SetupError(_NEEDS_EXTRA) from None
    # White space at either end would make a passage change whenever a section is added after it.
    return [each._replace(text=each.text.strip("\n").rstrip()) for each in passages if each.text.strip()]


def _text_passages(path: Path) -> list[Passage]:
    text = read_text(path).replace("\r\n", "\n").replace("\r", "\n")
    return split_passages(_with_markdown_headings(text) if path.suffix.lower() == ".rst" else text)


def _with_markdown_headings(text: str) -> str:
    """In reStructuredText, a title's level follows from the order in which the styles of underline first appear."""
    levels: dict[tuple[bool, str], int] = {}

    def heading(found: re.Match[str]) -> str:
        return f"{'#' * min(levels.setdefault((not found['over'], found[4]), len(levels) + 1), 6)} {found[3]}"

    return _RST_TITLE.sub(heading, text)


def _html_passages(path: Path) -> list[Passage]:
    from forebay.ingest.web_pages import page_as_markdown

    return split_passages(page_as_markdown(path.read_bytes()))


def _pdf_passages(path: Path) -> list[Passage]:
    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # Its warnings name no file.
    try:
        pages = [page.extract_text() for page in PdfReader(path).pages]
    except FileNotDecryptedError:
        raise InvalidRecord("the PDF needs a password; save a copy without one") from None
    except DependencyError:
        raise
    except Exception as error:  # A damaged PDF fails in many ways.
        raise InvalidRecord(f"the PDF cannot be read ({type(error).__name__})") from None
    if not any(map(str.strip, pages)):
        raise InvalidRecord("the PDF has no text; if it is a scan, run OCR on it first")
    # A font's own table may give half of a surrogate pair.
    pages = [page.encode("utf-16", "surrogatepass").decode("utf-16", "replace") for page in pages]
    return [Passage(each.text, (f"page={n}",)) for n, page in enumerate(pages, 1) for each in split_passages(page)]


_READERS: dict[str, Callable[[Path], list[Passage]]] = {
    **dict.fromkeys((".md", ".markdown", ".mdx", ".txt", ".text", ".rst"), _text_passages),
    **dict.fromkeys((".html", ".htm"), _html_passages),
    ".pdf": _pdf_passages,
}
