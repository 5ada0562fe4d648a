"""Runs faults under load on one deployment, and has the checker judge each."""

from contextlib import suppress
from dataclasses import dataclass, field

from faults.checker import Checker, Findings
from faults.load import Load
from faults.model import CANARY
from faults.rig import PARTITIONS
from support.servers import eventually

TAKEOVER_SECONDS = 15


@dataclass
class Result:
    name: str
    load: Load
    findings: Findings = field(default_factory=Findings)
    # What else went wrong: no recovery, a worker that exited, a wrong message.
    failure: str | None = None
    has_stopped: bool = False

    @property
    def problems(self):
        found = [f"{kind}: {fault}" for kind, faults in vars(self.findings).items() for fault in sorted(faults)[:3]]
        return [*([self.failure] if self.failure else []), *found]

    @property
    def is_slow(self):
        return self.name.startswith("kill-") and (self.load.recovery or 0) > TAKEOVER_SECONDS


def run_faults(rig, faults, seed, events):
    """Gives a result for each fault up to the first that fails. A later fault may add to an earlier one's findings."""
    results = []
    rig.staff()
    for fault in faults:
        result = Result(fault.name, Load(rig.client, fault.name, seed))
        results.append(result)
        try:
            _run(rig, fault, result.load, events)
        except AssertionError as error:
            result.failure = str(error) or repr(error)
            with suppress(AssertionError):  # Events that are still on their way are not lost.
                result.load.finish()
        finally:
            result.load.abandon()
        is_last = bool(result.failure) or fault is faults[-1]
        checker = Checker(rig.bootstrap, rig.redis, rig.prefix, PARTITIONS)
        for each in results if is_last else [result]:
            checker.check(each.load, each.findings)
        if fault.stop and not result.failure:
            result.failure, result.has_stopped = _stop(rig, fault), True
        if CANARY in rig.logs():
            result.failure = "a candidate's text is in a worker's log"
        yield result
        if result.failure:
            return


def _run(rig, fault, load, events):
    if fault.prepare:
        fault.prepare(load)
    load.start()
    if fault.strike:
        fault.strike(rig, load)
    load.served()
    while load.sent < events:
        load.served()
    load.finish()
    load.agent.check_replay()
    restarts = load.agent.model.restarts
    assert not restarts or fault.loses_manifests, f"the long task lost its place {restarts} times"
    for worker in rig.workers:
        assert worker.process.poll() is None, f"a worker exited: {worker.log.read_text()[-1000:]}"
    rig.staff()


def _stop(rig, fault):
    try:
        words = fault.stop(rig)
        for worker in rig.workers:
            eventually(lambda worker=worker: worker.process.poll() is not None, "a worker to stop")
            last = worker.log.read_text()[-600:]
            assert worker.process.returncode == 1 and words in last, f"a worker did not say what to do: {last}"
    except AssertionError as error:
        return str(error)
    return None
