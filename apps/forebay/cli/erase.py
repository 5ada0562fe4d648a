"""`forebay erase`."""

from typing import Annotated, Any

from typer import BadParameter, Option

from forebay.cli.applying import Yes, applied, ask_first
from forebay.cli.options import Json, Labels, Space, Url, live_address, live_client, parse_scope
from forebay.terminal.output import counted, emit, one_line, say, show


def command(
    space: Space,
    ids: Annotated[list[str] | None, Option("--id", metavar="ID", help="A candidate. Repeatable.")] = None,
    scope: Labels = None,
    everything: Annotated[bool, Option("--all", help="The whole space.")] = False,
    purge: Annotated[
        bool, Option("--purge", help="Then clear every topic and Redis's files, as `purge` does.")
    ] = False,
    yes: Yes = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Destroy candidates, and what was derived from them, by id, by label or all. The receipt holds no content."""
    if bool(ids) + bool(scope) + everything != 1:
        raise BadParameter("give exactly one of --id, --scope and --all")
    labels, address = parse_scope(scope), live_address(url)
    targets: list[dict[str, Any]] = [{"id": id} for id in dict.fromkeys(ids or ())]
    if not targets:
        which = "every candidate with these labels" if labels else "everything"
        ask_first(f"Erase {which} in {space!r}? This cannot be undone.", yes)
        targets = [{"scope": labels} if labels else {"all": True}]
    with live_client(address) as client:
        for receipt in client.publish_many({"type": "erase", "space": space, **target} for target in targets):
            outcome = applied(client, space, receipt)
            if as_json:
                emit({"space": space, "receipt": receipt, "status": outcome.status, "count": outcome.count or 0})
            else:
                show(f"Erased {counted(outcome.count or 0, 'candidate')} from {one_line(space)}. Receipt: {receipt}")
            if not outcome.count:
                say("No candidate matched. If you expected one, check the space and the spelling.")
    if purge:
        from forebay.cli.purge import purge_now

        purge_now(address, yes, as_json)
