"""What many commands share: their options, the pipeline that they mean, and confirming a change."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from forebay.terminal.output import one_line, printable, say, working

if TYPE_CHECKING:
    from forebay.client import Client
    from forebay.schemas.outputs import Outcome

Url = Annotated[
    str | None,
    typer.Option(
        envvar="FOREBAY_URL",
        metavar="ADDRESS",
        help="sqlite:///FILE, a pipeline or a gateway. By default: the settings, or the stack in ./.forebay.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, one object a line.")]
Space = Annotated[str, typer.Option("--space", metavar="SPACE", help="The tenant or workspace.")]
AnySpace = Annotated[str | None, typer.Option("--space", metavar="SPACE", help="Only this space.")]
Labels = Annotated[
    list[str] | None,
    typer.Option(
        "--scope", metavar="LABEL=VALUE", help="A label, such as user=ana. Repeat a label for any of several."
    ),
]
_TIMES = "such as 2026-03-01T09:00Z, yesterday or 2h"
Since = Annotated[str | None, typer.Option(metavar="TIME", help=f"Only requests answered from then on, {_TIMES}.")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help=f"Only requests answered up to then, {_TIMES}.")]
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_AGO = re.compile(r"(\d{1,4})\s*(s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?|w|weeks?)(?:\s+ago)?")
_STACK = Path(".forebay")
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def given_address(url: str | None) -> str | None:
    # An unset shell variable must not send a command to another pipeline.
    if url is not None and not url.strip():
        raise typer.BadParameter("the address is empty", param_hint="--url")
    return url


def live_address(url: str | None) -> str:
    """The address of the pipeline that a command means."""
    from forebay.schemas.errors import SetupError

    if not (address := _found_address(url)):
        raise SetupError(
            "no pipeline is running in ./.forebay. Start one with `forebay up --detach`, "
            "or name one, or a file such as sqlite:///forebay.db, with --url or FOREBAY_URL"
        )
    return address


def notes_address(url: str | None) -> str:
    """The pipeline that a command means, or else the file in the user's data folder."""
    from platformdirs import user_data_path

    if not (address := _found_address(url)):
        (folder := user_data_path("forebay")).mkdir(0o700, parents=True, exist_ok=True)
        address = f"sqlite:///{folder / 'notes.db'}"
        say(f"Notes are kept in {address}")
    return address


def _found_address(url: str | None) -> str | None:
    named = given_address(url) or os.environ.get("FOREBAY_URL") or os.environ.get("FOREBAY_KAFKA_SERVERS")
    return named or _stack_address()


def live_client(url: str | None) -> "Client":
    from forebay.client.connecting import connect, file_at

    path = file_at(address := live_address(url))
    is_new, client = path and not path.exists(), connect(address)
    if is_new:  # A misspelt path must not pass for a store that knows nothing.
        say(f"Created an empty store in {path}.")
    return client


def parse_scope(labels: list[str] | None) -> dict[str, str | list[str]]:
    found: dict[str, list[str]] = {}
    for label in labels or ():
        name, _, value = label.partition("=")
        if not name or not value:
            raise typer.BadParameter(f"{label!r} is not LABEL=VALUE, such as user=ana", param_hint="--scope")
        found.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in found.items()}


def parse_when(text: str | None, now: datetime, is_end: bool = False) -> datetime | str | None:
    """Read `now`, `today`, `yesterday` and `2h`. A day is the local one, and with `is_end` it lasts until midnight.

    Anything else is left for the client, which reads absolute times.
    """
    word = (text or "").strip().lower()
    if word in ("today", "yesterday"):
        day = now.astimezone().date() - timedelta(days=word == "yesterday")
        return datetime.combine(day, time.max if is_end else time.min).astimezone()
    if ago := _AGO.fullmatch(word):
        seconds = next(seconds for unit, seconds in _SECONDS.items() if unit[0] == ago[2][0])
        return now - timedelta(seconds=int(ago[1]) * seconds)
    return now if word == "now" else text


def parse_period(since: str | None, until: str | None) -> tuple[datetime | str | None, datetime | str | None]:
    now = datetime.now().astimezone()
    return parse_when(since, now), parse_when(until, now, is_end=True)


def format_scope(scope: Mapping[str, str | Sequence[str]]) -> str:
    """As --scope takes it."""
    labels = [
        f"{name}={one}" for name, value in scope.items() for one in ([value] if isinstance(value, str) else value)
    ]
    return one_line(" ".join(labels)) or "(none)"


def _stack_address() -> str | None:
    from forebay.stack.local import holds_stack, locked_state

    if not holds_stack(_STACK):
        return None
    with locked_state(_STACK) as state:
        return state.address if "kafka" in state.running() and "redis" in state.members else None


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
