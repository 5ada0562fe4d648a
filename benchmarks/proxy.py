"""The delay to the first byte of a streamed reply, for a step that appends one call and its result.

The upstream answers at once, so a delay is all the proxy's own. The proxies take turns, so that noise hits them alike.
"""

import asyncio
import json
import lzma
import sys
from collections.abc import Iterator
from itertools import count, cycle
from pathlib import Path
from time import perf_counter
from typing import Any

import aiohttp
import orjson

from benchmarks.bench import Bench, Figures
from benchmarks.proxy_servers import HEADROOM, Servers
from benchmarks.timing import summary
from forebay.streams.counters import Counters

_BUDGET = 200_000
# Its prices are unknown, so nothing is cleared early, and the window stays as long as the history.
_MODEL = "benchmark"
# By name: how many conversations send at the same moment, the tokens of history in each, and the steps that are timed.
_LOADS = {"long": (1, 100_000, 40), "many": (50, 10_000, 5)}
_RESULT_CHARS = 2000
_UNTIMED_STEPS = 2
TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]
_HEADERS = {"content-type": "application/json", "authorization": "Bearer benchmark"}
Message = dict[str, Any]


def proxy(bench: Bench) -> Figures:
    exchanges, found = exchanges_in(bench.shared), {}
    with Servers() as servers:
        upstream = servers.upstream()
        urls = {"bare": servers.bare(upstream), "forebay": servers.forebay(upstream, _BUDGET)}
        urls |= {"headroom": servers.headroom(upstream)} if HEADROOM else {}
        for name, (conversations, tokens, steps) in _LOADS.items():
            chats = [history(f"{name} {number}", exchanges, bench.sized(tokens)) for number in range(conversations)]
            delays = asyncio.run(_delays(urls, chats, exchanges, steps))
            found[name] = {peer: summary(seconds) for peer, seconds in delays.items()}
            print(f"{name}, median ms:", {peer: each["p50"] for peer, each in found[name].items()}, file=sys.stderr)
    ratios = {f"proxy_{name}_vs_bare": each["forebay"]["p50"] / each["bare"]["p50"] for name, each in found.items()}
    return {"proxy": found, **ratios}


async def _delays(
    urls: dict[str, str], chats: list[list[Message]], exchanges: Iterator[list[Message]], steps: int
) -> dict[str, list[float]]:
    delays: dict[str, list[float]] = {peer: [] for peer in urls}
    # Each call opens a connection, since a server may close one that is idle during the others' turns.
    connector = aiohttp.TCPConnector(force_close=True)
    async with aiohttp.ClientSession(headers=_HEADERS, connector=connector) as session:
        for step in range(_UNTIMED_STEPS + steps):
            for chat in chats:
                chat += next(exchanges)
            bodies = [orjson.dumps({"model": _MODEL, "stream": True, "messages": c, "tools": TOOLS}) for c in chats]
            for peer, url in urls.items():
                seconds = await asyncio.gather(*(_first_byte(session, url, body) for body in bodies))
                delays[peer] += seconds if step >= _UNTIMED_STEPS else []
                await asyncio.sleep(0.05)  # What a proxy does after its answer must not delay the next proxy.
    return delays


async def _first_byte(session: aiohttp.ClientSession, url: str, body: bytes) -> float:
    start = perf_counter()
    async with session.post(f"{url}/v1/chat/completions", data=body, raise_for_status=True) as response:
        first = await response.content.readany()
        delay = perf_counter() - start
        if b"Done." not in first + await response.content.read():
            raise RuntimeError(f"{url} did not relay the reply")
    return delay


def history(name: str, exchanges: Iterator[list[Message]], tokens: int) -> list[Message]:
    counter = Counters("o200k_base", ()).get()
    chat = [{"role": "system", "content": "You are a coding agent."}, {"role": "user", "content": f"Fix bug {name}."}]
    while tokens > 0:
        chat += next(exchanges)
        tokens -= counter.count(chat[-1]["content"])
    return chat


def exchanges_in(shared: Path) -> Iterator[list[Message]]:
    """Calls with the results that recorded coding agents got. Each is numbered, so that no cache has seen it."""
    with lzma.open(shared / "runs" / "coding.jsonl.xz", "rt") as lines:
        messages = [message for line in lines for message in json.loads(line)["messages"]]
    results = [m["content"][:_RESULT_CHARS] for m in messages if m["role"] == "tool" and isinstance(m["content"], str)]
    for number, result in zip(count(), cycle(results)):
        function = {"name": "bash", "arguments": json.dumps({"command": f"step {number}"})}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        yield [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": f"Output {number}:\n{result}"},
        ]
