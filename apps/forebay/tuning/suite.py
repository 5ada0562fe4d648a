"""Reads a labelled suite: a folder with `input.jsonl` or `input.jsonl.gz` in the wire format, and `labels.json`."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from forebay.core.index import is_working_state
from forebay.core.scopes import carries
from forebay.ingest.files import read_records
from forebay.schemas.candidate import Candidate
from forebay.schemas.codec import WireRecord, load_json
from forebay.schemas.errors import InvalidRecord, SetupError
from forebay.schemas.events import Put, Revoke
from forebay.schemas.request import Request

EVERYDAY = Path(__file__).with_name("everyday")
_INPUTS = ("input.jsonl", "input.jsonl.gz")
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
    labels = _read_labels(folder)
    suite = Suite(folder.resolve().name, [], [])
    spaces: dict[str, dict[str, int]] = {}
    shared_views: dict[tuple[int, ...], tuple[int, ...]] = {}
    for where, record in _read_records(folder):
        held = spaces.setdefault(record.space, {})
        if isinstance(record, Put):
            put = _dated(record)
            if record.id not in held or _age(put) >= _age(suite.candidates[held[record.id]]):
                held[record.id] = len(suite.candidates)
                suite.candidates.append(put)
        elif isinstance(record, Revoke):
            held.pop(record.id, None)
        elif not isinstance(record, Request):
            raise SetupError(f"{where}: a suite holds only `put`, `revoke` and `request`, not `{record.type}`")
        elif record.id in labels:
            seen = {name: at for name, at in held.items() if carries(record.scope, suite.candidates[at].scope)}
            for candidate in record.candidates:
                seen[candidate.id] = len(suite.candidates)
                suite.candidates.append(_dated(candidate))
            needed = labels.pop(record.id)
            if unseen := [name for name in needed if name not in seen]:
                raise SetupError(f"{where}: request {record.id!r} is labelled with {unseen[0]!r}, which it cannot see")
            wanted = frozenset(map(seen.__getitem__, needed))
            state = {at for at in seen.values() if is_working_state(suite.candidates[at])} - wanted
            view = tuple(at for at in seen.values() if at not in state)
            in_order = sorted(state, key=lambda at: (suite.candidates[at].time, suite.candidates[at].id))
            suite.requests.append(Labelled(record, shared_views.setdefault(view, view), wanted, tuple(in_order)))
    if labels:
        raise SetupError(f"{folder / 'labels.json'} labels {next(iter(labels))!r}, which is not a request's id")
    if not suite.requests:
        raise SetupError(f"{folder} has no labelled request")
    return suite


def _read_labels(folder: Path) -> dict[str, list[str]]:
    path = folder / "labels.json"
    if not path.is_file():
        raise SetupError(f"{path} does not exist; a suite is a folder with input.jsonl (or .gz) and labels.json")
    try:
        labels = load_json(path.read_bytes())
    except InvalidRecord as error:
        raise SetupError(f"{path}: {error}") from None
    if not isinstance(labels, dict) or not all(isinstance(ids, list) for ids in labels.values()):
        raise SetupError(f'{path} must give the ids that each request needs, as in {{"r1": ["db"], "r2": []}}')
    return {request: [str(name) for name in ids] for request, ids in labels.items()}


def _read_records(folder: Path) -> Iterator[tuple[str, WireRecord]]:
    path = next((folder / name for name in _INPUTS if (folder / name).is_file()), None)
    if path is None:
        raise SetupError(f"{folder} has neither {' nor '.join(_INPUTS)}")
    for line, record in read_records(path):
        if isinstance(record, InvalidRecord):
            raise SetupError(f"{path}, line {line}: {record}")
        yield f"{path}, line {line}", record


def _dated(candidate: Candidate) -> Candidate:
    return candidate if candidate.time else candidate.model_copy(update={"time": _UNDATED})


def _age(candidate: Candidate) -> tuple[int, datetime]:
    return candidate.version, candidate.time or _UNDATED
