"""`forebay spaces`."""

from forebay.cli.options import Json, Url, live_client
from forebay.cli.paging import Cursor, Limit, Words, say_what_remains
from forebay.terminal.output import emit, one_line, show


def command(
    words: Words = "", limit: Limit = 50, cursor: Cursor = None, url: Url = None, as_json: Json = False
) -> None:
    """List the spaces that have held a candidate, in alphabetical order."""
    with live_client(url) as client:
        page = client.spaces(search=words, cursor=cursor, limit=limit)
    for name in page.items:
        emit({"space": name}) if as_json else show(one_line(name))
    say_what_remains(page)
