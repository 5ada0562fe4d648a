"""The commands that destroy content."""

from contextlib import suppress
from dataclasses import asdict
from difflib import get_close_matches
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Exit, Option

from forebay.cli.options import (
    Json,
    Labels,
    Space,
    Url,
    Yes,
    applied,
    ask_first,
    live_address,
    live_client,
    parse_scope,
)
from forebay.client import Client
from forebay.client.connecting import file_at, is_gateway
from forebay.client.stamps import stamped
from forebay.schemas.codec import check, to_data
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Refused, SetupError, Unavailable
from forebay.schemas.ledger import NO_SPACE
from forebay.terminal.output import counted, emit, moment, one_line, say, show

if TYPE_CHECKING:
    from forebay.operator.remains import Remains

_REMAINS = """\
Forebay no longer shows this content, but Kafka still holds copies{basis}:
  past events, requests, bundles and dead letters, until {topics};
  the ledger's records, until {ledger}.
Redis's files hold it until the next sweep. `forebay purge` removes all of these now.
A watch that still stands keeps its query until it ends."""
_WARNING = """\
Topics are shared by all spaces. A purge deletes, of every space:
  events on the source topics ({:,}), which cannot then be consumed again;
  requests ({:,}) and bundles ({:,}), which a slow subscriber will miss;
  of the dead letters ({:,}), those that hold something erased.
Replay loses the bundles of requests that saw erased content, and keeps the rest. Unprocessed events stay."""


def erase(
    space: Space,
    ids: Annotated[list[str] | None, Option("--id", metavar="ID", help="A candidate. Repeatable.")] = None,
    scope: Labels = None,
    document: Annotated[
        str | None, Option("--document", metavar="NAME", help="A document that was synced or imported.")
    ] = None,
    everything: Annotated[bool, Option("--all", help="The whole space.")] = False,
    purge: Annotated[
        bool, Option("--purge", help="Then clear every topic and Redis's files, as `purge` does.")
    ] = False,
    yes: Yes = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Destroy candidates and what derives from them, by id, label, document or all. The receipt holds no content."""
    if bool(ids) + bool(scope) + bool(document) + everything != 1:
        raise BadParameter("give exactly one of --id, --scope, --document and --all")
    labels, address = parse_scope(scope), live_address(url)
    targets: list[dict[str, Any]] = [{"id": id} for id in dict.fromkeys(ids or ())]
    if not targets and not document:
        which = "every candidate with these labels" if labels else "everything"
        ask_first(f"Erase {which} in {space!r}? This cannot be undone.", yes)
        targets = [{"scope": labels} if labels else {"all": True}]
    with live_client(address) as client:
        if document:
            targets = [{"id": id} for id in _ids_of_document(client, space, document)]
        events = [stamped(check({"type": "erase", "space": space, **target})) for target in targets]
        receipts = client.publish_many(map(to_data, events))
        remains = None if purge or file_at(address) else _remains(address)
        for event, receipt in zip(events, receipts, strict=True):
            outcome = applied(client, space, receipt)
            if as_json:
                done = {"space": space, "receipt": receipt, "status": outcome.status, "count": outcome.count or 0}
                # A gateway narrows a scoped token's erasure, so repeating it as it was sent would take too much.
                done |= {"erasure": to_data(event)} if not client._backend.labels() else {}
                emit(done | ({"remains": asdict(remains)} if remains else {}))
            else:
                show(f"Erased {counted(outcome.count or 0, 'candidate')} from {one_line(space)}. Receipt: {receipt}")
            if not outcome.count:
                say("No candidate matched. If you expected one, check the space and the spelling.")
    if remains:
        say(_what_remains(remains))
    elif purge:
        purge_now(address, yes, as_json)


def _ids_of_document(client: Client, space: str, name: str) -> list[str]:
    from forebay.cli.sync import stored_files
    from forebay.ingest.sync_plan import erasure_marker, ids_to_erase, stored_documents

    if ids := ids_to_erase(name, stored := stored_files(client, space)):
        for receipt in client.publish_many(erasure_marker(space, name, stored)):
            applied(client, space, receipt)
        return ids
    hint = "".join(f"; did you mean {near!r}?" for near in get_close_matches(name, stored_documents(stored), 1, 0.4))
    raise Refused(ErrorCode.NOT_FOUND, f"{space!r} holds no document {name!r}{hint}")


def _remains(address: str) -> "Remains":
    """An erasure must not fail because the caller may not read the topics' settings, or has only a gateway."""
    from forebay.operator.remains import expected_remains, remains_on_broker
    from forebay.streams.settings import load_settings

    if not is_gateway(address):
        with suppress(Unavailable):
            return remains_on_broker(load_settings(address))
    return expected_remains(load_settings())


def _what_remains(remains: "Remains") -> str:
    topics, ledger = (
        f"about {moment(time)}" if time else "a purge" for time in (remains.topics_until, remains.ledger_until)
    )
    basis = "" if remains.is_from_broker else " (these times assume the default retention; the broker's was not read)"
    return _REMAINS.format(basis=basis, topics=topics, ledger=ledger)


def purge(yes: Yes = False, url: Url = None, as_json: Json = False) -> None:
    """Remove erased content from every topic and from Redis's files now. It says first what will be lost."""
    purge_now(live_address(url), yes, as_json)


def purge_now(address: str, yes: bool, as_json: bool) -> None:
    from forebay.core.tables.store import UNSWEPT
    from forebay.operator.purge import Purged, held_records, purge
    from forebay.operator.servers import existing_file, reach
    from forebay.streams.topics import SOURCES

    if path := file_at(address):
        with existing_file(path) as store:
            store.sweep()
            purged = Purged({}, 0, 0, len(store.ledger.store.scan(NO_SPACE, UNSWEPT)))
        if as_json:
            emit(purged)
        if purged.unswept:
            raise SetupError("a watch that still stands holds an erased query; end it, and purge again")
        say("The file holds no erased content.")
        return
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
