"""A slice of the campaign, and the proof that its checker can fail."""

import json

import pytest

from faults.campaign import run_faults
from faults.catalogue import BY_NAME, Fault
from faults.redis_faults import strike
from support.servers import eventually

LATE = " was answered after "


def lose_tables(rig):
    rig.redis.eval("return redis.call('DEL', unpack(redis.call('KEYS', ARGV[1])))", 0, f"{rig.prefix}:*")


@pytest.mark.timeout(600)  # Beside other tests it has taken three minutes.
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
    (result,) = run_faults(deploy(mutant="no-fence"), [BY_NAME["freeze-table"]], seed=1, events=0)
    assert result.findings.twice


def test_with_the_ack_first_a_killed_worker_loses_events(deploy):
    def kill(rig, load):
        rig.spring("source-before-put", "kill").process.wait(60)
        eventually(lambda: rig.client.status().roles["source"].workers == 1, "the other worker to take over")
        load.patience = 5  # A space whose events are lost waits for ever.

    rig = deploy(mutant="early-ack")
    (result,) = run_faults(rig, [Fault("killed", "", kill)], seed=1, events=0)
    put = json.loads(next(rig.folder.glob("source-before-put.*")).read_bytes())
    assert f"{put['space']} {put['event_id']}: its receipt is None" in result.findings.lost
