"""Real agent runs, replayed step by step. FOREBAY_ALL_RUNS=1 replays all fifty instead of two."""

import gzip
import json
import os
from collections import Counter

import pytest

from forebay.client import connect
from forebay.ingest.convert import to_events
from support.provider_rules import FORMATS, check_request, said

EVERY = 1 if os.environ.get("FOREBAY_ALL_RUNS") else 25


def runs(path):
    with gzip.open(path) as file:
        return [json.loads(line) for line in file]


@pytest.mark.parametrize("format", FORMATS)
def test_each_step_of_an_airline_run_gives_a_valid_request_or_a_typed_error(shared_dir, format):
    tally = Counter()
    with connect(encoder="none") as client:
        for number, run in list(enumerate(runs(shared_dir / "samples/tau-bench-airline.jsonl.gz")))[::EVERY]:
            space, messages = f"run{number}", run["messages"]
            for step in range(2, len(messages) + 1):
                client.publish_messages(space, "t", messages[:step], skip=step - 1 if step > 2 else 0)
                users = [message["content"] for message in messages[:step] if message["role"] == "user"]
                for budget in (2000, 3000, 6000):
                    ask = {"id": "r", "space": space, "query": users[-1], "budget": budget, "scope": {"task": "t"}}
                    bundle = client.ask({**ask, "format": format})
                    tally[budget, bundle.error.code.value if bundle.error else "ok"] += 1
                    if bundle.error:
                        assert bundle.error.code == "pins_exceed_budget"
                        assert budget == 2000
                        continue
                    check_request(bundle)
                    assert said(bundle, "system") == [messages[0]["content"]]
                    assert "forebay_context" not in str(bundle.messages)
                    assert said(bundle, "tool").count("[no result]") <= ("tool_calls" in messages[step - 1])
                    places = [int(item.id.rsplit(":", 1)[1]) for item in bundle.items[1:]]
                    assert places == sorted(places)
                    if users[-1] not in said(bundle, "user"):
                        tally[budget, "no room for the user's turn"] += 1
                        asked = max(at for at in range(step) if messages[at]["role"] == "user")
                        id = bundle.items[0].id.replace("system1", str(asked))
                        assert client.ask({**ask, "format": format, "pin": [id]}).error, (number, step, budget)
    print(format, sorted(tally.items()))
    assert tally[2000, "ok"]


@pytest.mark.parametrize("format", FORMATS)
def test_a_multi_agent_log_names_its_speakers_beside_a_tool_catalogue(shared_dir, format):
    log = runs(shared_dir / "samples/who-and-when.jsonl.gz")[0]
    tools = json.loads((shared_dir / "samples/github-mcp-tools.json").read_text())
    with connect(encoder="none") as client:
        client.publish_messages("s", "t", log)
        catalogue = [put.model_copy(update={"pin": True}) for put in to_events(tools, "s")]
        client.publish_many(catalogue)
        bundle = client.admit("s", log["question"], 120_000, scope={"task": "t"}, format=format)
    check_request(bundle)
    assert len(bundle.tools) == 117
    assert said(bundle, "user")[0] == log["history"][0]["content"]
    assert "WebSurfer" in {m.get("name") for m in bundle.messages} | {
        t.split(":")[0] for t in said(bundle, "assistant")
    }
