"""The commands that ask for bundles, or follow what the pipeline sends."""

import signal
import sys
from collections.abc import Iterator
from enum import StrEnum
from itertools import islice
from time import monotonic, sleep
from typing import Annotated, Any, TypeVar

from typer import Argument, BadParameter, Option

from forebay.cli.options import AnySpace, Json, Labels, Space, Url, live_client, parse_scope
from forebay.client import Bundle, Client, Subscription
from forebay.client.stamps import new_id
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Unavailable, error_for
from forebay.schemas.limits import MAX_DEADLINE_MS
from forebay.schemas.outputs import DeadLetter, MemoryChange, Verdict
from forebay.schemas.reports import Remembered
from forebay.terminal.output import emit, moment, one_line, quoted, say, show
from forebay.terminal.records import account, content, headline

_DEFAULT_BUDGET = 2000
Query = Annotated[str, Argument(metavar="QUERY", help="The present task; - is standard input.")]
Budget = Annotated[
    int | None, Option(min=0, metavar="TOKENS", help=f"The ceiling; {_DEFAULT_BUDGET} unless --window is given.")
]
Window = Annotated[int | None, Option(min=0, metavar="TOKENS", help="With --reserve, in place of --budget.")]
Reserve = Annotated[int | None, Option(min=0, metavar="TOKENS", help="What to keep free of --window.")]
Pins = Annotated[list[str] | None, Option("--pin", metavar="ID", help="A candidate that must enter. Repeatable.")]
Format = Annotated[
    str, Option("--format", metavar="NAME", help="`text`, `openai-chat`, `openai-responses` or `anthropic`.")
]
PolicyName = Annotated[str | None, Option("--policy", metavar="NAME", help="A policy that the workers loaded.")]
Tokenizer = Annotated[str | None, Option(metavar="NAME", help="A tokenizer that the workers loaded.")]
RequestId = Annotated[str | None, Option("--id", metavar="ID", help="What `forebay why` takes; by default a new one.")]
T = TypeVar("T")
Limit = Annotated[int | None, Option("--limit", "-n", min=1, metavar="N", help="Stop after this many.")]
Idle = Annotated[float | None, Option(min=0, metavar="SECONDS", help="Stop once nothing has come for this long.")]


def read_query(query: str) -> str:
    if query != "-":
        return query
    raw = sys.stdin.buffer.read()
    try:
        return raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig").strip()
    except UnicodeDecodeError:
        raise BadParameter("standard input is not UTF-8 or UTF-16 text", param_hint="QUERY") from None


def ceiling(budget: int | None, window: int | None, reserve: int | None) -> dict[str, int | None]:
    if budget is None and window is None:
        budget = _DEFAULT_BUDGET
    return {"budget": budget, "window": window, "reserve": reserve}


def follow(subscription: Subscription[T], limit: int | None, idle: float | None) -> Iterator[T]:
    # So that SIGTERM, like Ctrl-C, closes the subscription.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return islice(iter(lambda: subscription.get(idle), None), limit)


