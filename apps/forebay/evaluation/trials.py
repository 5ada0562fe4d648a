"""Puts one task to the reader under each condition, and scores the action that comes back."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import orjson

from forebay.evaluation.actions import Action, fulfils, read_action
from forebay.evaluation.conditions import contexts_for
from forebay.evaluation.readers.base import prompt_for
from forebay.evaluation.readers.cache import CachedReader
from forebay.evaluation.scene import Scene
from forebay.evaluation.tasks import EvaluationTask

Outcome = Literal["right", "misled", "wrong", "over window"]


@dataclass(frozen=True)
class Trial:
    """`complete` says that the context held all that the task requires. Tokens are by the task's tokenizer."""

    outcome: Outcome
    reply: str | None
    action: str | None
    cut_off: bool
    complete: bool
    context_tokens: int
    prompt_tokens: int


@dataclass(frozen=True)
class TaskTrials:
    space: str
    id: str
    category: str
    query: str
    needs_memory: bool
    expect: tuple[str, ...]
    trials: dict[str, Trial]


def run_trials(scene: Scene, conditions: Collection[str], reader: CachedReader) -> TaskTrials:
    task, trials = scene.task, {}
    contexts = dict(contexts_for(scene, conditions))
    prompts = [prompt_for(task, context.text) for context in contexts.values()]
    tool_tokens = scene.counter.count(orjson.dumps(task.tools).decode()) if task.tools else 0
    for (name, context), prompt, reply in zip(contexts.items(), prompts, reader.replies(prompts), strict=True):
        action = read_action(reply.text, task.open_call) if reply else None
        trials[name] = Trial(
            outcome=_judge(task, action),
            reply=reply.text if reply else None,
            action=None if action is None else str(action),
            cut_off=bool(reply and reply.cut_off),
            complete=bool(task.required) and all(map(context.holds, task.required)),
            context_tokens=context.tokens,
            prompt_tokens=scene.counter.count(prompt.text) + tool_tokens,
        )
    return TaskTrials(task.space, task.id, task.category, task.query, bool(task.required), task.expect, trials)


def _judge(task: EvaluationTask, action: Action | None) -> Outcome:
    if action is None:
        return "over window"
    # The right call with a forbidden argument still breaks the constraint.
    if any(fulfils(action, forbidden) for forbidden in task.actions(task.avoid)):
        return "misled"
    return "right" if any(fulfils(action, wanted) for wanted in task.actions(task.expect)) else "wrong"
