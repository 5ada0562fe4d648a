"""`forebay backup`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter

from forebay.cli.options import Json, Url, live_address
from forebay.terminal.output import counted, emit, progress, say, show

if TYPE_CHECKING:
    from forebay.operator.backup import Contents


def command(
    file: Annotated[Path, Argument(metavar="FILE", help="The file to write, such as forebay.jsonl.gz.")],
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Copy every space, with its history and erasure markers, to one file. The workers can keep running."""
    from forebay.operator.backup import back_up
    from forebay.operator.servers import kafka_settings
    from forebay.streams.broker import Admin

    if (file.exists() and not file.is_file()) or not file.parent.is_dir() or str(file) == "-":
        raise BadParameter("name a file in a folder that exists", param_hint="FILE")
    with Admin(kafka_settings(live_address(url))) as admin, progress("ledger records") as report:
        contents = back_up(admin, file, report)
    emit(contents) if as_json else show(f"Wrote {described(contents)} to {file}.")
    say("The file is not encrypted. Whatever is erased from now on stays in it, so delete it in time.")


def described(contents: "Contents") -> str:
    ledger, events = (
        counted(contents.ledger_records, "ledger record"),
        counted(contents.waiting_events, "waiting event"),
    )
    return f"{ledger}, {events} and {counted(contents.dead_letters, 'dead letter')}"
