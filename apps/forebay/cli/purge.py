"""`forebay purge`."""

from typer import Exit

from forebay.cli.applying import Yes, ask_first
from forebay.cli.options import Json, Url, live_address
from forebay.terminal.output import counted, emit, say, show

_WARNING = """\
Topics are shared by all spaces. A purge deletes, of every space:
  events on the source topics ({:,}), which cannot then be consumed again;
  requests ({:,}) and bundles ({:,}), which a slow subscriber will miss;
  of the dead letters ({:,}), those that hold something erased.
Replay loses the bundles of requests that saw erased content, and keeps the rest. Unprocessed events stay."""


def command(yes: Yes = False, url: Url = None, as_json: Json = False) -> None:
    """Remove erased content from every topic and from Redis's files now. It says first what will be lost."""
    purge_now(live_address(url), yes, as_json)


def purge_now(address: str, yes: bool, as_json: bool) -> None:
    from forebay.operator.purge import held_records, purge
    from forebay.operator.servers import reach
    from forebay.streams.topics import SOURCES

    with reach(address) as servers:
        held = held_records(servers.admin)
        events = sum(held[topic] for topic in SOURCES)
        say(_WARNING.format(events, held["requests"], held["bundles"], held["dead-letter"]))
        ask_first("Purge now?", yes)
        purged = purge(servers, lambda step: say(f"{step}…"))
    if as_json:
        emit(purged)
    else:
        deleted = counted(sum(purged.deleted.values()), "record")
        show(f"Deleted {deleted}, compacted the ledger and rewrote Redis's files.")
    if purged.unprocessed:
        left = counted(purged.unprocessed, "unprocessed record")
        say(f"Left {left}, which may hold erased content. Run the workers, and purge again.")
    if purged.unswept:
        spaces = counted(purged.unswept, "space")
        say(f"{spaces} may still hold erased content. End any standing watch, run the workers, and purge again.")
    if purged.unprocessed or purged.unswept:
        raise Exit(1)
