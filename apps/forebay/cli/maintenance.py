"""The commands that back up and repair Kafka and Redis, or a sqlite: file. A gateway's address will not do."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from forebay.cli.options import Json, Url, Yes, ask_first, live_address
from forebay.client.connecting import file_at
from forebay.schemas.codec import encode
from forebay.schemas.fields import micros, parse_time
from forebay.terminal.output import counted, emit, moment, one_line, progress, say, show, working

if TYPE_CHECKING:
    from forebay.operator.backup import Contents

_LISTED = 20


def backup(
    file: Annotated[Path, Argument(metavar="FILE", help="The file to write, such as forebay.jsonl.gz.")],
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Copy every space, with its history and erasure markers, to one file. The workers can keep running."""
    from forebay.operator.backup import back_up, back_up_file
    from forebay.operator.servers import existing_file, kafka_settings
    from forebay.streams.broker import Admin

    if (file.exists() and not file.is_file()) or not file.parent.is_dir() or str(file) == "-":
        raise BadParameter("name a file in a folder that exists", param_hint="FILE")
    if path := file_at(address := live_address(url)):
        with existing_file(path) as store, progress("ledger records") as report:
            contents = back_up_file(store, file, report)
    else:
        with Admin(kafka_settings(address)) as admin, progress("ledger records") as report:
            contents = back_up(admin, file, report)
    emit(contents) if as_json else show(f"Wrote {described(contents)} to {file}.")
    say("The file is not encrypted. Whatever is erased from now on stays in it, so delete it in time.")


def described(contents: "Contents") -> str:
    ledger, events = (
        counted(contents.ledger_records, "ledger record"),
        counted(contents.waiting_events, "waiting event"),
    )
    return f"{ledger}, {events} and {counted(contents.dead_letters, 'dead letter')}"


