"""What a reader is given and gives back."""

from dataclasses import dataclass
from typing import Any, Protocol

from forebay.evaluation.actions import BLANK
from forebay.evaluation.tasks import EvaluationTask


@dataclass(frozen=True)
class Prompt:
    text: str
    tools: tuple[dict[str, Any], ...] = ()


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool = False


class Reader(Protocol):
    """A language model that answers evaluation tasks from a given context."""

    name: str
    # All but the prompt that decides a reply, for the cache.
    identity: str
    # In the reader's own tokens, where it is known.
    window: int | None
    concurrency: int

    def reply(self, prompt: Prompt) -> Reply | None:
        """Return the model's reply, or None if the prompt exceeds its window. A prompt is never cut to fit."""

    def close(self) -> None:
        """Release whatever the reader holds open."""


def prompt_for(task: EvaluationTask, context: str) -> Prompt:
    lines = [context, ""] if context else []
    lines.append(f"Task: {task.query}")
    if task.options:
        lines.append(f"Options: {', '.join(task.options)}")
    if (call := task.open_call) and call.tool == BLANK:
        lines.append("Reply with the value alone. Which tool do you call?")
    elif call:
        name = call.open_parameters[0].replace("_", " ")
        lines.append(f"Reply with the value alone. Which {name} do you pass to {call.tool}?")
    return Prompt("\n".join(lines), task.tools)
