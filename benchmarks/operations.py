"""Every client call, route, adapter and command, on a small store and on one ten times the usual size."""

import json
import os
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any
from urllib.parse import urlsplit

import httpx

from benchmarks import adapters
from benchmarks.bench import Bench, Figures
from benchmarks.corpus import BUDGET
from benchmarks.deployment import Deployment
from benchmarks.proxy import TOOLS, exchanges_in
from benchmarks.proxy_servers import Servers
from benchmarks.timing import timed
from forebay.cli.main import COMMANDS
from forebay.client import Client, connect
from forebay.client.connecting import open_backend
from forebay.client.subscription import Subscription
from forebay.schemas.errors import Refused

_SPACE, _STEP_BUDGET = "s", 8000
_SMALL, _LARGE = 100, 10_000
_CALLS, _SLOW_SECONDS = 3, 0.3
_HELD = 2 * _CALLS + 1
Calls = dict[str, Callable[[], object]]


def operations(bench: Bench) -> Figures:
    table = _Table()
    for size, rows in {"small": _SMALL, "large": max(bench.sized(_LARGE), _SMALL)}.items():
        (folder := bench.folder / size).mkdir()
        _on_kafka(bench, partial(table.time, f"kafka_{size}"), rows, folder)
        _in_a_file(bench, partial(table.time, f"file_{size}"), rows, folder)
    table.time("no_store", _without_a_store(bench), 1)
    expected = [f"client.{name}" for name in dir(Client) if not name.startswith("_")]
    expected += [f"forebay {name}" for group in COMMANDS.values() for name in group]
    named = {name.partition(",")[0].partition(" -")[0] for name in table.ms}
    untimed = [name for name in expected if name not in named]
    return {"operations": table.ms, "untimed_operations": untimed, "failed_operations": table.failed}


class _Table:
    def __init__(self) -> None:
        self.ms: dict[str, dict[str, float]] = {}
        self.failed: list[str] = []

    def time(self, column: str, calls: Calls, most: int = _CALLS) -> None:
        """The median of a few calls. A slow one is made only once."""
        for name, call in calls.items():
            try:
                seconds = [timed(call)]
                seconds += [timed(call) for _ in range(most - 1 if seconds[0] < _SLOW_SECONDS else 0)]
            except Exception:  # One broken row must not cost the whole table.
                self.failed.append(f"{name} ({column})")
                traceback.print_exc()
            else:
                self.ms.setdefault(name, {})[column] = round(median(seconds) * 1000, 1)


