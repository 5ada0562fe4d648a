"""Splits a file to import into the things that it holds: a document, transcripts, tool lists or tool results."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from forebay.ingest.files import read_lines, text_in, values_in
from forebay.ingest.shapes import DOCUMENT_FORMATS, is_message, is_run, is_tool
from forebay.schemas.errors import InvalidRecord

_JSON_START = re.compile(r'\s*(\[\s*)*(\{\s*["}]|\[\s*\]\s*$)')
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_MARKDOWN_SUFFIXES = (".md", ".markdown")


class JoinedLines(list[Any]):
    """The messages or tools that a file had one on each line. Together they make one transcript or tool list."""


def read_runs(path: str, format: str | None, opened: Iterator[str] | None = None) -> Iterator[tuple[int, Any]]:
    """Yield each thing to convert, or an InvalidRecord, with its line number. A string is a document."""
    rest = opened or read_lines(path)
    head = list(islice(rest, 10))
    lines = chain(head, rest)
    suffix = Path(path.lower().removesuffix(".gz")).suffix
    is_json = suffix in _JSON_SUFFIXES or (suffix not in _MARKDOWN_SUFFIXES and _JSON_START.match("".join(head)))
    if format in DOCUMENT_FORMATS or (format is None and not is_json):
        yield 1, text_in(lines)
        return
    loose: list[tuple[int, Any]] = []
    for line, value in values_in(lines, unpack_arrays=False):
        if is_message(value) or is_tool(value):
            loose.append((line, value))
        elif isinstance(value, list) and value and all(map(is_run, value)):
            yield from ((line, run) for run in value)
        else:
            yield line, InvalidRecord("expected a list or an object") if isinstance(value, str) else value
    if loose:
        yield loose[0][0], JoinedLines(value for _, value in loose)
