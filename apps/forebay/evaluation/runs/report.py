"""A comparison of runs as a table and as a page with plots."""

from itertools import accumulate

from forebay.evaluation.report import plots
from forebay.evaluation.report.markup import bullets, document, element, figures, table
from forebay.evaluation.report.tables import Table, number
from forebay.evaluation.runs.comparison import REFERENCE, RunComparison

_HEADER = [
    "method", "cost", "worst", "per task", "misses", "values kept", "tool offered", "cache breaks", "mean tokens",
    "over budget",
]  # fmt: skip
KEY = (
    "Cost is that of the prompts, over that of the whole history with prompt caching, and worst is the highest cost "
    "of any one run. Misses is the share of steps whose call needed a name or a line that the prompt lacked. Values "
    "kept is the share of the older paths, ids and lines that the model's next call used and the prompt held. Tool "
    "offered is a share of the calls, and cache breaks a share of the steps. Over budget counts steps."
)


def setting(result: RunComparison) -> str:
    least, most = (pick(run.budget for run in result.runs) for pick in (min, max))
    budget = f"{least:,}" if least == most else f"{least:,} to {most:,}"
    models = ", ".join(sorted({model for run in result.runs for model in run.models}))
    prices = f"A million tokens cost {result.prices.new:g} when new and {result.prices.cached:g} when cached."
    if models and result.prices.is_listed:
        prices = f"Prices are in US dollars, for {models}."
    return (
        f"{result.source}: runs {len(result.runs):,}, steps {result.steps:,}, steps that need an older value "
        f"{result.methods[REFERENCE].kept_steps:,}. The budget is {budget} tokens "
        f"{'as the provider counts' if models else f'of {result.tokenizer}'}. {prices}"
    )


def verdict(result: RunComparison) -> str:
    """For sessions, the bill with and without Forebay in a sentence."""
    if "forebay" not in result.methods or not any(run.models for run in result.runs):
        return ""
    ours, whole = (result.methods[name].cost_per_task * len(result.runs) for name in ("forebay", REFERENCE))
    change = f"a {'loss' if ours > whole else 'saving'} of {abs(1 - result.methods['forebay'].cost):.1%}"
    return f"The prompts cost {whole:,.2f} without Forebay and {ours:,.2f} with it, misses included: {change}."


def summary_table(result: RunComparison) -> Table:
    rows = [
        [
            each.title,
            number(each.cost, 3),
            number(each.worst, 3),
            number(each.cost_per_task, 4),
            *(number(share, 3) for share in (each.misses, each.kept, each.offered, each.breaks)),
            number(each.mean_tokens, 0),
            f"{each.over_budget:,}",
        ]
        for each in result.methods.values()
    ]
    return Table(_HEADER, rows)


def render_page(result: RunComparison) -> str:
    parts = [
        element("p", f"{setting(result)} {verdict(result)}".strip()),
        bullets(result.warnings, "warnings"),
        table(summary_table(result)),
        element("p", KEY),
        figures(*_totals(result), *_longest_run(result)),
    ]
    return document("Forebay on recorded runs", parts)


def _totals(result: RunComparison) -> list[str]:
    methods = result.methods.values()
    steps = {name: [step for run in result.runs for step in run.steps[name]] for name in result.methods}
    percent = sum(step.price for step in steps[REFERENCE]) / 100 or 1
    costs = {
        result.methods[name].title: {
            "cached tokens": sum(step.cached_price for step in own) / percent,
            "new tokens": sum(step.new_price for step in own) / percent,
            "misses": sum(step.miss_price for step in own) / percent,
        }
        for name, own in steps.items()
    }
    kept = {each.title: {"in the prompt": 100 * each.kept} for each in methods if each.kept is not None}
    drawn = [plots.stacks("Cost, in percent of the whole history's", costs)]
    return [*drawn, plots.stacks("Needed values kept, in percent", kept)] if kept else drawn


def _longest_run(result: RunComparison) -> list[str]:
    run = max(result.runs, key=lambda run: len(run.steps[REFERENCE]))
    steps = {result.methods[name].title: own for name, own in run.steps.items()}
    sizes = {title: [step.cached + step.new for step in own] for title, own in steps.items()}
    spent = {title: list(accumulate(step.price for step in own)) for title, own in steps.items()}
    return [
        plots.curves("The longest run: tokens in the prompt", "step", sizes),
        plots.curves("The longest run: cost so far", "step", spent),
    ]
