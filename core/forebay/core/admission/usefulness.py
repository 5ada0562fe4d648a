"""Estimates which parts of the old turns the agent will need again, and plans what to keep of each.

A result is rated by passages, which an edit may have to match, and by names, which a call may point at. A worth is a
relative rate of use for each token. The weights were chosen on half of the recorded coding sessions.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from forebay.core.admission.excerpt import passages_of
from forebay.core.admission.turn_forms import LONGEST_NAME, whole_text
from forebay.core.admission.window import ContextWindow
from forebay.core.formats import Call, calls_in, parse_object, read_native, results_in, strings_in
from forebay.core.index import OBSERVATION
from forebay.core.layouts.markers import LINE_NUMBER
from forebay.schemas.continuity import Spans

# What is worth less is not kept in a full window, and what is worth less than the second not even in a roomy one.
WORTH_ITS_ROOM, WORTH_ITS_PRICE = 0.2, 0.17
# The worths at age zero, by what the text is. All fall in proportion to the age, and a name's more slowly.
_LISTING, _WRITTEN, _ABOUT_A_FILE, _PROSE, _OTHER = 1.33, 1.0, 0.8, 1.0, 0.33
_NAME_WORTH, _EXCHANGE_WORTH = 35, 70
_HALVED_AT_AGE, _NAMES_FADE = 3, 0.75
# Factors for a turn from before the user last spoke, a name in a short result, a name in a call, and a path.
_EARLIER_REQUEST, _IN_A_SHORT_RESULT, _IN_A_CALL, _PATH = 0.4, 5, 15, 2
_SHORT_RESULT_TOKENS, _MOST_TOKENS_OF_NAMES, _LEAST_SAVED = 300, 1000, 20
# An edit falls on one passage of a file, so below this size each passage of a listing is the likelier to be it.
_USUAL_LISTING_TOKENS, _LEAST_LISTING_TOKENS = 4000, 500
_RECENT_STEPS = 2
_CHARS_READ, _ARGUMENT_CHARS, _LEAST_LINE_CHARS = 100_000, 300, 24
_CHARS_A_TOKEN, _TOKENS_A_NUMBER, _GAP_TOKENS = 3.8, 3, 4
_WORD = re.compile(r"\w{4,}")
# The alternatives pass over a word whose first letter may be an escape, and a rule such as `-----` in one go.
_NAME = re.compile(r"\\[nrt][\w./@#-]*|((?:https?:)?[\w/@#-][\w./@#-]{3,}[\w/])|[.@#-]+")
# What sets an identifier, a path or a reference apart from a word of prose.
_IS_SPECIFIC = re.compile(r"[^\W\d][_/.]\w|[_/][^\W\d]|[a-z][A-Z]|[^\W\d]-?\d|\d[^\W\d]{2}")
_FILE = re.compile(r"([\w./-]*/)?([\w.-]*[\w-]\.[A-Za-z]\w{0,5})\b")
_FILE_ARGUMENT = re.compile(r"(?:path|file|file_?name)$", re.IGNORECASE)


@dataclass
class Plan:
    """`kept` has the passages and names that stay of each turn to shorten. `saved` is an estimate, in tokens."""

    kept: dict[int, Spans] = field(default_factory=dict)
    removed: list[int] = field(default_factory=list)
    saved: float = 0


@dataclass
class _Passage:
    span: tuple[int, int]
    tokens: float
    lines: set[str]
    names: dict[str, int]  # Each with where it first starts.
    identifiers: set[str]
    worth: float = 0


class _Turn(NamedTuple):
    """An old turn. `least` is the cost of its shortest form, and `own_names` are those that this form still shows."""

    slot: int
    spans: Spans | None
    cost: int
    least: int
    passages: list[_Passage]
    is_divisible: bool
    is_listing: bool
    name_worth: float
    own_names: set[str]


class Usefulness:
    """Rates these turns of a window once, for any number of plans."""

    def __init__(self, window: ContextWindow, slots: Collection[int]) -> None:
        self._window, view = window, window.view
        self._ages = ages = defaultdict(int, _ages(window))
        self._files = _files(window)
        turns = window.in_place("turn")
        spoken = [slot for slot in turns if not view.flags[slot] & OBSERVATION]
        self._idle = {file: ages[slot] for slot in spoken for file in self._files[slot]}
        self._said = {word: ages[slot] for slot in spoken for word in _specific(_WORD, view.candidate(slot).text)}
        rated = set(slots)
        self._turns = {slot: self._read(slot) for slot in reversed(turns) if slot in rated}
        # Calls are counted apart. An identifier is no less rare in the results because the agent keeps using it.
        self._spread = Counter(
            (word, turn.is_divisible)
            for turn in self._turns.values()
            for each in turn.passages
            for word in each.identifiers
        )
        self._shown: dict[int, tuple[set[str], set[str]]] = {}
        for turn in self._turns.values():
            self._rate(turn)

    def just_read(self) -> list[int]:
        """The latest results about a file, which most edits are of, and the latest recalls. The newest is first."""
        view = self._window.view
        latest = (slot for slot in self._turns if view.flags[slot] & OBSERVATION and self._ages[slot] <= _RECENT_STEPS)
        return [slot for slot in latest if self._files[slot] or view.candidate(slot).derived_from]

    def plan(self, least: float, fixed: Collection[int], removable: Collection[int] = ()) -> Plan:
        """Keep what is worth `least` and is not shown by a newer turn, nor by one that is `fixed` as it is.

        A call and its results go together, if all are `removable` and what would be left is not worth their framing.
        """
        window, plan, lines, names = self._window, Plan(), set[str](), set[str]()
        exchanges = defaultdict[object, list[_Turn]](list)
        for slot, item in reversed(window.items.items()):
            if slot in self._turns and slot not in fixed:
                exchanges[item.candidate.group or slot].append(self._turns[slot])
                continue
            if slot not in self._shown:
                self._shown[slot] = _lines(item.text[:_CHARS_READ]), _specific(_NAME, item.text)
            lines |= self._shown[slot][0]
            names |= self._shown[slot][1]
        for turns in exchanges.values():
            window.check()
            own, new_lines, new_names = Plan(), set[str](), set[str]()
            worth = _EXCHANGE_WORTH * _faded(self._ages[turns[0].slot])
            for turn in turns:
                worth += _shorten(turn, least, own, (lines, new_lines), (names, new_names))
            cost = sum(turn.cost for turn in turns)
            if worth < least * (cost - own.saved) and all(turn.slot in removable for turn in turns):
                plan.removed += [turn.slot for turn in turns]
                plan.saved += cost
            else:
                plan.kept |= own.kept
                plan.saved += own.saved
                lines |= new_lines
                names |= new_names
        return plan

    def _read(self, slot: int) -> _Turn:
        window, item = self._window, self._window.items[slot]
        window.check()
        is_result, forms = bool(window.view.flags[slot] & OBSERVATION), window.forms.stored(slot)
        is_divisible = is_result and len(forms) == 1 and window.forms.may_cut(slot)
        is_divisible = is_divisible and not window.turn_forms.has_fixed_shape(item)
        shortest, cost = window.turn_forms.shorter(slot, item, 0, window.forms), window.cost([slot])
        least = min(window.layout.cost(shortest), cost)
        text = (whole_text(window.view, slot) if is_divisible else item.text)[:_CHARS_READ]
        bare, numbers = LINE_NUMBER.subn("", text)
        if is_divisible:
            tokens = forms[0].tokens * len(text) / max(len(forms[0].text), 1) - numbers * _TOKENS_A_NUMBER
            passages = [_passage(text, span, max(tokens, 1) / max(len(bare), 1)) for span in passages_of(text)]
        else:  # A call's text is JSON, in which its lines are escaped.
            passages = [_passage(text.replace("\\n", "\n").replace("\\t", "\t"), (0, len(text)), 0)]
            passages[0].tokens = cost - least
        factor = _IN_A_CALL if not is_result else _IN_A_SHORT_RESULT if forms[0].tokens < _SHORT_RESULT_TOKENS else 1
        name_worth = _NAME_WORTH * factor * _faded(self._ages[slot]) ** _NAMES_FADE
        own_names = set() if is_divisible else _specific(_NAME, shortest.text)
        return _Turn(slot, item.spans, cost, least, passages, is_divisible, numbers > 3, name_worth, own_names)

    def _rate(self, turn: _Turn) -> None:
        """A passage is worth more while its file is in use, and for each rare identifier that the agent has used."""
        window, age, files = self._window, self._ages[turn.slot], self._files[turn.slot]
        if window.view.flags[turn.slot] & OBSERVATION:
            worth = _LISTING if turn.is_listing else _ABOUT_A_FILE if files else _OTHER
        else:
            worth = _PROSE if window.items[turn.slot].candidate.group is None else _WRITTEN if files else _OTHER
        if turn.is_listing and turn.is_divisible:
            tokens = max(sum(passage.tokens for passage in turn.passages), _LEAST_LISTING_TOKENS)
            worth *= max(_USUAL_LISTING_TOKENS / tokens, 1) ** 0.5
        idle = min([age, *(self._idle.get(file, age) for file in files)])
        is_earlier = window.question_turn is not None and age >= self._ages[window.question_turn]
        worth *= _faded((age + idle) / 2) * (_EARLIER_REQUEST if is_earlier else 1)
        for at, passage in enumerate(turn.passages):
            used = sorted(word for word in passage.identifiers if self._said.get(word, age) != age)
            hits = sum(self._spread[word, turn.is_divisible] ** -0.5 * _faded(self._said[word] * 0.3) for word in used)
            # The head of a file has its imports, and that of an output says what ran.
            head = 1 + 0.5 / (1 + at) if turn.is_divisible else 1
            passage.worth = round(worth * head * (1 + hits * 200 / (100 + passage.tokens)) ** 1.5, 6)


_Known = tuple[set[str], set[str]]


def _shorten(turn: _Turn, least: float, plan: Plan, lines: _Known, names: _Known) -> float:
    """Add a turn's form to the plan, and give the worth of what it keeps.

    `lines` and `names` each have what newer exchanges show, and what this one does. The second is added to.
    """
    kept, size, worth = list[_Passage](), float(turn.least), 0.0
    for each in turn.passages:
        unseen = (len(each.lines - lines[0] - lines[1]) + 0.05) / (len(each.lines) + 0.05)
        if each.worth * unseen >= least:
            kept.append(each)
            size, worth = size + each.tokens, worth + each.worth * unseen * each.tokens
    worth += turn.name_worth * len(turn.own_names - names[0] - names[1])
    names[1].update(turn.own_names, *(each.names for each in kept))
    spans, room = [each.span for each in kept], float(_MOST_TOKENS_OF_NAMES)
    others = {name: at for each in reversed(turn.passages) for name, at in each.names.items() if name not in names[0]}
    for name in sorted(others, key=_name_cost) if turn.is_divisible else ():
        tokens = 1 + len(name) / _CHARS_A_TOKEN
        if turn.name_worth < least * _name_cost(name) or tokens > room:
            break
        if name not in names[1]:
            names[1].add(name)
            spans.append((others[name], others[name] + len(name)))
            size, room, worth = size + tokens, room - tokens, worth + turn.name_worth * tokens / _name_cost(name)
    is_whole = len(kept) == len(turn.passages) > 0 and not (turn.is_divisible and turn.is_listing)
    if turn.is_divisible and turn.spans is not None:
        stays = turn.spans == tuple(sorted(spans))
    else:
        stays = is_whole or size > turn.cost - _LEAST_SAVED
    if not stays:
        plan.kept[turn.slot] = tuple(sorted(spans))
        plan.saved += turn.cost - size
    lines[1].update(*(each.lines for each in kept))
    return worth


def _name_cost(name: str) -> float:
    return (1 + len(name) / _CHARS_A_TOKEN) / (_PATH if "/" in name else 1)


def _passage(text: str, span: tuple[int, int], tokens_a_char: float) -> _Passage:
    own = text[span[0] : span[1]]
    names = {name: span[0] + own.index(name) for name in sorted(_specific(_NAME, own))}
    tokens = len(LINE_NUMBER.sub("", own)) * tokens_a_char + _GAP_TOKENS
    return _Passage(span, tokens, _lines(own), names, _specific(_WORD, own))


def _specific(pattern: re.Pattern[str], text: str) -> set[str]:
    found = filter(_IS_SPECIFIC.search, set(pattern.findall(text[:_CHARS_READ])))
    return {word for word in found if len(word) <= LONGEST_NAME}


def _lines(text: str) -> set[str]:
    return {line for line in map(str.strip, LINE_NUMBER.sub("", text).split("\n")) if len(line) >= _LEAST_LINE_CHARS}


def _faded(age: float) -> float:
    return 1 / (1 + age / _HALVED_AT_AGE)


def _ages(window: ContextWindow) -> Iterator[tuple[int, int]]:
    """Each turn of the task, with the number of the model's answers that began after it."""
    age, was_answer = 0, False
    for slot in reversed(window.turns):
        is_answer = not (window.view.flags[slot] & OBSERVATION or window.is_users(slot))
        age, was_answer = age + (was_answer and not is_answer), is_answer
        yield slot, age


def _files(window: ContextWindow) -> dict[int, set[str]]:
    """For each turn that is shown, the names of the files that its calls, or its results' calls, are about."""
    by_call, files = dict[str, set[str]](), {}
    for slot in window.in_place("turn"):
        window.check()
        parts = message.parts if (message := read_native(window.view.candidate(slot))) else ()
        by_call |= {call.id: _files_in(call) for call in calls_in(parts)}
        ids = [call.id for call in calls_in(parts)] + [result.id for result in results_in(parts)]
        files[slot] = {file for id in ids for file in by_call.get(id, ())}
    return files


def _files_in(call: Call) -> set[str]:
    """Within code or a patch, only a path counts. A name such as `Makefile` is known by the argument that holds it."""
    arguments = parse_object(call.arguments) or {}
    texts = strings_in(arguments or call.arguments)
    found = ((text, each) for text in texts for each in _FILE.finditer(text[:_ARGUMENT_CHARS]))
    paths = (value for key, value in arguments.items() if _FILE_ARGUMENT.search(key) and isinstance(value, str))
    named = {each[2] for text, each in found if each[1] or "\n" not in text}
    return named or {name for path in paths if (name := path.rpartition("/")[2]).strip(".")}
