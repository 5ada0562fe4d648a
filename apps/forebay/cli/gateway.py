"""`forebay gateway`."""

import os
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from forebay.terminal.output import say


def command(
    url: Annotated[
        str | None,
        typer.Option(
            envvar="FOREBAY_URL",
            metavar="ADDRESS",
            help="The pipeline. With neither this nor FOREBAY_KAFKA_SERVERS, all runs in this process.",
        ),
    ] = None,
    host: Annotated[str, typer.Option(help="Any but a loopback address needs --tokens.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 is a free one.")] = 8080,
    tokens: Annotated[Path | None, typer.Option(metavar="FILE", help="Who may call, as TOML.")] = None,
    rate: Annotated[int, typer.Option(min=1, help="Calls a second, for a token that sets no `rate`.")] = 200,
) -> None:
    """Serve the HTTP API and the console."""
    from forebay.client.connecting import open_backend
    from forebay.gateway.limits import Limits
    from forebay.gateway.server import GatewayServer, listen, url_of
    from forebay.gateway.state import Gateway
    from forebay.gateway.token_file import TokenFile
    from forebay.streams.logs import configure_logging

    address = url or os.environ.get("FOREBAY_KAFKA_SERVERS") or None
    if address and address.lower().startswith(("http://", "https://")):
        raise typer.BadParameter("--url or FOREBAY_URL is a gateway's; give the pipeline's kafka:// address")
    keyring = TokenFile(tokens) if tokens else None
    configure_logging()
    with listen(host, port, keyring is not None) as listener, closing(open_backend(address)) as backend:
        if address is None:
            say("No --url: the pipeline runs in this process, and forgets everything when it stops.")
        for name in keyring.weak if keyring else ():
            say(f"Warning: the token of {name!r} is short enough to guess; use 16 random characters or more.")
        say(f"Console: {url_of(listener)}/")
        GatewayServer(Gateway(backend, keyring, Limits(rate=rate))).run([listener])
