"""What a request's task adds to its query: the turns that led up to it, its goal, and its latest call and result."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from forebay.core.admission.view import View
from forebay.core.index import MESSAGE, OBSERVATION, STANDING, STATES_NEED
from forebay.core.relevance import Query, Turn
from forebay.core.row import authority_of, squashed
from forebay.schemas.candidate import Candidate

# The user's turns count for more than the answers to them, and each exchange for less than the one after it.
_ANSWER_WEIGHT, _FADING, _GOAL_WEIGHT = 0.7, 0.6, 0.8
_USER_TURNS_READ = 4
_STEP_CHARS = 600
# The encoder reads about this much of a query, and a question drowns in more.
_QUESTION_CHARS = 600
_ENDS_READ = 20_000
_FENCED = re.compile(r"^ *(```|~~~).*?^ *\1", re.MULTILINE | re.DOTALL)
_SENTENCE = re.compile(r"(?:[^\n.!?。！？؟]|[.!?](?=\S))+[.!?。！？؟]*")
_DIGITS = re.compile(r"\d+")


@dataclass(frozen=True)
class TaskContext:
    """`query` is the request's, with its earlier turns. `step` is for the latest call and result, if they are new."""

    query: Query
    step: Query | None = None


def question_in(turn: str) -> str:
    """What a user's turn asks, without what was pasted into it. People ask before a paste or after it."""
    if len(turn) <= _QUESTION_CHARS:
        return turn
    text = _FENCED.sub("", turn if len(turn) <= 2 * _ENDS_READ else f"{turn[:_ENDS_READ]}\n{turn[-_ENDS_READ:]}")
    sentences = [found for each in _SENTENCE.findall(text) if (found := each.strip())]
    # The lines of a log or a table differ in little but their numbers.
    shapes = [_DIGITS.sub("", each)[:24] for each in sentences]
    repeats = Counter(shapes)
    sentences = [each for each, shape in zip(sentences, shapes, strict=True) if repeats[shape] < 3] or sentences
    if sum(map(len, sentences)) > _QUESTION_CHARS:
        last = len(sentences) - 1
        ends = sorted({0, 1, last - 1, last}.intersection(range(last + 1)))
        questions = [sentences[at] for at in ends if sentences[at].endswith(("?", "？", "؟"))]
        sentences = questions or [sentences[at] for at in ends]
    return _both_ends(" ".join(sentences) or turn, _QUESTION_CHARS)


def _both_ends(text: str, chars: int) -> str:
    half = chars // 2
    return text if len(text) <= chars else f"{text[:half]} {text[-half:]}"


def read_task(view: View, query: Query) -> TaskContext:
    """Add the task's recent turns to the query. It reads only a few rows, which need not be in `view.visible`."""
    if not len(state := view.state_slots):
        return TaskContext(query)
    flags = view.flags[state]
    goal = state[flags & (STATES_NEED | STANDING) == STATES_NEED | STANDING][-1:].tolist()
    state, flags = state[flags & STANDING == 0], flags[flags & STANDING == 0]
    asked = (flags & STATES_NEED != 0).nonzero()[0][-_USER_TURNS_READ:].tolist()
    # The row before a user's turn is the answer that the turn responds to, and the last row may be one too.
    answers = [at for at in {*(at - 1 for at in asked[1:]), len(state) - 1} if at >= 0 and flags[at] & MESSAGE]
    turns = [*goal, *state[sorted({*asked, *answers})].tolist()]

    has_query = query.text.strip() or (query.embedding and query.embedding.data)
    if not has_query and (stated := [*state[-1:].tolist(), *goal, *state[asked].tolist()]):
        said = question_in(view.candidate(stated[-1]).text)
        query = Query(said, view.index.relevance.embedding_of(stated[-1:]), query.at)
    query = replace(query, context=earlier_turns([(slot, view.candidate(slot)) for slot in turns], query.text))

    since = asked[-1] + 1 if asked else 0
    if not len(results := (flags[since:] & OBSERVATION).nonzero()[0]):
        return TaskContext(query)
    latest = since + results[-1]
    calls = state[since:latest][flags[since:latest] & OBSERVATION == 0]
    return TaskContext(query, _said_in(view, [*calls[-1:].tolist(), int(state[latest])], query.at))


def earlier_turns(rows: Sequence[tuple[int, Candidate]], query: str) -> tuple[Turn, ...]:
    """Weighs a task's rows, given oldest first. The query's own stored copy adds nothing to it."""
    turns, weight, asked = [], 1.0, squashed(query)
    for slot, candidate in reversed(rows):
        if squashed(candidate.text[: 2 * len(query) + 1]) == asked:
            continue
        if candidate.kind == "goal":
            turns.append(Turn(slot, _GOAL_WEIGHT))
        elif authority_of(candidate) == "user":
            turns.append(Turn(slot, weight))
            weight *= _FADING
        else:
            turns.append(Turn(slot, weight * _ANSWER_WEIGHT))
    return tuple(turns)


def _said_in(view: View, slots: list[int], at: int) -> Query:
    """Stored rows as a query. Only stored vectors are used, so nothing is embedded and a replay finds the same."""
    # A long result says how it ended at its end.
    texts = [_both_ends(view.candidate(slot).text, _STEP_CHARS) for slot in slots]
    return Query("\n".join(texts), view.index.relevance.embedding_of(slots), at)
