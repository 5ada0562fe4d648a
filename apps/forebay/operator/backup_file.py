"""The backup file: gzipped JSON Lines with a header, the records, and a trailer that proves it is complete."""

import gzip
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Annotated, ClassVar, Literal

from pydantic import Field, TypeAdapter, ValidationError

from forebay.schemas.errors import SetupError
from forebay.schemas.fields import Count, Model, Time
from forebay.schemas.ledger import LEDGER_FORMAT
from forebay.schemas.limits import MIB

BACKUP_FORMAT = 1
_LONGEST_LINE = 128 * MIB
_HEADER_START = 100


class Header(Model):
    type: Literal["forebay-backup"] = "forebay-backup"
    format: int = BACKUP_FORMAT
    ledger_format: int = LEDGER_FORMAT
    time: Time
    announced: tuple[Count, ...] = Field(
        min_length=1, description="For each ledger partition, the offset below which verdicts were published."
    )


class LedgerRecord(Model):
    topic: ClassVar[str] = "ledger"
    type: Literal["ledger"] = "ledger"
    partition: Count
    offset: Count
    key: str
    value: str


class WaitingRecord(Model):
    """An event that no worker had taken yet, or a dead letter."""

    type: Literal["waiting"] = "waiting"
    topic: Literal["memory", "tool", "retrieval", "state", "dead-letter"]
    key: bytes | None
    value: bytes


class Trailer(Model):
    type: Literal["end"] = "end"
    records: Count


Saved = LedgerRecord | WaitingRecord
_LINE: TypeAdapter[Saved | Trailer] = TypeAdapter(Annotated[Saved | Trailer, Field(discriminator="type")])


@contextmanager
def writing_backup(path: Path, header: Header) -> Iterator[Callable[[Saved], None]]:
    """Gives a function that adds a record. The file appears only when it is whole, and only its owner can read it."""
    with NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as partial:
        try:
            with gzip.GzipFile("", "wb", compresslevel=3, fileobj=partial) as packed:
                lines = 0

                def write(line: Model) -> None:
                    nonlocal lines
                    lines += 1
                    packed.write(line.model_dump_json().encode() + b"\n")

                write(header)
                yield write
                write(Trailer(records=lines - 1))
            partial.flush()
            os.fsync(partial.fileno())
            os.replace(partial.name, path)
        finally:
            Path(partial.name).unlink(missing_ok=True)


def read_header(path: Path) -> Header:
    try:
        header = Header.model_validate_json(next(_lines(path), b""), extra="ignore")
    except ValidationError:
        raise SetupError(f"{path} is not a backup; an export is loaded with `forebay publish`") from None
    if header.format > BACKUP_FORMAT or header.ledger_format > LEDGER_FORMAT:
        raise SetupError(f"{path} was written by a newer release; upgrade Forebay")
    return header


def is_backup(path: Path) -> bool:
    """Whether the file starts like a backup, of any release."""
    try:
        return path.is_file() and b'"forebay-backup"' in next(_lines(path, _HEADER_START), b"")
    except SetupError:
        return False


def read_saved(path: Path) -> Iterator[Saved]:
    """Raises SetupError where the file is damaged or incomplete, so read it through once before acting on it."""
    next_offsets, lines = [0] * len(read_header(path).announced), _lines(path)
    next(lines)
    for count, line in enumerate(lines):
        try:
            saved = _LINE.validate_json(line)
        except ValidationError:
            raise SetupError(f"{path} is damaged at line {count + 2}") from None
        if isinstance(saved, Trailer):
            # Reading on to the end also checks gzip's checksum.
            if saved.records != count or next(lines, None) is not None:
                raise SetupError(f"{path} is damaged: lines were added or removed")
            return
        if isinstance(saved, LedgerRecord):
            if saved.partition >= len(next_offsets) or saved.offset < next_offsets[saved.partition]:
                raise SetupError(f"{path} is damaged: line {count + 2} is out of order")
            next_offsets[saved.partition] = saved.offset + 1
        yield saved
    raise SetupError(f"{path} is cut short")


def _lines(path: Path, longest: int = _LONGEST_LINE) -> Iterator[bytes]:
    try:
        with gzip.open(path) as file:
            yield from iter(lambda: file.readline(longest), b"")
    except EOFError:
        raise SetupError(f"{path} is cut short") from None
    except (gzip.BadGzipFile, zlib.error):
        raise SetupError(f"{path} is damaged, or is not a gzipped file from `forebay backup`") from None
