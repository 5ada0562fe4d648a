"""`forebay proxy`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from forebay.cli.options import given_address
from forebay.terminal.output import say

_BODY_BYTES = 64 * 1024 * 1024


def command(
    upstream: Annotated[str, typer.Option(metavar="URL", help="The provider's base URL, as the agent had it.")],
    budget: Annotated[int, typer.Option(min=1, help="The most tokens that a request may send.")] = 100_000,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 is a free one.")] = 8787,
    host: Annotated[str, typer.Option(help="Any but a loopback address needs --tokens.")] = "127.0.0.1",
    url: Annotated[
        str | None,
        typer.Option(envvar="FOREBAY_URL", metavar="ADDRESS", help="The pipeline. Without one, all runs in process."),
    ] = None,
    space: Annotated[str, typer.Option(help="For a request that names none.")] = "default",
    policy: Annotated[str | None, typer.Option(metavar="NAME", help="One of the configured policies.")] = None,
    timeout: Annotated[float, typer.Option(min=0.001, max=300, help="Seconds to wait for Forebay.")] = 10,
    strict: Annotated[bool, typer.Option("--strict", help="Refuse a request if Forebay fails.")] = False,
    shadow: Annotated[bool, typer.Option("--shadow", help="Change nothing, and report what would be saved.")] = False,
    recalls: Annotated[int, typer.Option(min=0, max=20, help="Rounds of recall in one reply. 0 offers none.")] = 3,
    conversations: Annotated[int, typer.Option(min=1, help="How many conversations are kept.")] = 500,
    share_context: Annotated[
        bool, typer.Option("--share-context", help="Let callers with different keys share tasks.")
    ] = False,
    tokens: Annotated[Path | None, typer.Option(metavar="FILE", help="Who may call, as TOML.")] = None,
    rate: Annotated[int, typer.Option(min=1, help="Calls a second, for a token that sets no `rate`.")] = 200,
) -> None:
    """Serve OpenAI's and Anthropic's APIs, and keep each request within a budget."""
    from forebay.client.connecting import open_backend
    from forebay.gateway.limits import Limits
    from forebay.gateway.server import listen, url_of
    from forebay.gateway.state import Gateway
    from forebay.gateway.token_file import TokenFile
    from forebay.proxy.app import ProxyServer
    from forebay.proxy.options import Options
    from forebay.proxy.service import ProxyService
    from forebay.proxy.start_up import check_before_serving
    from forebay.streams.counters import Counters
    from forebay.streams.logs import configure_logging
    from forebay.streams.settings import load_settings

    if strict and shadow:
        raise typer.BadParameter("--shadow never refuses a request, so it does not go with --strict")
    if (address := given_address(url)) and address.lower().startswith(("http://", "https://")):
        raise typer.BadParameter("--url or FOREBAY_URL is a gateway's; give the pipeline's kafka:// address")
    options = Options(upstream, budget, space, policy, timeout, strict, shadow, recalls, conversations, share_context)
    keyring, settings = TokenFile(tokens) if tokens else None, load_settings(address)
    configure_logging()
    with listen(host, port, keyring is not None) as listener, closing(open_backend(address)) as backend:
        gateway = Gateway(backend, keyring, Limits(rate=rate, body_bytes=_BODY_BYTES))
        service = ProxyService(gateway, options, Counters(settings.tokenizer, settings.tokenizers))
        check_before_serving(service, backend, url_of(listener))
        for name in keyring.weak if keyring else ():
            say(f"Warning: the token of {name!r} is short enough to guess; use 16 random characters or more.")
        say(f"OPENAI_BASE_URL={url_of(listener)}/v1")
        say(f"ANTHROPIC_BASE_URL={url_of(listener)}")
        say(f"Console: {url_of(listener)}/")
        ProxyServer(service).run([listener])
