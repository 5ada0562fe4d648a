"""`forebay why`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from forebay.cli.options import AnySpace, Json, Url, format_scope, live_client
from forebay.terminal.output import emit, moment, one_line, show, show_table, working

if TYPE_CHECKING:
    from forebay.schemas.reports import Explanation, Story


def command(
    request: Annotated[str, Argument(metavar="REQUEST", help="The id of a past request or watch.")],
    candidate: Annotated[str | None, Argument(metavar="CANDIDATE", help="Any candidate's id.")] = None,
    space: AnySpace = None,
    answer: Annotated[
        str | None, Option(metavar="ID", help="Which answer, from `forebay requests`. By default, the latest.")
    ] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Tell what became of a request's candidates. Name one for its signals, what outbid it, and the budget it needs."""
    with live_client(url) as client, working("reading the ledger"):
        explanation = client.why(space, request, candidate, answer)
    if as_json:
        emit(explanation)
        return
    _show_request(explanation)
    if candidate is not None:
        _show_story(explanation.stories[0])
    elif explanation.stories:
        rows = [(s.id, s.source, f"{s.score:.3f}", _fate(s)) for s in explanation.stories]
        show_table(["CANDIDATE", "SOURCE", "SCORE", "RESULT"], rows)
    else:
        show("Its bundle lists no candidate.")


def _show_request(told: "Explanation") -> None:
    show(one_line(f"Request {told.request} in {told.space}, at {moment(told.at)}"))
    show(f"  answer  {one_line(told.answer or '')}")
    show(f"  query   {one_line(told.query, 200)}")
    show(f"  scope   {format_scope(told.scope)}")
    show(f"  tokens  {told.tokens:,} of {told.budget:,}")
    show(f"  policy  {one_line(told.policy.name)}, version {told.policy.version}, floor {told.floor:g}")
    if told.error:
        show(f"  error   {told.error.code}: {one_line(told.error.message)}")
    if told.reproduction != "identical":
        show(f"The bundle cannot be reproduced ({told.reproduction}); what follows is from what remains.")
    show()


def _fate(story: "Story") -> str:
    return f"admitted ({story.form})" if story.admitted else story.reason or "not admitted"


def _show_story(story: "Story") -> None:
    show(one_line(f"{story.id} ({story.source}, score {story.score:.3f})"))
    show(one_line(story.summary))
    if story.outbid_by:
        show(f"Outbid by: {one_line(', '.join(story.outbid_by))}")
    weighed = sorted(story.signals.items(), key=lambda pair: -abs(pair[1].contribution))
    if rows := [(name, f"{s.value:.3f}", f"{s.contribution:+.3f}") for name, s in weighed if round(s.contribution, 3)]:
        show()
        show_table(["SIGNAL", "VALUE", "LOG-ODDS"], rows)
    if story.adjustments:
        show()
        show_table(["THEN ADJUSTED BY", "TO"], [(cause, f"{score:.3f}") for cause, score in story.adjustments])
