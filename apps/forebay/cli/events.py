"""The commands that move events between files and a pipeline."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Exit, Option

from forebay.cli.feeding import Feeder
from forebay.cli.options import AnySpace, Json, Space, Url, given_address, live_client, parse_scope
from forebay.client import Bundle, Client, InvalidRecord, connect
from forebay.client.connecting import file_at
from forebay.ingest.json_values import NO_VALUE
from forebay.schemas.codec import WireRecord, decode, to_data
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Refused
from forebay.schemas.outputs import DeadLetter
from forebay.schemas.request import Confirm, Request
from forebay.terminal.output import counted, emit, moment, one_line, progress, say, show, working

_WITHHELD = "its record is withheld, since it holds something that has been erased"


def run(
    file: Annotated[str, Argument(metavar="FILE", help="Wire-format records; - is standard input.")],
    url: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="sqlite:///FILE, a pipeline or a gateway. Without it, nothing is kept."),
    ] = None,
    policy: Annotated[
        list[Path] | None, Option(metavar="FILE", help="In process: a policy. The first is the default.")
    ] = None,
    encoder: Annotated[
        str | None, Option(metavar="MODEL", help="In process: an ONNX model, or `none` for lexical only.")
    ] = None,
) -> None:
    """Read events and requests, and print one bundle a line. Each request sees exactly the lines above it."""
    from forebay.ingest.files import read_records

    if given_address(url) and not file_at(url) and (policy or encoder):
        raise BadParameter("--policy and --encoder are a worker's settings; give them to `forebay worker`")
    client = connect(url, policies=policy or None, encoder=encoder)
    with client, progress("lines") as report, Feeder(client) as feeder:
        for line, record in read_records(file):
            report(line, None)
            if isinstance(record, InvalidRecord):
                feeder.fault(line, record.message)
                if (known := record.readable).get("type", "").strip().lower() == "request" and "id" in known:
                    space = known.get("space", "")
                    emit(Bundle(space=space, request=known["id"], status="error", error=record.problem))
            elif isinstance(record, Confirm):
                feeder.fault(line, "`type`: a confirm belongs on the requests topic; `run` waits by itself")
            elif isinstance(record, Request):
                feeder.settle()  # Any space may be one that this request's space draws on.
                emit(client.ask(record))
            else:
                feeder.add(line, record)
    raise Exit(int(feeder.faults > 0))


def publish(
    file: Annotated[str, Argument(metavar="FILE", help="Wire-format events; - is standard input.")],
    space: Annotated[
        str | None, Option("--space", metavar="SPACE", help="Publish into this space, whichever the events name.")
    ] = None,
    no_wait: Annotated[bool, Option("--no-wait", help="Wait for the broker only, not for receipts.")] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Publish the events in a file. A line that is refused or has no effect is reported, and the status is 1."""
    from forebay.ingest.files import read_records

    with live_client(url) as client, progress("lines") as report, Feeder(client, confirms=not no_wait) as feeder:
        for line, record in read_records(file):
            report(line, None)
            if isinstance(record, InvalidRecord):
                feeder.fault(line, record.message)
            elif isinstance(record, Request | Confirm):
                feeder.fault(line, f"`type`: a {record.type} is no event; `forebay run` answers requests")
            else:
                feeder.add(line, record if space is None else record.model_copy(update={"space": space}))
    if as_json:
        emit({"sent": feeder.sent, "faults": feeder.faults} | ({"ignored": feeder.ignored} if feeder.ignored else {}))
    else:
        refused = f"; {counted(feeder.faults, 'line')} refused" if feeder.faults else ""
        ignored = f"; {counted(feeder.ignored, 'put')} had no effect" if feeder.ignored else ""
        show(f"Sent {counted(feeder.sent, 'event')}{refused}{ignored}.")
    raise Exit(int(feeder.faults + feeder.ignored > 0))


