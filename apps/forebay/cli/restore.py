"""`forebay restore`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from forebay.cli.applying import Yes, ask_first
from forebay.cli.backup import described
from forebay.cli.options import Json, Url, live_address
from forebay.terminal.output import counted, emit, moment, one_line, progress, say, show

_LISTED = 20


def command(
    file: Annotated[Path, Argument(metavar="FILE", help="What `forebay backup` wrote.")],
    check: Annotated[bool, Option("--check", help="Only check that the file is whole. It needs no servers.")] = False,
    force: Annotated[bool, Option("--force", help="Destroy a ledger or tables that are there already.")] = False,
    erasures: Annotated[
        list[Path] | None,
        Option("--erasures", metavar="FILE", help="Also repeat the erasures of this backup or journal. Repeatable."),
    ] = None,
    undo: Annotated[
        list[str] | None, Option("--undo", metavar="RECEIPT", help="Do not repeat this mistaken erasure. Repeatable.")
    ] = None,
    yes: Yes = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Restore a backup into Kafka and Redis, while no worker runs, and repeat the erasures that came after it."""
    from forebay.operator.restore import check_backup, restore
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
        restored = restore(settings, file, force, report, erasures or [], undo or [])
    emit(restored) if as_json else show(f"Restored {described(restored)}. Start the workers.")
    say(f"Repeated {counted(len(restored.erasures), 'erasure')} that the backup lacked.")
    for event in restored.erasures[:_LISTED]:
        say(one_line(f"  {event['event_id']}  {event['time']}  space {event['space']}"))
    for cause in restored.unread:
        say(f"Some later erasures may not have been found: {one_line(cause)}")
    say(f"All else that happened after {moment(restored.time)} is undone, revocations included.")
    say("If you keep receipts or newer backups in another place, restore again with --erasures.")
