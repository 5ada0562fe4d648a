"""Writes a backup into empty servers. Each ledger record gets its old offset, because other records refer to it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from time import monotonic, sleep

from kafka import OffsetAndMetadata
from kafka.errors import NoError

from forebay.client.backend import Progress
from forebay.operator.backing_up import Contents
from forebay.operator.backup_file import Header, LedgerRecord, Saved, read_header, read_saved
from forebay.operator.rebuilding import rebuild
from forebay.operator.servers import Servers
from forebay.schemas.errors import SetupError
from forebay.schemas.ledger import NO_SPACE
from forebay.schemas.limits import MIB
from forebay.streams.broker import Admin, KafkaSender, reaching
from forebay.streams.ledger import Ledger, tag_of
from forebay.streams.redis_tables import Tables, reaching_redis
from forebay.streams.restore_marker import MARKER, is_being_restored
from forebay.streams.settings import Settings
from forebay.streams.topics import ROLES, Outgoing, config_of, named

_BATCH_RECORDS, _BATCH_BYTES = 5000, 16 * MIB
_BROKER_SECONDS = 30


def check_backup(path: Path) -> Contents:
    topics = Counter("ledger" if isinstance(saved, LedgerRecord) else saved.topic for saved in read_saved(path))
    return Contents.of(read_header(path), topics)


def restore(settings: Settings, path: Path, force: bool, report: Progress) -> Contents:
    """Restore a backup. It is safe to run again after any failure."""
    contents, header = check_backup(path), read_header(path)
    with Admin(settings) as admin, closing(Tables(settings)) as tables:
        _check_target(admin, tables, len(header.announced), force)
        if not is_being_restored(admin):
            _create(admin, MARKER, 1, {})
        if "ledger" in admin.describe():
            _delete(admin, "ledger", lambda: "ledger" in admin.describe())
        _create(admin, "ledger", len(header.announced), config_of(settings, "ledger"))
        admin.create_missing()
        with KafkaSender(settings) as sender:
            ledger = Ledger(admin)
            for batch in _batches(_with_padding(ledger, read_saved(path))):
                _send(sender, settings, batch)
                report(batch[-1][1] or 0, None)
            _skip_announced_verdicts(ledger, header)
            list(rebuild(Servers(admin, sender, ledger, tables), True, report))
        _delete(admin, MARKER, lambda: is_being_restored(admin))
    return contents


def _check_target(admin: Admin, tables: Tables, partitions: int, force: bool) -> None:
    if running := [role for role in ROLES if admin.members(role)]:
        raise SetupError(f"stop the workers first; these roles are running: {', '.join(running)}")
    known: set[bytes | None] = {None}
    if "ledger" in admin.describe():
        ledger = Ledger(admin)
        known.add(ledger.id.encode())
        # A worker that starts on empty servers stores only its policies.
        records = (record for number in range(ledger.partitions) for record in ledger.raw(number, *ledger.span(number)))
        is_used = (not (record.key or b"").startswith(tag_of(NO_SPACE)) for record in records)
        if not (force or is_being_restored(admin)) and any(is_used):
            name = named(admin.settings, "ledger")
            raise SetupError(f"{name} holds data. Restore under another prefix; or, to destroy that data, add --force")
    with reaching_redis():
        owners = {tables.redis.hget(tables.partition(number).meta, "ledger") for number in range(partitions)}
    if owners - known and not (force or is_being_restored(admin)):
        raise SetupError("Redis holds tables that may be newer than this backup; to give them up, add --force")


def _with_padding(ledger: Ledger, saved: Iterable[Saved]) -> Iterator[tuple[Outgoing, int | None]]:
    """Each record with the offset that it must get. Kafka cannot skip an offset, so tombstones fill the gaps."""
    fillers = [ledger.roll(number) for number in range(ledger.partitions)]
    next_offsets = [0] * ledger.partitions
    for each in saved:
        if isinstance(each, LedgerRecord):
            yield from ((fillers[each.partition], at) for at in range(next_offsets[each.partition], each.offset))
            yield Outgoing("ledger", each.key.encode(), each.value.encode(), each.partition), each.offset
            next_offsets[each.partition] = each.offset + 1
        else:
            yield Outgoing(each.topic, each.key, each.value), None


def _batches(records: Iterator[tuple[Outgoing, int | None]]) -> Iterator[list[tuple[Outgoing, int | None]]]:
    while True:
        batch, size = [], 0
        for pair in islice(records, _BATCH_RECORDS):
            batch.append(pair)
            if (size := size + len(pair[0].value or b"")) >= _BATCH_BYTES:
                break
        if not batch:
            return
        yield batch


def _send(sender: KafkaSender, settings: Settings, batch: list[tuple[Outgoing, int | None]]) -> None:
    with reaching(settings):
        for future, wanted in [(sender.start(record), offset) for record, offset in batch]:
            if wanted not in (future.get(_BROKER_SECONDS + 1).offset, None):
                raise SetupError("something else wrote to the ledger during the restore; stop it, and restore again")


def _skip_announced_verdicts(ledger: Ledger, header: Header) -> None:
    """Set the table role's offsets, so that the rebuild does not publish past verdicts again."""
    admin = ledger.admin
    offsets = {
        admin.partition(("ledger", number)): OffsetAndMetadata(min(announced, ledger.span(number)[1]), "", -1)
        for number, announced in enumerate(header.announced)
    }
    with reaching(admin.settings):
        results = admin.client.alter_group_offsets(named(admin.settings, "table"), offsets)
    if failure := next((error for error in results.values() if error is not NoError), None):
        raise SetupError(
            f"cannot set the table role's offsets ({failure.__name__}); stop all workers, and restore again"
        )


def _create(admin: Admin, topic: str, partitions: int, configs: dict[str, str]) -> None:
    name = named(admin.settings, topic)
    shape = {"num_partitions": partitions, "replication_factor": admin.settings.replication, "configs": configs}
    with reaching(admin.settings):
        admin.client.create_topics({name: shape})
        admin.client.wait_for_topics([name], _BROKER_SECONDS * 1000)


def _delete(admin: Admin, topic: str, exists: Callable[[], bool]) -> None:
    with reaching(admin.settings):
        admin.client.delete_topics([named(admin.settings, topic)])
    give_up = monotonic() + _BROKER_SECONDS
    while exists():
        if monotonic() > give_up:
            raise SetupError(f"Kafka has not deleted {named(admin.settings, topic)}; restore again when it has")
        sleep(0.1)
