"""A comparison of runs as a table and as a page with plots."""

from itertools import accumulate

from forebay.evaluation.report import plots
from forebay.evaluation.report.markup import bullets, document, element, figures, table
from forebay.evaluation.report.tables import Table, number
from forebay.evaluation.runs.comparison import REFERENCE, RunComparison

_HEADER = ["method", "cost", "per task", "values kept", "tool offered", "cache breaks", "mean tokens", "over budget"]
KEY = (
    "Cost is that of the prompts, over that of the whole history with prompt caching. Values kept is the share of the "
    "older paths, ids and lines that the model's next call used and the prompt held. Tool offered is a share of the "
    "calls, and cache breaks a share of the steps. Over budget counts steps."
)


def setting(result: RunComparison) -> str:
    least, most = (pick(run.budget for run in result.runs) for pick in (min, max))
    budget = f"{least:,}" if least == most else f"{least:,} to {most:,}"
    return (
        f"{result.source}: runs {len(result.runs):,}, steps {result.steps:,}, steps that need an older value "
        f"{result.methods[REFERENCE].kept_steps:,}. The budget is {budget} tokens of {result.tokenizer}. A million "
        f"tokens cost {result.prices.new:g} when new and {result.prices.cached:g} when cached."
    )


def summary_table(result: RunComparison) -> Table:
    rows = [
        [
            each.title,
            number(each.cost, 3),
            number(each.cost_per_task, 4),
            *(number(share, 3) for share in (each.kept, each.offered, each.breaks)),
            number(each.mean_tokens, 0),
            f"{each.over_budget:,}",
        ]
        for each in result.methods.values()
    ]
    return Table(_HEADER, rows)


def render_page(result: RunComparison) -> str:
    parts = [
        element("p", setting(result)),
        bullets(result.warnings, "warnings"),
        table(summary_table(result)),
        element("p", KEY),
        figures(*_totals(result), *_longest_run(result)),
    ]
    return document("Forebay on recorded runs", parts)


def _totals(result: RunComparison) -> list[str]:
    prices, methods, whole = result.prices, result.methods.values(), result.methods[REFERENCE]
    percent = prices.of(whole.new_tokens, whole.cached_tokens) / 100
    costs = {
        each.title: {
            "cached tokens": prices.of(0, each.cached_tokens) / percent,
            "new tokens": prices.of(each.new_tokens, 0) / percent,
        }
        for each in methods
    }
    kept = {each.title: {"in the prompt": 100 * each.kept} for each in methods if each.kept is not None}
    drawn = [plots.stacks("Cost, in percent of the whole history's", costs)]
    return [*drawn, plots.stacks("Needed values kept, in percent", kept)] if kept else drawn


def _longest_run(result: RunComparison) -> list[str]:
    run = max(result.runs, key=lambda run: len(run.steps[REFERENCE]))
    steps = {result.methods[name].title: own for name, own in run.steps.items()}
    sizes = {title: [step.cached + step.new for step in own] for title, own in steps.items()}
    spent = {title: list(accumulate(result.prices.of(s.new, s.cached) for s in own)) for title, own in steps.items()}
    return [
        plots.curves("The longest run: tokens in the prompt", "step", sizes),
        plots.curves("The longest run: cost so far", "step", spent),
    ]
