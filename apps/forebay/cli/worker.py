"""`forebay worker`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from forebay.schemas.errors import SetupError
from forebay.terminal.output import say


def command(
    url: Annotated[
        str | None, typer.Option(envvar="FOREBAY_URL", metavar="ADDRESS", help="By default, the settings say where.")
    ] = None,
    role: Annotated[
        list[str] | None, typer.Option(help="source, table, admission or graduation; repeat it. By default, all.")
    ] = None,
    policy: Annotated[
        list[Path] | None, typer.Option(help="A policy file; repeat it. The first is the default.")
    ] = None,
    encoder: Annotated[str | None, typer.Option(help="An ONNX model, or `none` for lexical only.")] = None,
    topic: Annotated[
        list[str] | None, typer.Option(metavar="TOPIC[=MAPPER][:SPACE]", help="Your own topic to read; repeat it.")
    ] = None,
    health_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Serve /alive, /ready and /metrics.")
    ] = None,
    health_host: Annotated[str, typer.Option(help="The address that they are served on.")] = "127.0.0.1",
) -> None:
    """Run the pipeline's roles. More processes share the partitions."""
    # Admission's matrices are small, and a BLAS pool would only spin beside the other roles.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    import uvloop

    from forebay.agents.health import WorkerHealth, serve_health
    from forebay.agents.worker import Worker
    from forebay.streams.logs import configure_logging
    from forebay.streams.settings import load_settings
    from forebay.streams.topics import ROLES

    roles = [name.strip().lower() for given in role or ROLES for name in given.split(",")]
    if unknown := [name for name in roles if name not in ROLES]:
        raise typer.BadParameter(f"no role {unknown[0]!r}; there are {', '.join(ROLES)}", param_hint="--role")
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
