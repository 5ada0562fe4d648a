"""Reads files as people save them. `-` is standard input. A file that cannot be read at all raises SetupError."""

from collections.abc import Callable, Iterator
from io import StringIO
from pathlib import Path
from typing import Any, TypeVar

from forebay.ingest.json_values import RawValue, split_values
from forebay.ingest.text_files import read_lines
from forebay.schemas.codec import WireRecord, decode, load_json
from forebay.schemas.errors import InvalidRecord
from forebay.schemas.limits import MAX_RECORD_BYTES, MIB

# For a transcript or document, which becomes many records.
MAX_VALUE_BYTES = 64 * MIB
T = TypeVar("T")


def read_records(path: str | Path) -> Iterator[tuple[int, WireRecord | InvalidRecord]]:
    """Each record, or what is wrong with it, with the number of the line on which it starts."""
    for piece in split_values(read_lines(path), MAX_RECORD_BYTES, unpack_arrays=True):
        yield piece.line, _parsed(piece, decode)


def read_values(path: str | Path) -> Iterator[tuple[int, Any]]:
    """Like `read_records`, for any JSON: each value, or an InvalidRecord. An outermost array gives its elements."""
    return values_in(read_lines(path), unpack_arrays=True)


def read_text(path: str | Path) -> str:
    """The whole text, with its own line endings. Raises InvalidRecord if it is too long, damaged or not Unicode."""
    return text_in(read_lines(path))


def values_in(lines: Iterator[str], unpack_arrays: bool) -> Iterator[tuple[int, Any]]:
    for piece in split_values(lines, MAX_VALUE_BYTES, unpack_arrays):
        yield piece.line, InvalidRecord(piece.fault) if piece.fault else _parsed(piece, load_json)


def text_in(lines: Iterator[str]) -> str:
    text, size = StringIO(newline=""), 0
    for number, line in enumerate(lines, 1):
        try:
            size += len(line.encode())
        except UnicodeEncodeError:
            raise InvalidRecord(f"line {number}: not UTF-8; save the file as UTF-8 or UTF-16") from None
        if size > MAX_VALUE_BYTES:
            raise InvalidRecord(f"the text is over the limit of {MAX_VALUE_BYTES // MIB} MiB; split it")
        text.write(line)
    return text.getvalue()


def _parsed(piece: RawValue, parse: Callable[[bytes], T]) -> T | InvalidRecord:
    try:
        value = parse(piece.raw)
    except InvalidRecord as error:
        # A broken request keeps what names it, so that it can be answered.
        return InvalidRecord(piece.fault, error.readable) if piece.fault else error
    return InvalidRecord(piece.fault) if piece.fault else value
