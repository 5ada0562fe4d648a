"""The HTML report of `forebay eval`."""

from collections.abc import Iterator, Mapping

from forebay.evaluation.behaviour import Behaviour
from forebay.evaluation.conditions import POLLUTIONS, POSITIONS, REMOVED, RESTORED
from forebay.evaluation.experiment import Report
from forebay.evaluation.report import plots, tables
from forebay.evaluation.report.markup import MOST_ROWS, bullets, details, document, element, figures, table
from forebay.evaluation.report.tables import HEADLINE, findings

_ADMISSION = (
    "Baselines see what Forebay sees and fill the same budget with bare text; Forebay pays for its labels. Figures are "
    "means over the tasks that require something. “Stays out” is the share of the other tasks that got nothing. "
    "Waste is the tokens that were not needed, labels included, as a mean over all tasks. "
    "Brackets hold paired 95% intervals."
)
_BEHAVIOUR = (
    "Only the action counts. Influence is the share of tasks whose action differs from that with no memory; "
    "improvement is the paired change in success. Misled: it did what the task says to avoid. Ineffective: all that "
    "was required was in the context, and it still failed. Context is in tokens."
)
_EXPERIMENTS = {
    "Remove and restore": ("Forebay's bundle without the decisive items, and with them.", (REMOVED, RESTORED)),
    "Position": ("The decisive items among the nearest non-decisive ones, in a full budget.", tuple(POSITIONS)),
    "Pollution": ("The decisive items in the middle of a context of so many budgets.", tuple(POLLUTIONS)),
    "Wrong or stale memory": ("Misleading items alone, shown as current. This is kept out of the headline.", ("F",)),
}


def render_page(report: Report) -> str:
    policy = report.policy
    setting = (
        f"{len(report.tasks):,} tasks of {report.study}. Forebay {report.version}; policy {policy['name']}, "
        f"version {policy['version']} ({policy['hash']}); encoder {report.encoder or 'none'}."
    )
    parts = [
        element("p", setting),
        bullets(findings(report), "findings"),
        bullets(report.warnings[:MOST_ROWS], "warnings"),
        *_admission(report),
        *(_behaviour(report.behaviour) if report.behaviour else [element("p", "No reader was run; see --reader.")]),
    ]
    return document("Forebay evaluation", parts)


def _admission(report: Report) -> Iterator[str]:
    yield from (element("h2", "Admission"), element("p", _ADMISSION), table(tables.admission(report)))
    if not any(task.required for task in report.tasks):
        return
    curves = {name: each.recall_by_budget for name, each in report.admission.items()}
    yield figures(
        plots.lines("Recall against budget", "budget, in tokens", [f"{n:,}" for n in report.budgets], curves),
        plots.stacks("What the tokens went on", {name: each.tokens_by_role for name, each in report.admission.items()}),
    )
    yield from (table(tables.curve(report)), table(tables.stages(report)))
    yield details("Each miss", tables.misses(report))


def _behaviour(behaviour: Behaviour) -> Iterator[str]:
    window = f"a window of {behaviour.window:,} tokens" if behaviour.window else "no stated window"
    yield from (element("h2", "Behaviour"), element("p", f"Read by {behaviour.reader}, with {window}. {_BEHAVIOUR}"))
    yield table(tables.conditions(behaviour.conditions, HEADLINE))
    yield figures(
        _success(behaviour, "Success by condition", {name: tables.title(name) for name in HEADLINE}),
        _success(behaviour, "Success by experiment", {n: n for n in (REMOVED, RESTORED, *POSITIONS, *POLLUTIONS)}),
    )
    yield from (table(tables.comparisons(behaviour.comparisons)), table(tables.categories(behaviour)))
    sections = [(title, note, behaviour.conditions, names) for title, (note, names) in _EXPERIMENTS.items()]
    sections.append(("Negative controls", "Tasks that need no history.", behaviour.negative_controls, (*HEADLINE, "F")))
    for title, note, summaries, names in sections:
        if (shown := tables.conditions(summaries, names)).rows:
            yield from (element("h3", title), element("p", note), table(shown))
    yield details("Each task's replies", tables.replies(behaviour))


def _success(behaviour: Behaviour, title: str, shown: Mapping[str, str]) -> str:
    rows = {label: each.success for name, label in shown.items() if (each := behaviour.conditions.get(name))}
    return plots.intervals(f"{title}, with 95% intervals", rows, tables.title("D")) if rows else ""
