"""Reads labelled data, for evaluation and tuning: a frozen store with its tasks, or a suite of labelled requests."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import orjson
from pydantic import BeforeValidator, Field, ValidationError, model_validator

from forebay.evaluation.actions import BLANK, Action, ToolAction, read_action, read_call
from forebay.ingest.files import read_records, read_values
from forebay.schemas.codec import describe, to_data
from forebay.schemas.errors import InvalidRecord, SetupError
from forebay.schemas.events import Event
from forebay.schemas.fields import Name, Names, Text
from forebay.schemas.request import Confirm, Request

T = TypeVar("T")
FIXTURE = Path(__file__).with_name("fixture")
_FIXTURE_NAME = "the built-in fixture (model-written and model-labelled)"
DEFAULT_BUDGET = 512
_OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
_AsText = BeforeValidator(lambda value: value if isinstance(value, str) else orjson.dumps(value).decode())
Texts = Annotated[tuple[Annotated[Text, _AsText], ...], _OneOrMore]
Alternatives = Annotated[tuple[Name, ...], Field(min_length=1), _OneOrMore]


class EvaluationTask(Request):
    """A request, the ids that it needs, and the action that counts as success."""

    required: tuple[Alternatives, ...] = Field(description="Each is an id, or a list of ids that say the same.")
    helpful: Names = ()
    stale: Names = Field((), description="Stored items that would mislead.")
    wrong: Texts = Field((), description="Misleading texts that are not in the store.")
    category: Name = "other"
    expect: Texts = Field((), description="The actions that succeed.")
    avoid: Texts = Field((), description="Actions that break a constraint or follow wrong memory.")
    blank: Text | None = Field(None, description="A call with one `?`, which the reader fills.")
    options: Texts = ()
    tools: tuple[dict[str, Any], ...] = Field((), description="Function definitions in the OpenAI chat format.")

    @model_validator(mode="after")
    def _can_be_scored(self) -> Self:
        call = self.open_call
        if self.blank is not None and (call is None or (call.tool == BLANK) + len(call.open_parameters) != 1):
            raise ValueError("`blank` must be a call with one `?`, such as connect(port=?) or ?(service=billing)")
        if self.blank is not None and self.tools:
            raise ValueError("give `blank` or `tools`, not both")
        if any(action in self.actions(self.avoid) for action in self.actions(self.expect)):
            raise ValueError("an action is in both `expect` and `avoid`")
        if both := self.decisive.intersection(self.stale):
            raise ValueError(f"{min(both)!r} is in both `required` and `stale`")
        return self

    @cached_property
    def open_call(self) -> ToolAction | None:
        return None if self.blank is None else read_call(self.blank.strip())

    @cached_property
    def decisive(self) -> frozenset[str]:
        return frozenset(id for alternatives in self.required for id in alternatives)

    def actions(self, texts: tuple[str, ...]) -> list[Action]:
        return [read_action(text, self.open_call) for text in texts]


def parse_task(data: object, budget: int | None, space: str | None) -> EvaluationTask:
    """`budget` replaces the task's own; `space` stands in for a missing one."""
    if not isinstance(data, dict):
        raise InvalidRecord("a task must be a JSON object")
    fields = {name: value for name, value in data.items() if value is not None}
    if space is not None:
        fields.setdefault("space", space)
    if budget is not None:
        fields |= {"budget": budget, "window": None, "reserve": None}
    elif "window" not in fields:
        fields.setdefault("budget", DEFAULT_BUDGET)
    try:
        # Every method is compared on plain text, whatever format the request asked for. Each task is
        # judged alone, so it is no step of an agent's loop.
        return EvaluationTask.model_validate(fields | {"format": "text", "continuity": "off"})
    except ValidationError as error:
        raise InvalidRecord(describe(error, EvaluationTask)) from None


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
