"""`forebay eval`."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import orjson
import typer
from typer.core import TyperCommand

from forebay.cli import eval_runs
from forebay.schemas.errors import SetupError
from forebay.schemas.limits import MAX_BUDGET
from forebay.terminal.output import progress, say, show, show_table

if TYPE_CHECKING:
    from forebay.core.tokens import Counter
    from forebay.evaluation.experiment import Report
    from forebay.evaluation.readers import Reader

_WARNINGS_SHOWN = 10

_STUDY_FILES = ("store.jsonl", "tasks.jsonl", "labels.json")
command, _runs = (typer.Typer(add_completion=False, rich_markup_mode=None) for _ in range(2))
_runs.command()(eval_runs.command)


class _WithRuns(TyperCommand):
    """`runs` is a subcommand, unless it is the name of a SOURCE here and no file follows it."""

    commands: ClassVar = {"runs": typer.main.get_command(_runs)}

    def main(self, args: Any = None, prog_name: str | None = None, *more: Any, **options: Any) -> Any:
        is_source = Path("runs").is_file() or any(Path("runs", name).exists() for name in _STUDY_FILES)
        has_file = len(args) > 1 and not args[1].startswith("--")
        if args and args[0] == "runs" and (has_file or not is_source):
            return self.commands["runs"].main(args[1:], f"{prog_name} runs", *more, **options)
        return super().main(args, prog_name, *more, **options)


@command.command(cls=_WithRuns)
def evaluate_store(
    source: Annotated[
        Path | None,
        typer.Argument(metavar="[SOURCE]", help="A store of wire-format lines, or a folder. By default the fixture."),
    ] = None,
    tasks: Annotated[Path | None, typer.Option(help="Labelled tasks, one JSON object a line.")] = None,
    out: Annotated[Path, typer.Option(help="The folder for the report and the cached replies.")] = Path("forebay-eval"),
    policy: Annotated[Path | None, typer.Option(help="The policy file to evaluate.")] = None,
    encoder: Annotated[str | None, typer.Option(help="An ONNX model, or `none` for lexical only.")] = None,
    budget: Annotated[int | None, typer.Option(min=0, max=MAX_BUDGET, help="Replaces every task's budget.")] = None,
    budgets: Annotated[str, typer.Option(metavar="N,N", help="The budgets of the recall curve.")] = "",
    limit: Annotated[int | None, typer.Option(min=1, help="Run only so many tasks, evenly spread.")] = None,
    reader: Annotated[
        str | None, typer.Option(metavar="MODEL", help="A Hugging Face model or folder, or a model at --endpoint.")
    ] = None,
    endpoint: Annotated[
        str | None, typer.Option(metavar="URL", help="An OpenAI-compatible base URL. Its key is FOREBAY_READER_KEY.")
    ] = None,
    window: Annotated[int | None, typer.Option(min=1, help="The reader's window; longer prompts are not sent.")] = None,
    reply_tokens: Annotated[int, typer.Option(min=1, help="The most tokens in a reply.")] = 64,
    conditions: Annotated[
        str, typer.Option(metavar="NAME,NAME", help="Of A to F, top-k, control, removal, position and pollution.")
    ] = "",
) -> None:
    """Measure admission beside top-k baselines and, with --reader, what a model then does. Writes JSON and HTML.

    For recorded agent runs, see `forebay eval runs --help`.
    """
    from forebay.evaluation.experiment import evaluate
    from forebay.evaluation.readers import CachedReader
    from forebay.evaluation.report.page import render_page
    from forebay.evaluation.scene import FrozenStore
    from forebay.evaluation.study import load_study
    from forebay.streams.settings import load_settings

    if not reader and (endpoint or window or conditions):
        raise typer.BadParameter("--endpoint, --window and --conditions need --reader, the model's name")
    curve, chosen = _budgets(budgets), _conditions(conditions)
    study = load_study(source, tasks, budget)
    study = study.sampled(limit) if limit else study
    if reader and not any(task.expect for task in study.tasks):
        raise SetupError("no task has an `expect`, so a reader's actions cannot be scored; leave out --reader")
    store = FrozenStore(load_settings(policies=[policy] if policy else None, encoder=encoder))
    with ExitStack() as stack:
        cached = None
        if reader:
            model = _open_reader(reader, endpoint, window, reply_tokens, store.toolkit.counters.get())
            cached = CachedReader(stack.enter_context(closing(model)), out / "replies.jsonl")
        out.mkdir(parents=True, exist_ok=True)
        on_event, on_task = stack.enter_context(progress("events")), stack.enter_context(progress("tasks"))
        report = evaluate(
            study, store, budgets=curve, reader=cached, conditions=chosen, on_event=on_event, on_task=on_task
        )
    (out / "report.json").write_bytes(orjson.dumps(report, option=orjson.OPT_APPEND_NEWLINE))
    (out / "report.html").write_text(render_page(report), "utf-8")
    _show(report)
    say(f"Wrote {out / 'report.html'} and {out / 'report.json'}")


def _budgets(given: str) -> list[int]:
    parts = given.replace(",", " ").split()
    if not all(part.isdecimal() and len(part) < 20 and int(part) <= MAX_BUDGET for part in parts):
        raise typer.BadParameter(f"--budgets takes whole numbers up to {MAX_BUDGET}, such as 256,512,1024")
    return [int(part) for part in parts]


def _conditions(given: str) -> list[str]:
    from forebay.evaluation.conditions import CHOICES

    known = {name.lower(): name for name in CHOICES}
    parts = given.lower().replace(",", " ").split()
    if unknown := [part for part in parts if part not in known]:
        raise typer.BadParameter(f"--conditions has no {unknown[0]!r}; there are {', '.join(CHOICES)}")
    return [known[part] for part in parts or known]


def _open_reader(name: str, url: str | None, window: int | None, reply_tokens: int, counter: "Counter") -> "Reader":
    from forebay.evaluation.readers import EndpointReader, LocalReader

    if url is not None:
        return EndpointReader(name, url, window, reply_tokens, counter)
    say(f"Loading {name}")
    return LocalReader(name, window, reply_tokens)


def _show(report: "Report") -> None:
    from forebay.evaluation.report import tables

    shown = [tables.admission(report), tables.stages(report)]
    if behaviour := report.behaviour:
        shown += [tables.conditions(behaviour.conditions, tables.HEADLINE), tables.comparisons(behaviour.comparisons)]
    show(f"{len(report.tasks):,} tasks of {report.study}\n")
    for table in shown:
        if table.rows:
            show_table(table.header, table.rows)
            show()
    for finding in tables.findings(report):
        show(finding)
    for warning in report.warnings[:_WARNINGS_SHOWN]:
        say(f"warning: {warning}")
    if len(report.warnings) > _WARNINGS_SHOWN:
        say(f"warning: the report has {len(report.warnings) - _WARNINGS_SHOWN:,} more")
