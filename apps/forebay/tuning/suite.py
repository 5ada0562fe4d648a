"""A labelled suite, with what each of its requests can see."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from forebay.core.index import is_working_state
from forebay.core.scopes import carries
from forebay.evaluation.study import EvaluationTask, load_study
from forebay.schemas.candidate import Candidate
from forebay.schemas.errors import SetupError
from forebay.schemas.events import Put, Revoke
from forebay.schemas.request import Request

EVERYDAY = Path(__file__).with_name("everyday")
_UNDATED = datetime(2000, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Labelled:
    """A request, with what it sees and needs as positions in its suite's candidates.

    `state` is its task's working state, oldest first. That is context for the request, and not among `visible`.
    """

    request: Request
    visible: tuple[int, ...]
    needed: frozenset[int]
    state: tuple[int, ...] = ()


@dataclass(frozen=True)
class Suite:
    name: str
    candidates: list[Candidate]
    requests: list[Labelled]


def read_suite(folder: Path) -> Suite:
    """Each request sees the puts above it that its scope matches, and its inline candidates."""
    study = load_study(folder)
    suite = Suite(study.name, [], [])
    spaces: dict[str, dict[str, int]] = {}
    shared_views: dict[tuple[int, ...], tuple[int, ...]] = {}
    for record in study.steps:
        held = spaces.setdefault(record.space, {})
        if isinstance(record, Put):
            put = _dated(record)
            if record.id not in held or _age(put) >= _age(suite.candidates[held[record.id]]):
                held[record.id] = len(suite.candidates)
                suite.candidates.append(put)
        elif isinstance(record, Revoke):
            held.pop(record.id, None)
        elif not isinstance(record, EvaluationTask):
            raise SetupError(f"{folder}: a suite holds only `put`, `revoke` and `request`, not `{record.type}`")
        else:
            seen = {name: at for name, at in held.items() if carries(record.scope, suite.candidates[at].scope)}
            for candidate in record.candidates:
                seen[candidate.id] = len(suite.candidates)
                suite.candidates.append(_dated(candidate))
            if unseen := sorted(record.decisive - seen.keys()):
                raise SetupError(f"{folder}: request {record.id!r} is labelled with {unseen[0]!r}, which it cannot see")
            wanted = frozenset(map(seen.__getitem__, record.decisive))
            state = {at for at in seen.values() if is_working_state(suite.candidates[at])} - wanted
            view = tuple(at for at in seen.values() if at not in state)
            in_order = sorted(state, key=lambda at: (suite.candidates[at].time, suite.candidates[at].id))
            suite.requests.append(Labelled(record, shared_views.setdefault(view, view), wanted, tuple(in_order)))
    return suite


def _dated(candidate: Candidate) -> Candidate:
    return candidate if candidate.time else candidate.model_copy(update={"time": _UNDATED})


def _age(candidate: Candidate) -> tuple[int, datetime]:
    return candidate.version, candidate.time or _UNDATED
