"""Reads what is evaluated: a frozen store with its tasks, or a suite of labelled requests."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeVar

from forebay.evaluation.tasks import EvaluationTask, parse_task
from forebay.ingest.files import read_records, read_values
from forebay.schemas.codec import to_data
from forebay.schemas.errors import InvalidRecord, SetupError
from forebay.schemas.events import Event
from forebay.schemas.request import Confirm, Request

T = TypeVar("T")
FIXTURE = Path(__file__).with_name("fixture")
_FIXTURE_NAME = "the built-in fixture (model-written and model-labelled)"


@dataclass(frozen=True)
class Study:
    """Each task sees the events before it."""

    name: str
    steps: list[Event | EvaluationTask]

    @property
    def tasks(self) -> list[EvaluationTask]:
        return [step for step in self.steps if isinstance(step, EvaluationTask)]

    def sampled(self, count: int) -> Self:
        """With at most so many tasks, evenly spread."""
        places = [at for at, step in enumerate(self.steps) if isinstance(step, EvaluationTask)]
        count = min(count, len(places))
        left_out = set(places) - {places[n * len(places) // count] for n in range(count)}
        return replace(self, steps=[step for at, step in enumerate(self.steps) if at not in left_out])


def load_study(source: Path | None, tasks: Path | None = None, budget: int | None = None) -> Study:
    """Any bad line stops it: figures from part of a store would mislead."""
    name = source.resolve().name if source else _FIXTURE_NAME
    if source is None and tasks is not None:
        name = f"{tasks.name} on the built-in store"
    source = source or FIXTURE
    if not source.exists():
        raise SetupError(f"{source} does not exist")
    if source.is_dir():
        store = _first_of(source, "store.jsonl", "store.jsonl.gz", "input.jsonl", "input.jsonl.gz")
        tasks = tasks or _first_of(source, "tasks.jsonl", "labels.json")
    elif tasks is None:
        raise SetupError(f"{source} is a store; name its labelled tasks with --tasks")
    else:
        store = source
    steps = _suite(store, tasks, budget) if tasks.name.lower() == "labels.json" else _frozen(store, tasks, budget)
    study = Study(name, list(steps))
    if not study.tasks:
        raise SetupError(f"{tasks} holds no task")
    return study


def _first_of(folder: Path, *names: str) -> Path:
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise SetupError(f"{folder} has none of {', '.join(names)}")


def _checked(path: Path, lines: Iterator[tuple[int, T | InvalidRecord]]) -> Iterator[tuple[int, T]]:
    for line, value in lines:
        if isinstance(value, InvalidRecord):
            raise SetupError(f"{path}, line {line}: {value}")
        yield line, value


def _records(path: Path) -> Iterator[Event | Request]:
    return (record for _, record in _checked(path, read_records(path)) if not isinstance(record, Confirm))


def _frozen(store: Path, tasks: Path, budget: int | None) -> Iterator[Event | EvaluationTask]:
    events = [record for record in _records(store) if not isinstance(record, Request)]
    yield from events
    spaces = {event.space for event in events}
    seen: set[tuple[str, str]] = set()
    for line, data in _checked(tasks, read_values(tasks)):
        try:
            task = parse_task(data, budget, min(spaces) if len(spaces) == 1 else None)
            if task.space not in spaces and not task.candidates:
                raise InvalidRecord(f"`space`: the store has nothing in {task.space!r}")
            if (task.space, task.id) in seen:
                raise InvalidRecord(f"`id`: an earlier task is named {task.id!r} too")
        except InvalidRecord as error:
            raise SetupError(f"{tasks}, line {line}: {error}") from None
        seen.add((task.space, task.id))
        yield task


def _suite(records: Path, labels_file: Path, budget: int | None) -> Iterator[Event | EvaluationTask]:
    values = [value for _, value in _checked(labels_file, read_values(labels_file))]
    if len(values) != 1 or not isinstance(labels := values[0], dict):
        raise SetupError(f'{labels_file} must give the ids that each request needs, as in {{"r1": ["db"], "r2": []}}')
    unused = set(labels)
    for record in _records(records):
        if not isinstance(record, Request):
            yield record
        elif record.id in labels:
            unused.discard(record.id)
            try:
                yield parse_task(to_data(record) | {"required": labels[record.id]}, budget, None)
            except InvalidRecord as error:
                raise SetupError(f"{labels_file}, request {record.id!r}: {error}") from None
    if unused:
        raise SetupError(f"{labels_file} labels {min(unused)!r}, which is no request in {records.name}")
