"""`forebay admit`."""

from typing import Annotated

from typer import BadParameter, Option

from forebay.cli import asking
from forebay.cli.options import Json, Labels, Space, Url, live_client, parse_scope
from forebay.terminal.output import emit, one_line, say, show


def command(
    space: Space,
    query: asking.Query = "",
    budget: asking.Budget = None,
    window: asking.Window = None,
    reserve: asking.Reserve = None,
    scope: Labels = None,
    pin: asking.Pins = None,
    format: asking.Format = "text",
    policy: asking.PolicyName = None,
    tokenizer: asking.Tokenizer = None,
    id: asking.RequestId = None,
    at: Annotated[str | None, Option(metavar="TIME", help="When validity is judged; by default now.")] = None,
    after: Annotated[list[str] | None, Option(metavar="RECEIPT", help="An event to wait for. Repeatable.")] = None,
    deadline: Annotated[float | None, Option(metavar="SECONDS", help="How long to wait for the answer.")] = None,
    continuity: Annotated[
        str, Option(metavar="MODE", help="`off` only looks. `extend` or `restart` takes a step of the scope's task.")
    ] = "off",
    reader: Annotated[str | None, Option(metavar="NAME", help="Tells apart agents that step with one scope.")] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Ask for one bundle. What the model sees goes to stdout, and the account of it to stderr.

    The status is 0 for any bundle, an empty one too; 1 for a refusal; 3 if the service did not answer.
    """
    from forebay.client.stamps import new_id
    from forebay.schemas.errors import error_for
    from forebay.schemas.limits import MAX_DEADLINE_MS
    from forebay.terminal.bundles import account, content, headline

    if deadline is not None and not 1 <= deadline * 1000 <= MAX_DEADLINE_MS:
        raise BadParameter(f"give 0.001 to {MAX_DEADLINE_MS // 1000} seconds", param_hint="--deadline")
    request = {
        "space": space,
        "id": new_id() if id is None else id,
        "query": asking.read_query(query),
        **asking.ceiling(budget, window, reserve),
        "scope": parse_scope(scope),
        "pin": pin,
        "format": format,
        "policy": policy,
        "tokenizer": tokenizer,
        "at": at,
        "after": after,
        "continuity": continuity,
        "reader": reader,
        "deadline_ms": deadline and round(deadline * 1000),
    }
    with live_client(url) as client:
        bundle = client.ask(request)
    if as_json:
        emit(bundle)
    if bundle.error:
        raise error_for(bundle.error)
    if not as_json:
        if text := content(bundle):
            show(text)
        say("\n".join([f"Request {one_line(bundle.request)}: {headline(bundle)}", *account(bundle)]))
