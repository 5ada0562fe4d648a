"""An operator's change: agreed to first, and then waited for."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from forebay.terminal.output import printable, working

if TYPE_CHECKING:
    from forebay.client import Client
    from forebay.schemas.outputs import Outcome

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def ask_first(question: str, yes: bool) -> None:
    """Only a person at a terminal is asked."""
    if not yes and sys.stdin.isatty():
        typer.confirm(printable(question), abort=True, err=True)


def applied(client: "Client", space: str, receipt: str) -> "Outcome":
    from forebay.schemas.codes import ErrorCode
    from forebay.schemas.errors import Unavailable, error_for

    try:
        with working("waiting for the tables"):
            outcome = client.wait(space, [receipt])[receipt]
    except Unavailable as error:
        raise Unavailable(
            error.code, f"it was sent, with the receipt {receipt}, but is not confirmed: {error}"
        ) from None
    if outcome.error:
        raise error_for(outcome.error)
    if outcome.status == "pending":
        message = f"it was sent, with the receipt {receipt}, and will apply once the workers catch up"
        raise Unavailable(ErrorCode.DEADLINE_EXCEEDED, message)
    return outcome
