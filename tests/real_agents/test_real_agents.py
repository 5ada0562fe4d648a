"""Real agents run by `forebay wrap` against a scripted model. `make real-agents` installs them and runs this.

They are other people's programs, so they get an empty environment, and a network that has only loopback.
"""

import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from aiohttp import web

from forebay.core.formats import format_at
from support.commands import FOREBAY
from support.provider_replies import WRITERS, Use
from support.upstream import running_upstream

PROGRAMS = os.environ.get("FOREBAY_TEST_AGENTS")
pytestmark = pytest.mark.skipif(not PROGRAMS, reason="`make real-agents` runs these")
TASK, FILES, CODE = "Write the code of zone 0, row 30, to the file answer.", 14, "secret0r30x"
OPENCODE = {"$schema": "https://opencode.ai/config.json", "permission": "allow", "model": "anthropic/claude-sonnet-4-5"}

# By name: the command, the shell tool and its argument, and the configuration file that names the model's address.
AGENTS = {
    "claude": (
        ["claude", "-p", TASK, "--model", "claude-sonnet-4-5", "--allowedTools", "Bash"],
        ("Bash", "command"),
        ".claude/settings.json",
        lambda url: json.dumps({"env": {"ANTHROPIC_BASE_URL": url}}),
    ),
    "codex": (
        ["codex", "exec", "--skip-git-repo-check", "-c", 'sandbox_mode="danger-full-access"', TASK],
        ("exec_command", "cmd"),
        ".codex/config.toml",
        lambda url: f'openai_base_url = "{url}/v1"\n',
    ),
    "opencode": (
        ["opencode", "run", "--title", "Logs", TASK],
        ("bash", "command"),
        ".config/opencode/opencode.json",
        lambda url: json.dumps(OPENCODE | {"provider": {"anthropic": {"options": {"baseURL": f"{url}/v1"}}}}),
    ),
    "opencode-by-variable": (
        ["opencode", "run", "--title", "Logs", TASK],
        ("bash", "command"),
        ".config/opencode/opencode.json",
        lambda url: json.dumps(OPENCODE),
    ),
}


class Model:
    """It reads every log, recalls a line of the first, and writes down what it then sees."""

    def __init__(self, tool, argument):
        self.tool, self.argument, self.requests, self.violations = tool, argument, [], []

    def reply(self, seen):
        step = len(self.requests)
        if step <= FILES:
            return [Use(self.tool, {self.argument: f"cat log{step - 1}"})]
        if step == FILES + 1:
            return [Use("forebay_recall", {"query": "zone0r30"})]
        value = CODE if CODE.encode() in seen.raw else "unknown"
        return [Use(self.tool, {self.argument: f"echo {value} > answer"})] if step == FILES + 2 else ["It is written."]

    async def handle(self, request, seen):
        if not (format := request.method == "POST" and format_at(request.path)):
            return web.Response(status=404)
        body, is_the_agents_loop = seen.body, f'"{self.tool}"'.encode() in seen.raw or b"additional_tools" in seen.raw
        self.violations += format.violations(body)
        self.requests += [seen] if is_the_agents_loop else []
        parts = self.reply(seen) if is_the_agents_loop else ["A title."]
        response, events = WRITERS[format.name](parts, body, tokens := len(seen.raw) // 4, 0)
        response["usage"]["total_tokens"] = tokens + 10
        text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
        return web.Response(text=text, content_type="text/event-stream")


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_finishes_a_task_with_a_value_that_it_had_to_recall(name, tmp_path):
    assert [interface for _, interface in socket.if_nameindex()] == ["lo"], "this needs a network with only loopback"
    command, shell, config_name, config = AGENTS[name]
    (work := tmp_path / "work").mkdir()
    for number in range(FILES):
        rows = (f"the code of zone{number}r{row} is secret{number}r{row}x\n" for row in range(250))
        (work / f"log{number}").write_text("".join(rows))
    environment = {
        "HOME": str(tmp_path),
        "PATH": f"{Path(PROGRAMS).resolve()}:{Path(shutil.which('node')).parent}:/usr/bin:/bin",
        "TIKTOKEN_CACHE_DIR": os.environ["TIKTOKEN_CACHE_DIR"],
        "FOREBAY_ENCODER": "none",
        **dict.fromkeys(["ANTHROPIC_API_KEY", "CODEX_API_KEY"], "scripted"),
        **dict.fromkeys(["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "OPENCODE_DISABLE_MODELS_FETCH"], "1"),
    }
    with running_upstream() as upstream:
        upstream.handler = (model := Model(*shell)).handle
        (file := tmp_path / config_name).parent.mkdir(parents=True)
        file.write_text(config(upstream.url))
        environment |= {"ANTHROPIC_BASE_URL": f"{upstream.url}/v1"} if name.endswith("variable") else {}
        wrapped = [*FOREBAY, "wrap", "--budget", "40000", *command]
        done = subprocess.run(wrapped, cwd=work, env=environment, input="", capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr[-3000:]
    assert (work / "answer").read_text() == f"{CODE}\n"
    assert CODE.encode() not in model.requests[FILES].raw, "nothing was cleared, so the recall was not needed"
    assert model.violations == []
    assert max(len(seen.raw) for seen in model.requests) // 4 <= 40_000
    first, last = (seen.body for seen in (model.requests[0], model.requests[-1]))
    assert governing(last) == governing(first)
    assert TASK in json.dumps(last)
    assert "forebay_recall" not in done.stdout
    assert "Recalls: 1." in done.stderr
    assert "Its log is" not in done.stderr
    assert file.read_text().startswith(config(upstream.url))


def governing(body):
    """The agent's own tools, and its instructions. The first block of a system prompt may be a stamp."""
    tools = [tool.get("name") for tool in body.get("tools", []) if tool.get("name") != "forebay_recall"]
    leading = [item for item in body.get("input", [])[:3] if item.get("role") == "developer"]
    return tools, leading, [block["text"] for block in body.get("system", [])[-1:]], body.get("instructions")
