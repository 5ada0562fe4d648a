"""`forebay run`."""

from pathlib import Path
from typing import Annotated

import typer

from forebay.cli.options import given_address
from forebay.terminal.output import emit, progress


def command(
    file: Annotated[str, typer.Argument(metavar="FILE", help="Wire-format records; - is standard input.")],
    url: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A live pipeline or gateway. Without it, all runs in process.")
    ] = None,
    policy: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="In process: a policy. The first is the default.")
    ] = None,
    encoder: Annotated[
        str | None, typer.Option(metavar="MODEL", help="In process: an ONNX model, or `none` for lexical only.")
    ] = None,
) -> None:
    """Read events and requests, and print one bundle a line. Each request sees exactly the lines above it."""
    from forebay.cli.feeding import Feeder
    from forebay.client import Bundle, InvalidRecord, connect
    from forebay.ingest.files import read_records
    from forebay.schemas.request import Confirm, Request

    if given_address(url) and (policy or encoder):
        raise typer.BadParameter("--policy and --encoder are a worker's settings; give them to `forebay worker`")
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
    raise typer.Exit(int(feeder.faults > 0))
