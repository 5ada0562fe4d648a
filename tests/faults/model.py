"""What one space's client does, and what the tables must hold after it. Nothing here comes from the product.

Most candidates change once or twice in the cycles after their put, and then never again. So an old write that came a
second time would still show at the end, and would not be covered by a later one.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import count

# It is in every text, so that a log can be searched for it.
CANARY = "quillwort"
USERS = ("ann", "bob", "cy")
_NEW_A_CYCLE = 60
_SOURCES = ("memory", "tool", "retrieval", "state")


@dataclass(frozen=True)
class Held:
    text: str
    source: str
    user: str
    version: int
    revoked: bool = False


class Model:
    """`states` has each id's states in order, None where it has no row. Every space uses the same ids."""

    def __init__(self, space, random, shared=None):
        self.space, self.random, self.shared, self.is_granted = space, random, shared, False
        self.states = defaultdict(list)
        self.verdicts = {}
        self.acknowledged, self.refused = set(), set()
        self.skew = timedelta()
        self._serial = count()
        self._passing, self._erasures, self._returning = [], [], []
        self._time = datetime.now(UTC)

    def now(self, id):
        return self.states[id][-1] if self.states.get(id) else None

    def seen(self, id):
        """The space, id and state behind an id that a request of this space may use."""
        if self.is_granted and id.startswith(prefix := f"@{self.shared.space}/"):
            return self.shared.space, id.removeprefix(prefix), self.shared.now(id.removeprefix(prefix))
        return self.space, id, self.now(id)

    def cycle(self, number):
        """Batches of pairs: an event, and the states that it leads to."""
        passing, self._passing = self._passing, [f"c{number}-{n}" for n in range(_NEW_A_CYCLE // 2)]
        self.random.shuffle(self._passing)
        replaced, revoked, erased = passing[::3], passing[1::3], passing[2::3]
        task = f"task-{number}"
        notes = [self._note(f"n{number}-{n}", task, retain=n < 2) for n in range(4)]
        yield [
            *self._put_passing(self._passing),
            *(self._put(f"k{number}-{n}", "lasting") for n in range(_NEW_A_CYCLE // 2)),
            *(self._put(id, "replaced") for id in [*replaced, "beacon"]),
            *(self._put(id, "returned") for id in self._returning),
            *notes,
        ]
        # These ids have just been put again, so an erasure that applied twice would destroy them.
        again = [(event, {}) for event, _ in self._erasures]
        self._erasures = [(self._event("erase", id=id), {id: None}) for id in erased]
        self._returning = erased[::2]
        revocations = [(self._event("revoke", id=id), {id: replace(self.now(id), revoked=True)}) for id in revoked]
        # The grant is withdrawn for one cycle in five.
        grant = self._event("grant", shared=[self.shared.space] if number % 5 < 4 else [])
        grants = [(grant, {})] if number % 5 in (0, 4) else []
        yield [*grants, *again, *revocations, *self._erasures]
        kept = {e["id"]: replace(self.now(e["id"]), source="memory") if e["retain"] else None for e, _ in notes}
        yield [(self._event("end_task", task=task, deadline_ms=120_000), kept)]

    def acknowledge(self, batch):
        for event, states in batch:
            self.acknowledged.add(event["event_id"])
            if event["type"] == "grant":
                self.is_granted = bool(event["shared"])
            for id, state in states.items():
                self.states[id].append(state)
                if event["type"] == "end_task":
                    self.verdicts[id] = "graduated" if state else "discarded"

    def _put(self, id, word, source=None):
        earlier = [state for state in self.states.get(id, ()) if state]
        user = earlier[-1].user if earlier else USERS[0] if id == "beacon" else self.random.choice(USERS)
        version = len(earlier) + 1
        text = f"{CANARY} {word} <{self.space} {id} {version}> {self.random.getrandbits(48):x}"
        held = Held(text, source or self.random.choice(_SOURCES), user, version)
        event = self._event("put", id=id, source=held.source, text=text, version=version, scope={"user": user})
        if self.skew and word == "replaced":  # A second producer, whose clock is behind the first's.
            event["time"] -= timedelta(hours=1)
        return event, {id: held}

    def _put_passing(self, ids):
        """The first of every three is a draft, which the next cycle replaces. It revokes or erases the others."""
        return [self._put(id, "passing" if n % 3 else "draft") for n, id in enumerate(ids)]

    def _note(self, id, task, retain):
        event, states = self._put(id, "noted", "state")
        return event | {"retain": retain, "scope": event["scope"] | {"task": task}}, states

    def _event(self, type, **fields):
        self._time = max(self._time + timedelta(microseconds=1), datetime.now(UTC))
        stamps = {"event_id": f"e{next(self._serial)}", "time": self._time + self.skew}
        return {"type": type, "space": self.space, **stamps, **fields}


class SharedModel(Model):
    """A shared space. In each cycle it gains three candidates, and the last three are replaced, revoked and erased."""

    def cycle(self, number):
        yield self._put_passing(f"s{number}-{n}" for n in range(3))
        if self.now(f"s{number - 1}-0"):
            replaced, revoked, erased = (f"s{number - 1}-{n}" for n in range(3))
            yield [self._put(replaced, "replaced")]
            yield [
                (self._event("revoke", id=revoked), {revoked: replace(self.now(revoked), revoked=True)}),
                (self._event("erase", id=erased), {erased: None}),
            ]
