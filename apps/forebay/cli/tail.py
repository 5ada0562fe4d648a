"""`forebay tail`."""

from enum import StrEnum
from time import monotonic, sleep
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from forebay.cli.following import Idle, Limit, follow
from forebay.cli.options import AnySpace, Json, Url, live_client
from forebay.terminal.output import emit, moment, one_line, say, show

if TYPE_CHECKING:
    from forebay.client import Bundle, Client, Subscription
    from forebay.schemas.outputs import DeadLetter, Verdict
    from forebay.schemas.reports import Remembered


class Stream(StrEnum):
    BUNDLES = "bundles"
    VERDICTS = "verdicts"
    GRADUATES = "graduates"
    DEAD_LETTERS = "dead-letters"


def command(
    stream: Annotated[Stream, Argument(case_sensitive=False, help="What to follow.")] = Stream.BUNDLES,
    space: AnySpace = None,
    from_start: Annotated[bool, Option("--from-start", help="Begin with all that the topic still holds.")] = False,
    limit: Limit = None,
    idle: Idle = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Print a line for each output as it comes. This joins no consumer group."""
    with live_client(url) as client, _subscribe(client, stream, space, from_start) as outputs:
        say(f"Following {stream}.")
        for output in follow(outputs, limit, idle):
            emit(output) if as_json else show(one_line(_line(output)))


def _subscribe(client: "Client", stream: Stream, space: str | None, from_start: bool) -> "Subscription[Any]":
    match stream:
        case Stream.BUNDLES:
            return client.bundles(space, from_start)
        case Stream.VERDICTS:
            return client.verdicts(space, from_start)
        case Stream.GRADUATES:
            return client.graduates(space, from_start)
        case Stream.DEAD_LETTERS:
            return _dead_letters(client, space, from_start)


def _dead_letters(client: "Client", space: str | None, from_start: bool) -> "Subscription[DeadLetter]":
    """The client only lists dead letters, so they are listed again and again."""
    from forebay.client import Subscription

    seen: set[object] = set()
    due = 0.0

    def poll(timeout: float) -> list["DeadLetter"]:
        nonlocal seen, due
        if (began := monotonic()) < due:
            sleep(min(timeout, due - began))
            return []
        letters = {(letter.origin, letter.event_id, letter.time): letter for letter in client.dead_letters(space)}
        due = monotonic() + max(1, 4 * (monotonic() - began))  # A long list is read less often.
        news, seen = [letter for key, letter in letters.items() if key not in seen], set(letters)
        return news

    if not from_start:
        poll(0)
    return Subscription(poll, lambda: None)


def _line(output: "Bundle | Verdict | Remembered | DeadLetter") -> str:
    from forebay.schemas.outputs import DeadLetter, Verdict
    from forebay.schemas.reports import Remembered
    from forebay.terminal.bundles import headline

    match output:
        case Verdict():
            item = f"{output.space} {output.id} v{output.version} of task {output.task}"
            return f"{moment(output.time)} {item}: {output.decision} ({output.reason})"
        case Remembered():
            return f"{_line(output.verdict)}: {one_line(output.candidate.text, 200)}"
        case DeadLetter():
            cause = f"{output.error.code}: {output.error.message}"
            return f"{moment(output.time)} {output.space or '-'} {output.event_id}: {cause}"
    ids = one_line(", ".join(item.id for item in output.items), 200)
    return f"{output.space} {output.request}: {headline(output)}{ids and f': {ids}'}"
