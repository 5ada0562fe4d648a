"""The commands that check a pipeline and its policy, grant spaces, decide reviews and revoke candidates."""

import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from forebay.cli.options import (
    AnySpace,
    Json,
    Space,
    Url,
    Yes,
    applied,
    ask_first,
    format_scope,
    live_client,
)
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Refused
from forebay.schemas.reports import PipelineStatus, Remembered
from forebay.terminal.output import UNANSWERED, counted, emit, moment, one_line, say, show, show_table
from forebay.terminal.records import describe_candidate


def status(url: Url = None, as_json: Json = False) -> None:
    """Show each role's lag and the tables' state. The status is 3 if a role has no worker or a table is not ready."""
    with live_client(url) as client:
        status = client.status()
    emit(status) if as_json else _show_status(status)
    troubles = [f"No worker runs the {name} role." for name, role in status.roles.items() if not role.workers]
    if unready := [str(table.partition) for table in status.partitions if not table.ready]:
        troubles.append(f"The tables of these partitions are not ready: {', '.join(unready)}.")
    if status.problem:
        troubles.append(f"The tables' state is unknown: {status.problem}")
    if troubles:
        say("\n".join(troubles))
        raise Exit(UNANSWERED)


def _show_status(status: PipelineStatus) -> None:
    if status.roles:
        show_table(["ROLE", "WORKERS", "LAG"], [(name, r.workers, f"{r.lag:,}") for name, r in status.roles.items()])
    else:
        show("Ready. This store runs in process, so it has no workers and no lag.")
    if status.partitions:
        show()
        rows = [(p.partition, "ready" if p.ready else "not ready", f"{p.behind:,}") for p in status.partitions]
        show_table(["PARTITION", "TABLES", "BEHIND"], rows)
    show(f"\n{counted(status.dead_letters, 'dead letter')}.")


def policy(
    file: Annotated[Path | None, Argument(metavar="FILE", help="A policy to check.")] = None, as_json: Json = False
) -> None:
    """Check a policy file; with none, print the default as TOML. --json prints every value that would apply."""
    from forebay.core.policy import Policy
    from forebay.streams.policy_file import default_toml
    from forebay.streams.toolkit import load_policy

    policy = Policy() if file is None else load_policy(file)
    if as_json:
        emit(policy)
    elif file is None:
        show(default_toml().rstrip())
    else:
        stamp = policy.stamp
        show(one_line(f"{file} is valid: policy {stamp.name}, version {stamp.version}, hash {stamp.hash}"))


def grant(
    space: Space,
    shared: Annotated[list[str] | None, Argument(metavar="[SHARED]...", help="The shared spaces.")] = None,
    none: Annotated[bool, Option("--none", help="Withdraw the grant.")] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Set the shared spaces that a space draws on, in place of those that it had. With no names, show them."""
    names = shared or []
    if names and none:
        raise BadParameter("name the shared spaces or give --none, but not both")
    with live_client(url) as client:
        if names or none:
            outcome = applied(client, space, receipt := client.grant(space, names))
            done = {"receipt": receipt, "status": outcome.status}
            if outcome.warning:
                say(f"warning: {outcome.warning.code}: {outcome.warning.message}")
        else:
            names, done = list(client.grants(space).get(space, ())), {}
    if as_json:
        emit({"space": space, "shared": names, **done})
    else:
        show(f"{one_line(space)} draws on {', '.join(map(one_line, names)) or 'no shared space'}.")


def revoke(
    space: Space,
    ids: Annotated[list[str], Argument(metavar="ID...", help="The candidates.")],
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Withdraw candidates, and what derives from them. The status is 1 if an id withdrew nothing."""
    has_missed = False
    with live_client(url) as client:
        for id in dict.fromkeys(ids):
            count = applied(client, space, receipt := client.revoke(space, id)).count or 0
            if as_json:
                emit({"space": space, "id": id, "receipt": receipt, "count": count})
            elif count:
                show(f"{one_line(id)}: revoked {counted(count, 'candidate')}.")
            if not count:
                has_missed = True
                say(f"{id!r} withdrew nothing: it is not in {space!r}, or was revoked before.")
    raise Exit(int(has_missed))


class ReviewAction(StrEnum):
    LIST = "list"
    APPROVE = "approve"
    REJECT = "reject"


def review(
    action: Annotated[ReviewAction, Argument(case_sensitive=False, help="What to do.")] = ReviewAction.LIST,
    id: Annotated[str | None, Argument(metavar="ID", help="The held candidate.")] = None,
    space: AnySpace = None,
    verdict: Annotated[
        str | None, Option(metavar="ID", help="The verdict id from the list. Any later version is then refused.")
    ] = None,
    yes: Yes = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """List what the write gate held. Approve an item to make it memory, or reject it to discard it."""
    if action is not ReviewAction.LIST and id is None:
        raise BadParameter(f"name the candidate, as in `forebay review {action} ID`")
    with live_client(url) as client:
        held = [item for item in client.reviews(space) if id in (None, item.candidate.id)]
        if action is ReviewAction.LIST:
            _show_held(held, as_json)
            return
        item = _meant(held, verdict)
        if verdict is None:
            say(_describe(item))
            ask_first(f"{action.title()} this?", yes)
        judged = item.verdict
        receipt = client.review(
            judged.space,
            judged.id,
            "approve" if action is ReviewAction.APPROVE else "reject",
            verdict=judged.verdict_id,
        )
        applied(client, judged.space, receipt)
    decision = "graduated" if action is ReviewAction.APPROVE else "discarded"
    if as_json:
        named = judged.model_dump(include={"space", "id", "version"})
        emit({**named, "decision": decision, "receipt": receipt})
    else:
        show(one_line(f"{judged.id} v{judged.version} in {judged.space}: {decision}."))


def _show_held(held: list[Remembered], as_json: bool) -> None:
    if not held:
        say("Nothing awaits a review.")
    for item in held:
        if as_json:
            emit(item)
            continue
        judged = item.verdict
        named = ["--verdict", judged.verdict_id, *(["--"] if judged.id.startswith("-") else []), judged.id]
        show(_describe(item))
        show(
            f"  To approve: {one_line(shlex.join(['forebay', 'review', 'approve', '--space', judged.space, *named]))}\n"
        )


def _meant(held: list[Remembered], verdict: str | None) -> Remembered:
    meant = [item for item in held if verdict in (None, item.verdict.verdict_id)]
    if len(meant) == 1:
        return meant[0]
    if meant:
        cause = f"{len(meant)} spaces hold an item with this id; name one with --space"
    elif held:
        cause = "the version that awaits a review is not the one of this verdict; read it with `forebay review`"
    else:
        cause = "no such item awaits a review; it may have been decided or replaced"
    raise Refused(ErrorCode.NOT_FOUND, cause)


def _describe(item: Remembered) -> str:
    """All that an approval would keep: a shorter form reaches a model just as the text does."""
    judged = item.verdict
    heading = [
        one_line(f"{judged.id} v{judged.version} in {judged.space}, from task {judged.task}, {moment(judged.time)}"),
        f"  {judged.reason}. {judged.reason.meaning}",
    ]
    return describe_candidate(item.candidate, [*heading, f"  scope: {format_scope(item.candidate.scope)}"])