def import_(
    file: Annotated[
        str, Argument(metavar="FILE", help="A transcript, tool list, tool result or document; - is stdin.")
    ],
    space: Annotated[str, Option(help="The space of the events.")],
    task: Annotated[
        str | None, Option(help="Their task. If the file holds many runs, they get TASK-1, TASK-2 and so on.")
    ] = None,
    scope: Annotated[list[str] | None, Option(metavar="LABEL=VALUE", help="A label; may be repeated.")] = None,
    producer: Annotated[str | None, Option(help="The agent or server that it comes from.")] = None,
    name: Annotated[
        str | None, Option(help="What a later import must repeat to replace it. For a document: its path.")
    ] = None,
    format: Annotated[str | None, Option(help="Such as openai-chat or mcp; by default detected.")] = None,
    block_tokens: Annotated[int | None, Option(min=0, help="The cost of each image or file.")] = None,
    force: Annotated[bool, Option("--force", help="Make the events count even if published before.")] = False,
) -> None:
    """Print a file as wire-format lines, for `forebay publish` or `forebay run`."""
    from forebay.ingest.convert import to_events
    from forebay.ingest.shapes import JoinedLines, checked_format, is_run, read_runs

    format = None if format is None else checked_format(format)
    labels: dict[str, Any] = parse_scope(scope)
    if task is None and isinstance(labels.get("task"), str):
        task = labels.pop("task")
    options: dict[str, Any] = {"scope": labels, "producer": producer, "block_tokens": block_tokens, "force": force}
    to_events([], space, task, name=name, **options)  # A bad option is reported once, before any line.
    faults = printed = runs = 0
    for line, data, number in _numbered(read_runs(file, format)):
        try:
            if isinstance(data, InvalidRecord):
                raise data
            if task is None and is_run(data):
                raise BadParameter("a transcript needs --task, or its system prompt would be pinned for everyone")
            is_whole_file = number is None or isinstance(data, JoinedLines)
            own_task, runs = (task, runs) if is_whole_file else (f"{task}-{number}", number or 0)
            own_name = Path(file).as_posix()[-400:] if name is None and isinstance(data, str) and file != "-" else name
            for put in to_events(data, space, own_task, format=format, name=own_name, **options):
                if put.kind == "audit" and not force:  # A failed export leaves an empty file too.
                    raise InvalidRecord("it holds nothing to import; to withdraw what it held before, pass --force")
                if put.native and put.native.ends:  # A transcript that was cut short ends in a turn that is known.
                    put = put.model_copy(update={"event_id": "{}-{}-{}".format(put.event_id, *put.native.ends)})
                emit(to_data(put))
                printed += 1
        except InvalidRecord as error:
            faults += 1
            say(f"line {line}: {error}")
    if runs:
        say(f"forebay: the file holds many runs, as tasks {task}-1 to {task}-{runs}")
    if not printed and not faults:
        say("forebay: the file holds nothing to import")
    raise Exit(int(faults > 0))


def _numbered(values: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, Any, int | None]]:
    """Runs get numbers if there may be several. A broken line keeps its number free, for when it is mended."""
    held: list[tuple[int, Any]] = []
    for line, value in values:
        if not _may_be_run(value):
            yield line, value, None
            continue
        held.append((line, value))
        if len(held) > 1:
            number = 0
            for line, value in chain(held, values):
                number += _may_be_run(value)
                yield line, value, number if _may_be_run(value) else None
            return
    yield from ((line, value, None) for line, value in held)


def _may_be_run(value: object) -> bool:
    from forebay.ingest.shapes import is_run

    return is_run(value) or (isinstance(value, InvalidRecord) and value.message != NO_VALUE)


def export(
    space: Space,
    with_erasures: Annotated[
        bool, Option("--with-erasures", help="Include past erasures. Published, they erase in the target space too.")
    ] = False,
    url: Url = None,
    as_json: Annotated[bool, Option("--json", help="Changes nothing: an export is always JSON.")] = False,
) -> None:
    """Write a space to stdout, as events that `forebay publish` reads back."""
    count, shared = 0, list[str]()
    with live_client(url) as client, progress("events") as report:
        with working("reading the ledger"):
            events = client.export(space, with_erasures)
        for count, event in enumerate(events, 1):
            emit(event)
            report(count, None)
            shared = event["shared"] if event["type"] == "grant" else shared
    say(f"Exported {counted(count, 'event')}.")
    if shared:
        say(f"They include its grant of {', '.join(map(repr, shared))}, but not the content of those spaces.")


