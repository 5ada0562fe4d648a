"""Looks after running roles: their lag, their readiness, and what has happened to their topics."""

import asyncio
import logging

from forebay.agents import metrics
from forebay.agents.faust_app import COMMIT_PATIENCE_SECONDS
from forebay.agents.health import WorkerHealth, exit_stuck
from forebay.agents.role import Role, WorkerContext
from forebay.schemas.errors import Unavailable
from forebay.streams.broker import LATEST

log = logging.getLogger(__name__)
_UNREADY_SECONDS, _READY_SECONDS = 0.25, 2.0


class TopicsChanged(Exception):
    """A topic was deleted, recreated or given more partitions, so the roles' positions cannot be trusted."""


class Supervisor:
    def __init__(
        self, shared: WorkerContext, roles: list[Role], health: WorkerHealth, topics: dict[str, tuple[str, int]]
    ) -> None:
        self._shared, self._roles, self._health, self._topics = shared, roles, health, topics
        self._stalled = {role.name: 0.0 for role in roles}
        self._progress: dict[str, float] = {}

    async def run(self) -> None:
        """Check the roles periodically. It never returns, and raises when they must be restarted."""
        while True:
            pause = _UNREADY_SECONDS if self._health.problem else _READY_SECONDS
            await asyncio.sleep(pause)
            for role in self._roles:
                if isinstance(reason := role.app.crash_reason, BaseException):
                    raise reason if isinstance(reason, Exception) else RuntimeError("a Faust app crashed")
            try:
                problem = await self._inspect(pause)
            except Unavailable as outage:
                problem = outage.message
            if problem is None and self._health.problem is not None:
                log.info("ready", extra={"roles": [role.name for role in self._roles]})
            self._health.problem = problem
            metrics.READY.set(problem is None)

    async def _inspect(self, elapsed: float) -> str | None:
        admin = self._shared.ledger.admin
        topics = await asyncio.to_thread(admin.describe)
        if topics != self._topics or not all(role.app.may_commit for role in self._roles):
            await self._let_go(topics)
            raise TopicsChanged
        lags = {}
        for role in self._roles:
            try:
                positions = await asyncio.wait_for(role.app.positions(), 5)
            except Exception:  # A rebalance took a partition away, or the consumer hangs.
                self._note_stall(role, True, elapsed)
                continue
            fetched = {admin.place(partition): offset for partition, offset in positions.items()}
            ends = await asyncio.to_thread(admin.offsets, fetched, LATEST)
            lags[role.name] = role.backlog + sum(max(ends[place] - offset, 0) for place, offset in fetched.items())
            metrics.LAG.labels(role.name).set(lags[role.name])
            self._note_stall(role, role.is_busy or lags[role.name] > 0 or not role.app.is_serving, elapsed)
        self._health.lag = lags
        if joining := [role.name for role in self._roles if not role.app.is_serving]:
            return f"joining the consumer groups of: {', '.join(joining)}"
        return await asyncio.to_thread(self._tables_problem)

    async def _let_go(self, topics: dict[str, tuple[str, int]]) -> None:
        """Stop committing if a topic was deleted. Its offsets would skip records in a new topic of the same name."""
        if all(name in topics and topics[name][0] == id for name, (id, _) in self._topics.items()):
            return
        self._health.problem = "a topic was deleted"
        for role in self._roles:
            role.app.may_commit = False
        # Until the other workers have let go too. A role cannot stop while it has records for a missing topic.
        await asyncio.sleep(_READY_SECONDS + COMMIT_PATIENCE_SECONDS)
        await asyncio.to_thread(self._shared.ledger.admin.create_missing)

    def _note_stall(self, role: Role, has_work: bool, elapsed: float) -> None:
        """Exit if a role has work and makes no progress. Time spent waiting for Kafka does not count."""
        moved = self._progress.get(role.name) != role.last_progress
        self._progress[role.name] = role.last_progress
        self._stalled[role.name] = 0 if moved or not has_work else self._stalled[role.name] + elapsed
        if self._stalled[role.name] >= self._shared.settings.stuck_seconds:
            exit_stuck(f"the {role.name} role has work and makes no progress")

    def _tables_problem(self) -> str | None:
        if all(role.name == "source" for role in self._roles):
            return None
        states = [self._shared.tables.partition(n).read()[0] for n in range(self._shared.ledger.partitions)]
        is_ready = all(state.is_ready and state.ledger == self._shared.ledger.id for state in states)
        return None if is_ready else "the tables are not ready"
