"""`forebay publish`."""

from typing import Annotated

import typer

from forebay.cli.options import Json, Url, live_client
from forebay.terminal.output import counted, emit, progress, show


def command(
    file: Annotated[str, typer.Argument(metavar="FILE", help="Wire-format events; - is standard input.")],
    space: Annotated[
        str | None, typer.Option("--space", metavar="SPACE", help="Publish into this space, whichever the events name.")
    ] = None,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Wait for the broker only, not for receipts.")] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Publish the events in a file. A line that is refused or has no effect is reported, and the status is 1."""
    from forebay.cli.feeding import Feeder
    from forebay.ingest.files import read_records
    from forebay.schemas.errors import InvalidRecord
    from forebay.schemas.request import Confirm, Request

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
    raise typer.Exit(int(feeder.faults + feeder.ignored > 0))