class DeadLetterAction(StrEnum):
    LIST = "list"
    RESEND = "resend"


def dead_letters(
    action: Annotated[DeadLetterAction, Argument(case_sensitive=False, help="What to do.")] = DeadLetterAction.LIST,
    event_ids: Annotated[list[str] | None, Argument(metavar="[EVENT_ID]...", help="Only these.")] = None,
    space: AnySpace = None,
    raw: Annotated[
        bool, Option("--raw", help="List the records themselves, to be edited and given to --file.")
    ] = False,
    everything: Annotated[bool, Option("--all", help="Resend every letter, or all of --space.")] = False,
    file: Annotated[str | None, Option("--file", metavar="FILE", help="Resend these corrected records.")] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """List refused records with their causes, or send them again after a fix. A resent letter stays listed."""
    from forebay.core.letters import second_try
    from forebay.ingest.files import read_records

    if action is DeadLetterAction.RESEND and bool(event_ids) + everything + (file is not None) != 1:
        raise BadParameter("give event ids, --all or --file")
    with live_client(url) as client:
        if file is not None and action is DeadLetterAction.RESEND:
            raise Exit(_resend(client, read_records(file), as_json))
        letters = _chosen(client, space, event_ids or [])
        if action is DeadLetterAction.RESEND:
            raise Exit(_resend(client, enumerate(map(_decoded, letters), 1), as_json))
    if not letters:
        say("There are no dead letters.")
    for letter in letters:
        if raw and letter.withheld:
            say(f"{one_line(letter.event_id)}: {_WITHHELD}")
        elif raw:
            show(second_try(letter).decode(errors="replace"))
        elif as_json:
            emit(letter)
        else:
            show(one_line(f"{letter.event_id}  {moment(letter.time)}  space {letter.space or 'unknown'}"))
            show(f"  {letter.error.code}: {one_line(letter.error.message)}")
            show(f"  {_WITHHELD if letter.withheld else one_line(letter.text or letter.base64 or '', 200)}")


def _chosen(client: Client, space: str | None, event_ids: list[str]) -> list[DeadLetter]:
    """A letter may have been delivered twice."""
    found = {(each.space, each.event_id): each for each in client.dead_letters(space)}
    letters = [letter for letter in found.values() if not event_ids or letter.event_id in event_ids]
    if missing := set(event_ids) - {letter.event_id for letter in letters}:
        raise Refused(ErrorCode.NOT_FOUND, f"there is no dead letter {min(missing)!r}")
    return sorted(letters, key=lambda letter: letter.time)


def _decoded(letter: DeadLetter) -> WireRecord | InvalidRecord:
    from forebay.core.letters import second_try

    if letter.withheld:
        return InvalidRecord(f"{letter.event_id}: {_WITHHELD}")
    if not (letter.text or letter.base64):
        return InvalidRecord(f"{letter.event_id} holds no record: {letter.error.message}")
    try:
        return decode(second_try(letter))
    except InvalidRecord as error:
        return InvalidRecord(f"{letter.event_id} is still malformed; correct it with --raw and --file: {error}")


def _resend(client: Client, records: Iterable[tuple[int, WireRecord | InvalidRecord]], as_json: bool) -> int:
    with Feeder(client) as feeder:
        for number, record in records:
            if isinstance(record, InvalidRecord):
                feeder.fault(number, record.message)
            elif isinstance(record, Request | Confirm):
                feeder.fault(number, f"a {record.type} is not sent again: its caller has had an answer")
            else:
                feeder.add(number, record)
    if as_json:
        emit({"sent": feeder.sent, "refused": feeder.faults} | ({"ignored": feeder.ignored} if feeder.ignored else {}))
    else:
        show(f"Sent {counted(feeder.sent, 'event')} again; {feeder.faults:,} refused.")
    return int(feeder.faults + feeder.ignored > 0)
