"""`forebay restore`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from forebay.cli.applying import Yes, ask_first
from forebay.cli.backup import described
from forebay.cli.options import Json, Url, live_address
from forebay.terminal.output import emit, moment, progress, say, show


def command(
    file: Annotated[Path, Argument(metavar="FILE", help="What `forebay backup` wrote.")],
    check: Annotated[bool, Option("--check", help="Only check that the file is whole. It needs no servers.")] = False,
    force: Annotated[bool, Option("--force", help="Destroy a ledger or tables that are there already.")] = False,
    yes: Yes = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Restore a backup into Kafka and Redis, while no worker runs. It embeds nothing."""
    from forebay.operator.restoring import check_backup, restore
    from forebay.operator.servers import kafka_settings

    if check:
        contents = check_backup(file)
        emit(contents) if as_json else show(f"It is whole, from {moment(contents.time)}: {described(contents)}.")
        return
    settings = kafka_settings(live_address(url))
    if force:
        ask_first(
            f"Replace all that {settings.prefix!r} at {settings.kafka_servers} holds? This cannot be undone.", yes
        )
    with progress("records") as report:
        contents = restore(settings, file, force, report)
    emit(contents) if as_json else show(f"Restored {described(contents)}. Start the workers.")
    say(f"Whatever was erased or revoked after {moment(contents.time)} is back. Erase or revoke it again.")
