"""`forebay down`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from forebay.terminal.output import say


def command(
    directory: Annotated[Path, Option("--dir", help="The folder that `up` was given.")] = Path(".forebay"),
) -> None:
    """Stop what `up` started. The data stays, and the next `up` resumes from it."""
    from forebay.stack import down

    stopped = down(directory)
    say(f"Stopped {', '.join(stopped)}." if stopped else f"Nothing is running in {directory}.")
