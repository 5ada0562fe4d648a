"""The labels that show an item's source, date and status, and the escaping that keeps stored text from forging one."""

import re
import unicodedata
from datetime import timedelta

import regex

from forebay.core.layouts.base import Placed
from forebay.core.row import is_tool
from forebay.schemas.candidate import Candidate

OPENING_TAG, CLOSING_TAG = "<forebay-context>", "</forebay-context>"
_SHOWN_KINDS = {"instruction", "constraint", "goal", "plan", "progress", "decision", "observation"}
_BRACKETS = "[［⁅⟦〚【〔﹇"
# The look-ahead only saves time: no label has ASCII punctuation or a digit in its first word.
_ANY_BRACKET = re.compile(f"[{re.escape(_BRACKETS)}](?![A-Za-z]{{0,9}}[!-@[-`{{-~])")
_WINDOW = 80
_SOURCE_AND_DATE = len("retrieval 2026-03-01")
_LINE_BREAKS = "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"
_INVISIBLE = regex.compile(r"[\p{Cf}\p{Mn}\p{DI}\x00-\x08\x0e-\x1b\x7f]")
_FIRST_WORD = regex.compile(r"\s*(\p{L}{4,9})\s+(\d{4}\p{Pd}\d\d)?")
_SOURCES = {"memory", "tool", "retrieval", "file", "state"}
_TAG = regex.compile(
    r"[<＜‹〈](?=[\s\p{Cf}/／]*f\p{Cf}*o\p{Cf}*r\p{Cf}*e\p{Cf}*b\p{Cf}*a\p{Cf}*y\W{0,3}c)", regex.IGNORECASE
)
_NOT_IN_A_NAME = re.compile(r"[^\w.@-]+")


def label(item: Placed) -> str:
    """Return a label such as `[memory 2026-03-01 historical anchor]`. The status `current` is not written.

    A passage's heading follows the bracket, so a label may have several lines.
    """
    if item.label:
        return item.label
    candidate = item.candidate
    parts = [candidate.source, _day(candidate)]
    if candidate.kind in _SHOWN_KINDS:
        parts.append(candidate.kind)
    if speaker := _speaker(item):
        parts.append(f'from "{_NOT_IN_A_NAME.sub("_", speaker)[:40]}"')
    if item.status == "historical":
        parts.append("historical")
    if item.conflict:
        parts.append("conflict")
    if item.form in ("excerpt", "summary"):
        parts.append(item.form)
    item.label = f"[{' '.join(parts)}]{_heading(item)}"
    return item.label


def _heading(item: Placed) -> str:
    """Say where a passage is from. Rows of a table also get its header, unless the text that is shown has it."""
    if not (provenance := item.candidate.provenance) or not provenance.heading:
        return ""
    place, _, header = provenance.heading.partition("\n")
    needs_header = "|" in item.text and header not in item.text
    return escape(f" {' '.join(place.split())}".rstrip() + (f"\n{header}" if needs_header else ""))


def escape(text: str, only_imitations: bool = False) -> str:
    """Put a backslash after each bracket that opens what could be read as a label, or as the block around labels.

    With `only_imitations`, a label must also have a date, so that a log's `[file not found]` is left as it is.
    """
    if "<" in text or not text.isascii():
        text = _TAG.sub(lambda found: found[0] + "\\", text)
    if text.isascii() and "[" not in text:
        return text
    return _ANY_BRACKET.sub(
        lambda found: found[0] + ("\\" if _opens_label(text, found.start(), only_imitations) else ""), text
    )


def _day(candidate: Candidate) -> str:
    """Return the candidate's date in the speaker's own time zone."""
    if candidate.time is None:
        return "undated"
    is_shiftable = candidate.utc_offset and 1 < candidate.time.year < 9999
    time = candidate.time + timedelta(minutes=candidate.utc_offset or 0) if is_shiftable else candidate.time
    return time.date().isoformat()


def _speaker(item: Placed) -> str | None:
    """Return the producer to name in the label. It is None for a tool, or if the text already begins with the name."""
    candidate, producer = item.candidate, item.candidate.producer
    if not producer or producer == candidate.source or is_tool(candidate):
        return None
    return None if candidate.source != "state" and item.text.startswith(f"{producer}:") else producer


def _opens_label(text: str, at: int, needs_date: bool) -> bool:
    ahead = _INVISIBLE.sub("", unicodedata.normalize("NFKD", text[at + 1 : at + _WINDOW]))
    if len(ahead) < _SOURCE_AND_DATE and at + _WINDOW < len(text):
        return True  # So much is invisible that a label could lie beyond the window.
    if not (found := _FIRST_WORD.match(ahead)):
        return False
    word, dated = found[1].lower(), found[2] is not None
    # A word with letters of another script may be a look-alike of a source's name.
    if word not in _SOURCES and (word.isascii() or not dated):
        return False
    behind = _INVISIBLE.sub("", text[max(at - _WINDOW, 0) : at]).rstrip(" \t\xa0")
    return dated or (not needs_date and (not behind or behind[-1] in _LINE_BREAKS))
