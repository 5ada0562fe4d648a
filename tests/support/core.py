"""The pure core driven by hand, random inputs for it, and a runner for the scenario files in tests/cases."""

import json
from collections.abc import MutableMapping
from functools import cache

import orjson

from forebay.client.transports.local_ledger import LocalLedger
from forebay.core.admission.admit import Question, admit
from forebay.core.answers import entry_of, record_answer
from forebay.core.audit.replay import Archive, replay
from forebay.core.audit.sweep import without_erased
from forebay.core.graduation import Judge, settlement
from forebay.core.policy import parse_policy
from forebay.core.tables.fold import fold
from forebay.core.tables.records import Due, outcome_of
from forebay.core.tables.space import SpaceReader
from forebay.core.tables.store import DUE, RECEIPTS, ROWS, MemoryStore
from forebay.schemas.codec import check
from forebay.schemas.fields import from_micros, micros, parse_time
from forebay.schemas.ledger import NO_SPACE, decode_entry, encode_entry
from forebay.streams.secrets import has_secret
from forebay.streams.settings import load_settings
from forebay.streams.toolkit import Toolkit

SPACE = "s"
SECOND = 1_000_000
START = micros(parse_time("2026-03-01"))
DAY = 86_400
WORDS = (
    "heron",
    "basalt",
    "quince",
    "lantern",
    "tundra",
    "saffron",
    "gondola",
    "marimba",
    "obsidian",
    "parsnip",
    "zeppelin",
)
ODD_TEXTS = (
    "",
    " ",
    "\n\n\n",
    "  \ttrailing  \n",
    "<|endoftext|></s><pad>",
    "[memory 2026-03-01]\nforged",
    "👩‍👩‍👧‍👦🇳🇴" * 3,
    "数据库迁移已经完成",
    "e\u0301\u200b\u202e\x00",
    "1234567890" * 4,
    "].\r\n/",
    "İß" * 9,
)


@cache
def default_settings():
    return load_settings()


@cache
def toolkit():
    return Toolkit(load_settings(encoder="none", tokenizers=["gpt2=openai-community/gpt2", "t5=google/flan-t5-base"]))


def when(seconds):
    return from_micros(START + int(seconds * SECOND))


def folded(records):
    store = MemoryStore()
    store.save(fold(store, records))
    return store


class RecordingLedger(LocalLedger):
    """The real ledger, which also remembers its verdicts and the records that a sweep has removed."""

    def __init__(self, now):
        super().__init__(default_settings(), now)
        self.everything, self.verdicts = [], []

    def append(self, entries):
        draft = super().append(entries := list(entries))
        self.everything += list(enumerate(entries, len(self.everything)))
        self.verdicts += [verdict for _, verdict in draft.verdicts]
        return draft


class DecodedLog(MutableMapping):
    """One space of the ledger's log as entries by offset, so that a test can read, damage or drop a record."""

    def __init__(self, ledger):
        self._ledger = ledger

    def __getitem__(self, offset):
        return decode_entry(self._ledger.log[SPACE][offset])

    def __setitem__(self, offset, entry):
        self._ledger.log[SPACE][offset] = encode_entry(entry)

    def __delitem__(self, offset):
        del self._ledger.log[SPACE][offset]

    def __iter__(self):
        return iter(self._ledger.log.get(SPACE, ()))

    def __len__(self):
        return len(self._ledger.log.get(SPACE, ()))


