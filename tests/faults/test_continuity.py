"""Continuing tasks on real Kafka and Redis, beside twins that run in process and meet no fault."""

from forebay.client import connect
from support.loops import Loop, extends, log, shown

FORMATS = ("openai-chat", "openai-responses", "anthropic")


def advance(loops, steps):
    for _ in range(steps):
        for loop in loops:
            loop.call(log(len(loop.bundles), 12)).step()


def test_a_task_outlives_a_worker_and_its_manifest(deploy):
    rig = deploy()
    rig.staff(2)
    with connect(encoder="none") as local:
        live, twins = ([Loop(c, f, 2000, task=f).say("Fix the build.") for f in FORMATS] for c in (rig.client, local))
        advance(twins, 16)
    advance(live, 5)

    # The worker dies with the manifest stored and the answer not committed, so the other one gets the request again.
    rig.arm("admission-after-write", "kill")
    advance(live, 11)
    assert sorted(worker.process.poll() is None for worker in rig.workers) == [False, True]
    for loop, twin in zip(live, twins, strict=True):
        assert list(map(shown, loop.bundles)) == list(map(shown, twin.bundles))
        assert [bundle.continuity for bundle in loop.bundles] == [bundle.continuity for bundle in twin.bundles]
        assert {bundle.continuity.cause for bundle in loop.bundles} == {None, "overflow"}

    assert rig.redis.delete(*rig.redis.keys(f"{rig.prefix}:*manifest:*")) == len(live)
    advance(live, 3)  # Anthropic's framing leaves this small window room for two steps after a fresh start.
    for loop in live:
        miss, *later = loop.bundles[-3:]
        assert (miss.continuity.step, miss.continuity.reused) == (1, 0)
        for before, bundle in zip([miss, *later], later, strict=False):
            assert extends(bundle, before)
            assert (bundle.continuity.reused, bundle.continuity.cause) == (before.tokens, None)

    replayed = list(rig.client.replay("s"))
    assert {each.result for each in replayed} == {"identical"}
    assert {each.request for each in replayed} >= {bundle.request for loop in live for bundle in loop.bundles}
