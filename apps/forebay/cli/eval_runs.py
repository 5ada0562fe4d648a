"""`forebay eval runs`."""

from pathlib import Path
from typing import Annotated

import orjson
from typer import Argument, BadParameter, Option

from forebay.schemas.limits import MAX_BUDGET
from forebay.terminal.output import one_line, progress, say, show, show_table

_WARNINGS_SHOWN = 10
_DEFAULT_PRICE, _MOST_PRICE = 3.0, 1e9


def command(
    file: Annotated[
        str,
        Argument(metavar="FILE", help="Transcripts, or a session file or folder of Claude Code or Codex; - is stdin."),
    ],
    budget: Annotated[
        int | None,
        Option(min=1, max=MAX_BUDGET, help="In tokens. By default a run's `budget` or 8,000, or a session's window."),
    ] = None,
    price: Annotated[
        float | None, Option(help="Of a million new prompt tokens. By default 3, or a session's list price.")
    ] = None,
    cached_price: Annotated[float | None, Option(help="That of cached ones; by default a tenth of --price.")] = None,
    methods: Annotated[str, Option(metavar="NAME,NAME", help="By default forebay, whole, newest and masking.")] = "",
    offer_recall: Annotated[
        bool, Option("--offer-recall", help="Pay for the `forebay_recall` tool, as the adapters do.")
    ] = False,
    format: Annotated[str | None, Option(help="Such as openai-chat; by default detected.")] = None,
    limit: Annotated[int | None, Option(min=1, help="Only the first so many runs.")] = None,
    policy: Annotated[Path | None, Option(help="The policy file to evaluate.")] = None,
    encoder: Annotated[str | None, Option(help="An ONNX model, or `none` for lexical only.")] = None,
    out: Annotated[Path, Option(help="The folder for runs.html and runs.json.")] = Path("forebay-eval"),
) -> None:
    """Replay recorded agent runs, and compare the cost and content of Forebay's prompts with other methods'."""
    from forebay.core.formats import FORMATS
    from forebay.evaluation.runs import report
    from forebay.evaluation.runs.billing import Prices
    from forebay.evaluation.runs.comparison import compare
    from forebay.evaluation.runs.methods import DEFAULT_METHODS, METHODS, Setup
    from forebay.evaluation.runs.recorded import load_runs
    from forebay.streams.settings import load_settings

    new = _DEFAULT_PRICE if price is None else price
    prices = Prices(new, new / 10 if cached_price is None else cached_price, price is None and cached_price is None)
    if not 1 / _MOST_PRICE < prices.new < _MOST_PRICE or not 0 <= prices.cached <= prices.new:
        raise BadParameter("--price must be a number above 0, and --cached-price from 0 to --price")
    chosen = methods.lower().replace(",", " ").split() or DEFAULT_METHODS
    if unknown := [name for name in chosen if name not in METHODS]:
        raise BadParameter(f"--methods has no {unknown[0]!r}; there are {', '.join(METHODS)}")
    if format is not None and (format := format.strip().lower()) not in FORMATS:
        raise BadParameter(f"--format must be one of {', '.join(FORMATS)}")
    setup = Setup(load_settings(policies=[policy] if policy else None, encoder=encoder), offer_recall)
    warnings: list[str] = []
    runs = load_runs(file, format, budget, limit, warnings.append)
    out.mkdir(parents=True, exist_ok=True)
    with progress("runs") as on_run:
        result = compare(one_line(Path(file).name), runs, chosen, setup, prices, on_run)
    result.warnings[:0] = warnings
    (out / "runs.json").write_bytes(orjson.dumps(result, option=orjson.OPT_APPEND_NEWLINE))
    (out / "runs.html").write_text(report.render_page(result), "utf-8")
    table = report.summary_table(result)
    show(f"{one_line(report.setting(result))}\n")
    show_table(table.header, table.rows)
    show(f"\n{report.KEY}\n\n{report.verdict(result)}".rstrip())
    for warning in result.warnings[:_WARNINGS_SHOWN]:
        say(f"warning: {one_line(warning)}")
    if len(result.warnings) > _WARNINGS_SHOWN:
        say(f"warning: the report has {len(result.warnings) - _WARNINGS_SHOWN:,} more")
    say(f"Wrote {out / 'runs.html'} and {out / 'runs.json'}")
