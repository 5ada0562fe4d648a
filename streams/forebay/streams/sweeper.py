"""Carries out sweeps on a ledger partition, and has Redis rewrite the files that still hold erased content."""

from collections.abc import Callable, Container, Iterator
from time import monotonic, sleep
from typing import Any

from redis.exceptions import ResponseError

from forebay.core.audit.settled import SettledErasures
from forebay.core.audit.sweep import plan_sweep
from forebay.core.caches import BytesLRU
from forebay.core.tables.fold import Logged
from forebay.core.tables.grants import drawing_on
from forebay.core.tables.store import UNSWEPT
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Unavailable
from forebay.schemas.ledger import NO_SPACE, StoredPolicy
from forebay.streams import clock
from forebay.streams.ledger import Beat, Ledger, SpaceLog, tag_of
from forebay.streams.ledger_index import indexed_records, indexed_upto
from forebay.streams.redis_checks import primaries, read_config, read_info
from forebay.streams.redis_stores import RedisStore, not_ready
from forebay.streams.redis_tables import Partition, Tables, reaching_redis
from forebay.streams.topics import Outgoing

_CATCH_UP_SECONDS = 60
_TOMBSTONES_A_SEND = 2000
_BUSY = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")
_NEEDED_INFO = ("aof_enabled", "aof_last_bgrewrite_status", "rdb_last_bgsave_status", *_BUSY)
_SETTLED_BYTES = 128 * 1024 * 1024
# By ledger and space. A process sweeps on one thread.
_settled = BytesLRU[tuple[str, str], SettledErasures](_SETTLED_BYTES, lambda kept: kept.size)


def unswept_spaces(partition: Partition) -> list[str]:
    return list(RedisStore(partition).scan(NO_SPACE, UNSWEPT))


def sweep_partition(
    ledger: Ledger, partition: Partition, send: Callable[[list[Outgoing]], None], ageing: bool, beat: Beat
) -> int:
    """Tombstone erased content and, with `ageing`, what has left the replay window. Gives how many records."""
    number, only = partition.number, None if ageing else unswept_spaces(partition)
    if only == []:
        return 0
    end, now = ledger.span(number)[1], clock.now()
    await_tables(partition, end, beat)
    cutoff = now - int(ledger.settings.replay_window_seconds * 1e6) if ageing else None
    count = 0
    _forget_answers_that_drew_on(set(unswept_spaces(partition)), ledger, partition.tables)
    for log in ledger.spaces(number, end, beat) if only is None else _unsettled(ledger, partition, only, end, beat):
        if log.space == NO_SPACE:
            before, offsets, after = [], _repeated_policies(log), []
        else:
            sweep = plan_sweep(log.space, log.records, now, cutoff)
            before, offsets, after = sweep.before, sweep.tombstones, sweep.after
        send([ledger.append(entry) for entry in before])
        for start in range(0, len(offsets), _TOMBSTONES_A_SEND):
            send([Outgoing("ledger", log.keys[at], None, number) for at in offsets[start : start + _TOMBSTONES_A_SEND]])
        send([ledger.append(entry) for entry in after])
        count += len(offsets)
    if ageing:
        send([ledger.roll(number)])
    return count


def _unsettled(ledger: Ledger, partition: Partition, spaces: list[str], end: int, beat: Beat) -> Iterator[SpaceLog]:
    """Each space's records, without those of the erasures that earlier sweeps have dealt with."""
    if indexed_upto(partition)[1] < end:  # An earlier release's records are still being indexed.
        yield from ledger.spaces(partition.number, end, beat, spaces)
        return
    for space in spaces:
        keys: dict[int, bytes] = {}

        def read(skipped: Container[int], space: str = space, keys: dict[int, bytes] = keys) -> list[Logged]:
            if (found := indexed_records(ledger, partition, [tag_of(space)], skipped, beat)) is None:
                raise not_ready()
            keys.update((record.offset, record.key) for record in found)
            return next((log.records for log in ledger.logs(found) if log.space == space), [])

        settled = _settled.pop((ledger.id, space), None) or SettledErasures()
        records = list(settled.needed(read))
        _settled[ledger.id, space] = settled
        await_tables(partition, max(keys, default=-1) + 1, beat)  # The reading went on past `end`.
        yield SpaceLog(space, records, keys)


def _forget_answers_that_drew_on(erased: set[str], ledger: Ledger, tables: Tables) -> None:
    """Other spaces' first answers may quote what was erased from a shared space."""
    for partition in map(tables.partition, range(ledger.partitions)) if erased else ():
        for space in drawing_on(RedisStore(partition), erased):
            partition.forget_answers(space)


def rewrite_files(tables: Tables, beat: Beat) -> None:
    """Returns when every primary has written its append-only file and its snapshot anew, where it keeps them."""
    with reaching_redis():
        for node in primaries(tables):
            info = _when_idle(node, beat)
            if info["aof_enabled"]:
                _start(node.bgrewriteaof, "BGREWRITEAOF")
                _check(_when_idle(node, beat)["aof_last_bgrewrite_status"], "append-only file")
            # A snapshot may lie there from a SAVE, a shutdown or the last start, even if none is scheduled.
            # If Redis withholds any of these, there may be one.
            signs = info.get("rdb_saves"), info.get("rdb_last_load_keys_loaded"), read_config(node, "save")
            if any(sign is None or sign for sign in signs):
                _start(node.bgsave, "BGSAVE")
                _check(_when_idle(node, beat)["rdb_last_bgsave_status"], "snapshot")


def _start(command: Callable[[], object], name: str) -> None:
    try:
        command()
    except ResponseError:
        raise _not_rewritten(f"refused {name}") from None


def _not_rewritten(cause: str) -> Unavailable:
    remedy = "allow that, or have its files rewritten with your provider's tools"
    return Unavailable(ErrorCode.UNAVAILABLE, f"Redis {cause}, so its files may still hold erased content; {remedy}")


def _check(status: str, file: str) -> None:
    """Redis accepts the command before it starts to write, and reports a failure only in INFO."""
    if status != "ok":
        message = f"Redis failed to rewrite its {file}, so the old one may still hold erased content"
        raise Unavailable(ErrorCode.UNAVAILABLE, f"{message}; see Redis's log and its free disk space, and purge again")


def _when_idle(node: Any, beat: Beat) -> dict[str, Any]:
    while True:
        info = read_info(node, "persistence")
        if withheld := [field for field in _NEEDED_INFO if field not in info]:
            raise _not_rewritten(f"withholds {', '.join(withheld)} from INFO")
        if not any(info[flag] for flag in _BUSY):
            return info
        beat()
        sleep(0.1)


def await_tables(partition: Partition, end: int, beat: Beat) -> None:
    """Wait until the tables reach `end`, since a record may be tombstoned only after it has been applied."""
    give_up = monotonic() + _CATCH_UP_SECONDS
    while not (state := partition.read()[0]).is_ready or state.cursor < end:
        if monotonic() > give_up:
            raise not_ready()
        beat()
        sleep(0.05)


def _repeated_policies(log: SpaceLog) -> list[int]:
    """List the offsets of duplicate policies. Every worker appends its policies each time it starts."""
    first: dict[str, int] = {}
    stored = [(offset, entry.body.hash) for offset, entry in log.records if isinstance(entry.body, StoredPolicy)]
    return [offset for offset, hash in stored if first.setdefault(hash, offset) != offset]
