"""A verbatim stretch of a long text, taken where the query's rarer words are densest."""

import re
from collections.abc import Iterator
from itertools import islice
from math import log

from forebay.core.tokens import Counter

CUT = "…"
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_TERM = re.compile(f"[{_UNSPACED}]{{2}}|[^\\W{_UNSPACED}]{{2,}}")
_BASE64 = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]{64,}")
_TERMS_COUNTED = 128
_TERMS_WEIGHED = 24
_PLACES_TRIED = 1024
_MOST_CHARS_A_TOKEN = 12
_STEM = 6


def excerpt(text: str, query: str, tokens: int, counter: Counter) -> tuple[tuple[int, int], int] | None:
    """Where the stretch begins and ends, and its count with the marks of its cuts, which is at most `tokens`."""
    sample = text[:2000]
    width = max(int(tokens * min(len(sample) / max(counter.count(sample), 1), _MOST_CHARS_A_TOKEN)), tokens)
    start = _densest(text, query, width)
    while width > 0:
        # A little of what leads up to the hit, but never so much that the hit itself is cut.
        begin = _boundary(text, max(min(start - width // 3, len(text) - width), 0), start)
        end = begin + width
        if end < len(text) and (space := max(text.rfind(gap, begin + width * 7 // 8, end) for gap in " \n")) > 0:
            end = space
        if (count := counter.count(with_cut_marks(text, begin, end))) <= tokens:
            return (begin, end), count
        width = min(width - 1, max(width * tokens // count, width // 2))
    return None


def with_cut_marks(text: str, begin: int, end: int) -> str:
    """The stretch, with a mark at each cut. Base64 within it is cut too: it is dear, and no model can read it."""
    return (CUT if begin > 0 else "") + _BASE64.sub(CUT, text[begin:end]) + (CUT if end < len(text) else "")


def _densest(text: str, query: str, width: int) -> int:
    """The hit of a rarer word that has the most of the query around it."""
    folded, words = _folded(text), _TERM.findall(_folded(query[:4000]))
    terms = list(dict.fromkeys(term for word in words for term in (word[:_STEM], word)))[:_TERMS_COUNTED]
    counts = {term: count for term in terms if (count := folded.count(term))}
    rarest = sorted(counts, key=counts.__getitem__)[:_TERMS_WEIGHED]
    weights = [(term, log(1 + len(text) / width / counts[term])) for term in rarest]

    def worth(hit: int) -> float:
        around = folded[max(hit - width // 3, 0) : hit + width // 2]
        return sum(weight for term, weight in weights if term in around)

    hits = (hit for term in rarest for hit in _hits(folded, term, apart=width // 8))
    return max(islice(hits, _PLACES_TRIED), key=worth, default=0)


def _folded(text: str) -> str:
    """Lower the case without changing the length. Only the dotted capital I would grow."""
    return text.replace("İ", "i").lower()


def _hits(text: str, term: str, apart: int) -> Iterator[int]:
    at = text.find(term)
    while at >= 0:
        yield at
        at = text.find(term, at + apart + 1)


def _boundary(text: str, earliest: int, latest: int) -> int:
    if earliest == 0:
        return 0
    for gap in ("\n", ". ", " "):
        if (at := text.find(gap, earliest, min(latest, earliest + 200))) >= 0:
            return at + len(gap)
    return earliest
