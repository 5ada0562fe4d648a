"""Finds the JSON values in lines of text with `json`'s own parser, and goes on after a broken one."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from forebay.schemas.errors import InvalidRecord
from forebay.schemas.limits import MAX_DEPTH, MIB

NO_VALUE = "not JSON: expected an object"
_SEPARATORS = re.compile("[ \t\n\f\x1a\x1e,\ufeff]*")
_MEMBER = re.compile(r'[\s,]*+"(?:[^"\\\n]|\\.)*+"\s*:')
_parse = json.JSONDecoder(parse_int=len).raw_decode


class RawValue(NamedTuple):
    """The bytes of one JSON value, and the line on which it starts. With a `fault`, the bytes are that whole line."""

    line: int
    raw: bytes
    fault: str | None = None


def split_values(lines: Iterator[str], most: int, unpack_arrays: bool) -> Iterator[RawValue]:
    """Yield the JSON values, whether one a line, pretty-printed or run together.

    With `unpack_arrays`, an outermost array yields its elements.
    """
    text, array_line = _Text(lines), 0
    while text.skip_separators():
        line, first = text.line, text.held[text.at]
        if unpack_arrays and first == ("]" if array_line else "["):
            array_line, text.at = 0 if array_line else line, text.at + 1
            continue
        try:
            if first not in "{[" and not array_line:
                raise InvalidRecord(NO_VALUE if len(text.rest_of_line(most)) <= most else _too_large(most))
            yield RawValue(line, _encoded(text.take(_value_size(text, most))))
        except InvalidRecord as error:
            is_rest_lost = array_line == line
            fault = error.message + ("; the rest of the line was not read" if is_rest_lost else "")
            if not text.damage:
                yield RawValue(line, _encoded(text.rest_of_line(most)), fault)
            array_line = 0 if is_rest_lost else array_line
            text.skip_broken_value()
    if text.damage:
        yield RawValue(text.line, b"", text.damage)
    elif array_line:
        yield RawValue(array_line, b"", "not JSON: the array that starts here is never closed; the file is incomplete")


def _value_size(text: "_Text", most: int) -> int:
    while True:
        try:
            size = _parse(text.held, text.at)[1] - text.at
            break
        except RecursionError:
            raise InvalidRecord(f"nested deeper than the limit of {MAX_DEPTH} levels") from None
        except json.JSONDecodeError as error:
            is_unfinished = error.pos == len(text.held) or not text.held.endswith("\n")
            line = text.line + text.held.count("\n", text.at, error.pos)
            if is_unfinished and len(text.held) - text.at > most:
                raise InvalidRecord(_too_large(most)) from None
            if not (is_unfinished and text.read_more()):
                cause = "it is never closed" if is_unfinished else f"{error.msg.removesuffix(' at')} on line {line}"
                raise InvalidRecord(f"not JSON: {cause}") from None
    # A stray brace must not turn the first half of a record into a record without its `scope`.
    after = text.held[text.at + size : text.at + size + 80].lstrip(" \t")
    ends_oddly = "\n" in text.held[text.at : text.at + size] and text.held[text.at + size - 2] != "\n"
    if (after.startswith(",") or ends_oddly) and not after.strip(", \t\n"):
        text.read_more()
    if _MEMBER.match(text.held, text.at + size) or after[:1] not in "\n,{[]\x1a\x1e\ufeff":
        raise InvalidRecord("not JSON: more text follows the closing bracket")
    if size > most:
        raise InvalidRecord(_too_large(most))
    return size


class _Text:
    """The lines that have been read. Those before `held[at]` are used up, and `line` is the number of its line."""

    def __init__(self, lines: Iterator[str]) -> None:
        self.held, self.at, self.line, self._indent = "", 0, 1, 0
        self.damage: str | None = None
        self._lines = lines

    def read_more(self) -> bool:
        """Reads one line, or more for a large value, which must not be parsed again at each of its lines."""
        parts = [self.held[self.at :]]
        wanted = len(parts[0]) if len(parts[0]) > 2048 else 0
        try:
            for line in self._lines:
                parts.append(line.rstrip("\r\n") + "\n" if line.endswith(("\r", "\r\n")) else line)
                if (wanted := wanted - len(line)) < 0:
                    break
        except InvalidRecord as error:
            self.damage = error.message
        self.held, self.at = "".join(parts), 0
        return len(parts) > 1

    def take(self, size: int) -> str:
        taken = self.held[self.at : self.at + size]
        self.at, self.line = self.at + len(taken), self.line + taken.count("\n")
        return taken

    def skip_separators(self) -> bool:
        """Skip white space and commas, and return whether any text follows."""
        while True:
            skipped = self.take(found.end() - self.at if (found := _SEPARATORS.match(self.held, self.at)) else 0)
            self._indent = len(skipped.rpartition("\n")[2])
            if self.at < len(self.held) or not self.read_more():
                return self.at < len(self.held)

    def rest_of_line(self, most: int) -> str:
        while (end := self.held.find("\n", self.at)) < 0 and len(self.held) - self.at <= most and self.read_more():
            pass
        return self.held[self.at : end if end >= 0 else None]

    def skip_broken_value(self) -> None:
        """Skips its line. If it was pretty-printed, also skips to the next line that is not a part of it."""
        inside = re.compile(rf'[ \t]*["}}\n]|[ \t]{{{self._indent + 1}}}|[ \t]{{{self._indent}}}\]')
        opening = self.rest_of_line(80).strip()
        self._skip_line()
        if opening in ("{", "[", "[{") or (opening.startswith("{") and _MEMBER.match(self.rest_of_line(80))):
            while inside.match(self.rest_of_line(80) + "\n") and self._skip_line():
                pass

    def _skip_line(self) -> bool:
        while (end := self.held.find("\n", self.at)) < 0:
            self.at = len(self.held)
            if not self.read_more():
                return False
        return bool(self.take(end + 1 - self.at))


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _too_large(most: int) -> str:
    return f"over the limit of {most // MIB} MiB; split it"
