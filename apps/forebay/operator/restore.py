"""Writes a backup into servers or a file. Each ledger record gets its old offset, because other records refer to it.

The backup is read twice: once to check it before anything is destroyed, and once to write it.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from datetime import timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from time import monotonic, sleep
from typing import Any, cast

from kafka import OffsetAndMetadata
from kafka.errors import NoError
from pydantic import ValidationError

from forebay.client.stamps import new_id
from forebay.client.transports.local_ledger import LocalLedger
from forebay.client.transports.sqlite import FileBackend
from forebay.core.audit.journal import in_order, is_effect, time_of
from forebay.core.letters import dead_letter
from forebay.operator import journal
from forebay.operator.backup import Contents
from forebay.operator.backup_file import Header, LedgerRecord, Saved, WaitingRecord, is_backup, read_header, read_saved
from forebay.operator.repairs import rebuild
from forebay.operator.servers import Progress, Servers
from forebay.schemas.codec import decode, encode, to_data
from forebay.schemas.errors import InvalidRecord, SetupError
from forebay.schemas.events import Erase
from forebay.schemas.fields import micros
from forebay.schemas.ledger import NO_SPACE, UnreadableEntry
from forebay.schemas.limits import MIB
from forebay.schemas.outputs import DeadLetter
from forebay.schemas.request import Confirm, Request
from forebay.streams import clock
from forebay.streams.broker import LATEST, MARKER, Admin, KafkaSender, is_being_restored, reaching, read_range
from forebay.streams.ledger import Ledger, tag_of
from forebay.streams.redis_tables import Tables, reaching_redis
from forebay.streams.settings import Settings, load_settings
from forebay.streams.topics import ROLES, Outgoing, config_of, named

_BATCH_RECORDS, _BATCH_BYTES = 5000, 16 * MIB
_BROKER_SECONDS = 30
_CLOCK_ERROR = timedelta(hours=1)


class Scan:
    """What one pass over a backup finds. If the file is damaged, `run` raises, and what came before that stays."""

    def __init__(self, path: Path) -> None:
        self.path, self.header = path, read_header(path)
        self.erasures: list[Erase] = []
        # Its stored policies. They are unique and stay for ever, so they tell pipelines apart.
        self.policies: set[bytes] = set()

    def run(self) -> Contents:
        topics, tag = Counter[str](), tag_of(NO_SPACE).decode()
        for saved in read_saved(self.path):
            topics[saved.topic] += 1
            if isinstance(saved, LedgerRecord) and saved.key.startswith(tag):
                self.policies.add(saved.value.encode())
            try:
                self.erasures += journal.in_saved(saved)
            except UnreadableEntry as error:
                raise SetupError(f"{self.path} is damaged: {error}") from None
        return Contents.of(self.header, topics)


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
    contents, header, search = (scan := Scan(path)).run(), scan.header, _ErasureSearch(scan)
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


def restore_to_file(
    target: Path, path: Path, force: bool, report: Progress, journals: Sequence[Path], undone: Sequence[str]
) -> Restored:
    """Like `restore`, but in one transaction, so that a failure changes nothing."""
    contents, search = (scan := Scan(path)).run(), _ErasureSearch(scan)
    with closing(FileBackend(load_settings(), target)) as store:
        ledger, file = store.ledger, store.ledger.file
        with file.transaction():
            if ledger.spaces and not force:
                raise SetupError(f"{target} holds data. Restore to another file; or, to destroy that data, add --force")
            found = in_order([*search.in_files(journals), *search.in_store(ledger)])
            taken_back, waiting = _with_effects(undone, found), list[WaitingRecord]()
            file.empty(len(scan.header.announced))
            for count, saved in enumerate(read_saved(path)):
                report(count, None)
                if isinstance(saved, WaitingRecord):
                    waiting.append(saved)
                elif (raw := saved.value.encode()) not in scan.policies:
                    file.add([(ledger.decode(raw).space, saved.offset, raw)])
            # Each partition had its own copy, and nothing refers to their offsets.
            file.add((NO_SPACE, at, raw) for at, raw in enumerate(sorted(scan.policies), file.state().next))
            with ledger.turn():
                repeated = journal.repeat_with(store.apply, lambda *_: ledger.store, found, taken_back)
                for each in waiting:
                    _take_waiting(store, each)
        store.sweep()
    return Restored(**asdict(contents), erasures=list(map(to_data, repeated)), unread=search.unread)


def _take_waiting(store: FileBackend, waiting: WaitingRecord) -> None:
    try:
        if waiting.topic == "dead-letter":
            with suppress(ValidationError):  # Forebay did not write it.
                store.ledger.add_letter(DeadLetter.model_validate_json(waiting.value, extra="ignore"))
        elif isinstance(event := decode(waiting.value), Request | Confirm):
            raise InvalidRecord(f"`type`: a {event.type} is no event", {"space": event.space})
        else:
            store.apply([store.prepare(event)])
    except InvalidRecord as error:
        space, event_id = error.readable.get("space"), error.readable.get("event_id") or new_id()
        store.ledger.add_letter(dead_letter(waiting.value, None, space, event_id, error.problem, clock.now()))


class _ErasureSearch:
    """Looks for erasures that came after a backup. A damaged source gives what it can, and is named in `unread`."""

    def __init__(self, backup: Scan) -> None:
        self._backup, self._since = backup, micros(backup.header.time - _CLOCK_ERROR)
        self.unread: list[str] = []

    def in_files(self, named_files: Sequence[Path]) -> Iterator[Erase]:
        """From the files that were named, and from the journals and this pipeline's newer backups beside the backup."""
        folder = self._backup.path.parent
        yield from self._backup.erasures  # No worker may have taken one of them yet.
        for file in (*named_files, *sorted(folder.glob("*erasures*.jsonl"))):
            if is_backup(file):
                (named := Scan(file)).run()
                yield from named.erasures
            else:
                yield from journal.in_file(file)
        for file in sorted(folder.iterdir()):
            with self._noting_damage():
                if is_backup(file) and (newer := Scan(file)).header.time > self._backup.header.time:
                    try:
                        newer.run()
                    finally:
                        yield from newer.erasures if self._is_own(newer.policies) else ()

    def in_target(self, admin: Admin, tables: Tables) -> Iterator[Erase]:
        """The target may have served another pipeline, whose old erasures are not meant for what is restored."""
        if is_being_restored(admin):
            end = admin.offsets([(MARKER, 0)], LATEST)[MARKER, 0]
            yield from (cast(Erase, decode(each.value)) for each in read_range(admin.settings, (MARKER, 0), 0, end))
        since, partitions = self._since, max(len(self._backup.header.announced), admin.settings.partitions)
        if "ledger" in admin.describe():
            ledger = Ledger(admin)
            partitions = max(partitions, ledger.partitions)
            policies = ledger.surviving(0, ledger.span(0)[1], lambda: None, [tag_of(NO_SPACE)])
            is_own = self._is_own(record.value for record in policies)
            with self._noting_damage():
                yield from (event for event in journal.in_ledger(ledger) if is_own or time_of(event) >= since)
        for number in range(partitions):
            yield from (event for event in journal.in_tables(tables.partition(number)) if time_of(event) >= since)

    def in_store(self, ledger: LocalLedger) -> Iterator[Erase]:
        with self._noting_damage():
            is_own = self._is_own(ledger.encoded(NO_SPACE).values())
            yield from (event for event in journal.in_store(ledger) if is_own or time_of(event) >= self._since)

    def _is_own(self, policies: Iterable[bytes]) -> bool:
        return not self._backup.policies.isdisjoint(policies)

    @contextmanager
    def _noting_damage(self) -> Iterator[None]:
        """Damage to a newer copy is often why an older one is restored, so it must not stop the restore."""
        try:
            yield
        except (SetupError, PermissionError) as error:
            self.unread.append(str(error))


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
