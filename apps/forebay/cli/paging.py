"""The options and the last line that the listing commands share."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from forebay.terminal.output import say

if TYPE_CHECKING:
    from forebay.schemas.listings import CandidatePage, RequestPage, SpacePage

Words = Annotated[str, Argument(metavar="WORDS", help="Only what holds all of these words.", show_default=False)]
Limit = Annotated[int, Option(min=1, max=1000, metavar="N", help="The page size.")]
Cursor = Annotated[str | None, Option("--cursor", metavar="CURSOR", help="Go on from an earlier page.")]


def say_what_remains(page: "SpacePage | CandidatePage | RequestPage") -> None:
    if page.next:
        say(f"These are {len(page.items):,} of {page.total:,}. For the next page, add --cursor {page.next}")
    elif not page.items:
        say("Nothing matches.")
