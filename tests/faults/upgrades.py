"""Upgrades under load. The rig begins with workers of the last release."""

from support.servers import eventually


def hold_back_agent(load):
    """The long task starts after the upgrade, since the old workers refuse this client's steps."""
    load.drivers.remove(load.agent)


def stop_and_start(rig, load):
    """The documented way. The clients go on publishing while no worker runs."""
    _check_old(rig, load)
    for worker in rig.workers:
        assert worker.stop() == 0
    rig.release = None
    rig.staff()
    load.recover()
    _finish(rig, load)


def mix_releases(rig, load):
    """New workers join old ones that nobody stopped. One of those only answers requests, and so reads no ledger."""
    rig.add_worker("--role", "admission")
    rig.staff()
    _check_old(rig, load)
    old, rig.release = list(rig.workers), None
    rig.add_worker()
    for worker in old:
        eventually(lambda worker=worker: worker.process.poll() is not None, "an old worker to stop")
        last = worker.log.read_text()[-600:]
        assert worker.process.returncode == 1 and "upgrade Forebay" in last, f"it did not say what to do: {last}"
    load.recover()
    rig.staff()
    _finish(rig, load)


def _formats(rig):
    return {int(rig.redis.hget(key, "format")) for key in rig.redis.keys(f"{rig.prefix}:*:meta")}


def _check_old(rig, load):
    load.served()
    assert _formats(rig) == {2}, "the workers are not of the old release"


def _finish(rig, load):
    assert min(_formats(rig)) > 2, "an old worker could still read the tables"
    load.drivers.append(load.agent)
    load.agent.start()
