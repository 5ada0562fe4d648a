"""A worker process: it starts its roles, looks after them, starts them again after a failure, and stops on a signal."""

import asyncio
import logging
import signal
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from time import monotonic
from typing import Any

from forebay.agents import metrics
from forebay.agents.admission import AdmissionRole
from forebay.agents.faust_app import COMMIT_PATIENCE_SECONDS
from forebay.agents.graduation import GraduationRole
from forebay.agents.health import WorkerHealth, exit_stuck, watch_pulse
from forebay.agents.role import Role, WorkerContext
from forebay.agents.runtime import tune_interpreter
from forebay.agents.source import SourceRole, expired
from forebay.agents.table import TableRole
from forebay.core.answers import entry_of
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import SetupError, Unavailable
from forebay.schemas.ledger import NO_SPACE, StoredPolicy
from forebay.streams import clock
from forebay.streams.broker import LATEST, Admin, KafkaSender, is_being_restored, no_topics
from forebay.streams.ledger import Ledger
from forebay.streams.mappers import load_mapper
from forebay.streams.redis_checks import check_redis
from forebay.streams.redis_stores import is_empty_space
from forebay.streams.redis_tables import Tables
from forebay.streams.settings import Settings
from forebay.streams.toolkit import Toolkit
from forebay.streams.topics import FOREIGN, SOURCES, foreign_topics, short_name

log = logging.getLogger(__name__)
_KINDS: dict[str, type[Role]] = {kind.name: kind for kind in (SourceRole, TableRole, AdmissionRole, GraduationRole)}
_FIRST_START_SECONDS = 30
_STOP_SECONDS = 20
# This many failures, each soon after the last, will not heal by themselves.
_MOST_FAILURES, _HEALTHY_SECONDS = 8, 60

_UNREADY_SECONDS, _READY_SECONDS = 0.25, 2.0


class Worker:
    def __init__(self, settings: Settings, roles: Sequence[str], health: WorkerHealth) -> None:
        self._settings, self._names, self._health = settings, list(dict.fromkeys(roles)), health
        self._toolkit = Toolkit(settings)
        self._has_run = False
        # What cannot be loaded must fail the start, not each record.
        if {"source", "admission"} & set(roles):
            self._toolkit.counters.check()
            if encoder := self._toolkit.encoder:
                # Its helper threads start now: started by a source thread, they would inherit that one's low priority.
                encoder.embed_query("start", self._toolkit.lone_threads)
        for name, topic in settings.named_topics.items() if "source" in roles else ():
            if not short_name(settings, name).startswith(FOREIGN):
                raise SetupError(f"FOREBAY_TOPICS: {name} is one of Forebay's own topics")
            if topic.mapper:
                load_mapper(topic.mapper)
        if "graduation" in roles:
            # A replacement gate may keep a tool's result, which is embedded only then.
            _ = self._toolkit.judge.replacement and self._toolkit.encoder

    async def run(self) -> None:
        """Returns after SIGTERM or SIGINT. Raises SetupError for what an operator must put right."""
        tune_interpreter()
        serving = asyncio.create_task(self._keep_serving())
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, lambda: serving.cancelling() or serving.cancel())
        watch_pulse(self._health, self._settings.stuck_seconds)
        while not (await asyncio.wait([serving], timeout=0.5))[0]:
            self._health.pulse = monotonic()
            self._toolkit.embedding_cache.expire()
        if not serving.cancelled():
            serving.result()

    async def _keep_serving(self) -> None:
        began, failures = monotonic(), 0
        while True:
            started = monotonic()
            try:
                await self._serve()
            except SetupError:
                raise
            except Unavailable as outage:
                if not self._has_run and monotonic() - began > _FIRST_START_SECONDS:
                    raise SetupError(outage.message) from None
                log.warning("waiting: %s", outage)
                self._health.problem = outage.message
            except TopicsChanged:
                log.warning("a topic was deleted, recreated or enlarged; starting the roles again")
            except Exception:
                failures = 1 if monotonic() - started > _HEALTHY_SECONDS else failures + 1
                log.exception("a role failed; starting the roles again from their last commits")
                if failures >= _MOST_FAILURES:
                    raise SetupError(
                        f"the roles failed {failures} times in a row; the log above has the place"
                    ) from None
            metrics.RESTARTS.inc()
            await asyncio.sleep(min(0.25 * 2**failures, 5))

    async def _serve(self) -> None:
        with ExitStack() as stack:
            admin = stack.enter_context(await asyncio.to_thread(Admin, self._settings))
            tables = stack.enter_context(closing(Tables(self._settings)))
            ledger, topics = await asyncio.to_thread(self._prepare, admin, tables)
            self._toolkit.is_empty_space = partial(is_empty_space, ledger, tables)
            shared = WorkerContext(
                self._settings, self._toolkit, ledger, tables, {name: n for name, (_, n) in topics.items()}
            )
            roles = [_KINDS[name](shared) for name in self._names]
            for role in roles:
                role.spawn(role.start())
            supervising = asyncio.create_task(Supervisor(shared, roles, self._health, topics).run())
            self._has_run = True
            try:
                endings: list[asyncio.Future[Any]] = [supervising, *(role.failure for role in roles)]
                ended, _ = await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
                raise next(iter(ended)).result()
            finally:
                self._health.problem = "stopping"
                metrics.READY.set(0)
                supervising.cancel()
                if (await asyncio.wait([asyncio.create_task(role.stop()) for role in roles], timeout=_STOP_SECONDS))[1]:
                    exit_stuck("a role did not stop")

    def _prepare(self, admin: Admin, tables: Tables) -> tuple[Ledger, dict[str, tuple[str, int]]]:
        if is_being_restored(admin):
            raise Unavailable(
                ErrorCode.UNAVAILABLE, "a restore is under way; if it failed, run `forebay restore` again"
            )
        topics = admin.create_missing()
        missing = [topic for topic in foreign_topics(self._settings) if topic not in topics]
        for topic in missing if "source" in self._names else ():
            if not self._has_run:
                raise SetupError(no_topics(self._settings, topic).message)
            # The other topics must still be served. The roles start again when this one is back.
            log.error("%s", no_topics(self._settings, topic).message)
        self._check_servers(admin, tables)
        ledger = Ledger(admin)
        policies = self._toolkit.policies.values()
        stored = [StoredPolicy(hash=policy.stamp.hash, policy=policy.model_dump(mode="json")) for policy in policies]
        entries = [entry_of(NO_SPACE, body.hash, clock.now(), body) for body in stored]
        with KafkaSender(self._settings) as sender:
            sender.send(ledger.append(entry, partition=n) for n in range(ledger.partitions) for entry in entries)
            if "source" in self._names:
                sources = [topic for topic in topics if topic in SOURCES or topic.startswith(FOREIGN)]
                sender.send(expired(admin, dict.fromkeys(admin.places(*sources), 0)))
        return ledger, topics

    def _check_servers(self, admin: Admin, tables: Tables) -> None:
        """A wrong setting fails the first start. Later it would end every worker at once, so they wait instead."""
        try:
            admin.check_topics()
            if self._names != ["source"]:
                check_redis(tables)
        except SetupError as error:
            if not self._has_run:
                raise
            raise Unavailable(ErrorCode.UNAVAILABLE, str(error)) from None


class TopicsChanged(Exception):
    """A topic was deleted, recreated or given more partitions, so the roles' positions cannot be trusted."""


class Supervisor:
    """Looks after running roles: their lag, their readiness, and what has happened to their topics."""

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
