"""Replays each run through each method, and scores the prompt of every step."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import takewhile
from statistics import fmean

from forebay.core.formats import calls_in, read_tool
from forebay.evaluation.runs.methods import METHODS, Method, Setup
from forebay.evaluation.runs.needs import needed_values
from forebay.evaluation.runs.prompts import PromptMeter, RunPrompt, text_of, tokens_of
from forebay.evaluation.runs.recorded import Run
from forebay.schemas.errors import ForebayError
from forebay.streams.counters import Counters

REFERENCE = "whole"


@dataclass(frozen=True)
class Prices:
    """For a million prompt tokens."""

    new: float
    cached: float

    def of(self, new: float, cached: float) -> float:
        return (new * self.new + cached * self.cached) / 1e6


@dataclass(frozen=True)
class StepScore:
    """`kept` is None if the step needed no older value. `offered` has an entry for each call of a declared tool."""

    cached: int
    new: int
    breaks: bool
    kept: float | None
    offered: list[bool]
    refusal: str | None


@dataclass(frozen=True)
class RunScore:
    name: str
    budget: int
    steps: dict[str, list[StepScore]]


@dataclass(frozen=True)
class Summary:
    title: str
    cost: float
    cost_per_task: float
    cached_tokens: int
    new_tokens: int
    kept: float | None
    kept_steps: int
    offered: float | None
    breaks: float
    mean_tokens: float
    over_budget: int


@dataclass(frozen=True)
class RunComparison:
    source: str
    tokenizer: str
    prices: Prices
    steps: int
    methods: dict[str, Summary]
    warnings: list[str]
    runs: list[RunScore]
    format: int = 1


def compare(
    source: str,
    runs: Sequence[Run],
    methods: Sequence[str],
    setup: Setup,
    prices: Prices,
    on_run: Callable[[int, int], None] = lambda done, total: None,
) -> RunComparison:
    counter = Counters(setup.settings.tokenizer, setup.settings.tokenizers).get()
    names, scores = list(dict.fromkeys([*methods, REFERENCE])), list[RunScore]()
    for run in (answered := [run for run in runs if run.replies]):
        on_run(len(scores), len(answered))
        meter = PromptMeter(counter, run.format)
        needs = list(_needs(run, meter))
        steps = {name: list(_replay(METHODS[name](run, meter, setup), needs)) for name in names}
        scores.append(RunScore(run.name, run.budget, steps))
    summaries = {name: _summary(name, scores, prices) for name in names}
    warnings = [f"{run.name} has no answer of a model, and is left out." for run in runs if not run.replies]
    warnings += _refusals(scores)
    if not summaries[REFERENCE].over_budget:
        warnings.append("No history outgrows its budget, so nothing had to be left out. Try a smaller --budget.")
    total = sum(len(run.replies) for run in runs)
    return RunComparison(source, counter.name, prices, total, summaries, warnings, scores)


def _needs(run: Run, meter: PromptMeter) -> Iterator[tuple[set[str], list[str]]]:
    """For each step, the older values that the model used once the history overflows, and the tools it called."""
    declared, tool_tokens = _names(run.tools), meter.tools(run.tools)[1]
    for places in run.replies:
        history, reply = meter.blocks(run.messages[: places.start]), meter.blocks(run.messages[at] for at in places)
        values = needed_values(history, reply) if tool_tokens + tokens_of(history) > run.budget else set()
        yield values, [call.name for block in reply for call in calls_in(block.message.parts) if call.name in declared]


def _replay(method: Method, needs: list[tuple[set[str], list[str]]]) -> Iterator[StepScore]:
    run, meter = method.run, method.meter
    before: list[tuple[bytes, int]] = []
    with closing(method):
        for places, (values, called) in zip(run.replies, needs, strict=True):
            history, refusal = run.messages[: places.start], None
            try:
                prompt = method.prompt(history)
            except ForebayError as error:
                prompt, refusal = RunPrompt(run.tools, history), f"{error.code}: {error.message}"
            blocks = meter.blocks(prompt.messages)
            now = [meter.tools(prompt.tools), *((block.key, block.tokens) for block in blocks)]
            same = [new for new, _ in takewhile(lambda pair: pair[0] == pair[1], zip(now, before, strict=False))]
            cached, total = (sum(tokens for _, tokens in units) for units in (same, now))
            shown, offered = text_of(blocks) if values else "", _names(prompt.tools)
            # A refused step has no prompt of the method's own, so it earns nothing for what the history holds.
            kept = _mean(value in shown and not refusal for value in values)
            calls = [name in offered and not refusal for name in called]
            yield StepScore(cached, total - cached, len(same) < len(before), kept, calls, refusal)
            before = now


def _summary(name: str, runs: list[RunScore], prices: Prices) -> Summary:
    steps = [step for run in runs for step in run.steps[name]]
    cached, new = sum(step.cached for step in steps), sum(step.new for step in steps)
    whole = [step for run in runs for step in run.steps[REFERENCE]]
    reference = prices.of(sum(step.new for step in whole), sum(step.cached for step in whole))
    kept = [step.kept for step in steps if step.kept is not None]
    return Summary(
        title=METHODS[name].title,
        cost=prices.of(new, cached) / reference,
        cost_per_task=prices.of(new, cached) / len(runs),
        cached_tokens=cached,
        new_tokens=new,
        kept=_mean(kept),
        kept_steps=len(kept),
        offered=_mean(is_offered for step in steps for is_offered in step.offered),
        breaks=fmean(step.breaks for step in steps),
        mean_tokens=(cached + new) / len(steps),
        over_budget=sum(step.cached + step.new > run.budget for run in runs for step in run.steps[name]),
    )


def _refusals(runs: list[RunScore]) -> Iterator[str]:
    for run in runs:
        for name, steps in run.steps.items():
            if refusals := [step.refusal for step in steps if step.refusal]:
                what = f"{METHODS[name].title} refused {len(refusals)} of the {len(steps)} steps of {run.name}"
                yield f"{what}. They are charged as the whole history, and count as misses. The first: {refusals[0]}"


def _names(tools: Iterable[dict[str, object]]) -> set[str]:
    return {read_tool(tool).name for tool in tools}


def _mean(values: Iterable[float]) -> float | None:
    return fmean(listed) if (listed := list(values)) else None
