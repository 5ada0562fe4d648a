"""`forebay wrap`."""

import getpass
import os
import shutil
import signal
import subprocess
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from threading import Thread
from typing import Annotated

import typer

from forebay.cli.options import given_address, notes_address
from forebay.cli.proxy import Budget, Memory, Pipeline, PolicyName, Space
from forebay.schemas.errors import SetupError
from forebay.terminal.output import say

command = typer.Typer(add_completion=False, rich_markup_mode=None)


@command.command(context_settings={"allow_interspersed_args": False})
def wrap(
    agent: Annotated[
        list[str],
        typer.Argument(metavar="COMMAND...", help="`claude`, `codex`, `opencode` or any program, with its arguments."),
    ],
    upstream: Annotated[
        str | None, typer.Option(metavar="URL", help="The provider's base URL. By default, the agent's own.")
    ] = None,
    budget: Budget = None,
    url: Pipeline = None,
    space: Space = "default",
    policy: PolicyName = None,
    memory: Memory = False,
) -> None:
    """Run an agent through a proxy of its own, and show the bill with and without Forebay."""
    from forebay.gateway.server import listen, url_of
    from forebay.proxy.app import open_proxy
    from forebay.proxy.launching import Launch, point_at_proxy
    from forebay.proxy.options import Options
    from forebay.streams.logs import configure_logging

    if not shutil.which(agent[0]):
        raise SetupError(f"{agent[0]!r} is not a program on the PATH")
    address = notes_address(url) if memory else given_address(url)
    options = Options(budget, space, policy, memory=memory, labels=_person_and_project() if memory else {})
    report: list[str] = []
    with (
        listen("127.0.0.1", 0, has_tokens=False) as listener,
        TemporaryDirectory(prefix="forebay-") as folder,
        NamedTemporaryFile("w", prefix="forebay-", suffix=".log", delete=False) as log,
    ):
        try:
            configure_logging(log.file, default_level="WARNING")  # The terminal is the agent's.
            point_at_proxy(launch := Launch(agent, dict(os.environ), url_of(listener), upstream, Path(folder)))
            with open_proxy(launch.upstreams, options, address, listener) as server:
                say(f"Forebay's console: {server.console_link}")
                (serving := Thread(target=server.serve_until_stopped, args=[report.append], daemon=True)).start()
                try:
                    status = _run(launch.command, launch.environment)
                finally:
                    server.should_exit = True
                    serving.join()
        finally:
            if log.tell():
                report.append(f"Its log is {log.name}")
            else:
                os.unlink(log.name)
    say(f"Forebay: {' '.join(report)}")
    raise typer.Exit(status)


def _person_and_project() -> dict[str, str]:
    """The login name, and the repository or else the folder that the agent works in."""
    here = Path.cwd()
    project = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    return {"user": getpass.getuser(), "project": os.fsencode(project).decode(errors="replace")[-200:]}


def _run(arguments: list[str], environment: dict[str, str]) -> int:
    """Give the status as a shell would. The terminal sends Ctrl-C to the agent too, and only it decides to stop."""
    children: list[subprocess.Popen[bytes]] = []
    pending: list[int] = []

    def pass_on(number: int, _: object) -> None:
        if number in (signal.SIGTERM, signal.SIGHUP):
            pending.append(number)
        while children and pending:
            children[0].send_signal(pending.pop())

    numbers = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
    earlier = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        children.append(subprocess.Popen(arguments, env=environment))
        pass_on(0, None)  # A signal may have come while it was starting.
        status = children[0].wait()
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
    return 128 - status if status < 0 else status
