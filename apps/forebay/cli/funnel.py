"""`forebay funnel`."""

from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING, Annotated

from typer import Option

from forebay.cli.options import AnySpace, Json, Url, live_client
from forebay.terminal.output import counted, emit, one_line, say, show, show_table, working

if TYPE_CHECKING:
    from forebay.schemas.reports import Stages

_STAGES = ("remembered", "shortlisted", "admitted", "used", "helpful")


def command(
    space: AnySpace = None,
    top: Annotated[int, Option(min=0, metavar="N", help="How many candidates to list; --json has them all.")] = 10,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Count what was remembered, shortlisted, admitted, used and helpful, by source and by candidate.

    STALE is the share of admissions whose item was later superseded or revoked.
    """
    from forebay.schemas.codes import ErrorCode
    from forebay.schemas.errors import Refused

    with live_client(url) as client, working("reading the ledger"):
        funnels = client.funnel(space)
    if not funnels and space is not None:
        raise Refused(ErrorCode.NOT_FOUND, f"the ledger has no space {space!r}")
    if not funnels:
        say("The ledger has no space yet.")
    for funnel in funnels:
        if as_json:
            emit(funnel)
            continue
        show(f"{one_line(funnel.space)}: {counted(funnel.bundles, 'bundle')}\n")
        _show_stages("SOURCE", [*funnel.sources.items(), ("total", funnel.total)])
        if top and funnel.candidates:
            _show_stages("CANDIDATE", islice(funnel.candidates.items(), top))


def _show_stages(title: str, counts: Iterable[tuple[str, "Stages"]]) -> None:
    rows = [(name, *(f"{getattr(s, stage):,}" for stage in _STAGES), f"{s.stale_share:.1%}") for name, s in counts]
    show_table([title, *map(str.upper, _STAGES), "STALE"], rows)
    show()
