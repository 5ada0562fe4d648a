"""What an agent's appending step costs as its window grows: in time, in memory, and in bytes written."""

import gc
import json
import time
from collections.abc import Iterator
from functools import partial
from statistics import median
from time import process_time
from typing import Any

import orjson
import psutil

from benchmarks.bench import Bench, Figures
from benchmarks.corpus import read_lines
from benchmarks.deployment import Deployment
from benchmarks.proxy import TOOLS, exchanges_in, history
from benchmarks.timing import summary, timed
from forebay.client import Client, connect

_BUDGET = 2_000_000
_TOKENS = {"short": 10_000, "long": 100_000, "very_long": 1_000_000}
_TIMED_STEPS, _ROUNDS, _MEMORY_STEPS, _WRITING_STEPS = 8, 6, 250, 20


class _Agent:
    """It sends its whole history at each step, freshly parsed, as a server gets it."""

    def __init__(self, client: Client, name: str, exchanges: Iterator[list[dict[str, Any]]], tokens: int) -> None:
        self._client, self._name, self._exchanges = client, name, exchanges
        self._messages = history(name, exchanges, tokens)
        self.new_bytes = 0
        for _ in range(3):
            self.step()

    def step(self) -> float:
        """Append a call and its result. Gives the step's CPU time."""
        self._messages += (exchange := next(self._exchanges))
        self.new_bytes += len(json.dumps(exchange))
        body = orjson.loads(orjson.dumps({"model": "gpt-4o", "tools": TOOLS, "messages": self._messages}))
        start = process_time()
        step = self._client.step(self._name, "t", body, _BUDGET, format="openai-chat", deadline_ms=300_000)
        seconds = process_time() - start
        if len(step.request["messages"]) != len(self._messages) or step.bundle.continuity.cause:
            raise RuntimeError("a step did more than append")
        return seconds


def windows(bench: Bench) -> Figures:
    """The agents are timed alternately. Each round has new ones, so that the short window stays short."""
    exchanges, seconds = exchanges_in(bench.shared), {name: list[float]() for name in _TOKENS}
    for names in [*[("short", "long")] * _ROUNDS, ("very_long",)]:
        with connect() as client:
            agents = {name: _Agent(client, name, exchanges, bench.sized(_TOKENS[name])) for name in names}
            gc.collect()
            for _ in range(_TIMED_STEPS):
                for name, agent in agents.items():
                    seconds[name].append(agent.step())
    growth = median(seconds["long"]) / median(seconds["short"])
    return {"windows": {name: summary(each) for name, each in seconds.items()}, "window_growth": growth}


def many_tools(bench: Bench) -> Figures:
    """A first step that brings 500 real tools, of which few fit. The encoder is loaded, and has seen none of them."""
    puts = (line for line in read_lines(bench.shared / "suites" / "tools" / "input.jsonl.gz") if line["type"] == "put")
    listed = json.loads((bench.shared / "samples" / "github-mcp-tools.json").read_bytes())
    tools = [
        {"name": t["name"], "description": t["description"], "parameters": t["inputSchema"]} for t in listed["tools"]
    ]
    tools += [json.loads(put["text"]) for put in puts]
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "List the open pull requests."}]}
    brought = [{"type": "function", "function": tool} for tool in tools[: bench.sized(500)]]
    with connect() as client:
        client.step("warm", "t", body | {"tools": TOOLS}, 16_000)
        step = partial(client.step, "s", "t", body | {"tools": brought}, 16_000, deadline_ms=300_000)
        return {"many_tools": {"tools": len(brought), "ms": round(timed(step) * 1000)}}


def window_memory(bench: Bench) -> Figures:
    with connect() as client:
        agent, process = _Agent(client, "s", exchanges_in(bench.shared), bench.sized(85_000)), psutil.Process()
        before = process.memory_info().rss
        for _ in range(bench.sized(_MEMORY_STEPS)):
            agent.step()
        return {"step_memory": (process.memory_info().rss - before) / 2**20}


def window_writes(bench: Bench) -> Figures:
    """Kafka's share is the growth of its segment files. Redis's is all that it was sent, reads and polls included."""
    with Deployment(bench) as deployment:
        deployment.add_worker()
        agent = _Agent(deployment.client, "s", exchanges_in(bench.shared), bench.sized(85_000))

        def written() -> tuple[int, int, int]:
            time.sleep(1)  # What follows an answer counts too.
            files = bench.folder.parent.rglob(f"{deployment.settings.prefix}*/*.log")
            to_kafka = sum(path.stat().st_size for path in files if path.stem.isdigit())
            return agent.new_bytes, to_kafka, deployment.tables.redis.info()["total_net_input_bytes"]

        before = written()
        for _ in range(_WRITING_STEPS):
            agent.step()
        new, to_kafka, to_redis = (now - then for now, then in zip(written(), before, strict=True))
    if to_kafka <= 0:
        raise RuntimeError("Kafka's files were not found")
    figures = {"new_bytes": new, "kafka_bytes": to_kafka, "redis_bytes": to_redis}
    return {"window_writes": figures, "bytes_per_new_byte": (to_kafka + to_redis) / new}
