"""A steady load through the real client: for each space, a thread that writes, asks, and judges what it is told."""

import threading
from collections import Counter
from contextlib import contextmanager
from itertools import count
from random import Random
from time import monotonic, sleep

from faults.checker import fault_in
from faults.conversation import BUDGET, Conversation
from faults.model import CANARY, USERS, Model, SharedModel
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Unavailable
from support.servers import eventually

_SPACES, _WATCHED = 6, 2
_CYCLE_SECONDS = 1.0
_STEPS_A_CYCLE = 3
_DEADLINE_MS = 5000
# The client's own half second, and room for a busy machine.
_LATE_SECONDS = _DEADLINE_MS / 1000 + 2.5
_TRANSIENT = {"deadline_exceeded", "tables_not_ready", "overloaded", "unavailable"}


class Stopped(Exception):
    pass


class Driver(threading.Thread):
    def __init__(self, client, model, is_watching):
        super().__init__(daemon=True)
        self.client, self.model = client, model
        self.wrong, self.errors, self.bundles = [], Counter(), 0
        self.failure = None
        # When the latest cycle that has ended began, and when it ended.
        self.last_cycle = (0, 0)
        self.may_write, self.is_resting, self.is_ending, self.is_abandoned = True, False, False, False
        # Nobody reads it until the end, which makes it a slow subscriber too.
        self.watch = None
        if is_watching:
            self.watch = client.watch(model.space, "beacon", 200, scope={"user": USERS[0]}, pin=["beacon"])

    def run(self):
        try:
            for number in count():
                began = monotonic()
                self.is_resting = not self.may_write
                self._cycle(number)
                self.last_cycle = (began, monotonic())
                if self.is_ending:
                    return self._settle()
                sleep(max(began + (0.05 if self.is_resting else _CYCLE_SECONDS) - monotonic(), 0))
        except Stopped:
            pass
        except Exception as error:
            self.failure = error

    def _cycle(self, number):
        for model in () if self.is_resting else (self.model.shared, self.model):
            for batch in model.cycle(number):
                self._insist(self.client.publish_many, [event for event, _ in batch])
                model.acknowledge(batch)
        self._ask()
        self._ask_for_shared()

    def _settle(self):
        """Without the grant, no request waits for the shared space. Its last events must not be taken for lost."""
        self._insist(self._wait, self.model.shared.space)

    def _wait(self, space):
        if any(outcome.status == "pending" for outcome in self.client.wait(space).values()):
            raise Unavailable(ErrorCode.DEADLINE_EXCEEDED, "events are still on their way")

    def _ask(self):
        """One request pins what was written last. Another pins what is withdrawn or not the caller's, and must fail."""
        model, user = self.model, self.model.random.choice(USERS)
        shared = [f"@{model.shared.space}/{id}" for id in list(model.shared.states)[-15:]]
        recent = {id: model.seen(id)[2] for id in [*list(model.states)[-150:], *shared]}
        mine = [id for id, held in recent.items() if held and not held.revoked and held.user == user]
        barred = model.random.choice([id for id in recent if id not in mine])
        for pins in (mine, [barred]):
            self._judge(f"{CANARY} {barred}", user, pins)

    def _ask_for_shared(self):
        """A user pins its own shared candidate, which has just been revoked or erased, or has lost its grant."""
        shared = self.model.shared
        ids = {id: f"@{shared.space}/{id}" for id in list(shared.states)[-6:]}
        if barred := [id for id, name in ids.items() if not (held := self.model.seen(name)[2]) or held.revoked]:
            id = self.model.random.choice(barred if self.model.is_granted else barred[-3:])
            self._judge(CANARY, shared.states[id][0].user, [ids[id]])

    def _judge(self, query, user, pins):
        bundle = self._insist(self._ask_once, {"query": query, "budget": 8000, "scope": {"user": user}, "pin": pins})
        self.bundles += 1
        if fault := fault_in(bundle.model_dump(mode="json"), self.model, user, pins):
            self.wrong.append(fault)

    def _ask_once(self, request):
        began, id = monotonic(), f"r{self.bundles}-{self.errors.total()}"
        try:
            bundle = self.client.ask({"id": id, "space": self.model.space, "deadline_ms": _DEADLINE_MS, **request})
        finally:
            if (took := monotonic() - began) > _LATE_SECONDS:
                self.wrong.append(f"{id} was answered after {took:.1f} s")
        if bundle.error and bundle.error.code in _TRANSIENT:
            raise Unavailable(bundle.error.code, bundle.error.message)
        return bundle

    def _insist(self, call, argument):
        while not self.is_abandoned:
            try:
                return call(argument)
            except Unavailable as outage:
                self.errors[outage.code] += 1
                sleep(0.05)
        raise Stopped


