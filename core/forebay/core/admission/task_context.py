"""What a request's task adds to its query: the turns that led up to it, its goal, and its latest call and result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from forebay.core.admission.view import View
from forebay.core.index import MESSAGE, OBSERVATION, STANDING, STATES_NEED
from forebay.core.relevance import Query, Turn
from forebay.core.row import authority_of, squashed
from forebay.schemas.candidate import Candidate

# The user's turns count for more than the answers to them, and each exchange for less than the one after it.
_ANSWER_WEIGHT, _FADING, _GOAL_WEIGHT = 0.7, 0.6, 0.8
_USER_TURNS_READ = 4
_STEP_CHARS = 600


@dataclass(frozen=True)
class TaskContext:
    """`query` is the request's, with its earlier turns. `step` is for the latest call and result, if they are new."""

    query: Query
    step: Query | None = None


def read_task(view: View, query: Query) -> TaskContext:
    """Add the task's recent turns to the query. It reads only a few rows, which need not be in `view.visible`."""
    if not view.working_state:
        return TaskContext(query)
    state = np.array(view.working_state)
    flags = view.flags[state]
    goal = state[flags & (STATES_NEED | STANDING) == STATES_NEED | STANDING][-1:].tolist()
    state, flags = state[flags & STANDING == 0], flags[flags & STANDING == 0]
    asked = (flags & STATES_NEED != 0).nonzero()[0][-_USER_TURNS_READ:].tolist()
    # The row before a user's turn is the answer that the turn responds to, and the last row may be one too.
    answers = [at for at in {*(at - 1 for at in asked[1:]), len(state) - 1} if at >= 0 and flags[at] & MESSAGE]
    turns = [*goal, *state[sorted({*asked, *answers})].tolist()]

    has_query = query.text.strip() or (query.embedding and query.embedding.data)
    if not has_query and (stated := [*state[-1:].tolist(), *goal, *state[asked].tolist()]):
        query = _said_in(view, stated[-1:], query.at, chars=None)
    query = replace(query, context=earlier_turns([(slot, view.candidate(slot)) for slot in turns], query.text))

    since = asked[-1] + 1 if asked else 0
    if not len(results := (flags[since:] & OBSERVATION).nonzero()[0]):
        return TaskContext(query)
    latest = since + results[-1]
    calls = state[since:latest][flags[since:latest] & OBSERVATION == 0]
    return TaskContext(query, _said_in(view, [*calls[-1:].tolist(), int(state[latest])], query.at, _STEP_CHARS))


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


def _said_in(view: View, slots: list[int], at: int, chars: int | None) -> Query:
    """Stored rows as a query. Only stored vectors are used, so nothing is embedded and a replay finds the same."""
    texts = [view.candidate(slot).text for slot in slots]
    if chars:  # A long result says how it ended at its end.
        texts = [text if len(text) <= chars else f"{text[: chars // 2]} {text[-chars // 2 :]}" for text in texts]
    return Query("\n".join(texts), view.index.relevance.embedding_of(slots), at)
