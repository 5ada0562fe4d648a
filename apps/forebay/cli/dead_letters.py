"""`forebay dead-letters`."""

from collections.abc import Iterable
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Exit, Option

from forebay.cli.options import AnySpace, Json, Url, live_client
from forebay.terminal.output import counted, emit, moment, one_line, say, show

if TYPE_CHECKING:
    from forebay.client import Client
    from forebay.schemas.codec import WireRecord
    from forebay.schemas.errors import InvalidRecord
    from forebay.schemas.outputs import DeadLetter

_WITHHELD = "its record is withheld, since it holds something that has been erased"


class DeadLetterAction(StrEnum):
    LIST = "list"
    RESEND = "resend"


def command(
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


def _chosen(client: "Client", space: str | None, event_ids: list[str]) -> list["DeadLetter"]:
    """A letter may have been delivered twice."""
    from forebay.schemas.codes import ErrorCode
    from forebay.schemas.errors import Refused

    found = {(each.space, each.event_id): each for each in client.dead_letters(space)}
    letters = [letter for letter in found.values() if not event_ids or letter.event_id in event_ids]
    if missing := set(event_ids) - {letter.event_id for letter in letters}:
        raise Refused(ErrorCode.NOT_FOUND, f"there is no dead letter {min(missing)!r}")
    return sorted(letters, key=lambda letter: letter.time)


def _decoded(letter: "DeadLetter") -> "WireRecord | InvalidRecord":
    from forebay.core.letters import second_try
    from forebay.schemas.codec import decode
    from forebay.schemas.errors import InvalidRecord

    if letter.withheld:
        return InvalidRecord(f"{letter.event_id}: {_WITHHELD}")
    if not (letter.text or letter.base64):
        return InvalidRecord(f"{letter.event_id} holds no record: {letter.error.message}")
    try:
        return decode(second_try(letter))
    except InvalidRecord as error:
        return InvalidRecord(f"{letter.event_id} is still malformed; correct it with --raw and --file: {error}")


def _resend(client: "Client", records: Iterable[tuple[int, "WireRecord | InvalidRecord"]], as_json: bool) -> int:
    from forebay.cli.feeding import Feeder
    from forebay.schemas.errors import InvalidRecord
    from forebay.schemas.request import Confirm, Request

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
