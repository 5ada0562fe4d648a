"""Standing requests, for the ledger partitions that an admission worker owns. Their state is in the ledger."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from time import monotonic

import orjson

from forebay.agents.role import Role
from forebay.core.answers import Answered, seal_answer
from forebay.core.tables.store import SENT
from forebay.core.tables.watches import read_sent, read_watch
from forebay.core.watching import Watcher
from forebay.schemas.errors import SetupError, Unavailable
from forebay.schemas.ledger import NO_SPACE
from forebay.schemas.limits import MAX_BUNDLE_BYTES
from forebay.streams import clock
from forebay.streams.index_cache import IndexCache
from forebay.streams.redis_stores import Follower, SpacePosition
from forebay.streams.redis_tables import Partition
from forebay.streams.topics import CORRELATION, Outgoing, watch_correlation

log = logging.getLogger(__name__)
# A burst is coalesced: a space is looked at once it has been quiet for this long, or has been busy for that long.
_QUIET_SECONDS, _BUSY_SECONDS = 0.1, 1.0
_WAKE_SECONDS = 0.25
_NEVER = 2**63
InTurn = Callable[[str, Callable[[], Answered | None]], Awaitable[Answered | None]]


@dataclass
class _Owned:
    held: SpacePosition = field(default_factory=SpacePosition)
    cursor: int = -1
    spaces: dict[str, dict[str, Watcher]] = field(default_factory=dict)


class Watches:
    def __init__(self, role: Role, follower: Follower, cache: IndexCache, in_turn: InTurn) -> None:
        self._role, self._follower, self._cache, self._in_turn = role, follower, cache, in_turn
        self._owned: dict[int, _Owned] = {}
        self._stirred: dict[str, tuple[float, float]] = {}  # When first, and when last.
        self._looking: set[str] = set()
        self._rebalances = -1
        self._woken = 0.0

    async def tick(self) -> None:
        if self._rebalances != (rebalances := self._role.app.rebalancing_count):
            self._rebalances, self._owned = rebalances, {}  # Another worker may have sent bundles meanwhile.
        self._owned = {number: self._owned.get(number) or _Owned() for number in self._role.owned_partitions()}
        stirred, now = await self._role.in_thread(self._poll, self._owned), monotonic()
        for space in stirred:
            self._stirred[space] = (self._stirred.get(space, (now, now))[0], now)
        due = {
            s
            for s, (first, last) in self._stirred.items()
            if now - last >= _QUIET_SECONDS or now - first >= _BUSY_SECONDS
        }
        if now - self._woken >= _WAKE_SECONDS:
            self._woken, time = now, clock.now()
            everyone = [(s, w) for o in self._owned.values() for s, ws in o.spaces.items() for w in ws.values()]
            shared = {name for _, watcher in everyone for name in watcher.shared}
            positions = await self._role.in_thread(self._positions, shared) if shared else {}
            due.update(space for space, watcher in everyone if watcher.is_due(watcher.position, time, positions))
        for space in due - self._looking:
            self._stirred.pop(space, None)
            self._looking.add(space)
            self._role.spawn(self._look_at(space))

    def _poll(self, owned_by_number: dict[int, _Owned]) -> list[str]:
        """Return the watched spaces that have changed. It polls once for each partition, not for each watch."""
        stirred = []
        for number, owned in owned_by_number.items():
            partition = self._follower.partitions[number]
            floor = self._follower.floor(partition)
            state, moved = partition.since(partition.positions, owned.cursor if owned.cursor >= 0 else _NEVER)
            self._follower.check(partition, state, floor)
            if NO_SPACE in moved or state.epoch != owned.held.epoch:
                self._load(partition, owned)
            owned.cursor = state.cursor
            stirred += [space for space in moved if space in owned.spaces]
        return stirred

    def _positions(self, shared: set[str]) -> dict[str, int]:
        """A shared space may lie in a partition that another worker owns, so each is asked for by name."""
        partitions = {space: self._follower.partition_of(space) for space in shared}
        return {s: int(float(p.read([("ZSCORE", p.positions, (s,))])[1][0] or 0)) for s, p in partitions.items()}

    def _load(self, partition: Partition, owned: _Owned) -> None:
        changes = self._follower.read_changes(partition, NO_SPACE, owned.held)
        sent = partition.fetch({(NO_SPACE, SENT): changes.rows})[1]
        old = owned.spaces
        spaces = {} if changes.mode == "all" else dict(old)
        for key, raw in changes.rows.items():
            space, id = orjson.loads(key)
            watchers = spaces[space] = {other: w for other, w in spaces.get(space, {}).items() if other != id}
            if raw:
                known, stored = old.get(space, {}).get(id), read_watch(raw)
                if known and known.stored.began == stored.began:
                    # In place, since a look at it may be under way. It may ask something else now.
                    watchers[id], known.stored, known.wake_at = known, stored, 0
                else:
                    watchers[id] = Watcher(stored, read_sent(sent[NO_SPACE, SENT, key]))
            if not watchers:
                del spaces[space]
        owned.spaces, owned.held = spaces, SpacePosition(changes.state.epoch, changes.position)

    async def _look_at(self, space: str) -> None:
        owned = self._owned.get(self._role.ledger.partition_of(space))
        try:
            for id, watcher in owned.spaces.get(space, {}).items() if owned else ():
                if reply := await self._in_turn(space, partial(self._look, space, watcher)):
                    await self._deliver(space, id, watcher, reply)
        except Unavailable as outage:
            self._role.complain(outage)
            self._stirred[space] = (monotonic(), monotonic())
        finally:
            self._looking.discard(space)

    def _look(self, space: str, watcher: Watcher) -> Answered | None:
        index, now = self._cache.refresh(space)[0], clock.now()
        if not watcher.is_due(index.position, now, index.shared):
            return None
        try:
            question = self._role.toolkit.resolve_request(watcher.request(now), now, watcher.stored.entry.embeddings)
            news = watcher.admit_if_changed(index, question)
        except SetupError:
            raise
        except Exception:  # Such as a policy that this worker lacks. One watch must not stop the others.
            log.exception("failed on a watch", extra={"event_id": watcher.stored.entry.event_id})
            watcher.position, watcher.wake_at = index.position, _NEVER
            watcher.shared = dict(index.shared)
            return None
        most_bytes = min(MAX_BUNDLE_BYTES, self._role.ledger.admin.largest_value)
        return seal_answer(question, news, clock.now(), most_bytes) if news else None

    async def _deliver(self, space: str, id: str, watcher: Watcher, reply: Answered) -> None:
        """Send the bundle before its ledger record, because a bundle that the ledger calls sent is never sent again."""
        partition = getattr(watcher.stored.entry.body, "reply_partition", None)
        headers = [(CORRELATION, watch_correlation(space, id))]
        await self._role.send([Outgoing("bundles", space.encode(), reply.value, partition, headers)])
        if reply.record:
            await self._role.send([self._role.ledger.append_bytes(space, reply.record, False, None)])