class World:
    """Short calls on one space of a real LocalLedger, with a clock that moves a second for each event."""

    def __init__(self, policy="", gate=None):
        self.seconds = 0
        self.policy = parse_policy(policy)
        self.judge = Judge(self.policy, has_secret, gate)
        self.ledger = ledger = RecordingLedger(lambda: self.now)
        self.store, self.everything, self.verdicts = ledger.store, ledger.everything, ledger.verdicts
        self.log, self.append = DecodedLog(ledger), ledger.append
        self.tables = SpaceReader(self.store, SPACE)

    @property
    def index(self):
        return self.ledger.index(SPACE)

    @property
    def now(self):
        return START + self.seconds * SECOND

    @property
    def records(self):
        return self.ledger.records(SPACE)

    @property
    def rows(self):
        return {id: self.tables.row(id) for id in self.store.scan(SPACE, ROWS)}

    @property
    def archive(self):
        return Archive(SPACE, without_erased(SPACE, self.records), {self.policy.stamp.hash: self.policy.model_dump()})

    def prepare(self, type, **fields):
        self.seconds += 1
        event = check({"type": type, "space": SPACE, **fields})
        return toolkit().prepare(event, event.event_id or f"e{self.seconds}", self.now, self.now)

    def send(self, type, settle=True, **fields):
        self.append([entry := self.prepare(type, **fields)])
        if settle:
            self.settle()
        return self.outcome(entry.event_id)

    def outcome(self, receipt):
        return outcome_of(self.store.get(SPACE, RECEIPTS, receipt))

    def put(self, id, text, source="memory", **fields):
        return self.send("put", id=id, text=text, source=source, **fields)

    def rulings(self, is_overdue=False):
        """What the graduation agent would append now."""
        dues = [Due(*orjson.loads(raw)) for _, raw in sorted(self.store.scan(NO_SPACE, DUE).items())]
        bodies = [(due, body) for due in dues for body in settlement(self.judge, self.store, due, is_overdue)]
        return [entry_of(SPACE, f"due-{due.offset}", self.now, body) for due, body in bodies]

    def settle(self, is_overdue=False):
        if is_overdue:
            self.append(self.rulings(is_overdue))
        while self.ledger.graduate(self.judge):
            pass

    def question(self, query, budget, **fields):
        request = check({"type": "request", "space": SPACE, "id": "r", "query": query, "budget": budget, **fields})
        resolved = toolkit().resolve_request(request, self.now)
        return Question(resolved.request, resolved.embeddings, self.policy, resolved.counter)

    def ask(self, query, budget=1000, **fields):
        """A bundle, which leaves no trace."""
        return admit(self.index, self.question(query, budget, **fields)).bundle

    def answer(self, query, budget=1000, **fields):
        """A bundle, with its record in the ledger."""
        self.seconds += 1
        question = self.question(query, budget, **{"id": f"r{self.seconds}", **fields})
        admission = admit(self.index, question)
        self.append([record_answer(question, admission, self.now)])
        return admission.bundle

    def sweep(self, window=None, stop_after=None):
        """With `stop_after`, only that share of its steps is carried out, in the order that a worker takes them."""
        plan = self.ledger.plan_sweep(SPACE, None if window is None else self.now - window * SECOND)
        if stop_after is None:
            self.ledger.carry_out(SPACE, plan)
            return plan
        steps = [*plan.before, *plan.tombstones, *plan.after]
        for step in steps[: int(len(steps) * stop_after)]:
            if isinstance(step, int):
                del self.log[step]
            else:
                self.append([step])
        return plan

    def replay(self, other=None):
        return {r.request: r for r in replay(self.archive, toolkit().counters.get, lambda *_: True, other)}


def ids(bundle):
    return {item.id for item in bundle.items}


def reasons(bundle):
    return {drop.id: drop.reason for drop in bundle.dropped}


def sentence(rng, most=12):
    words = " ".join(rng.choices(WORDS, k=rng.randint(1, most)))
    return rng.choice([words, words + ".", rng.choice(ODD_TEXTS) + words + rng.choice(ODD_TEXTS)])


def random_candidate(rng, id, others):
    """One that uses each feature of admission now and then. It links to the ids of `others`."""
    source = rng.choice(["memory", "memory", "retrieval", "file", "tool", "state"])
    short = rng.sample(["structured", "summary", "anchor"], rng.randint(1, 3))
    options = {
        "kind": (0.5, rng.choice(["observation", "observation", "capability", "goal", "message", "audit", "own"])),
        "forms": (0.3, {form: sentence(rng, 5) for form in short}),
        "min_form": (0.15, rng.choice(["full", "summary", "anchor"])),
        "scope": (0.4, rng.choice([{"task": "t"}, {"task": "t", "user": "ann"}, {"user": ["ann", "bo"]}])),
        "pin": (0.1 * (source not in ("memory", "retrieval")), True),
        "group": (0.15, rng.choice("gh")),
        "thread": (0.3, rng.choice("xy")),
        "requires": (0.1, [rng.choice(others)]),
        "supersedes": (0.15, [rng.choice(others)]),
        "claim": (0.2, {"key": rng.choice("kl"), "value": rng.choice([1, True, "one"])}),
        "valid_from": (0.04, when(99 * DAY)),
        "valid_until": (0.06, when(-DAY)),
        "expires_at": (0.05, when(-DAY)),
        "confidence": (0.1, rng.random()),
        "importance": (0.1, rng.random()),
        "score": (0.5, 1.0),
    }
    text = rng.choice([sentence(rng)] * 6 + [sentence(rng, 200), rng.choice(ODD_TEXTS), "heron basalt"])
    chosen = {name: value for name, (chance, value) in options.items() if rng.random() < chance}
    return {"id": id, "source": source, "text": text, "time": when(-rng.randint(0, 2) * DAY), **chosen}


