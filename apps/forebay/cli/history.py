"""`forebay history`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from forebay.cli.options import AnySpace, Json, Url, format_scope, live_client
from forebay.terminal.output import counted, emit, moment, one_line, show, show_table, working

if TYPE_CHECKING:
    from forebay.schemas.reports import Happening, Version


def command(
    candidate: Annotated[str, Argument(metavar="CANDIDATE", help="Its id.")],
    space: AnySpace = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """List a candidate's versions, what withdrew it, its verdicts and the bundles that carried it, oldest first."""
    with live_client(url) as client, working("reading the ledger"):
        life = client.history(space, candidate)
    if as_json:
        emit(life)
        return
    rows = [
        *(
            (v.appended, "put", f"v{v.candidate.version} {_standing(v)}: {one_line(v.candidate.text, 80)}")
            for v in life.versions
        ),
        *((h.time, h.what, _cause(h)) for h in life.happenings),
        *((v.time, v.decision, f"v{v.version} of task {v.task}: {v.reason}") for v in life.verdicts),
        *(
            (b.time, "admitted", f"v{b.version} {b.form}, {b.status}, to {b.request}, scope {format_scope(b.scope)}")
            for b in life.bundles
        ),
    ]
    totals = f"{counted(len(life.versions), 'version')}, carried by {counted(len(life.bundles), 'bundle')}"
    show(one_line(f"{life.id} in {life.space}: {totals}") + "\n")
    show_table(["TIME", "EVENT", "DETAIL"], [(moment(time), *rest) for time, *rest in sorted(rows, key=lambda r: r[0])])


def _standing(version: "Version") -> str:
    return f"{version.outcome}, now {version.state}" if version.state else version.outcome


def _cause(happening: "Happening") -> str:
    return (f"by {happening.by}" if happening.by else "") + ("" if happening.in_force else " (not in force now)")
