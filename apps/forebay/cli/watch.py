"""`forebay watch`."""

from typing import Any

from forebay.cli import asking
from forebay.cli.following import Idle, Limit, follow
from forebay.cli.options import Json, Labels, Space, Url, live_client, parse_scope
from forebay.terminal.output import emit, quoted, show


def command(
    query: asking.Query,
    space: Space,
    budget: asking.Budget = None,
    window: asking.Window = None,
    reserve: asking.Reserve = None,
    scope: Labels = None,
    pin: asking.Pins = None,
    format: asking.Format = "text",
    policy: asking.PolicyName = None,
    tokenizer: asking.Tokenizer = None,
    id: asking.RequestId = None,
    limit: Limit = None,
    idle: Idle = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Print a bundle, and another whenever its content would differ, with what entered, left and changed."""
    from forebay.schemas.codes import ErrorCode
    from forebay.schemas.errors import Unavailable
    from forebay.terminal.bundles import account, content, headline

    fields: dict[str, Any] = {
        "query": asking.read_query(query),
        **asking.ceiling(budget, window, reserve),
        "scope": parse_scope(scope),
        "pin": pin,
        "format": format,
        "policy": policy,
        "tokenizer": tokenizer,
        **({} if id is None else {"id": id}),
    }
    bundle = None
    with live_client(url) as client, client.watch(space, **fields) as watch:
        for bundle in follow(watch, limit, idle):
            if as_json:
                emit(bundle)
                continue
            text = [quoted(content(bundle))] if bundle.items else []
            title = f"Bundle {bundle.watch.sequence if bundle.watch else 1}: {headline(bundle)}"
            show("\n".join([title, *account(bundle), *text, ""]))
    if bundle is None:
        raise Unavailable(ErrorCode.DEADLINE_EXCEEDED, "the watch's first bundle did not come within --idle")
