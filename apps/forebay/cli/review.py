"""`forebay review`."""

import shlex
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from forebay.cli.applying import Yes, applied, ask_first
from forebay.cli.options import AnySpace, Json, Url, format_scope, live_client
from forebay.terminal.candidates import describe_candidate
from forebay.terminal.output import emit, moment, one_line, say, show

if TYPE_CHECKING:
    from forebay.schemas.reports import Remembered


class ReviewAction(StrEnum):
    LIST = "list"
    APPROVE = "approve"
    REJECT = "reject"


def command(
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
            _list(held, as_json)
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


def _list(held: list["Remembered"], as_json: bool) -> None:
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


def _meant(held: list["Remembered"], verdict: str | None) -> "Remembered":
    from forebay.schemas.codes import ErrorCode
    from forebay.schemas.errors import Refused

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


def _describe(item: "Remembered") -> str:
    """All that an approval would keep: a shorter form reaches a model just as the text does."""
    from forebay.schemas.codes import MEANINGS, GateReason

    judged = item.verdict
    heading = [
        one_line(f"{judged.id} v{judged.version} in {judged.space}, from task {judged.task}, {moment(judged.time)}"),
        f"  {judged.reason}. {MEANINGS[GateReason][judged.reason]}",
    ]
    return describe_candidate(item.candidate, [*heading, f"  scope: {format_scope(item.candidate.scope)}"])
