"""Replays a recorded run into a real llama.cpp server, and reads how much of each prompt its cache served.

python -m benchmarks.llama_cache LLAMA_SERVER MODEL.gguf RUNS
"""

import argparse
import json
from pathlib import Path
from typing import Any

import httpx

from benchmarks.proxy_servers import Servers
from benchmarks.timing import until
from forebay.evaluation.runs.methods import NewestFirst, Setup
from forebay.evaluation.runs.prompts import PromptMeter
from forebay.evaluation.runs.recorded import Run, load_runs
from forebay.streams.counters import Counters
from forebay.streams.settings import load_settings

# A small model's own template may have no place for tools, and would leave them out of the prompt.
_TEMPLATE = Path(__file__).with_name("tools_template.jinja")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("server", "model", "runs"):
        parser.add_argument(name)
    parser.add_argument("--run", type=int, default=1, help="which run of the file, from 1")
    parser.add_argument("--budget", type=int, default=4000)
    parser.add_argument("--steps", type=int, help="only the first so many")
    parser.add_argument("--clip", type=int, help="cut each message to so many characters, for a slow machine")
    options = parser.parse_args()
    run = load_runs(options.runs, budget=options.budget, limit=options.run)[-1]
    window = NewestFirst(run, PromptMeter(Counters("o200k_base", ()).get(), run.format), Setup(load_settings()))
    clipped = [{**each, "content": (each.get("content") or "")[: options.clip]} for each in run.messages]
    histories = [clipped[: places.start] for places in run.replies[: options.steps]]
    flags = "--host 127.0.0.1 --port {port} --offline --ctx-size 8192 --parallel 1 --cache-ram 0 --threads 1 --jinja"
    for name in ("forebay", "whole history", "newest-first"):
        with Servers() as servers, httpx.Client(timeout=600, trust_env=False) as http:
            url = servers.start(
                [options.server, "-m", options.model, "--chat-template-file", str(_TEMPLATE), *flags.split()]
            )
            until(lambda: http.get(f"{url}/health").is_success, "llama.cpp")  # noqa: B023
            url = servers.forebay(url, run.budget) if name == "forebay" else url
            prompts = (window.prompt(each).messages if name == "newest-first" else each for each in histories)
            steps = [_timings(http, url, run, messages) for messages in prompts]
        answered = [step for step in steps if step]
        figures = {"steps": len(steps), "accepted": len(answered)}
        figures |= {
            "cached": sum(step["cache_n"] for step in answered),
            "new": sum(step["prompt_n"] for step in answered),
        }
        figures["largest"] = max(step["cache_n"] + step["prompt_n"] for step in answered)
        print(json.dumps({"method": name, **figures}), flush=True)


def _timings(http: httpx.Client, url: str, run: Run, messages: list[Any]) -> dict[str, int] | None:
    """The recorded reply stands for the model's, so one token is enough."""
    body = {"model": "local", "messages": messages, "tools": run.tools, "max_tokens": 1}
    response = http.post(f"{url}/v1/chat/completions", json=body)
    return dict(response.json()["timings"]) if response.is_success else None


if __name__ == "__main__":
    main()
