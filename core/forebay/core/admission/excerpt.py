"""Chooses the verbatim stretches that stand for a long text: its head, its tail, and the lines that matter."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from math import log

from forebay.core.layouts.markers import GAP, LINE_NUMBER
from forebay.schemas.continuity import Spans

# The share of an excerpt that goes to the head and tail of a tool's output, which say what ran and how it ended.
OUTPUT_EDGES = 0.4
# A line. One that is too long is split after a sentence, or else after a word.
_PIECE = re.compile(
    r"[^\n]{1,300}(?:\n|\Z)|[^\n]{40,298}?(?:[.!?] |[。！？])|[^\n]{100,299}[ ,]|[^\n]{1,300}|\n",
)
# A long run without a gap is base64, hex or the like. It costs many tokens, and a model cannot read it.
_BLOB = re.compile(r"(?<![\w+/=-])[A-Za-z0-9+/=_-]{160,}|(?:^[A-Za-z0-9+/]{60,}={0,2}\r?\n){3,}", re.MULTILINE)
_TERM = re.compile(r"(?:(?![\u0e00-\u0eff\u3040-\u9fff])[\w./@#-]){3,}|[^\W\x00-\u024f]{2}")
_TROUBLE = re.compile(
    r"error|fail|exception|traceback|warning|fatal|denied|panic|not found"
    r"|fehler|fehlgeschlagen|erreur|échec|\berro\b|falha|falló|błąd|ошибк|помилк|сбой"
    r"|错误|錯誤|失败|失敗|异常|エラー|오류|실패|خطأ"
)
_DIGITS = re.compile(r"\d+")
_FOCUS_TERMS = 48
_STEM_CHARS = 6
_GAP_CHARS = 12
_LEAST_PASSAGE_CHARS, _MOST_PASSAGE_CHARS = 600, 1800


class Excerpter:
    """Rates a text's lines once, for excerpts of any length. `focus` says what the reader is looking for."""

    def __init__(self, text: str, focus: str, edges: float) -> None:
        self._text, self._edges = text, edges
        self._pieces = list(_pieces(text))
        self._terms = list(dict.fromkeys(term[:_STEM_CHARS] if term.isalpha() else term for term in focus_terms(focus)))
        worths = _worths([text[start:end].lower() for start, end in self._pieces], self._terms, is_output=edges > 0)
        self._best = sorted((at for at, worth in enumerate(worths) if worth > 0), key=lambda at: -worths[at])

    def spans(self, chars: int) -> Spans:
        """Choose about `chars` characters: the share `edges` from the head and tail, the rest from the best lines."""
        pieces, chosen = self._pieces, set[int]()

        def take(numbers: Iterable[int], room: float, stop_when_full: bool) -> float:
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

        room = chars * (1 - self._edges) + from_both_ends(chars * self._edges)
        room = take(self._best[:1], room, stop_when_full=True)
        if self._best and not chosen:
            return self._within(self._best[0], chars)
        room = take(self._best, room, stop_when_full=False)
        if self._edges:
            from_both_ends(room)
        elif not self._best:
            take(range(len(pieces)), room, stop_when_full=True)
        return _merged([pieces[at] for at in sorted(chosen)]) if chosen or not pieces else self._within(0, chars)

    def _within(self, piece: int, chars: int) -> Spans:
        """The part of a line that is too long, from a little before its rarest term."""
        start, end = self._pieces[piece]
        line = self._text[start:end].lower()
        if hits := [term for term in self._terms if term in line]:
            hit = start + line.find(min(hits, key=self._text.lower().count))
            earliest = max(min(hit - chars // 3, end - chars), start)
            start = start if earliest == start else self._text.find(" ", earliest, hit) + 1 or earliest
        return ((start, min(end, start + chars)),) if chars > 0 else ()


def spliced(text: str, spans: Spans, marker: str = GAP, later: str = GAP) -> str:
    """Join the spans. The first cut is shown by `marker`, and each later one by `later`."""
    parts, end, mark = list[str](), 0, f"\n{marker}\n"
    for start, stop in [*spans, (len(text), len(text))]:
        if start > end:
            parts.append(mark.lstrip("\n") if not parts or parts[-1].endswith("\n") else mark)
            mark = f"\n{later}\n"
        parts += [text[start:stop]] if stop > start else []
        end = stop
    return "".join(parts).removesuffix("\n")


def passages_of(text: str) -> list[tuple[int, int]]:
    """Split a text into runs of lines that end, where they can, at a blank line."""
    spans, is_open = list[tuple[int, int]](), False
    for start, end in _pieces(text):
        first = spans.pop()[0] if is_open and spans[-1][1] == start else start
        spans.append((first, end))
        is_blank = end - first > _LEAST_PASSAGE_CHARS and not LINE_NUMBER.sub("", text[start:end]).strip()
        is_open = not is_blank and end - first < _MOST_PASSAGE_CHARS
    return spans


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


def _worths(lines: list[str], terms: list[str], is_output: bool) -> list[float]:
    """A line is worth more for its rarer terms. In a tool's output, trouble and the odd line out count too."""
    own = [0.0] * len(lines)
    everything = "".join(lines)
    for term in terms:
        if (count := everything.count(term)) and count <= max(len(lines) // 2, 1):
            weight = log(1 + len(lines) / count)
            for number in (number for number, line in enumerate(lines) if term in line):
                own[number] += weight
    patterns = [_DIGITS.sub("", line) for line in lines] if is_output else []
    repeats = Counter(patterns)
    usual = max(repeats.values(), default=0)
    for number, pattern in enumerate(patterns):
        is_odd_one_out = usual > len(lines) / 4 > 5 and repeats[pattern] == 1
        own[number] += ((3 if _TROUBLE.search(pattern) else 0) + is_odd_one_out) / repeats[pattern] ** 0.5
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
