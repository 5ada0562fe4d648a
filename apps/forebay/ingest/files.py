"""Reads files as people save them. `-` is standard input. A file that cannot be read at all raises SetupError."""

import gzip
import io
import json
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from io import StringIO
from pathlib import Path
from typing import Any, TypeVar

from forebay.ingest.json_values import RawValue, split_values
from forebay.schemas.codec import WireRecord, decode, load_json
from forebay.schemas.errors import InvalidRecord, SetupError
from forebay.schemas.limits import MAX_RECORD_BYTES, MIB

# For a transcript or document, which becomes many records.
MAX_VALUE_BYTES = 64 * MIB
T = TypeVar("T")
# Gzip data is refused once it has expanded past both the first number and the second for each of its bytes.
_MOST_CHARS, _MOST_CHARS_A_BYTE = 64 * MIB, 400
_MOST_LINES, _MOST_LINES_A_BYTE = 100_000, 20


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


class _CountingReader(io.RawIOBase):
    """Counts the bytes read, since a pipe cannot tell its position."""

    def __init__(self, file: Any) -> None:
        self._file, self.count = file, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.count += (size := int(self._file.readinto1(buffer)))
        return size


def read_lines(path: str | Path) -> Iterator[str]:
    """Yields lines with their own endings, and a line longer than 1 MiB in pieces. `-` is standard input.

    Bytes that are not UTF-8 come as surrogate escapes, so that they spoil only their own line.
    Raises SetupError if the file cannot be read or is not text, and InvalidRecord where gzip data is damaged.
    """
    name = "standard input" if str(path) == "-" else str(path)
    if str(path) == "-" and sys.stdin is None:
        raise SetupError("standard input is closed")
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else open(path, "rb") as file:
            yield from _lines(_CountingReader(file), name)
    except EOFError:
        raise InvalidRecord("the gzip data is cut short; the file is incomplete") from None
    except (gzip.BadGzipFile, zlib.error):
        raise InvalidRecord("the gzip data is damaged; nothing after this was read") from None
    except FileNotFoundError:
        raise SetupError(f"{name}: no such file") from None
    except IsADirectoryError:
        raise SetupError(f"{name} is a folder; name a file in it") from None
    except OSError as error:
        raise SetupError(f"{name} cannot be read: {error.strerror}") from None


def _lines(source: _CountingReader, name: str) -> Iterator[str]:
    stream: Any = io.BufferedReader(source)
    if stream.peek(2).startswith(b"\x1f\x8b"):
        stream = gzip.GzipFile(fileobj=stream)
    encoding = json.detect_encoding(head := stream.peek(4))
    if "\0" in (start := head.decode(encoding, "ignore")) and not start.lstrip().startswith(("{", "[")):
        raise SetupError(f"{name} is a binary file, not text; unpack or convert it first")
    text = io.TextIOWrapper(stream, encoding, "surrogateescape" if "8" in encoding else "replace", newline="")
    size = 0
    for number, line in enumerate(iter(lambda: text.readline(MIB), "")):
        size += len(line)
        most_chars, most_lines = source.count * _MOST_CHARS_A_BYTE, source.count * _MOST_LINES_A_BYTE
        if size > max(_MOST_CHARS, most_chars) or number > max(_MOST_LINES, most_lines):
            raise InvalidRecord("the gzip data expands like a bomb; if it is sound, unpack it first")
        yield line
