"""Replays each run through each method, and scores the prompt of every step."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import zip_longest
from statistics import fmean
from typing import NamedTuple

from forebay.core.formats import calls_in, read_tool
from forebay.evaluation.runs.billing import Prices, PromptCache, charge
from forebay.evaluation.runs.methods import METHODS, Method, Setup
from forebay.evaluation.runs.needs import needed_values, vital_values
from forebay.evaluation.runs.prompts import PromptMeter, RunPrompt, text_of, tokens_of
from forebay.evaluation.runs.recorded import Run
from forebay.schemas.errors import ForebayError
from forebay.streams.counters import Counters
from forebay.streams.prices import model_terms

REFERENCE = "whole"
# A session must grow by this many tokens before it shows how the provider counts.
_LEAST_GROWTH = 2000
_LEAST_RATIO, _MOST_RATIO = 0.8, 2.5


@dataclass(frozen=True)
class StepScore:
    """`kept` is None if the step needed no older value. `offered` has an entry for each call of a declared tool."""

    cached: int
    new: int
    breaks: bool
    kept: float | None
    offered: list[bool]
    refusal: str | None
    is_missed: bool
    cached_price: float
    new_price: float
    miss_price: float

    @property
    def price(self) -> float:
        return self.cached_price + self.new_price + self.miss_price


class _Needs(NamedTuple):
    """What one step's answer used: older values, those that it could not do without, and declared tools."""

    values: set[str]
    vital: set[str]
    called: list[str]


class _Scale(NamedTuple):
    """From our count to the provider's. `unseen` is for the system prompt and tools, which a session file lacks."""

    ratio: float = 1.0
    unseen: int = 0


@dataclass(frozen=True)
class RunScore:
    name: str
    budget: int
    models: list[str]
    steps: dict[str, list[StepScore]]


@dataclass(frozen=True)
class Summary:
    title: str
    cost: float
    worst: float
    cost_per_task: float
    misses: float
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
        scale = _scale(run, meter)
        # The budget is in the provider's tokens, and the methods count ours.
        seen = replace(run, budget=max(int((run.budget - scale.unseen) / scale.ratio), 1))
        needs = list(_needs(seen, meter))
        steps = {name: list(_replay(METHODS[name](seen, meter, setup), needs, scale, prices)) for name in names}
        scores.append(RunScore(run.name, run.budget, sorted({call.model for call in run.calls}), steps))
    summaries = {name: _summary(name, scores) for name in names}
    warnings = [f"{run.name} has no answer of a model, and is left out." for run in runs if not run.replies]
    warnings += _refusals(scores)
    models = sorted({model for run in scores for model in run.models})
    if unlisted := [model for model in models if prices.is_listed and not model_terms(model)]:
        warnings.append(f"No list price is known for {', '.join(unlisted)}, so {prices.new:g} is used. Give --price.")
    if not models and not summaries[REFERENCE].over_budget:
        warnings.append("No history outgrows its budget, so nothing had to be left out. Try a smaller --budget.")
    total = sum(len(run.replies) for run in runs)
    return RunComparison(source, counter.name, prices, total, summaries, warnings, scores)


def _scale(run: Run, meter: PromptMeter) -> _Scale:
    """A line through the first and the last prompt that the provider counted."""
    counted = [(places, call) for places, call in zip(run.replies, run.calls, strict=False) if call.prompt_tokens]
    if not counted:
        return _Scale()
    (first, theirs), (last, their_last) = (
        (meter.tools(run.tools)[1] + tokens_of(meter.blocks(run.messages[: places.start])), call.prompt_tokens)
        for places, call in (counted[0], counted[-1])
    )
    ratio = (their_last - theirs) / (last - first) if last - first >= _LEAST_GROWTH else 1.0
    ratio = min(max(ratio, _LEAST_RATIO), _MOST_RATIO)
    return _Scale(ratio, max(round(theirs - ratio * first), 0))


def _needs(run: Run, meter: PromptMeter) -> Iterator[_Needs]:
    """In a transcript, older values count only once the history overflows. A session is compacted before that."""
    declared, tool_tokens = _names(run.tools), meter.tools(run.tools)[1]
    for places in run.replies:
        history, reply = meter.blocks(run.messages[: places.start]), meter.blocks(run.messages[at] for at in places)
        is_at_risk = run.calls or tool_tokens + tokens_of(history) > run.budget
        called = [call.name for block in reply for call in calls_in(block.message.parts) if call.name in declared]
        yield _Needs(needed_values(history, reply) if is_at_risk else set(), vital_values(history, reply), called)


def _replay(method: Method, needs: list[_Needs], scale: _Scale, prices: Prices) -> Iterator[StepScore]:
    run, meter, cache = method.run, method.meter, PromptCache(method.run)
    before: list[tuple[bytes, int]] = []
    with closing(method):
        for places, (values, vital, called), call in zip_longest(run.replies, needs, run.calls):
            history, refusal, method.call = run.messages[: places.start], None, call
            try:
                prompt = method.prompt(history)
            except ForebayError as error:
                prompt, refusal = RunPrompt(run.tools, history), f"{error.code}: {error.message}"
            blocks = meter.blocks(prompt.messages)
            own = [meter.tools(prompt.tools), *((block.key, block.tokens) for block in blocks)]
            now = [(key, round(tokens * scale.ratio)) for key, tokens in own]
            now[0] = now[0][0], now[0][1] + scale.unseen
            # An agent marks its system prompt and its newest block.
            cached = cache.read(now, {0, *(at + 1 for at in meter.marks(prompt.messages)), len(blocks)}, call)
            new = sum(tokens for _, tokens in now) - cached
            shown, offered = text_of(blocks) if values or vital else "", _names(prompt.tools)
            # A refused step has no prompt of the method's own, so it earns nothing for what the history holds.
            kept = _mean(value in shown and not refusal for value in values)
            calls = [name in offered and not refusal for name in called]
            is_missed = bool(refusal) or any(value not in shown for value in vital)
            price = charge(prices, run, call, cached, new, is_missed)
            yield StepScore(cached, new, now[: len(before)] != before, kept, calls, refusal, is_missed, *price)
            before = now


def _summary(name: str, runs: list[RunScore]) -> Summary:
    steps = [step for run in runs for step in run.steps[name]]
    cached, new = sum(step.cached for step in steps), sum(step.new for step in steps)
    bills, whole = ([sum(step.price for step in run.steps[each]) for run in runs] for each in (name, REFERENCE))
    kept = [step.kept for step in steps if step.kept is not None]
    return Summary(
        title=METHODS[name].title,
        cost=_ratio(sum(bills), sum(whole)),
        worst=max(map(_ratio, bills, whole)),
        cost_per_task=fmean(bills),
        misses=fmean(step.is_missed for step in steps),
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


def _ratio(bill: float, whole: float) -> float:
    """Some models are free."""
    return bill / whole if whole else 1.0


def _mean(values: Iterable[float]) -> float | None:
    return fmean(listed) if (listed := list(values)) else None
