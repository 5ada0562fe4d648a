"""Chooses the verbatim stretches that stand for a long text: its head, its tail, and the lines that matter."""

import re
from collections import Counter
from collections.abc import Iterator
from math import log

from forebay.schemas.continuity import Spans

_PIECE = re.compile(r"[^\n]{1,300}(?:\n|\Z)|[^\n]{100,299}[ ,]|[^\n]{1,300}|\n")
# A long run without a gap is base64, hex or the like. It costs many tokens, and a model cannot read it.
_BLOB = re.compile(r"(?<![\w+/=-])[A-Za-z0-9+/=_-]{160,}|(?:^[A-Za-z0-9+/]{60,}={0,2}\r?\n){3,}", re.MULTILINE)
_TERM = re.compile(r"[\w./@#-]{3,}|[^\W\x00-\u024f]{2}")
_TROUBLE = re.compile(
    r"error|fail|exception|traceback|warning|fatal|denied|panic|not found"
    r"|fehler|fehlgeschlagen|erreur|échec|\berro\b|falha|falló|błąd|ошибк|помилк|сбой"
    r"|错误|錯誤|失败|失敗|异常|エラー|오류|실패|خطأ"
)
_DIGITS = re.compile(r"\d+")
_FOCUS_TERMS = 48
_GAP_CHARS = 12
_GAP = "\n[…]\n"


def select_spans(text: str, focus: str, chars: int, edges: float = 0.4) -> Spans:
    """Choose about `chars` characters: the share `edges` from the head and tail, and the rest from the best lines."""
    pieces = list(_pieces(text))
    chosen: set[int] = set()

    def take(numbers: Iterator[int] | range, room: float, stop_when_full: bool) -> float:
        for number in numbers:
            is_apart = number - 1 not in chosen and number + 1 not in chosen
            size = pieces[number][1] - pieces[number][0] + _GAP_CHARS * is_apart
            if number not in chosen and size <= room:
                chosen.add(number)
                room -= size
            elif number not in chosen and (stop_when_full or room < _GAP_CHARS):
                break
        return room

    def from_both_ends(room: float) -> float:
        room = room / 2 + take(range(len(pieces) - 1, -1, -1), room / 2, stop_when_full=True)
        return take(range(len(pieces)), room, stop_when_full=True)

    room = chars * (1 - edges) + from_both_ends(chars * edges)
    worths = _worths([text[start:end].lower() for start, end in pieces], focus)
    best = sorted((number for number, worth in enumerate(worths) if worth > 0), key=lambda number: -worths[number])
    room = take(iter(best), room, stop_when_full=False)
    if edges:
        from_both_ends(room)
    if not chosen and pieces:  # Even one line is too long.
        start, end = pieces[best[0] if best else 0]
        return ((start, min(end, start + chars)),) if chars > 0 else ()
    return _merged([pieces[number] for number in sorted(chosen)])


def spliced(text: str, spans: Spans, marker: str) -> str:
    """Join the spans. The first cut is shown by `marker`, and each later one by an ellipsis."""
    parts, end, mark = list[str](), 0, f"\n{marker}\n"
    for start, stop in [*spans, (len(text), len(text))]:
        if start > end:
            parts.append(mark.lstrip("\n") if not parts or parts[-1].endswith("\n") else mark)
            mark = _GAP
        parts += [text[start:stop]] if stop > start else []
        end = stop
    return "".join(parts).removesuffix("\n")


def focus_terms(focus: str) -> list[str]:
    """The words and identifiers of a text, and the last part of each path."""
    words = [word.strip(".-") for word in _TERM.findall(focus.lower())]
    terms = dict.fromkeys(term for word in words for term in (word, word.rpartition("/")[2]) if len(term) > 1)
    return list(terms)[:_FOCUS_TERMS]


def _pieces(text: str) -> Iterator[tuple[int, int]]:
    """Yield the span of each line. Long lines are split, and blobs such as base64 are skipped."""
    start = 0
    blobs = [found.span() for found in _BLOB.finditer(text) if len(set(found[0][:200])) > 8]
    for end, next_start in [*blobs, (len(text), len(text))]:
        yield from (found.span() for found in _PIECE.finditer(text, start, end))
        start = next_start


def _worths(lines: list[str], focus: str) -> list[float]:
    """A line is worth more for the focus's rarer terms and for naming trouble, and less for repeating a pattern."""
    own = [0.0] * len(lines)
    everything = "".join(lines)
    for term in focus_terms(focus):
        if (count := everything.count(term)) and count <= max(len(lines) // 2, 1):
            weight = log(1 + len(lines) / count)
            for number in (number for number, line in enumerate(lines) if term in line):
                own[number] += weight
    patterns = [_DIGITS.sub("", line) for line in lines]
    repeats = Counter(patterns)
    usual = max(repeats.values(), default=0)
    for number, line in enumerate(lines):
        is_odd_one_out = usual > len(lines) / 4 > 5 and repeats[patterns[number]] == 1
        own[number] += ((3 if _TROUBLE.search(line) else 0) + is_odd_one_out) / repeats[patterns[number]] ** 0.5
    # A line is understood with those around it.
    return [
        max([worth, *(near * 0.4 for near in own[max(number - 2, 0) : number + 3])]) for number, worth in enumerate(own)
    ]


def _merged(spans: list[tuple[int, int]]) -> Spans:
    merged: list[tuple[int, int]] = []
    for start, end in spans:
        if merged and merged[-1][1] == start:
            merged[-1] = merged[-1][0], end
        else:
            merged.append((start, end))
    return tuple(merged)