def restore(
    file: Annotated[Path, Argument(metavar="FILE", help="What `forebay backup` wrote.")],
    check: Annotated[bool, Option("--check", help="Only check that the file is whole. It needs no servers.")] = False,
    force: Annotated[bool, Option("--force", help="Destroy a ledger or tables that are there already.")] = False,
    erasures: Annotated[
        list[Path] | None,
        Option("--erasures", metavar="FILE", help="Also repeat the erasures of this backup or journal. Repeatable."),
    ] = None,
    undo: Annotated[
        list[str] | None, Option("--undo", metavar="RECEIPT", help="Do not repeat this mistaken erasure. Repeatable.")
    ] = None,
    yes: Yes = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Restore a backup into a file, or into Kafka and Redis while no worker runs, and repeat all later erasures."""
    from forebay.operator.restore import Scan, restore, restore_to_file
    from forebay.operator.servers import kafka_settings

    if check:
        contents = Scan(file).run()
        emit(contents) if as_json else show(f"It is whole, from {moment(contents.time)}: {described(contents)}.")
        return
    if path := file_at(address := live_address(url)):
        run, target, advice = partial(restore_to_file, path), str(path), ""
    else:
        settings = kafka_settings(address)
        run, target = partial(restore, settings), f"{settings.prefix!r} at {settings.kafka_servers}"
        advice = " Start the workers."
    if force:
        ask_first(f"Replace all that {target} holds? This cannot be undone.", yes)
    with progress("records") as report:
        restored = run(file, force, report, erasures or [], undo or [])
    emit(restored) if as_json else show(f"Restored {described(restored)}.{advice}")
    say(f"Repeated {counted(len(restored.erasures), 'erasure')} that the backup lacked.")
    for event in restored.erasures[:_LISTED]:
        say(one_line(f"  {event['event_id']}  {event['time']}  space {event['space']}"))
    for cause in restored.unread:
        say(f"Some later erasures may not have been found: {one_line(cause)}")
    say(f"All else that happened after {moment(restored.time)} is undone, revocations included.")
    say("If you keep receipts or newer backups in another place, restore again with --erasures.")


def erasures(url: Url = None) -> None:
    """Print every space's erasures, which hold no content. Keep the output, and a restore will repeat them."""
    from forebay.core.audit.journal import in_order
    from forebay.operator.journal import in_ledger, in_store
    from forebay.operator.servers import existing_file, kafka_settings
    from forebay.streams.broker import Admin
    from forebay.streams.ledger import Ledger

    if path := file_at(address := live_address(url)):
        with existing_file(path) as store:
            events = in_order(in_store(store.ledger))
    else:
        with Admin(kafka_settings(address)) as admin:
            events = in_order(in_ledger(Ledger(admin)))
    for event in events:
        show(encode(event).decode())


def rebuild(
    force: Annotated[bool, Option("--force", help="Give up tables that belong to another ledger topic.")] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Restore an empty or damaged Redis from the ledger, with no embedding. Requests wait meanwhile."""
    from forebay.operator.repairs import rebuild
    from forebay.operator.servers import reach

    with reach(live_address(url)) as servers, progress("ledger records") as report:
        for done in rebuild(servers, force, report):
            if as_json:
                emit(done)
            else:
                show(f"Partition {done.partition} is rebuilt up to offset {done.cursor:,}, in {done.seconds:.1f} s.")
            if done.erasures:
                say(f"Repeated {counted(done.erasures, 'erasure')} that the ledger had lost.")


def reconsume(
    topic: Annotated[str, Argument(metavar="TOPIC", help="memory, tool, retrieval, state, or one in FOREBAY_TOPICS.")],
    from_offset: Annotated[int | None, Option(min=0, help="Start here, in each partition.")] = None,
    from_time: Annotated[str | None, Option(metavar="TIME", help="Start at this record timestamp.")] = None,
    partition: Annotated[int | None, Option(min=0, help="Only this partition.")] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Consume a source topic again; what was applied changes nothing. Give it the workers' encoder and tokenizer."""
    from forebay.operator.repairs import reconsume
    from forebay.operator.servers import reach

    if (from_offset is None) == (from_time is None):
        raise BadParameter("give one of --from-offset and --from-time")
    try:
        milliseconds = None if from_time is None else max(micros(parse_time(from_time)) // 1000, 0)
    except ValueError as error:
        raise BadParameter(str(error), param_hint="--from-time") from None
    with reach(live_address(url)) as servers, progress("records") as report:
        done = reconsume(servers, topic, partition, from_offset, milliseconds, report)
    if as_json:
        emit(done)
    else:
        kinds = f"{done.known:,} known, {done.appended:,} new, {done.malformed:,} malformed"
        show(f"Read {counted(done.read, 'record')}: {kinds}.")


def reembed(
    space: Annotated[str | None, Option(metavar="NAME", help="Only this space; by default every space.")] = None,
    encoder: Annotated[str | None, Option(metavar="MODEL", help="By default FOREBAY_ENCODER, as for a worker.")] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Embed stored candidates with the workers' new encoder. Requests go on meanwhile, and a second run resumes."""
    from forebay.operator.repairs import reembed, reembed_file
    from forebay.operator.servers import Servers, existing_file, reach
    from forebay.streams.encoder import load_encoder
    from forebay.streams.settings import load_settings

    path = file_at(address := live_address(url))
    with existing_file(path) if path else reach(address) as target:
        with working("loading the encoder"):
            loaded = load_encoder(load_settings(encoder=encoder).encoder)
        if loaded is None:
            raise BadParameter("`none` makes no vectors; name a model", param_hint="--encoder")
        with progress("candidates") as report:
            if isinstance(target, Servers):
                spaces = list(reembed(target, space, loaded, report))
            else:
                spaces = list(reembed_file(target, space, loaded, report))
    for done in spaces:
        if as_json:
            emit(done)
        else:
            show(f"{one_line(done.space)}: embedded {counted(done.embedded, 'candidate')} with {done.encoder}.")
