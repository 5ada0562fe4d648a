"""`forebay policy`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from forebay.cli.options import Json
from forebay.terminal.output import emit, one_line, show


def command(
    file: Annotated[Path | None, Argument(metavar="FILE", help="A policy to check.")] = None, as_json: Json = False
) -> None:
    """Check a policy file; with none, print the default as TOML. --json prints every value that would apply."""
    from forebay.core.policy import Policy
    from forebay.streams.toolkit import load_policy
    from forebay.tuning.policy_file import default_toml

    policy = Policy() if file is None else load_policy(file)
    if as_json:
        emit(policy)
    elif file is None:
        show(default_toml().rstrip())
    else:
        stamp = policy.stamp
        show(one_line(f"{file} is valid: policy {stamp.name}, version {stamp.version}, hash {stamp.hash}"))