class Agent(Driver):
    """It takes steps of one long task, in a space of its own. Its model is a Conversation."""

    def _cycle(self, number):
        for _ in range(0 if self.is_resting else _STEPS_A_CYCLE):
            errors = self.errors.total()
            step = self._insist(self._step, self.model.grow())
            self.bundles += 1
            if fault := self.model.fault_in(step.bundle.model_dump(mode="json"), self.errors.total() > errors):
                self.wrong.append(fault)

    def _settle(self):
        """Each step has waited for its own events."""

    def _step(self, request):
        return self.client.step(self.model.space, "long", request, BUDGET, deadline_ms=_DEADLINE_MS)

    def check_replay(self):
        results = Counter(each.result for each in self._insist(self._replay, self.model.space))
        if set(results) != {"identical"}:
            self.wrong.append(f"{self.model.space}: its steps replay as {dict(results)}")

    def _replay(self, space):
        return list(self.client.replay(space))


class Load:
    def __init__(self, client, name, seed):
        self.patience = 90
        shared = [SharedModel(f"{name}-{n}-shared", Random(f"{seed} {name} {n} shared")) for n in range(_SPACES)]
        self.models = [Model(f"{name}-{n}", Random(f"{seed} {name} {n}"), shared[n]) for n in range(_SPACES)]
        self.drivers = [Driver(client, model, n < _WATCHED) for n, model in enumerate(self.models)]
        self.agent = Agent(client, Conversation(f"{name}-agent", Random(f"{seed} {name} agent")), False)
        self.drivers.append(self.agent)
        self.recovery = None
        # What a fault sent besides: the places of records that must be dead-lettered, and requests to be answered.
        self.poison, self.flood = [], set()
        # What was wrong with the answers to a fault's own requests.
        self.wrong = []

    @property
    def sent(self):
        return sum(len(model.acknowledged) + len(model.shared.acknowledged) for model in self.models) + len(self.poison)

    def start(self):
        for driver in self.drivers:
            driver.start()
        self.served()

    def served(self):
        """Wait until each space has been through a whole cycle that began after now. Gives how long that took."""
        since, ends = monotonic(), {}

        def is_served():
            for driver in self.drivers:
                assert not driver.failure, f"a client raised {driver.failure!r}"
                if (cycle := driver.last_cycle)[0] >= since:
                    ends.setdefault(driver, cycle[1])
            return len(ends) == len(self.drivers)

        eventually(is_served, "every space to be served", self.patience)
        return max(ends.values()) - since

    def recover(self):
        self.recovery = max(self.recovery or 0, self.served())

    @contextmanager
    def idle(self):
        """No event is sent. Requests go on, since tables that went backwards would show in them."""
        for driver in self.drivers:
            driver.may_write = False
        eventually(lambda: all(driver.is_resting for driver in self.drivers), "the load to rest", self.patience)
        self.served()
        yield
        for driver in self.drivers:
            driver.may_write = True

    def finish(self):
        for driver in self.drivers:
            driver.is_ending = True
        eventually(lambda: not any(d.is_alive() for d in self.drivers), "the load to end", self.patience)
        for driver in self.drivers:
            assert not driver.failure, f"a client raised {driver.failure!r}"
            if driver.watch:
                text = driver.model.now("beacon").text
                while (bundle := driver.watch.get(20)) and text not in bundle.text:
                    pass
                if not bundle:
                    driver.wrong.append("a watch never got the last change")
                driver.watch.close()
                driver.watch = None  # A fault that failed finishes its load once more.

    def abandon(self):
        for driver in self.drivers:
            driver.is_abandoned = True
