"""Writes a backup into empty servers. Each ledger record gets its old offset, because other records refer to it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from datetime import timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from time import monotonic, sleep
from typing import Any, cast

from kafka import OffsetAndMetadata
from kafka.errors import NoError

from forebay.core.audit.journal import in_order, is_effect, time_of
from forebay.operator import journal
from forebay.operator.backup import Contents
from forebay.operator.backup_file import Header, LedgerRecord, Saved, is_backup, read_header, read_saved
from forebay.operator.repairs import rebuild
from forebay.operator.servers import Progress, Servers
from forebay.schemas.codec import decode, encode, to_data
from forebay.schemas.errors import SetupError
from forebay.schemas.events import Erase
from forebay.schemas.fields import micros
from forebay.schemas.ledger import NO_SPACE
from forebay.schemas.limits import MIB
from forebay.streams.broker import LATEST, MARKER, Admin, KafkaSender, is_being_restored, reaching, read_range
from forebay.streams.ledger import Ledger, tag_of
from forebay.streams.redis_tables import Tables, reaching_redis
from forebay.streams.settings import Settings
from forebay.streams.topics import ROLES, Outgoing, config_of, named

_BATCH_RECORDS, _BATCH_BYTES = 5000, 16 * MIB
_BROKER_SECONDS = 30
_CLOCK_ERROR = timedelta(hours=1)


def check_backup(path: Path) -> Contents:
    topics = Counter("ledger" if isinstance(saved, LedgerRecord) else saved.topic for saved in read_saved(path))
    return Contents.of(read_header(path), topics)


@dataclass(frozen=True)
class Restored(Contents):
    """What was restored, and the erasures that were repeated because the backup lacked them."""

    erasures: list[dict[str, Any]]
    # Why some newer backup, or the old ledger, could not be searched to its end.
    unread: list[str]


def restore(
    settings: Settings, path: Path, force: bool, report: Progress, journals: Sequence[Path], undone: Sequence[str]
) -> Restored:
    """Restore a backup, and repeat all later erasures but the `undone`. It is safe to run again after any failure."""
    contents, header, search = check_backup(path), read_header(path), _ErasureSearch(path)
    with Admin(settings) as admin, closing(Tables(settings)) as tables, KafkaSender(settings) as sender:
        _check_target(admin, tables, len(header.announced), force)
        found = in_order([*search.in_files(journals), *search.in_target(admin, tables)])
        taken_back = _with_effects(undone, found)
        if not is_being_restored(admin):
            admin.create({MARKER: {"retention.ms": "-1"}}, 1)
        # The target's erasures must outlive its ledger, in case this run is interrupted.
        sender.send(Outgoing(MARKER, None, encode(event)) for event in found)
        # Past bundles name positions of the old ledger, by which nobody could tell any more what they held.
        for topic in admin.describe().keys() & {"ledger", "bundles"}:
            _delete(admin, topic, partial(_exists, admin, topic))
        admin.create({"ledger": config_of(settings, "ledger")}, len(header.announced))
        admin.create_missing()
        servers = Servers(admin, sender, Ledger(admin), tables)
        for batch in _batches(_with_padding(servers.ledger, read_saved(path))):
            _send(sender, settings, batch)
            report(batch[-1][1] or 0, None)
        _skip_announced_verdicts(servers.ledger, header)
        list(rebuild(servers, True, report))
        repeated = journal.repeat(servers, found, taken_back)
        _delete(admin, MARKER, lambda: is_being_restored(admin))
    return Restored(**asdict(contents), erasures=list(map(to_data, repeated)), unread=search.unread)


class _ErasureSearch:
    """Looks for erasures that came after a backup. A damaged source gives what it can, and is named in `unread`."""

    def __init__(self, path: Path) -> None:
        self._path, self._header, self._origin = path, read_header(path), set(_policy_keys(path))
        self.unread: list[str] = []

    def in_files(self, named_files: Sequence[Path]) -> Iterator[Erase]:
        """From the files that were named, and from the journals and this pipeline's newer backups beside the backup."""
        folder, time = self._path.parent, self._header.time
        # The backup itself may hold an erasure that no worker had taken yet.
        for file in (self._path, *named_files, *sorted(folder.glob("*erasures*.jsonl"))):
            yield from journal.in_backup(file) if is_backup(file) else journal.in_file(file)
        for file in sorted(folder.iterdir()):
            with self._noting_damage():
                if is_backup(file) and read_header(file).time > time and self._is_own(_policy_keys(file)):
                    yield from journal.in_backup(file)

    def in_target(self, admin: Admin, tables: Tables) -> Iterator[Erase]:
        """The target may have served another pipeline, whose old erasures are not meant for what is restored."""
        if is_being_restored(admin):
            end = admin.offsets([(MARKER, 0)], LATEST)[MARKER, 0]
            yield from (cast(Erase, decode(each.value)) for each in read_range(admin.settings, (MARKER, 0), 0, end))
        since = micros(self._header.time - _CLOCK_ERROR)
        partitions = max(len(self._header.announced), admin.settings.partitions)
        if "ledger" in admin.describe():
            ledger = Ledger(admin)
            partitions = max(partitions, ledger.partitions)
            policies = ledger.surviving(0, ledger.span(0)[1], lambda: None, [tag_of(NO_SPACE)])
            is_own = self._is_own(record.key.decode() for record in policies)
            with self._noting_damage():
                yield from (event for event in journal.in_ledger(ledger) if is_own or time_of(event) >= since)
        for number in range(partitions):
            yield from (event for event in journal.in_tables(tables.partition(number)) if time_of(event) >= since)

    def _is_own(self, policy_keys: Iterable[str]) -> bool:
        return not self._origin.isdisjoint(policy_keys)

    @contextmanager
    def _noting_damage(self) -> Iterator[None]:
        """Damage to a newer copy is often why an older one is restored, so it must not stop the restore."""
        try:
            yield
        except (SetupError, PermissionError) as error:
            self.unread.append(str(error))


def _policy_keys(path: Path) -> Iterator[str]:
    """The keys of a backup's stored policies. They are unique and stay for ever, so they tell pipelines apart."""
    tag = tag_of(NO_SPACE).decode()
    return (saved.key for saved in read_saved(path) if isinstance(saved, LedgerRecord) and saved.key.startswith(tag))


def _with_effects(receipts: Sequence[str], erasures: list[Erase]) -> list[Erase]:
    """The erasures with these receipts, and their effects, which have the same time."""
    if unknown := set(receipts) - {event.event_id for event in erasures}:
        raise SetupError(f"no erasure was found with the receipt {min(unknown)!r}, so nothing was restored")
    undone = {(event.space, event.time) for event in erasures if event.event_id in receipts}
    return [e for e in erasures if e.event_id in receipts or (is_effect(e) and (e.space, e.time) in undone)]


def _exists(admin: Admin, topic: str) -> bool:
    return topic in admin.describe()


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


def _delete(admin: Admin, topic: str, exists: Callable[[], bool]) -> None:
    with reaching(admin.settings):
        admin.client.delete_topics([named(admin.settings, topic)])
    give_up = monotonic() + _BROKER_SECONDS
    while exists():
        if monotonic() > give_up:
            raise SetupError(f"Kafka has not deleted {named(admin.settings, topic)}; restore again when it has")
        sleep(0.1)
