"""The lean form of a new result: fewer line numbers, and no stretch of lines that the window has already."""

import re
from dataclasses import replace
from itertools import accumulate, groupby

from forebay.core.admission.window import ContextWindow
from forebay.core.index import OBSERVATION
from forebay.core.layouts.markers import LINE_NUMBER
from forebay.schemas.continuity import Spans

# An older turn may soon be cleared, and then nothing would show the lines that were left out.
_TURNS_COMPARED = 40
_LEAST_REPEATED_LINES, _LEAST_REPEATED_CHARS = 6, 200
_LEAST_SAVED = 0.05
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def thin_new_results(window: ContextWindow, new_turns: list[int]) -> None:
    for slot in new_turns if window.rules.thin_results else ():
        item = window.items[slot]
        is_plain = window.view.flags[slot] & OBSERVATION and not window.turn_forms.has_fixed_shape(item)
        if is_plain and item.form == "full" and window.forms.may_cut(slot) and not item.candidate.derived_from:
            turns = window.in_place("turn")
            place = len(turns) - 1 - turns[::-1].index(slot)
            earlier = [window.items[other].text for other in turns[max(place - _TURNS_COMPARED, 0) : place]]
            thin = window.turn_forms.cut(slot, replace(item, is_thinned=True), _unrepeated(item.text, earlier))
            if thin.tokens < item.tokens * (1 - _LEAST_SAVED):
                window.put(slot, thin)


def _unrepeated(text: str, earlier: list[str]) -> Spans:
    """The text's first line, and all but its long runs of lines that an earlier text has in the same order."""
    lines, size = _LINE.findall(text), _LEAST_REPEATED_LINES
    bare = _bare(text)
    known = {run for each in map(_bare, earlier) for run in zip(*(each[at:] for at in range(size)), strict=False)}
    is_repeat = [False] * len(lines)
    for at in range(1, len(lines) - size + 1):
        if tuple(bare[at : at + size]) in known:
            is_repeat[at : at + size] = [True] * size
    starts, spans = [0, *accumulate(map(len, lines))], list[tuple[int, int]]()
    for repeats, run in groupby(range(len(lines)), is_repeat.__getitem__):
        places = list(run)
        start, end = starts[places[0]], starts[places[-1] + 1]
        if not repeats or end - start < _LEAST_REPEATED_CHARS:
            spans.append((spans.pop()[0] if spans and spans[-1][1] == start else start, end))
    return tuple(spans)


def _bare(text: str) -> list[str]:
    return [line.rstrip("\n") for line in _LINE.findall(LINE_NUMBER.sub("", text + "\n" * (not text.endswith("\n"))))]
