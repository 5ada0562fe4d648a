"""The commands that start and stop servers."""

import os
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from forebay.cli.options import Labels, Url, given_address, live_address, notes_address, parse_scope
from forebay.schemas.errors import SetupError
from forebay.schemas.limits import MAX_BUDGET
from forebay.terminal.output import say, show


def demo(
    url: Annotated[
        str | None, Option(metavar="ADDRESS", help="Use this pipeline. The demo writes to a new space there.")
    ] = None,
    in_process: Annotated[bool, Option("--in-process", help="Start no servers.")] = False,
) -> None:
    """Show several agents on one migration task, on a private Kafka and Redis that are removed afterwards."""
    from forebay.demo.play import play

    if given_address(url) and in_process:
        raise BadParameter("give --url or --in-process, not both")
    play(url, in_process)


def up(
    directory: Annotated[Path, Option("--dir", help="Where the data, logs and state are kept.")] = Path(".forebay"),
    detach: Annotated[bool, Option("--detach", "-d", help="Return once all is ready, and leave it running.")] = False,
    no_gateway: Annotated[bool, Option("--no-gateway", help="Leave out the HTTP API and the console.")] = False,
    no_worker: Annotated[bool, Option("--no-worker", help="Start only Kafka and Redis, as a restore needs.")] = False,
    gateway_port: Annotated[int | None, Option(min=1, max=65535, help="By default, a free one.")] = None,
) -> None:
    """Start a private Kafka, Redis, worker and gateway on loopback, and print the address that --url takes."""
    from forebay.stack import local

    if no_gateway and gateway_port:
        raise BadParameter("--gateway-port makes no sense with --no-gateway")
    local.interrupt_once()
    stack = local.up(directory, worker=not no_worker, gateway=not no_gateway, gateway_port=gateway_port)
    stays = not (detach or stack.was_running)
    try:
        with suppress(KeyboardInterrupt):
            if stack.console:
                say(f"Console: {stack.console}")
            show(stack.address)
            if stays:
                say("Ready. Ctrl-C stops it and keeps the data.")
                local.watch(stack.directory)
    finally:
        if stays:
            stack.stop()


def down(
    directory: Annotated[Path, Option("--dir", help="The folder that `up` was given.")] = Path(".forebay"),
) -> None:
    """Stop what `up` started. The data stays, and the next `up` resumes from it."""
    from forebay.stack import local

    stopped = local.down(directory)
    say(f"Stopped {', '.join(stopped)}." if stopped else f"Nothing is running in {directory}.")


def worker(
    url: Annotated[
        str | None, Option(envvar="FOREBAY_URL", metavar="ADDRESS", help="By default, the settings say where.")
    ] = None,
    role: Annotated[
        list[str] | None, Option(help="source, table, admission or graduation; repeat it. By default, all.")
    ] = None,
    policy: Annotated[list[Path] | None, Option(help="A policy file; repeat it. The first is the default.")] = None,
    encoder: Annotated[str | None, Option(help="An ONNX model, or `none` for lexical only.")] = None,
    topic: Annotated[
        list[str] | None, Option(metavar="TOPIC[=MAPPER][:SPACE]", help="Your own topic to read; repeat it.")
    ] = None,
    health_port: Annotated[int | None, Option(min=1, max=65535, help="Serve /alive, /ready and /metrics.")] = None,
    health_host: Annotated[str, Option(help="The address that they are served on.")] = "127.0.0.1",
) -> None:
    """Run the pipeline's roles. More processes share the partitions."""
    # Admission's matrices are small, and a BLAS pool would only spin beside the other roles.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    import uvloop

    from forebay.agents.health import WorkerHealth, serve_health
    from forebay.agents.worker import Worker
    from forebay.client.connecting import file_at
    from forebay.streams.logs import configure_logging
    from forebay.streams.settings import load_settings
    from forebay.streams.topics import ROLES

    if file_at(url):
        raise BadParameter("a sqlite: file needs no worker, since each process does its own work", param_hint="--url")
    roles = [name.strip().lower() for given in role or ROLES for name in given.split(",")]
    if unknown := [name for name in roles if name not in ROLES]:
        raise BadParameter(f"no role {unknown[0]!r}; there are {', '.join(ROLES)}", param_hint="--role")
    settings, health = (
        load_settings(url, policies=policy or None, encoder=encoder, topics=topic or None),
        WorkerHealth(),
    )
    configure_logging()
    if health_port:
        serve_health(health, health_host, health_port)
    worker = Worker(settings, roles, health)
    status = 0
    try:
        uvloop.new_event_loop().run_until_complete(worker.run())
    except SetupError as error:
        say(f"forebay: {error}")
        status = 1
    sys.stderr.flush()
    # A thread that waits on a dead server must not keep the process alive. All that was acked is committed.
    os._exit(status)


