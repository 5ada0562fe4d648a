"""`forebay import`."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from forebay.cli.options import parse_scope
from forebay.ingest.json_values import NO_VALUE
from forebay.schemas.codec import to_data
from forebay.schemas.errors import InvalidRecord
from forebay.terminal.output import emit, say


def command(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A transcript, tool list, tool result or document; - is stdin.")
    ],
    space: Annotated[str, typer.Option(help="The space of the events.")],
    task: Annotated[
        str | None, typer.Option(help="Their task. If the file holds many runs, they get TASK-1, TASK-2 and so on.")
    ] = None,
    scope: Annotated[list[str] | None, typer.Option(metavar="LABEL=VALUE", help="A label; may be repeated.")] = None,
    producer: Annotated[str | None, typer.Option(help="The agent or server that it comes from.")] = None,
    name: Annotated[
        str | None, typer.Option(help="What a later import must repeat to replace it. For a document: its path.")
    ] = None,
    format: Annotated[str | None, typer.Option(help="Such as openai-chat or mcp; by default detected.")] = None,
    block_tokens: Annotated[int | None, typer.Option(min=0, help="The cost of each image or file.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Make the events count even if published before.")] = False,
) -> None:
    """Print a file as wire-format lines, for `forebay publish` or `forebay run`."""
    from forebay.ingest.convert import to_events
    from forebay.ingest.runs import JoinedLines, read_runs
    from forebay.ingest.shapes import checked_format, is_run

    format = None if format is None else checked_format(format)
    labels: dict[str, Any] = parse_scope(scope)
    if task is None and isinstance(labels.get("task"), str):
        task = labels.pop("task")
    options: dict[str, Any] = {"scope": labels, "producer": producer, "block_tokens": block_tokens, "force": force}
    to_events([], space, task, name=name, **options)  # A bad option is reported once, before any line.
    faults = printed = runs = 0
    for line, data, number in _numbered(read_runs(file, format)):
        try:
            if isinstance(data, InvalidRecord):
                raise data
            if task is None and is_run(data):
                raise typer.BadParameter("a transcript needs --task, or its system prompt would be pinned for everyone")
            is_whole_file = number is None or isinstance(data, JoinedLines)
            own_task, runs = (task, runs) if is_whole_file else (f"{task}-{number}", number or 0)
            own_name = Path(file).as_posix()[-400:] if name is None and isinstance(data, str) and file != "-" else name
            for put in to_events(data, space, own_task, format=format, name=own_name, **options):
                if put.native and put.native.ends:  # A transcript that was cut short ends in a turn that is known.
                    put = put.model_copy(update={"event_id": "{}-{}-{}".format(put.event_id, *put.native.ends)})
                emit(to_data(put))
                printed += 1
                if put.kind == "audit":
                    say("forebay: the document is empty, so publishing this withdraws what it held before")
        except InvalidRecord as error:
            faults += 1
            say(f"line {line}: {error}")
    if runs:
        say(f"forebay: the file holds many runs, as tasks {task}-1 to {task}-{runs}")
    if not printed and not faults:
        say("forebay: the file holds nothing to import")
    raise typer.Exit(int(faults > 0))


def _numbered(values: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, Any, int | None]]:
    """Runs get numbers if there may be several. A broken line keeps its number free, for when it is mended."""
    held: list[tuple[int, Any]] = []
    for line, value in values:
        if not _may_be_run(value):
            yield line, value, None
            continue
        held.append((line, value))
        if len(held) > 1:
            number = 0
            for line, value in chain(held, values):
                number += _may_be_run(value)
                yield line, value, number if _may_be_run(value) else None
            return
    yield from ((line, value, None) for line, value in held)


def _may_be_run(value: object) -> bool:
    from forebay.ingest.shapes import is_run

    return is_run(value) or (isinstance(value, InvalidRecord) and value.message != NO_VALUE)
