"""`forebay proxy`."""

from pathlib import Path
from typing import Annotated

import typer

from forebay.cli.options import given_address, notes_address
from forebay.terminal.output import say

Budget = Annotated[
    int | None, typer.Option(min=1, help="The most tokens that a request may send. By default, the model's window.")
]
Pipeline = Annotated[
    str | None,
    typer.Option(
        envvar="FOREBAY_URL", metavar="ADDRESS", help="A pipeline, or sqlite:///FILE. By default, all runs in process."
    ),
]
Memory = Annotated[bool, typer.Option("--memory", help="Give the model `remember` and `forget`, and keep its notes.")]
Space = Annotated[str, typer.Option(help="For a request that names none.")]
PolicyName = Annotated[str | None, typer.Option(metavar="NAME", help="One of the configured policies.")]


def command(
    upstream: Annotated[str, typer.Option(metavar="URL", help="The provider's base URL, as the agent had it.")],
    budget: Budget = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 is a free one.")] = 8787,
    host: Annotated[str, typer.Option(help="Any but a loopback address needs --tokens.")] = "127.0.0.1",
    url: Pipeline = None,
    space: Space = "default",
    policy: PolicyName = None,
    timeout: Annotated[float, typer.Option(min=0.001, max=300, help="Seconds to wait for Forebay.")] = 10,
    strict: Annotated[bool, typer.Option("--strict", help="Refuse a request if Forebay fails.")] = False,
    shadow: Annotated[bool, typer.Option("--shadow", help="Change nothing, and report what would be saved.")] = False,
    recalls: Annotated[int, typer.Option(min=0, max=20, help="Rounds of recall in one reply. 0 offers none.")] = 3,
    conversations: Annotated[int, typer.Option(min=1, help="How many conversations are kept.")] = 500,
    share_context: Annotated[
        bool, typer.Option("--share-context", help="Let callers with different keys share tasks.")
    ] = False,
    memory: Memory = False,
    tokens: Annotated[Path | None, typer.Option(metavar="FILE", help="Who may call, as TOML.")] = None,
    rate: Annotated[int, typer.Option(min=1, help="Calls a second, for a token that sets no `rate`.")] = 200,
) -> None:
    """Serve OpenAI's and Anthropic's APIs, and keep each request within a budget."""
    from forebay.gateway.server import listen
    from forebay.gateway.tokens import TokenFile
    from forebay.proxy.app import open_proxy
    from forebay.proxy.options import Options
    from forebay.proxy.upstream import Upstream
    from forebay.streams.logs import configure_logging

    if strict and shadow:
        raise typer.BadParameter("--shadow never refuses a request, so it does not go with --strict")
    if memory and shadow:
        raise typer.BadParameter("--shadow changes no request, so it does not go with --memory")
    options = Options(budget, space, policy, timeout, strict, shadow, recalls, conversations, share_context, memory)
    upstreams, keyring = [Upstream(upstream)], TokenFile(tokens) if tokens else None
    address = notes_address(url) if memory else given_address(url)
    configure_logging()
    with (
        listen(host, port, keyring is not None) as listener,
        open_proxy(upstreams, options, address, listener, keyring, rate) as server,
    ):
        for name in server.weak_tokens:
            say(f"Warning: the token of {name!r} is short enough to guess; use 16 random characters or more.")
        say(f"OPENAI_BASE_URL={server.url}/v1")
        say(f"ANTHROPIC_BASE_URL={server.url}")
        say(f"Console: {server.console_link}")
        server.serve_until_stopped(say)
