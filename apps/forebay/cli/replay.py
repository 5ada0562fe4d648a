"""`forebay replay`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Exit, Option

from forebay.cli.options import AnySpace, Json, Url, live_client
from forebay.terminal.output import FAILED, counted, emit, moment, one_line, progress, say, show, working

if TYPE_CHECKING:
    from forebay.schemas.reports import Change, Replayed

_MEANINGS = {
    "different": "DIFFERENT from the bundle that was sent",
    "erased": "cannot be reproduced: content was erased",
    "aged_out": "cannot be reproduced: content has aged out",
    "failed": "could not be asked again",
}


def command(
    verify: Annotated[bool, Option("--verify", help="Exit 0 only if every bundle comes out byte for byte.")] = False,
    policy: Annotated[Path | None, Option(metavar="FILE", help="Show what this policy would have changed.")] = None,
    space: AnySpace = None,
    request: Annotated[str | None, Option(metavar="ID", help="Only this request.")] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="Only requests answered at or after this.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Only requests answered at or before this.")] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Ask past requests again, of the tables as they then stood. Live tables and consumer groups are not touched."""
    from forebay.schemas.codes import ErrorCode
    from forebay.schemas.errors import Refused

    if not verify and policy is None:
        raise BadParameter("give --verify, --policy FILE, or both")
    results: Counter[str] = Counter()
    changes: Counter[str] = Counter()
    warnings: set[str] = set()
    with live_client(url) as client, progress("requests") as report:
        with working("reading the ledger"):
            outcomes = client.replay(space, request, since, until, policy)
            replayed = next(outcomes, None)
        while replayed is not None:
            results[replayed.result] += 1
            changes.update(_tally(replayed.change) if replayed.change else {})
            warnings.update([replayed.warning] if replayed.warning else [])
            report(results.total(), None)
            emit(replayed) if as_json else _show_request(replayed)
            replayed = next(outcomes, None)
    if not results and (space is not None or request is not None):
        raise Refused(ErrorCode.NOT_FOUND, "no request within the replay window matches, so nothing was replayed")
    if as_json:
        total = {"type": "total", "requests": results.total(), "results": dict(results)}
        emit(total | ({"change": dict(changes)} if policy else {}))
    else:
        _show_total(results, changes)
    for warning in sorted(warnings):
        say(f"forebay: warning: {warning}")
    if results["failed"] or (verify and results["identical"] < results.total()):
        raise Exit(FAILED)


def _differs(change: "Change") -> bool:
    return change.is_any or change.tokens_before != change.tokens_after


def _tally(change: "Change") -> dict[str, int]:
    return {
        "compared": 1,
        "differing": int(_differs(change)),
        "entered": len(change.entered),
        "left": len(change.left),
        "changed": len(change.changed),
        "tokens_before": change.tokens_before,
        "tokens_after": change.tokens_after,
        "errors_before": int(change.error_before is not None),
        "errors_after": int(change.error_after is not None),
    }


def _show_request(replayed: "Replayed") -> None:
    """Only what is worth a look."""
    name = f"{moment(replayed.time)} {replayed.space} {replayed.request}"
    if replayed.result != "identical":
        show(one_line(f"{name}: {_MEANINGS[replayed.result]}" + (f" ({replayed.note})" if replayed.note else "")))
    if (change := replayed.change) and _differs(change):
        show(one_line(f"{name}: {change.tokens_before:,} -> {change.tokens_after:,} tokens"))
        for how, ids in (("entered", change.entered), ("left", change.left), ("changed", change.changed)):
            if ids:
                show(f"  {how:<9}{one_line(', '.join(ids))}")
        if change.error_before != change.error_after:
            show(f"  error    {change.error_before or 'none'} -> {change.error_after or 'none'}")


def _show_total(results: Counter[str], changes: Counter[str]) -> None:
    if not results:
        show("There was no request to replay.")
        return
    parts = ", ".join(f"{count:,} {result.replace('_', ' ')}" for result, count in results.most_common())
    show(f"Replayed {counted(results.total(), 'bundle')}: {parts}.")
    if changes:
        show(f"The policy would have changed {changes['differing']:,} of {changes['compared']:,}.")
        show(f"  items    {changes['entered']:,} entered, {changes['left']:,} left, {changes['changed']:,} changed")
        show(f"  tokens   {changes['tokens_before']:,} -> {changes['tokens_after']:,}")
        show(f"  errors   {changes['errors_before']:,} -> {changes['errors_after']:,}")
