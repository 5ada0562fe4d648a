"""`forebay tune`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from forebay.cli.options import Json
from forebay.terminal.output import emit, progress, say, show_table

if TYPE_CHECKING:
    from forebay.tuning.tune import Figures

_SHARES = ("recall", "restraint", "budget_used", "waste")


def command(
    suites: Annotated[
        list[Path], Argument(metavar="SUITE...", help="Folders with input.jsonl (or .gz) and labels.json.")
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The policy to write.")] = Path("tuned.toml"),
    policy: Annotated[Path | None, Option(metavar="FILE", help="The policy to start from.")] = None,
    encoder: Annotated[str | None, Option(metavar="MODEL", help="An ONNX model, or `none` for lexical only.")] = None,
    fresh: Annotated[bool, Option("--fresh", help="Fit from zero, and not from the starting weights.")] = False,
    everyday: Annotated[bool, Option("--everyday", help="Add the built-in suite of small spaces.")] = False,
    variants: Annotated[bool, Option("--variants", help="Report on the restated requests too.")] = False,
    as_json: Json = False,
) -> None:
    """Fit the scorer to labelled requests, write the policy, and report cross-validated figures."""
    from forebay.core.policy import Policy
    from forebay.streams.counters import Counters
    from forebay.streams.encoder import load_encoder
    from forebay.streams.settings import load_settings
    from forebay.streams.toolkit import load_policy
    from forebay.tuning.policy_file import tuned_toml
    from forebay.tuning.suite import EVERYDAY, read_suite
    from forebay.tuning.tune import Course, tune

    if output.is_dir() or not output.parent.is_dir():
        raise BadParameter("name a file in a folder that exists", param_hint="--output")
    settings, start = load_settings(encoder=encoder), load_policy(policy) if policy else Policy()
    labelled = [read_suite(folder) for folder in [*suites, *([EVERYDAY] if everyday else [])]]
    count_tokens = Counters(settings.tokenizer, settings.tokenizers).get().count
    course = Course(labelled, start.relevance, load_encoder(settings.encoder), count_tokens, progress)
    tuned = tune(course, start.relevance, progress, fresh=fresh)
    output.write_text(tuned_toml(start, tuned.policy), encoding="utf-8")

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
