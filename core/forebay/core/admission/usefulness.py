"""Estimates which old tool results, and which names in cleared results, the agent is likely to need again."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from forebay.core.admission.turn_forms import whole_text
from forebay.core.admission.window import ContextWindow
from forebay.core.index import OBSERVATION
from forebay.schemas.continuity import Spans

_WORD = re.compile(r"\w{4,}")
_NAME = re.compile(r"[\w/@#-][\w./@#-]{3,}[\w/]")
# What sets an identifier, a path or a reference apart from a word of prose.
_IS_SPECIFIC = re.compile(r"[^\W\d][_/.]\w|[_/][^\W\d]|[a-z][A-Z]|[^\W\d]-?\d|\d[^\W\d]{2}")
_PLAIN_WORD = re.compile(r"[a-z]{3,}")
_LONGEST_NAME = 80
_CHARS_READ = 100_000
_ANSWERS_CONSULTED = 6
# After this many newer results, a result is worth half as much; its names fade more slowly.
_RESULT_FADES, _NAMES_FADE = 6, 12
_CHARS_A_TOKEN = 3.8
_MOST_TOKENS_A_RESULT = 300


def usefulness(window: ContextWindow, results: Sequence[int]) -> dict[int, float]:
    """Rate each result by its age and by how many of its identifiers the agent has used since.

    A new result that has not been used gets about 1.
    """
    view, turns = window.view, window.in_place("turn")
    used, rated = set[str](), set(results)
    worths, answers, age = {}, 0, 0
    for slot in reversed(turns):
        window.check()
        if not view.flags[slot] & OBSERVATION:
            answers += 1
            used |= _identifiers(view.candidate(slot).text) if answers <= _ANSWERS_CONSULTED else set()
            continue
        if slot in rated:
            shared = len(_identifiers(window.items[slot].text) & used)
            worths[slot] = round((1 + shared) ** 0.5 / (1 + age / _RESULT_FADES), 6)
        age += 1
    return worths


def mentions(window: ContextWindow, cleared: Sequence[int], tokens: int) -> dict[int, Spans]:
    """For each cleared result, where it first has the names that its marker should list, within `tokens` in all.

    Names that are frequent, recent, short and like the agent's latest words come first. None is shown twice.
    """
    view = window.view
    is_cleared = set(cleared).__contains__
    shown = "\n".join(item.text[:_CHARS_READ] for slot, item in window.items.items() if not is_cleared(slot))
    known = set(_NAME.findall(shown))
    answers = [slot for slot in window.in_place("turn") if not view.flags[slot] & OBSERVATION][-3:]
    topic = set(_PLAIN_WORD.findall(" ".join(view.candidate(slot).text[:_CHARS_READ] for slot in answers).lower()))
    weights: defaultdict[str, float] = defaultdict(float)
    places: dict[str, tuple[int, int]] = {}
    for age, slot in zip(range(len(cleared), 0, -1), cleared, strict=True):
        window.check()
        text = whole_text(view, slot)[:_CHARS_READ]
        for name, count in Counter(_NAME.findall(text)).items():
            if len(name) <= _LONGEST_NAME and name not in known and _IS_SPECIFIC.search(name):
                weights[name] += count**0.5 / (1 + age / _NAMES_FADE)
                places[name] = slot, text.index(name)

    def value(name: str) -> float:
        words = _PLAIN_WORD.findall(name.lower())
        return weights[name] * (1 + 3 * sum(word in topic for word in words) / (len(words) or 1)) / _cost(name)

    spans: dict[int, list[tuple[int, int]]] = {}
    spent: Counter[int] = Counter()
    for name in sorted(weights, key=value, reverse=True):
        (slot, start), cost = places[name], _cost(name)
        if cost <= tokens and spent[slot] + cost <= _MOST_TOKENS_A_RESULT:
            spans.setdefault(slot, []).append((start, start + len(name)))
            spent[slot], tokens = spent[slot] + cost, tokens - cost
    return {slot: tuple(sorted(own)) for slot, own in spans.items()}


def _identifiers(text: str) -> set[str]:
    return set(filter(_IS_SPECIFIC.search, set(_WORD.findall(text[:_CHARS_READ]))))


def _cost(name: str) -> int:
    return 1 + round(len(name) / _CHARS_A_TOKEN)
