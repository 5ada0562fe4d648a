"""`forebay up`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from forebay.terminal.output import say, show


def command(
    directory: Annotated[Path, Option("--dir", help="Where the data, logs and state are kept.")] = Path(".forebay"),
    detach: Annotated[bool, Option("--detach", "-d", help="Return once all is ready, and leave it running.")] = False,
    no_gateway: Annotated[bool, Option("--no-gateway", help="Leave out the HTTP API and the console.")] = False,
    no_worker: Annotated[bool, Option("--no-worker", help="Start only Kafka and Redis, as a restore needs.")] = False,
    gateway_port: Annotated[int | None, Option(min=1, max=65535, help="By default, a free one.")] = None,
) -> None:
    """Start a private Kafka, Redis, worker and gateway on loopback, and print the address that --url takes."""
    from forebay.stack import up
    from forebay.stack.foreground import interrupt_once, watch

    if no_gateway and gateway_port:
        raise BadParameter("--gateway-port makes no sense with --no-gateway")
    interrupt_once()
    stack = up(directory, worker=not no_worker, gateway=not no_gateway, gateway_port=gateway_port)
    stays = not (detach or stack.was_running)
    try:
        with suppress(KeyboardInterrupt):
            if stack.console:
                say(f"Console: {stack.console}")
            show(stack.address)
            if stays:
                say("Ready. Ctrl-C stops it and keeps the data.")
                watch(stack.directory)
    finally:
        if stays:
            stack.stop()
