"""Every fault by name. The faults of a family follow each other on one deployment, whose ledger grows."""

from collections.abc import Callable
from dataclasses import dataclass

from faults import failovers, upgrades
from faults import kafka_faults as kafka
from faults import redis_faults as redis
from faults import worker_faults as workers


@dataclass(frozen=True)
class Fault:
    name: str
    family: str
    strike: Callable | None = None
    # Called with the load before it starts.
    prepare: Callable | None = None
    # Called after the load. It must stop every worker.
    stop: Callable | None = None
    # Whether Redis loses or refuses writes, so that a task may have to start afresh.
    loses_manifests: bool = False


def _redis_faults(when):
    is_idle = when == "idle"
    harms = {"killed": redis.kill, "emptied": redis.empty, "scripts-flushed": redis.flush_scripts, "full": redis.fill}
    strikes = {name: redis.strike(harm, is_idle) for name, harm in harms.items()}
    strikes |= {"restored": redis.roll_back(True, is_idle), "rolled-back": redis.roll_back(False, is_idle)}
    return [
        Fault(f"redis-{name}-{when}", f"redis-{when}", strike, loses_manifests=name != "scripts-flushed")
        for name, strike in strikes.items()
    ]


FAULTS = [
    *(
        Fault(f"kill-{role}-{when}", f"kill-{number // 2}", workers.kill_at(f"{role}-{when}"))
        for number, role in enumerate(workers.ROLES)
        for when in ("before-write", "after-write", "before-commit")
    ),
    Fault("freeze-table", "workers", workers.freeze_at("table-before-write")),
    Fault("freeze-source", "workers", workers.freeze_at("source-before-write")),
    Fault("join-and-leave", "workers", workers.join_and_leave),
    Fault("agent-exceptions", "workers", workers.raise_in_agents),
    Fault("ledger-newer-format", "workers", stop=kafka.write_newer_format),
    *_redis_faults("busy"),
    *_redis_faults("idle"),
    Fault("redis-slow-busy", "proxied", redis.strike(redis.slow_down)),
    Fault("redis-slow-idle", "proxied", redis.strike(redis.slow_down, is_idle=True)),
    Fault("redis-reply-lost", "proxied", redis.strike(redis.lose_replies)),
    Fault("send-outcome-unknown", "proxied", kafka.lose_acknowledgements),
    Fault("poison-flood", "clients", workers.flood_with_poison),
    Fault("skewed-clocks", "clients", prepare=workers.set_clocks),
    Fault("hot-space", "clients", workers.heat_one_space),
    Fault("slow-subscriber", "clients", workers.subscribe_slowly),
    Fault("ledger-truncated", "clients", stop=kafka.truncate_ledger),
    Fault("broker-killed", "kafka", kafka.kill_broker),
    Fault("dead-letters-refused", "kafka", kafka.refuse_dead_letters),
    Fault("inbox-expired", "kafka", kafka.expire_unread),
    Fault("topics-recreated", "kafka", kafka.recreate_inboxes),
    Fault("partitions-added", "kafka", kafka.add_partitions),
    Fault("ledger-recreated", "kafka", stop=kafka.recreate_ledger),
    Fault("failover-ledger-leader", "brokers", failovers.kill_ledger_leader),
    Fault("failover-controller", "brokers", failovers.kill_controller),
    Fault("failover-sentinel", "sentinel", failovers.kill_primary, loses_manifests=True),
    Fault("failover-sentinel-planned", "sentinel", failovers.replace_primary, loses_manifests=True),
    Fault("failover-cluster", "cluster", failovers.kill_primary, loses_manifests=True),
    Fault("encoder-kill-source", "encoder", workers.with_vectors(workers.kill_at("source-after-write"))),
    Fault("encoder-redis-emptied", "encoder", workers.with_vectors(redis.strike(redis.empty)), loses_manifests=True),
    Fault("upgrade-with-stop", "upgrade-with-stop", upgrades.stop_and_start, upgrades.hold_back_agent),
    Fault("upgrade-mixed-fleet", "upgrade-mixed-fleet", upgrades.mix_releases, upgrades.hold_back_agent),
]
BY_NAME = {fault.name: fault for fault in FAULTS}
