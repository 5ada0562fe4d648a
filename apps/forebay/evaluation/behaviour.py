"""Puts each task to the reader under each condition, and sums up what it did.

A prompt over the reader's window has no outcome: it is counted, and left out of the rates.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import orjson

from forebay.evaluation.actions import Action, fulfils, read_action
from forebay.evaluation.conditions import CONDITIONS, POLLUTIONS, POSITIONS, REMOVED, RESTORED, Conditions
from forebay.evaluation.intervals import Estimate, mean, paired_rates, rate
from forebay.evaluation.readers import CachedReader, prompt_for
from forebay.evaluation.scene import Scene
from forebay.evaluation.study import EvaluationTask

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
    contexts = dict(Conditions(scene).build(conditions))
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


_ORDER = (*CONDITIONS, REMOVED, RESTORED, *POSITIONS, *POLLUTIONS)
_COMPARED = (*(("D", other) for other in ("top-k", "C", "B", "control", "E")), (RESTORED, REMOVED))


@dataclass(frozen=True)
class Comparison:
    """Over the tasks that were answered under both. `influence` is the share whose action differs, for good or ill."""

    condition: str
    against: str
    pairs: int
    gained: int
    lost: int
    influence: float | None
    improvement: Estimate | None


@dataclass(frozen=True)
class ConditionSummary:
    """`ineffective` counts the failures among the `complete` contexts, which held all that was required."""

    tasks: int
    over_window: int
    right: int
    misled: int
    cut_off: int
    success: Estimate | None
    complete: int
    ineffective: int
    context_tokens: float | None
    tokens_per_success: float | None
    against_no_memory: Comparison


@dataclass(frozen=True)
class Behaviour:
    reader: str
    window: int | None
    conditions: dict[str, ConditionSummary]
    comparisons: list[Comparison]
    categories: dict[str, dict[str, ConditionSummary]]
    negative_controls: dict[str, ConditionSummary]
    tasks: list[TaskTrials]


def summarise_behaviour(reader: str, window: int | None, tasks: list[TaskTrials]) -> Behaviour:
    needy = [task for task in tasks if task.needs_memory]
    comparisons = [_compare(needy, *pair) for pair in _COMPARED]
    categories = dict.fromkeys(task.category for task in needy)
    return Behaviour(
        reader=reader,
        window=window,
        conditions=_by_condition(needy),
        comparisons=[comparison for comparison in comparisons if comparison.pairs],
        categories={name: _by_condition([task for task in needy if task.category == name]) for name in categories},
        negative_controls=_by_condition([task for task in tasks if not task.needs_memory]),
        tasks=tasks,
    )


def _by_condition(tasks: Sequence[TaskTrials]) -> dict[str, ConditionSummary]:
    return {name: _summarise(tasks, name) for name in _ORDER if any(name in task.trials for task in tasks)}


def _summarise(tasks: Sequence[TaskTrials], condition: str) -> ConditionSummary:
    trials = [task.trials[condition] for task in tasks if condition in task.trials]
    answered = [trial for trial in trials if trial.outcome != "over window"]
    right = sum(map(_is_right, answered))
    return ConditionSummary(
        tasks=len(trials),
        over_window=len(trials) - len(answered),
        right=right,
        misled=sum(trial.outcome == "misled" for trial in answered),
        cut_off=sum(trial.cut_off for trial in answered),
        success=rate([_is_right(trial) for trial in answered]),
        complete=sum(trial.complete for trial in answered),
        ineffective=sum(trial.complete and not _is_right(trial) for trial in answered),
        context_tokens=mean([trial.context_tokens for trial in trials]),
        tokens_per_success=round(sum(trial.prompt_tokens for trial in answered) / right, 1) if right else None,
        against_no_memory=_compare(tasks, condition, "A"),
    )


def _compare(tasks: Sequence[TaskTrials], condition: str, against: str) -> Comparison:
    both = [task.trials for task in tasks if {condition, against} <= task.trials.keys()]
    pairs = [(trials[condition], trials[against]) for trials in both]
    pairs = [pair for pair in pairs if all(trial.outcome != "over window" for trial in pair)]
    gained = sum(_is_right(one) and not _is_right(other) for one, other in pairs)
    lost = sum(_is_right(other) and not _is_right(one) for one, other in pairs)
    influence = mean([one.action != other.action for one, other in pairs])
    return Comparison(condition, against, len(pairs), gained, lost, influence, paired_rates(gained, lost, len(pairs)))


def _is_right(trial: Trial) -> bool:
    return trial.outcome == "right"
