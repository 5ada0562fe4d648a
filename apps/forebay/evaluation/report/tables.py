"""The report's tables and findings as plain text, for the terminal and the page alike."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from forebay.evaluation.behaviour import Behaviour, Comparison, ConditionSummary
from forebay.evaluation.conditions import CONDITIONS
from forebay.evaluation.experiment import Report
from forebay.evaluation.intervals import Estimate
from forebay.evaluation.selection import FOREBAY

HEADLINE = [name for name in CONDITIONS if name != "F"]
_NONE = "-"


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    # The columns that hold prose. The others hold figures.
    prose: tuple[int, ...] = (0,)


def _table(rows: Sequence[Mapping[str, str]]) -> Table:
    return Table(list(rows[0]) if rows else [], [list(row.values()) for row in rows])


def admission(report: Report) -> Table:
    rows = [
        {
            "method": method,
            "recall": number(each.recall, 3),
            "waste": number(each.waste, 0),
            "Forebay's lead": interval(each.forebay_lead, "+.3f"),
            "precision": number(each.precision, 3),
            "tokens": number(each.tokens, 0),
            **{role: number(each.tokens and each.tokens_by_role[role], 0) for role in ("required", "irrelevant")},
            "stays out": number(each.restraint, 2),
        }
        for method, each in report.admission.items()
    ]
    return _table(rows)


def curve(report: Report) -> Table:
    rows = [[name, *(number(value, 3) for value in each.recall_by_budget)] for name, each in report.admission.items()]
    return Table(["recall at budget", *(f"{budget:,}" for budget in report.budgets)], rows)


def stages(report: Report) -> Table:
    return Table(["Forebay's misses", "count"], [[stage, f"{count:,}"] for stage, count in report.misses.items()])


def misses(report: Report) -> Table:
    rows = [
        [task.id, task.query, miss.id, miss.text or "", f"{miss.stage} ({miss.reason})"]
        for task in report.tasks
        for miss in task.misses
    ]
    return Table(["task", "query", "required", "text", "where it was lost"], rows, prose=(0, 1, 2, 3, 4))


def conditions(summaries: Mapping[str, ConditionSummary], names: Iterable[str]) -> Table:
    rows = [
        {
            "condition": title(name),
            "right": _right(each),
            "influence": _NONE if name == "A" else number(each.against_no_memory.influence, 2),
            "improvement": _NONE if name == "A" else interval(each.against_no_memory.improvement, "+.2f"),
            "misled": str(each.misled) if each.success else _NONE,
            "ineffective": f"{each.ineffective} of {each.complete}" if each.complete else _NONE,
            "context": number(each.context_tokens, 0),
            "tokens per success": number(each.tokens_per_success, 0),
            "over window": str(each.over_window),
        }
        for name in names
        if (each := summaries.get(name))
    ]
    return _table(rows)


def comparisons(pairs: Iterable[Comparison]) -> Table:
    rows = [
        [
            f"{each.condition} against {each.against}",
            *map(str, (each.pairs, each.gained, each.lost)),
            interval(each.improvement, "+.2f"),
            verdict(each.improvement),
        ]
        for each in pairs
    ]
    return Table(["paired", "tasks", "gained", "lost", "difference", "reading"], rows, prose=(0, 5))


def categories(behaviour: Behaviour) -> Table:
    names = [name for name in HEADLINE if name in behaviour.conditions]
    rows = [
        [category, *(_right(summaries.get(name)) for name in names)]
        for category, summaries in behaviour.categories.items()
    ]
    return Table(["category", *names], rows)


def replies(behaviour: Behaviour) -> Table:
    names = [name for name in ("A", "D", "top-k", "E", "F") if any(name in task.trials for task in behaviour.tasks)]
    rows = []
    for task in behaviour.tasks:
        trials = [task.trials.get(name) for name in names]
        cells = [f"{trial.outcome}: {trial.reply or ''}".removesuffix(": ") if trial else _NONE for trial in trials]
        rows.append([task.id, task.query, " or ".join(task.expect), *cells])
    return Table(["task", "query", "expected", *names], rows, prose=tuple(range(3 + len(names))))


def title(condition: str) -> str:
    return f"{condition}: {CONDITIONS[condition]}" if condition in CONDITIONS else condition


def verdict(difference: Estimate | None) -> str:
    if difference is None or difference.low <= 0 <= difference.high:
        return "no clear difference"
    return "better" if difference.low > 0 else "worse"


def number(value: float | None, decimals: int) -> str:
    return _NONE if value is None else f"{value:,.{decimals}f}"


def interval(estimate: Estimate | None, style: str) -> str:
    return f"{estimate.value:{style}} [{estimate.low:{style}}, {estimate.high:{style}}]" if estimate else _NONE


def _right(summary: ConditionSummary | None) -> str:
    return f"{summary.right} of {summary.tasks - summary.over_window}" if summary and summary.success else _NONE


def findings(report: Report) -> Iterator[str]:
    """The result in a few sentences, whichever way it came out."""
    own = report.admission[FOREBAY]
    if own.recall is not None:
        baselines = {name: each for name, each in report.admission.items() if name != FOREBAY}
        name = max(baselines, key=lambda name: baselines[name].recall or 0)
        best = baselines[name]
        yield (
            f"Forebay recalls {number(own.recall, 3)} and wastes {number(own.waste, 0)} tokens. The best baseline, "
            f"{name}, recalls {number(best.recall, 3)} and wastes {number(best.waste, 0)}. "
            f"Forebay's recall against it: {verdict(best.forebay_lead)}."
        )
    if own.restraint is not None:
        needless = sum(not task.required for task in report.tasks)
        yield f"It stays out of {round(own.restraint * needless):,} of the {needless:,} tasks that need nothing."
    if report.behaviour:
        yield from _of_behaviour(report.behaviour)


def _of_behaviour(behaviour: Behaviour) -> Iterator[str]:
    if own := behaviour.conditions.get("D"):
        rivals = {"no memory": own.against_no_memory}
        rivals |= {each.against: each for each in behaviour.comparisons if each.against == "top-k"}
        for name, each in rivals.items():
            if each.improvement:
                difference = interval(each.improvement, "+.2f")
                yield f"The reader's success with Forebay against {name}: {difference}, {verdict(each.improvement)}."
    if over := [f"{name} ({c.over_window} of {c.tasks})" for name, c in behaviour.conditions.items() if c.over_window]:
        yield f"Prompts over the reader's window got no answer, and are left out of the rates: {', '.join(over)}."