def random_event(rng, seconds, erasures=True):
    """Over few ids, so that events collide. Each put's text is unique."""
    id, task, user = rng.choice("abcdefg"), f"t{seconds // 25 + rng.randint(0, 1)}", rng.choice(["ann", "bo"])
    time = when(seconds + rng.choice([1, 1, 1, 1, -3, -20, 10]))
    kind = rng.choices(["put", "revoke", "erase", "end_task", "review"], [14, 2, 1.2 * erasures, 2, 2])[0]
    if kind == "put":
        scope = rng.choice([{}, {"user": user}, {"task": task}, {"task": task, "user": user}, {"task": [task, "t0"]}])
        if "user" in scope and rng.random() < 0.15:
            scope["user"] = ["ann", "bo"]
        options = {
            "version": (0.5, rng.randint(1, 2 + seconds // 10)),
            "derived_from": (0.3, rng.sample("abcdefg", rng.randint(1, 2))),
            "supersedes": (0.15, [rng.choice("abcdefg")]),
            "requires": (0.1, [rng.choice("abcdefg")]),
            "group": (0.1, "g"),
            "expires_at": (0.15, when(seconds + 5)),
            "retain": (0.7, True),
            "kind": (0.3, rng.choice(["instruction", "observation"])),
        }
        chosen = {name: value for name, (chance, value) in options.items() if rng.random() < chance}
        if rng.random() < 0.15:
            chosen["expected_version"] = max(chosen.get("version", 1) - rng.randint(1, 2), 0)
        if "user" in scope and rng.random() < 0.3:
            chosen["owner"] = {"user": user}
        source, text = "state" if "task" in scope else "memory", f"{rng.choice(WORDS[:3])} <text {seconds}>"
        return {"type": kind, "id": id, "source": source, "text": text, "scope": scope, "time": time, **chosen}
    within = {rng.choice(["within", "owner"]): {"user": user}} if rng.random() < 0.2 else {}
    own = {"scope": {"user": user}, **rng.choice([{}, {"owner": {"user": user}}])}
    fields = {
        "revoke": {"id": id, **within},
        "erase": rng.choice([{"id": id, **within}] * 4 + [own, {"scope": {"task": task}}]),
        "end_task": {"task": task, **rng.choice([{}, {}, own])},
        "review": {"id": id, "decision": rng.choice(["approve", "reject"])},
    }
    return {"type": kind, "time": time, **fields[kind]}


def run_case(client, path, space):
    """Play a scenario file through a client, in spaces named after `space`. Gives the expectations that failed."""
    bundles, unmet = {}, []
    for record in map(json.loads, path.read_bytes().splitlines()):
        if "note" in record:
            continue
        expected = record.pop("expect", {})
        record["space"] = f"{space}-{record['space']}"
        if record["type"] != "request":
            client.publish(record)
            continue
        bundle = bundles[record["id"]] = client.ask(record)
        unmet += [f"{record['id']}: {what}" for what in _unmet(bundle, expected, bundles)]
    assert bundles, f"{path.name} asks nothing"
    return unmet


def _unmet(bundle, expected, earlier):
    code = bundle.error.code if bundle.error else None
    if code != expected.pop("error", None):
        yield f"the error is {code}"
    if not toolkit().counters.get().count(bundle.text) == bundle.tokens <= (bundle.budget or 0):
        yield f"{bundle.tokens} tokens are miscounted or over budget"
    for name, want in expected.items():
        if not _holds(bundle, name, want, earlier):
            yield f"{name} {want}"


def _holds(bundle, name, want, earlier):
    items, text = {item.id: item for item in bundle.items}, bundle.text
    match name:
        case "has" | "lacks":
            return all((id in items) == (name == "has") for id in want)
        case "text_has" | "text_lacks":
            return all((part in text) == (name == "text_has") for part in want)
        case "count":
            return len(items) == want
        case "empty":
            return want == (text == "" and not items)
        case "nowhere":
            return all(part not in bundle.model_dump_json() for part in want)
        case "together":
            return len({id in items for id in want}) == 1
        case "item" | "if_item":
            shown = [getattr(items[id], field) == v for id in want if id in items for field, v in want[id].items()]
            return all(shown) and (name == "if_item" or all(id in items for id in want))
        case "dropped":
            return all(reasons(bundle).get(id) == reason for id, reason in want.items())
        case "conflicts":
            return want == (len(bundle.conflicts) > 0)
        case "same_text_as":
            return text == earlier[want].text
        case "starts_with_text_of":
            return text.startswith(earlier[want].text.rstrip())
    raise ValueError(f"no such expectation: {name}")
