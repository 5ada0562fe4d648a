"""The `forebay` command. A subcommand's module is imported only when that command runs."""

import os
import sys
from importlib import import_module
from io import TextIOWrapper
from typing import Any

COMMANDS: dict[str, dict[str, str]] = {
    "Start": {
        "demo": "Show several agents on one migration task.",
        "up": "Start a private Kafka, Redis, worker and gateway on loopback.",
        "down": "Stop what `up` started.",
        "worker": "Run the pipeline's roles.",
        "gateway": "Serve the HTTP API and the console.",
        "proxy": "Serve OpenAI's and Anthropic's APIs, and keep each request within a budget.",
        "wrap": "Run an agent through a proxy of its own.",
        "mcp": "Serve Forebay's tools over MCP.",
    },
    "Use": {
        "run": "Read events and requests from a file, and print a bundle for each request.",
        "publish": "Publish the events in a file.",
        "import": "Turn a transcript, tool list or document into events.",
        "sync": "Keep a space in step with a folder of documents.",
        "admit": "Ask for one bundle.",
        "watch": "Print a new bundle whenever a request's answer changes.",
        "tail": "Follow bundles, verdicts, graduates, changes of memory or dead letters.",
    },
    "Explain": {
        "spaces": "List the spaces.",
        "candidates": "List, search or show the stored candidates.",
        "requests": "Find past requests.",
        "why": "Tell why a candidate entered a bundle, or did not.",
        "history": "List a candidate's versions, verdicts and bundles.",
        "funnel": "Count what was remembered, shortlisted, admitted, used and helpful.",
        "replay": "Verify past bundles, or try another policy on them.",
        "eval": "Measure admission and its effect on a model.",
        "tune": "Fit the scorer to feedback, or to labelled requests.",
        "policy": "Check a policy file, or print the default.",
    },
    "Operate": {
        "status": "Show each role's lag and the tables' state.",
        "review": "List, approve and reject what the write gate held.",
        "grant": "Show or set the shared spaces that a space draws on.",
        "revoke": "Withdraw candidates from all later bundles.",
        "erase": "Destroy content.",
        "purge": "Remove erased content from every topic and Redis file now.",
        "erasures": "Print the journal of erasures, for a later restore.",
        "export": "Write a space as events.",
        "backup": "Copy a whole pipeline or store to a file.",
        "restore": "Restore a backup into empty servers, or into a file.",
        "rebuild": "Restore Redis from the ledger.",
        "reembed": "Embed stored candidates with a new encoder.",
        "reconsume": "Consume a source topic again.",
        "dead-letters": "List refused records, or send them again.",
    },
}
# Here a command is the function of its name. Any other command has a module of its own, with a `command`.
_MODULES = {
    "servers": ("demo", "up", "down", "worker", "gateway", "mcp"),
    "events": ("run", "publish", "import", "export", "dead-letters"),
    "sync": ("sync",),
    "bundles": ("admit", "watch", "tail"),
    "audit": ("spaces", "candidates", "requests", "why", "history", "funnel", "replay"),
    "admin": ("status", "policy", "grant", "review", "revoke"),
    "erase": ("erase", "purge"),
    "maintenance": ("backup", "restore", "erasures", "rebuild", "reconsume", "reembed"),
}
_EXTRAS = {
    "fastapi": "gateway",
    "sse_starlette": "gateway",
    "uvicorn": "gateway",
    "mcp": "mcp",
    "torch": "reader",
    "transformers": "reader",
}


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    summaries = {command: summary for group in COMMANDS.values() for command, summary in group.items()}
    if name == "help" and arguments:
        name, arguments = arguments[0], ["--help"]
    if name in summaries:
        _run(name, arguments)
    elif name in ("--help", "-h", "help"):
        print(_usage())
    elif name == "--version":
        from importlib.metadata import version

        print(version("forebay"))
    else:
        from difflib import get_close_matches

        hint = "".join(f"; did you mean `{near}`?" for near in get_close_matches(name, summaries, n=1))
        print(f"forebay: no command {name!r}{hint or '; see `forebay --help`'}", file=sys.stderr)
        sys.exit(2)


def _usage() -> str:
    lines = ["Usage: forebay COMMAND [OPTIONS]", "", "Decide what enters an AI agent's context window."]
    for group, commands in COMMANDS.items():
        lines += ["", f"{group}:", *(f"  {name:<14}{summary}" for name, summary in commands.items())]
    return "\n".join([*lines, "", "`forebay COMMAND --help` lists a command's options."])


def load_command(name: str) -> Any:
    """Build the command. Called this way, Typer installs no hook that would print local variables, with users' text."""
    import typer

    module = next((module for module, names in _MODULES.items() if name in names), None)
    function = {"import": "import_"}.get(name, name.replace("-", "_")) if module else "command"
    command = getattr(import_module(f"forebay.cli.{module or name}"), function)
    if not isinstance(app := command, typer.Typer):
        app = typer.Typer(add_completion=False, rich_markup_mode=None)
        app.command()(command)
    return typer.main.get_command(app)


def _run(name: str, arguments: list[str]) -> None:
    from forebay.terminal.output import say

    if isinstance(sys.stdout, TextIOWrapper):  # A terminal that cannot show a character must not end the command.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        load_command(name)(arguments, prog_name=f"forebay {name}", help_option_names=["-h", "--help"])
    except KeyboardInterrupt:
        sys.exit(130)
    except SystemExit as ending:
        # Typer turns a closed pipe into status 1, which here would mean bad input.
        if not isinstance(ending.__context__, BrokenPipeError):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except Exception as error:
        if (failure := _explain(error)) is None:
            raise
        say(f"forebay: {failure[0]}")
        sys.exit(failure[1])


def _explain(error: Exception) -> tuple[str, int] | None:
    """The message and exit status of a failure that is not Forebay's own fault."""
    from forebay.schemas.errors import ForebayError, SetupError, Unavailable
    from forebay.terminal.output import FAILED, UNANSWERED

    if isinstance(error, Unavailable):
        return f"the service did not answer ({error.code}): {error}", UNANSWERED
    if isinstance(error, ForebayError):
        return f"{error.code}: {error}", FAILED
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}", FAILED
    if isinstance(error, SetupError | OSError):
        return str(error), FAILED
    if isinstance(error, ModuleNotFoundError) and (extra := _EXTRAS.get(error.name or "")):
        return f"this needs the `{extra}` extra; in Forebay's checkout, run: pip install '.[{extra}]'", FAILED
    return None
