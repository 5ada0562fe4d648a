"""A slice of the campaign, and the proof that its checker can fail."""

from dataclasses import replace

from faults.campaign import run_faults
from faults.catalogue import BY_NAME, Fault
from faults.redis_faults import strike
from support.servers import eventually

LATE = " was answered after "


def lose_tables(rig):
    rig.redis.eval("return redis.call('DEL', unpack(redis.call('KEYS', ARGV[1])))", 0, f"{rig.prefix}:*")


def without_agent(load):
    """A mutant must strike a batch of the modelled spaces, whose tables the checker compares."""
    load.drivers.remove(load.agent)


def test_nothing_is_lost_or_applied_twice(deploy):
    emptied = Fault("emptied", "", strike(lose_tables), loses_manifests=True)
    faults = [BY_NAME["kill-source-before-write"], BY_NAME["freeze-table"], emptied]
    results = list(run_faults(deploy(), faults, seed=1, events=0))
    # Beside other tests this process can stall for seconds, so only the campaign judges how late an answer was.
    harm = [[fault for found in vars(r.findings).values() for fault in found if LATE not in fault] for r in results]
    assert harm == [[], [], []]
    assert [result.failure for result in results] == [None] * 3
    assert all(result.load.sent > 1000 for result in results)
    assert all(result.load.agent.model.steps >= 6 for result in results)
    assert [result.load.agent.model.restarts for result in results] == [0, 0, 1]


def test_without_the_fence_a_frozen_worker_writes_twice(deploy):
    frozen = replace(BY_NAME["freeze-table"], prepare=without_agent)
    (result,) = run_faults(deploy(mutant="no-fence"), [frozen], seed=1, events=0)
    assert result.findings.twice


def test_with_the_ack_first_a_killed_worker_loses_events(deploy):
    def kill(rig, load):
        rig.spring("source-before-write", "kill")
        eventually(lambda: rig.client.status().roles["source"].workers == 1, "the other worker to take over")
        load.patience = 5  # A space whose events are lost waits for ever.

    (result,) = run_faults(deploy(mutant="early-ack"), [Fault("killed", "", kill, without_agent)], seed=1, events=0)
    assert result.findings.lost
