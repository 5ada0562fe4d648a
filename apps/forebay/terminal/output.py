"""What commands print. Results go to stdout and all else to stderr; users' text cannot steer the terminal."""

import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from time import monotonic

from forebay.schemas import exact_json

# Exit statuses. Typer gives 2 for bad usage.
FAILED = 1
UNANSWERED = 3

_note_is_shown = threading.Event()
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_C1_CONTROL = re.compile(rb"\xc2([\x80-\x9f])")


def printable(text: str) -> str:
    """The text with its control characters spelt out, newlines and tabs excepted."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str, most: int | None = None) -> str:
    """Make text safe to print inside one line of output, where a line break could forge another line."""
    line = " ".join(printable(text).split())
    return line if most is None or len(line) <= most else f"{line[: most - 3]}..."


def quoted(text: str) -> str:
    """Put a margin before each line of stored text, so that it cannot pass for the command's own output."""
    return "\n".join(f"  | {line}".rstrip() for line in printable(text).splitlines() or [""])


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def moment(time: datetime) -> str:
    """Format a time in the way that --since and --until accept."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ")


def show(text: str = "") -> None:
    _wipe_note()
    print(printable(text), flush=True)


def say(text: str = "") -> None:
    _wipe_note()
    print(printable(text), file=sys.stderr, flush=True)


def emit(value: object) -> None:
    """One line of JSON on stdout. A model is written as it is on its topic."""
    _wipe_note()
    line = exact_json.dumps(value, default=_plain)
    sys.stdout.buffer.write(_C1_CONTROL.sub(lambda found: b"\\u%04x" % found[1][0], line) + b"\n")
    sys.stdout.buffer.flush()


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [list(header), *([one_line(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        show("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


@contextmanager
def progress(what: str) -> Iterator[Callable[[int, int | None], None]]:
    """Give a function that reports (done, total) on stderr. Short work prints nothing."""
    pause = _pause()
    due = monotonic() + pause

    def report(done: int, total: int | None) -> None:
        nonlocal due
        if monotonic() >= due:
            due = monotonic() + pause
            _note(f"{what}: {done:,}" + (f" of {total:,}" if total else ""))

    try:
        yield report
    finally:
        _wipe_note()


@contextmanager
def working(what: str) -> Iterator[None]:
    """Progress for one long call, which has nothing to count but the seconds."""
    began, done = monotonic(), threading.Event()

    def tick() -> None:
        while not done.wait(max(_pause(), 1)):
            _note(f"{what}: {monotonic() - began:.0f} s")

    (ticker := threading.Thread(target=tick, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        ticker.join()
        _wipe_note()


def _pause() -> float:
    return 0.3 if sys.stderr.isatty() else 3.0


def _note(line: str) -> None:
    """On a terminal, each note overwrites the last."""
    if is_terminal := sys.stderr.isatty():
        _note_is_shown.set()
    print(f"\r{line}\x1b[K" if is_terminal else f"{line}\n", end="", file=sys.stderr, flush=True)


def _wipe_note() -> None:
    if _note_is_shown.is_set():
        _note_is_shown.clear()
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _plain(value: object) -> object:
    from pydantic import BaseModel

    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_none=True)
    raise TypeError(type(value).__name__)
