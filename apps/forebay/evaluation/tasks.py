"""A task: a request, the ids that it needs, and the action that counts as success."""

from functools import cached_property
from typing import Annotated, Any, Self

import orjson
from pydantic import BeforeValidator, Field, ValidationError, model_validator

from forebay.evaluation.actions import BLANK, Action, ToolAction, read_action, read_call
from forebay.schemas.codec import describe
from forebay.schemas.errors import InvalidRecord
from forebay.schemas.fields import Name, Names, Text
from forebay.schemas.request import Request

DEFAULT_BUDGET = 512
_OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
_AsText = BeforeValidator(lambda value: value if isinstance(value, str) else orjson.dumps(value).decode())
Texts = Annotated[tuple[Annotated[Text, _AsText], ...], _OneOrMore]
Alternatives = Annotated[tuple[Name, ...], Field(min_length=1), _OneOrMore]


class EvaluationTask(Request):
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
