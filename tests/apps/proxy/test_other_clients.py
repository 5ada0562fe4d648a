"""Clients that are not installed with the project. Each test is skipped unless a variable says where its client is.

FOREBAY_TEST_NODE_SDKS: a folder in which `npm install openai @anthropic-ai/sdk` was run.
FOREBAY_TEST_MINI_PYTHON: the Python of an environment with `mini-swe-agent`.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

from support.provider_replies import Think, Use
from support.provider_rules import FORMATS
from support.proxy import log_part

NODE_SDKS, MINI_PYTHON = (os.environ.get(f"FOREBAY_TEST_{name}") for name in ("NODE_SDKS", "MINI_PYTHON"))
NOT_DOWNLOADED = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.mark.skipif(not NODE_SDKS, reason="FOREBAY_TEST_NODE_SDKS is not set")
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_the_node_sdks(proxy, upstream, format, stream):
    reads = [[Use("read") for _ in range(count)] for count in (3, 3, 2, 1)]
    recalls = [Use("forebay_recall", {"query": f"zone{zone}r30"}) for zone in (1, 2)]
    upstream.script(*reads, [Think("Where?"), recalls[0]], [Think("And?"), recalls[1], Use("read")], ["Done."])
    seen = json.loads(run("node", Path(__file__).with_name("node") / "agent.mjs", proxy.url, format, str(stream)))
    assert seen["replies"][-2:] == [["", ["read"]], ["Done.", []]]
    assert not seen["sawRecall"]
    assert b"secret1r30x" not in upstream.seen[4].raw
    assert b"secret1r30x" in upstream.seen[5].raw
    assert b"secret2r30x" in upstream.seen[6].raw
    # The last step may overflow and clear the older result, but both calls must stand where they were made.
    assert all(call.id.encode() in upstream.seen[6].raw for call in recalls)


@pytest.mark.skipif(not MINI_PYTHON, reason="FOREBAY_TEST_MINI_PYTHON is not set")
@pytest.mark.parametrize("model", ["openai/gpt-4o", "anthropic/claude-haiku-4-5"])
def test_mini_swe_agent_finishes_a_task_with_a_value_that_it_had_to_recall(proxy, upstream, space, tmp_path, model):
    for number in range(10):
        (tmp_path / f"log{number}").write_text(log_part(number))

    def act(seen):
        if (step := len(upstream.seen) - 1) < 10:
            return [Use("bash", {"command": f"cat log{step}"})]
        if step == 10:
            return [Use("forebay_recall", {"query": "zone1r30"})]
        value = "secret1r30x" if b"secret1r30x" in seen.raw else "unknown"
        command = f"echo {value} > answer" if step == 11 else "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
        return [Use("bash", {"command": command})]

    upstream.model, base = act, proxy.url if "claude" in model else f"{proxy.url}/v1"
    headers = json.dumps({"X-Forebay-Space": space, "X-Forebay-Budget": "6000"})
    settings = ["mini.yaml", f"model.model_kwargs.api_base={base}", f"model.model_kwargs.extra_headers={headers}"]
    options = ["-m", model, "-t", "Write the code of zone 1, row 30, to the file answer.", "-y", "--exit-immediately"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "MSWEA_CONFIGURED": "true"}
    environment |= {"OPENAI_API_KEY": "k", "ANTHROPIC_API_KEY": "k", "LITELLM_TELEMETRY": "False"}
    environment |= {f"LITELLM_LOCAL_{name}": "True" for name in NOT_DOWNLOADED}
    settings.append("model.cost_tracking=ignore_errors")  # Its own price look-up fails with some versions of LiteLLM.
    options += [word for setting in settings for word in ("-c", setting)]
    run(MINI_PYTHON, "-m", "minisweagent.run.mini", *options, "-o", "run.json", cwd=tmp_path, env=environment)
    assert b"secret1r30x" not in upstream.seen[10].raw
    assert (tmp_path / "answer").read_text() == "secret1r30x\n"
    assert "forebay_recall" not in (tmp_path / "run.json").read_text()
    assert len({past.scope["task"] for past in proxy.client.requests(space).items}) == 1
