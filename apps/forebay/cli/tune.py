"""`forebay tune`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Exit, Option

from forebay.cli.options import Json, Url, live_client
from forebay.terminal.output import FAILED, counted, emit, progress, say, show, show_table, working

if TYPE_CHECKING:
    from forebay.schemas.reports import Tuning
    from forebay.tuning.tune import Figures

_SHARES = ("recall", "restraint", "budget_used", "waste")


def command(
    suites: Annotated[
        list[Path] | None, Argument(metavar="[SUITE]...", help="Folders with input.jsonl (or .gz) and labels.json.")
    ] = None,
    space: Annotated[
        str | None, Option("--space", metavar="SPACE", help="Learn from this space's feedback and recalls instead.")
    ] = None,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The policy to write.")] = Path("tuned.toml"),
    policy: Annotated[Path | None, Option(metavar="FILE", help="The policy to start from.")] = None,
    encoder: Annotated[str | None, Option(metavar="MODEL", help="An ONNX model, or `none` for lexical only.")] = None,
    fresh: Annotated[bool, Option("--fresh", help="Fit from zero, and not from the starting weights.")] = False,
    everyday: Annotated[bool, Option("--everyday", help="Add the built-in suite of small spaces.")] = False,
    variants: Annotated[bool, Option("--variants", help="Report on the restated requests too.")] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Fit the scorer to a space's use or to labelled suites, and report on requests that it was not fitted to."""
    if output.is_dir() or not output.parent.is_dir():
        raise BadParameter("name a file in a folder that exists", param_hint="--output")
    if (space is None) == (not suites):
        raise BadParameter("give either --space or the folders of labelled suites")
    if space is not None:
        if encoder or fresh or everyday or variants:
            raise BadParameter("--encoder, --fresh, --everyday and --variants are for suites, and not for --space")
        with live_client(url) as client, working("fitting"):
            tuning = client.tune(space, output, policy)
        emit(tuning) if as_json else _show_tuning(tuning)
        say(_conclusion(tuning, output))
        raise Exit(0 if tuning.policy else FAILED)

    from forebay.core.policy import Policy
    from forebay.core.tuning.fitting import policy_values
    from forebay.streams.counters import Counters
    from forebay.streams.encoder import load_encoder
    from forebay.streams.policy_file import save_policy
    from forebay.streams.settings import load_settings
    from forebay.streams.toolkit import load_policy
    from forebay.tuning.suite import EVERYDAY, read_suite
    from forebay.tuning.tune import Course, tune

    settings, start = load_settings(encoder=encoder), load_policy(policy) if policy else Policy()
    labelled = [read_suite(folder) for folder in [*(suites or ()), *([EVERYDAY] if everyday else [])]]
    count_tokens = Counters(settings.tokenizer, settings.tokenizers).get().count
    course = Course(labelled, start.relevance, load_encoder(settings.encoder), count_tokens, progress)
    tuned = tune(course, start.relevance, progress, fresh=fresh)
    save_policy(output, policy_values(start, tuned.policy))

    pairs = [pair for pair in zip(tuned.before, tuned.after, strict=True) if variants or not pair[0].variant]
    if as_json:
        for before, after in pairs:
            emit(asdict(after) | {"before": {share: getattr(before, share) for share in _SHARES}})
    else:
        show_table(
            ["suite", "requests", "recall", "restraint", "budget used", "waste"], [_row(*pair) for pair in pairs]
        )
        say("Each pair is the starting policy's figure, then the cross-validated one.")
    say(f"Wrote {output}. Load it with --policy, or FOREBAY_POLICIES.")


def _row(before: "Figures", after: "Figures") -> list[str]:
    changes = [(getattr(before, share), getattr(after, share)) for share in _SHARES]
    name = f"{after.suite} ({after.variant})" if after.variant else after.suite
    return [name, f"{after.requests:,}", *("-" if old is None else f"{old:.3f} -> {new:.3f}" for old, new in changes)]


def _show_tuning(tuning: "Tuning") -> None:
    if tuning.before is None or tuning.after is None:
        return
    show(f"Fitted to {counted(tuning.fitted, 'request')}, and tested on the {tuning.tested:,} that came later.")
    policies = {"starting": tuning.before, "fitted": tuning.after}
    rows = [(name, f"{each.recall:.3f}", f"{each.waste:,.0f}") for name, each in policies.items()]
    show_table(["POLICY", "RECALL", "WASTE"], rows)
    show(f"The gain is {tuning.gain:+.3f} needed items a request, net of price. Chance explains {tuning.margin:.3f}.")
    if not tuning.named_unshown:
        show("The evidence names only items that were shown, so it cannot show a gain in recall.")


def _conclusion(tuning: "Tuning", output: Path) -> str:
    from forebay.schemas.limits import LEAST_NAMED_REQUESTS, LEAST_NAMED_TESTS

    if tuning.result == "better":
        return f"Wrote {output}. See what it would change with `forebay replay --policy`, and the same --space."
    if tuning.result == "no_better":
        return "The fitted policy is no better on the later requests, so nothing was written."
    return (
        f"There is too little evidence, so nothing was written. Feedback or a recall names a needed item for "
        f"{counted(tuning.named, 'request')}. It takes {LEAST_NAMED_REQUESTS}, "
        f"with {LEAST_NAMED_TESTS} among the latest."
    )
