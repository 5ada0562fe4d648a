"""`forebay status`."""

from typing import TYPE_CHECKING

import typer

from forebay.cli.options import Json, Url, live_client
from forebay.terminal.output import UNANSWERED, counted, emit, say, show, show_table

if TYPE_CHECKING:
    from forebay.schemas.reports import PipelineStatus


def command(url: Url = None, as_json: Json = False) -> None:
    """Show each role's lag and the tables' state. The status is 3 if a role has no worker or a table is not ready."""
    with live_client(url) as client:
        status = client.status()
    emit(status) if as_json else _show(status)
    troubles = [f"No worker runs the {name} role." for name, role in status.roles.items() if not role.workers]
    if unready := [str(table.partition) for table in status.partitions if not table.ready]:
        troubles.append(f"The tables of these partitions are not ready: {', '.join(unready)}.")
    if status.problem:
        troubles.append(f"The tables' state is unknown: {status.problem}")
    if troubles:
        say("\n".join(troubles))
        raise typer.Exit(UNANSWERED)


def _show(status: "PipelineStatus") -> None:
    show_table(["ROLE", "WORKERS", "LAG"], [(name, r.workers, f"{r.lag:,}") for name, r in status.roles.items()])
    if status.partitions:
        show()
        rows = [(p.partition, "ready" if p.ready else "not ready", f"{p.behind:,}") for p in status.partitions]
        show_table(["PARTITION", "TABLES", "BEHIND"], rows)
    show(f"\n{counted(status.dead_letters, 'dead letter')}.")
