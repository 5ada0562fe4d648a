"""`forebay rebuild`."""

from typing import Annotated

from typer import Option

from forebay.cli.options import Json, Url, live_address
from forebay.terminal.output import counted, emit, progress, say, show


def command(
    force: Annotated[bool, Option("--force", help="Give up tables that belong to another ledger topic.")] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Restore an empty or damaged Redis from the ledger, with no embedding. Requests wait meanwhile."""
    from forebay.operator.rebuild import rebuild
    from forebay.operator.servers import reach

    with reach(live_address(url)) as servers, progress("ledger records") as report:
        for done in rebuild(servers, force, report):
            if as_json:
                emit(done)
            else:
                show(f"Partition {done.partition} is rebuilt up to offset {done.cursor:,}, in {done.seconds:.1f} s.")
            if done.erasures:
                say(f"Repeated {counted(done.erasures, 'erasure')} that the ledger had lost.")