def gateway(
    url: Annotated[
        str | None,
        Option(
            envvar="FOREBAY_URL",
            metavar="ADDRESS",
            help="The pipeline, or sqlite:///FILE. With neither this nor FOREBAY_KAFKA_SERVERS, nothing is kept.",
        ),
    ] = None,
    host: Annotated[str, Option(help="Any but a loopback address needs --tokens.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 is a free one.")] = 8080,
    tokens: Annotated[Path | None, Option(metavar="FILE", help="Who may call, as TOML.")] = None,
    rate: Annotated[int, Option(min=1, help="Calls a second, for a token that sets no `rate`.")] = 200,
    memory: Annotated[bool, Option("--memory", help="Serve the notes that `wrap --memory` keeps.")] = False,
) -> None:
    """Serve the HTTP API and the console."""
    from forebay.client.connecting import is_gateway, open_backend
    from forebay.gateway.limits import Limits
    from forebay.gateway.server import GatewayServer, listen, url_of
    from forebay.gateway.state import Gateway
    from forebay.gateway.tokens import TokenFile
    from forebay.streams.logs import configure_logging

    address = notes_address(url) if memory else url or os.environ.get("FOREBAY_KAFKA_SERVERS") or None
    if is_gateway(address):
        raise BadParameter("--url or FOREBAY_URL is a gateway's; give the pipeline's kafka:// address")
    keyring = TokenFile(tokens) if tokens else None
    configure_logging()
    with listen(host, port, keyring is not None) as listener, closing(open_backend(address)) as backend:
        if address is None:
            say("No --url: the pipeline runs in this process, and forgets everything when it stops.")
        for name in keyring.weak if keyring else ():
            say(f"Warning: the token of {name!r} is short enough to guess; use 16 random characters or more.")
        say(f"Console: {url_of(listener)}/")
        GatewayServer(Gateway(backend, keyring, Limits(rate=rate))).run([listener])


def mcp(
    space: Annotated[str, Option(metavar="SPACE", help="The one space that the model works in.")],
    url: Url = None,
    scope: Labels = None,
    budget: Annotated[int, Option(min=0, max=MAX_BUDGET, help="The most tokens in a bundle.")] = 2000,
    allow_memory: Annotated[
        bool, Option("--allow-memory", help="Add `remember` and `forget`, which change memory at once.")
    ] = False,
) -> None:
    """Serve publish, admit, explain and end_task over MCP on stdio. With no pipeline to find, all runs in process."""
    labels = parse_scope(scope)

    from forebay.client import connect
    from forebay.integrations.mcp import McpSession, create_server

    try:
        address = live_address(url)
    except SetupError:
        address = None
        say("forebay: no pipeline was named or found, so all runs in this process and nothing outlives it")
    with connect(address) as client:
        mcp_session = McpSession(client, space, labels, budget)
        try:
            create_server(mcp_session, allow_memory).run("stdio")
        finally:
            mcp_session.leave()
