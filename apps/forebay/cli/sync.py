"""`forebay sync`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from forebay.cli.options import Json, Labels, Space, Url, format_scope, live_client, parse_scope
from forebay.terminal.output import counted, emit, one_line, progress, say, show

_STATUSES = ("added", "changed", "removed", "unchanged", "failed")


def command(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="Markdown, text, HTML and PDF files, at any depth.")],
    space: Space,
    name: Annotated[
        str | None, Option(help="The first part of each document's name. By default, the folder's own name.")
    ] = None,
    scope: Labels = None,
    exclude: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Leave out files or folders by name or path. Repeatable.")
    ] = None,
    drop_label: Annotated[
        list[str] | None, Option(metavar="LABEL", help="Take a label of the last sync off the documents. Repeatable.")
    ] = None,
    drop_exclude: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Stop applying a pattern of an earlier --exclude. Repeatable.")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Go on even if the folder looks emptied, or like another of the same name.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would change, and send nothing.")] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Keep a space in step with a folder: send what changed, and withdraw what was deleted."""
    from forebay.cli.syncing import FolderSync
    from forebay.ingest.document_files import list_documents

    if not folder.is_dir():
        raise BadParameter(f"{folder} is not a folder", param_hint="FOLDER")
    name, labels = folder.resolve().name if name is None else name, parse_scope(scope)
    # With a slash, one folder's documents could pass for another's, and be withdrawn by its sync.
    if not 0 < len(name) <= 200 or "/" in name or not name.isprintable():
        raise BadParameter("give a name of at most 200 printable characters, with no slash", param_hint="--name")
    with live_client(url) as client:
        sync = FolderSync(client, space, name)
        options = sync.guard.options(folder, labels, exclude or (), drop_label or (), drop_exclude or ())
        if options.scope and not labels:
            say(f"Keeping the labels of the last sync: {format_scope(options.scope)}")
        if kept := [glob for glob in options.exclude if glob not in (exclude or ())]:
            say(one_line(f"Still leaving out: {' '.join(kept)}"))
        listing = list_documents(folder, options.exclude)
        with progress("documents") as report:
            results = sync.plan(listing, options, force, report)
        if not dry_run:
            with progress("events") as report:
                sync.send(report)
    for result in results:
        if as_json:
            emit(result)
        elif result.error:
            say(one_line(f"{result.document}: {result.error}"))
        elif result.status != "unchanged":
            show(f"{result.status:<8}{one_line(result.document)}: {result.sent:,} sent, {result.withdrawn:,} withdrawn")
    counts = Counter[str](result.status for result in results)
    summary = ", ".join(f"{counts[status]:,} {status}" for status in _STATUSES if counts[status]) or "none found"
    others = f"; {counted(listing.other_files, 'file')} of other types left out" if listing.other_files else ""
    say(f"Documents: {summary}{others}.{' Nothing was sent.' if dry_run else ''}")
    raise Exit(1 if counts["failed"] else 0)