def admit(
    space: Space,
    query: Query = "",
    budget: Budget = None,
    window: Window = None,
    reserve: Reserve = None,
    scope: Labels = None,
    pin: Pins = None,
    format: Format = "text",
    policy: PolicyName = None,
    tokenizer: Tokenizer = None,
    id: RequestId = None,
    at: Annotated[str | None, Option(metavar="TIME", help="When validity is judged; by default now.")] = None,
    after: Annotated[list[str] | None, Option(metavar="RECEIPT", help="An event to wait for. Repeatable.")] = None,
    deadline: Annotated[float | None, Option(metavar="SECONDS", help="How long to wait for the answer.")] = None,
    continuity: Annotated[
        str, Option(metavar="MODE", help="`off` only looks. `extend` or `restart` takes a step of the scope's task.")
    ] = "off",
    reader: Annotated[str | None, Option(metavar="NAME", help="Tells apart agents that step with one scope.")] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Ask for one bundle. What the model sees goes to stdout, and the account of it to stderr.

    The status is 0 for any bundle, an empty one too; 1 for a refusal; 3 if the service did not answer.
    """
    if deadline is not None and not 1 <= deadline * 1000 <= MAX_DEADLINE_MS:
        raise BadParameter(f"give 0.001 to {MAX_DEADLINE_MS // 1000} seconds", param_hint="--deadline")
    request = {
        "space": space,
        "id": new_id() if id is None else id,
        "query": read_query(query),
        **ceiling(budget, window, reserve),
        "scope": parse_scope(scope),
        "pin": pin,
        "format": format,
        "policy": policy,
        "tokenizer": tokenizer,
        "at": at,
        "after": after,
        "continuity": continuity,
        "reader": reader,
        "deadline_ms": deadline and round(deadline * 1000),
    }
    with live_client(url) as client:
        bundle = client.ask(request)
    if as_json:
        emit(bundle)
    if bundle.error:
        raise error_for(bundle.error)
    if not as_json:
        if text := content(bundle):
            show(text)
        say("\n".join([f"Request {one_line(bundle.request)}: {headline(bundle)}", *account(bundle)]))


def watch(
    query: Query,
    space: Space,
    budget: Budget = None,
    window: Window = None,
    reserve: Reserve = None,
    scope: Labels = None,
    pin: Pins = None,
    format: Format = "text",
    policy: PolicyName = None,
    tokenizer: Tokenizer = None,
    id: RequestId = None,
    limit: Limit = None,
    idle: Idle = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Print a bundle, and another whenever its content would differ, with what entered, left and changed."""
    fields: dict[str, Any] = {
        "query": read_query(query),
        **ceiling(budget, window, reserve),
        "scope": parse_scope(scope),
        "pin": pin,
        "format": format,
        "policy": policy,
        "tokenizer": tokenizer,
        **({} if id is None else {"id": id}),
    }
    bundle = None
    with live_client(url) as client, client.watch(space, **fields) as updates:
        for bundle in follow(updates, limit, idle):
            if as_json:
                emit(bundle)
                continue
            text = [quoted(content(bundle))] if bundle.items else []
            title = f"Bundle {bundle.watch.sequence if bundle.watch else 1}: {headline(bundle)}"
            show("\n".join([title, *account(bundle), *text, ""]))
    if bundle is None:
        raise Unavailable(ErrorCode.DEADLINE_EXCEEDED, "the watch's first bundle did not come within --idle")


class Stream(StrEnum):
    BUNDLES = "bundles"
    VERDICTS = "verdicts"
    GRADUATES = "graduates"
    MEMORY_CHANGES = "memory-changes"
    DEAD_LETTERS = "dead-letters"


def tail(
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


def _subscribe(client: Client, stream: Stream, space: str | None, from_start: bool) -> Subscription[Any]:
    if stream is Stream.DEAD_LETTERS:
        return _dead_letters(client, space, from_start)
    subscription: Subscription[Any] = getattr(client, stream.name.lower())(space, from_start)
    return subscription


def _dead_letters(client: Client, space: str | None, from_start: bool) -> Subscription[DeadLetter]:
    """The client only lists dead letters, so they are listed again and again."""
    seen: set[object] = set()
    due = 0.0

    def poll(timeout: float) -> list[DeadLetter]:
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


def _line(output: Bundle | Verdict | Remembered | MemoryChange | DeadLetter) -> str:
    match output:
        case Verdict():
            item = f"{output.space} {output.id} v{output.version} of task {output.task}"
            return f"{moment(output.time)} {item}: {output.decision} ({output.reason})"
        case Remembered():
            return f"{_line(output.verdict)}: {one_line(output.candidate.text, 200)}"
        case MemoryChange():
            text = f": {one_line(output.candidate.text, 200)}" if output.candidate else ""
            return f"{output.space} {output.id} {output.change}{text}"
        case DeadLetter():
            cause = f"{output.error.code}: {output.error.message}"
            return f"{moment(output.time)} {output.space or '-'} {output.event_id}: {cause}"
    ids = one_line(", ".join(item.id for item in output.items), 200)
    return f"{output.space} {output.request}: {headline(output)}{ids and f': {ids}'}"
