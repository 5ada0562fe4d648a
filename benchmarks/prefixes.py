"""How much of a bundle a provider's prompt cache could reuse from the step before, in the recorded agent runs."""

from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import pairwise
from multiprocessing import get_context
from os.path import commonprefix
from statistics import median
from typing import Any

import orjson

from benchmarks.bench import Bench, Figures
from benchmarks.corpus import read_lines
from forebay.client import Client
from forebay.client.transports.local import LocalBackend
from forebay.schemas.bundle import Bundle
from forebay.schemas.codes import ErrorCode
from forebay.streams.settings import Settings
from forebay.streams.toolkit import Toolkit

_SAMPLES = {"tau-bench-airline": "messages", "who-and-when": "history"}
_BUDGETS = (3000, 8000)
_FORMATS = ("text", "openai-chat")
_MOST_STEPS = 20


def prefixes(bench: Bench) -> Figures:
    found = {}
    for sample, field in _SAMPLES.items():
        runs = read_lines(bench.shared / "samples" / f"{sample}.jsonl.gz")
        with ProcessPoolExecutor(mp_context=get_context("spawn"), initializer=_embed_each_query_once) as pool:
            played = list(pool.map(partial(_play, field=field), runs[: bench.sized(len(runs))]))
        for way in played[0]:
            steps = [pair for run in played for pair in pairwise(run[way]) if all(pair)]
            kept = [len(commonprefix(pair)) for pair in steps]  # noqa: RUF071
            found[f"{sample} {way}"] = {
                "steps": len(steps),
                "pins_exceed_budget": sum(not prompt for run in played for prompt in run[way]),
                "share": round(sum(kept) / sum(len(later) for _, later in steps), 3),
                "median": round(median(n / len(later) for n, (_, later) in zip(kept, steps, strict=True)), 3),
            }
    return {"common_prefix": found}


def _embed_each_query_once() -> None:
    """Nothing here is timed, and each query is asked in every format and budget."""
    encoder: Any = Toolkit(Settings()).encoder
    encoder.embed_query = cache(encoder.embed_query)


def _play(run: dict[str, Any], field: str) -> dict[str, list[bytes]]:
    """A bundle before each turn that a model wrote, asked with the user's latest words."""
    client, space = Client(LocalBackend(Settings(encoder_threads=1))), "run"
    turns, published = run[field], 0
    prompts: dict[str, list[bytes]] = {f"{format} {budget}": [] for format in _FORMATS for budget in _BUDGETS}
    steps = [n for n, turn in enumerate(turns) if n and turn["role"] not in ("user", "human", "tool", "system")]
    for step in steps[:_MOST_STEPS]:
        client.publish_messages(space, "t", run | {field: turns[:step]}, skip=published)
        published = step
        said = [turn["content"] for turn in turns[:step] if turn["role"] == "user"]
        request = {"id": "r", "space": space, "query": run.get("question") or said[-1], "scope": {"task": "t"}}
        for way, made in prompts.items():
            format, budget = way.split()
            made.append(_bytes(client.ask(request | {"format": format, "budget": int(budget), "reader": way})))
    return prompts


def _bytes(bundle: Bundle) -> bytes:
    if bundle.error and bundle.error.code is ErrorCode.PINS_EXCEED_BUDGET:
        return b""
    if bundle.error:
        raise RuntimeError(bundle.error.message)
    return bundle.text.encode() if bundle.format == "text" else orjson.dumps([bundle.tools, bundle.messages])