class _Store:
    """A space in use. For each 100 candidates it has a past request with feedback, and a step of one long task."""

    def __init__(self, bench: Bench, address: str, client: Client, rows: int, folder: Path) -> None:
        self._corpus, self.address, self.client, self._folder = bench.corpus, address, client, folder
        self._serials, self._exchanges, self._ids = count(rows), exchanges_in(bench.shared), count(rows // 2)
        self._questions = [question for question in bench.corpus.questions if question.answer < rows]
        self._messages: list[dict[str, Any]] = [{"role": "user", "content": "Fix the bug."}]
        for number in range(rows // 100):
            question = self._questions[number % len(self._questions)]
            self.request = client.admit(_SPACE, question.text, BUDGET).request
            client.feedback(_SPACE, self.request, helpful=[f"c{question.answer}"])
            self.step = client.step(_SPACE, "long", self.body(), _STEP_BUDGET, format="openai-chat", offer_recall=True)
        note = {"type": "put", "space": _SPACE, "source": "state", "retain": True, "scope": {"task": "done"}}
        client.publish_many(
            note | {"id": f"n{n}", "text": f"Door {n} is blue.", "hold": n > 0} for n in range(_HELD + 1)
        )
        client.end_task(_SPACE, "done")
        client.put("shared", id="a", source="memory", text="The office closes at six.")
        client.wait(_SPACE)
        self._held = iter(range(1, _HELD + 1))

    def query(self) -> str:
        return self._questions[next(self._serials) % len(self._questions)].text

    def put(self) -> dict[str, Any]:
        put = self._corpus.put(_SPACE, next(self._serials))
        return {"type": "put", "space": _SPACE, "id": put.id, "source": put.source, "text": put.text}

    def ask(self) -> dict[str, Any]:
        return {"id": f"r{next(self._serials)}", "space": _SPACE, "query": self.query(), "budget": BUDGET}

    def body(self) -> dict[str, Any]:
        self._messages += next(self._exchanges)
        return {"model": "benchmark", "tools": TOOLS, "messages": list(self._messages)}

    def victim(self) -> str:
        return f"c{next(self._ids)}"

    def calls(self) -> Calls:
        client, recall = self.client, self.step.recall

        def end_task() -> None:
            task = f"task-{next(self._serials)}"
            client.put(_SPACE, id=task, source="state", text=f"Finished {task}.", retain=True, scope={"task": task})
            client.end_task(_SPACE, task)

        def tune() -> None:
            try:
                client.tune(_SPACE)
            except Refused as refusal:  # A small space has too little feedback to learn from.
                print(f"tune: {refusal}", file=sys.stderr)

        def first_answer() -> None:
            with connect(self.address) as other:
                other.ask(self.ask())

        reads: Calls = {
            "candidates": lambda: client.candidates(_SPACE),
            "candidates, with a search": lambda: client.candidates(_SPACE, search="camping trip"),
            "candidate": lambda: client.candidate(_SPACE, "c1"),
            "requests": lambda: client.requests(_SPACE),
            "why": lambda: client.why(_SPACE, self.request),
            "why, of a step": lambda: client.why(_SPACE, self.step.bundle.request),
            "history": lambda: client.history(_SPACE, "c1"),
            "funnel": lambda: client.funnel(_SPACE),
            "replay, of one request": lambda: list(client.replay(_SPACE, self.request)),
            "tune": tune,
            "export": lambda: list(client.export(_SPACE)),
            "spaces": client.spaces,
            "grants": lambda: client.grants(_SPACE),
            "reviews": lambda: client.reviews(_SPACE),
            "dead_letters": lambda: list(client.dead_letters(_SPACE)),
            "status": client.status,
            "admit": lambda: client.admit(_SPACE, self.query(), BUDGET),
            "ask": lambda: client.ask(self.ask()),
            "step": lambda: client.step(_SPACE, "long", self.body(), _STEP_BUDGET, offer_recall=True),
            "recall": lambda: client.recall(_SPACE, {"query": "step 0"}, **recall),
            "watch": lambda: _first(client.watch(_SPACE, self.query(), BUDGET)),
            "wait": lambda: client.wait(_SPACE, ["unknown"], timeout=0),
            "close, after `connect` and one admission": first_answer,
        }
        for name in ("bundles", "verdicts", "graduates", "memory_changes"):
            reads[name] = lambda name=name: _first(getattr(client, name)(_SPACE, from_start=True))  # type: ignore[misc]
        writes: Calls = {
            "put": lambda: client.put(_SPACE, id=self.victim(), source="memory", text=self.put()["text"]),
            "publish": lambda: client.publish(self.put()),
            "publish_many, of 20": lambda: client.publish_many(self.put() for _ in range(20)),
            "publish_messages": lambda: client.publish_messages(_SPACE, "other", next(self._exchanges)),
            "feedback": lambda: client.feedback(_SPACE, self.request, used=["c1"]),
            "end_task, with one note": end_task,
            "review": lambda: client.review(_SPACE, f"n{next(self._held)}", "approve"),
            "revoke": lambda: client.revoke(_SPACE, self.victim()),
            "grant": lambda: client.grant("tenant", ["shared"]),
        }
        return {f"client.{name}": call for name, call in (reads | self._applied(writes)).items()}

    def first_read(self) -> Calls:
        return {"client.why, as the first to read the ledger": lambda: self.client.why(_SPACE, self.request)}

    def erasing(self) -> Calls:
        return self._applied({"client.erase": lambda: self.client.erase(_SPACE, id=self.victim())})

    def _applied(self, writes: Calls) -> Calls:
        def apply(write: Callable[[], object]) -> None:
            write()
            if errors := [outcome.error for outcome in self.client.wait(_SPACE).values() if outcome.error]:
                raise RuntimeError(errors[0].message)

        return {name: partial(apply, write) for name, write in writes.items()}

    def routes(self, http: httpx.Client) -> Calls:
        step = {"space": _SPACE, "conversation": "long", "budget": _STEP_BUDGET, "offer_recall": True}
        bodies: dict[str, Callable[[], object]] = {
            "replay": lambda: {"space": _SPACE, "request": self.request},
            "admit": self.ask,
            "step": lambda: step | {"request": self.body()},
            "recall": lambda: {"space": _SPACE, "arguments": {"query": "step 0"}, **self.step.recall},
            "watch": self.ask,
            "confirm": lambda: {"space": _SPACE, "after": ["unknown"], "deadline_ms": 1},
            "events": self.put,
            "tune": lambda: {"space": _SPACE},
        }
        own = f"?space={_SPACE}"
        paths = [f"/v1/explain{own}&request={self.request}", f"/v1/history{own}&candidate=c1"]
        paths += [
            f"/v1/{name}{own}" for name in _words("candidates requests funnel grants reviews export dead-letters")
        ]
        paths += [f"/v1/{name}{own}&from_start=1" for name in _words("bundles verdicts graduates memory-changes")]
        paths += _words("/v1/spaces /v1/status /v1/heartbeat /v1/access /health /metrics /openapi.json /")
        _fetch(http, f"/v1/grants{own}")  # The gateway's first read of the ledger costs what any client's does.
        calls: Calls = {f"GET {urlsplit(path).path}": partial(_fetch, http, path) for path in paths}
        return calls | {f"POST /v1/{name}": partial(_fetch, http, f"/v1/{name}", body) for name, body in bodies.items()}

    def commands(self, names: Iterable[str] | None = None) -> Calls:
        folder, own = self._folder, f"--space {_SPACE}"
        (folder / "events.jsonl").write_text(json.dumps(self.put()))
        (folder / "asks.jsonl").write_text(json.dumps({"type": "request", **self.ask()}))
        (folder / "documents").mkdir(exist_ok=True)
        for number in range(10):
            (folder / "documents" / f"{number}.md").write_text(self.put()["text"])
        lines = {
            "admit": f"{own} camping",
            "publish": "events.jsonl",
            "run": "asks.jsonl",
            "sync, of 10 files": f"documents {own}",
            "watch": f"{own} camping --limit 1",
            "tail": f"{own} --from-start --limit 1",
            "spaces": "",
            "candidates": own,
            "requests": own,
            "why": f"{self.request} {own}",
            "history": f"c1 {own}",
            "funnel": own,
            "replay, of every request": f"--verify {own}",
            "tune": own,
            "status": "",
            "review": own,
            "grant": "--space tenant shared",
            "revoke": f"{own} {self.victim()}",
            "export": own,
            "dead-letters": own,
            "backup": "backup.jsonl.gz",
            "reembed, with nothing to do": own,
            "reconsume": "memory --from-offset 0",
            "rebuild": "",
            "erase": f"{own} --id {self.victim()} --yes",
            "erasures": "",
            "purge": "--yes",
        }
        return {
            f"forebay {name}": partial(_run, folder, f"{name.partition(',')[0]} {line} --url {self.address}")
            for name, line in lines.items()
            if names is None or name in names
        }


def _on_kafka(bench: Bench, time: Callable[..., None], rows: int, folder: Path) -> None:
    with Deployment(bench) as ours, Servers() as servers:
        time({"forebay worker, until ready": ours.add_worker}, 1)
        ours.load(bench.corpus.entries(_SPACE, range(rows)))
        store, urls, upstream = _Store(bench, ours.address, ours.client, rows, folder), {}, servers.upstream()

        def serve(name: str, *flags: str) -> None:
            command = [sys.executable, "-m", "forebay.cli", name, "--url", ours.address, "--port", "{port}", *flags]
            urls[name] = servers.start(command)

        time(store.first_read(), 1)
        time(store.calls())
        time({"forebay gateway, until it listens": partial(serve, "gateway")}, 1)
        time({"forebay proxy, until it listens": partial(serve, "proxy", "--upstream", upstream, "--strict")}, 1)
        with _http(urls["gateway"]) as gateway, _http(urls["proxy"]) as proxy:
            time(store.routes(gateway))
            chat = partial(_fetch, proxy, "/v1/chat/completions", lambda: store.body() | {"stream": True})
            chat()
            time({"POST /v1/chat/completions, of the proxy": chat})
            with adapters.runs(ours.client, ours.address, _SPACE, folder) as runs:
                time(runs)
            commands = store.commands()
            last = {name: commands.pop(f"forebay {name}") for name in ("erase", "erasures", "purge")}
            wrapping = f"wrap --url {ours.address} --upstream {upstream} true"
            time(commands | {"forebay wrap, around `true`": partial(_run, folder, wrapping)}, 1)
            time(store.erasing())
            time(
                {
                    "POST /v1/erase": partial(
                        _fetch, gateway, "/v1/erase", lambda: {"space": _SPACE, "id": store.victim()}
                    )
                }
            )
        time({f"forebay {name}": call for name, call in last.items()}, 1)
        empty = ours.address.replace(ours.settings.prefix, f"{ours.settings.prefix}-restored")
        time({"forebay restore": partial(_run, folder, f"restore backup.jsonl.gz --yes --url {empty}")}, 1)


def _in_a_file(bench: Bench, time: Callable[..., None], rows: int, folder: Path) -> None:
    backend: Any = open_backend(address := f"sqlite:///{folder / 'store.db'}", embedding_cache_bytes=0)
    with Client(backend) as client:
        with backend.ledger.turn():
            backend.ledger.append(bench.corpus.entries(_SPACE, range(rows)))
        store = _Store(bench, address, client, rows, folder)
        time(store.first_read(), 1)
        time(store.calls())
        time(store.commands(["admit", "publish", "candidates", "why", "status", "erase"]), 1)
        time(store.erasing())


def _without_a_store(bench: Bench) -> Calls:
    folder, runs = bench.folder, bench.shared / "samples" / "tau-bench-airline.jsonl.gz"
    lines = {
        "--help": "",
        "policy": "",
        "import, of 117 tools": f"{bench.shared / 'samples' / 'github-mcp-tools.json'} --space s",
        "eval, of 5 tasks": "--limit 5 --encoder none",
        "eval, of one recorded run": f"runs {runs} --limit 1 --encoder none",
        "demo --in-process": "",
        "up": "--detach",
        "down": "",
    }
    return {
        f"forebay {name}": partial(_run, folder, f"{name.partition(',')[0]} {line}") for name, line in lines.items()
    }


def _run(folder: Path, line: str) -> None:
    command = [sys.executable, "-m", "forebay.cli", *line.split()]
    done = subprocess.run(
        command, cwd=folder, env=os.environ, stdin=subprocess.DEVNULL, capture_output=True, timeout=120
    )
    # `tune` gives 1 if it finds no better policy.
    if done.returncode and not (line.startswith("tune") and done.returncode == 1 and b"Traceback" not in done.stderr):
        raise RuntimeError(f"forebay {line}: {(done.stdout[-500:] + done.stderr[-2000:]).decode()}")


def _http(url: str) -> AbstractContextManager[httpx.Client]:
    return httpx.Client(base_url=url, timeout=120, trust_env=False, headers={"authorization": "Bearer benchmark"})


def _fetch(http: httpx.Client, path: str, body: Callable[[], object] | None = None) -> None:
    """Read the whole reply, or the first of its server-sent events."""
    with http.stream("POST" if body else "GET", path, json=body and body()) as response:
        if response.is_error:
            raise RuntimeError(f"{path}: {response.read().decode()}")
        if "event-stream" in response.headers["content-type"]:
            next(line for line in response.iter_lines() if line.startswith("data:"))
        else:
            response.read()


def _first(subscription: Subscription[Any]) -> None:
    with subscription:
        if subscription.get(timeout=30) is None:
            raise TimeoutError("the subscription gave nothing")


def _words(text: str) -> list[str]:
    return text.split()
