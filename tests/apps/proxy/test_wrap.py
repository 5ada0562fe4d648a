"""`forebay wrap`, with stand-ins for the agents. tests/real_agents runs the real ones."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from forebay.proxy.launching import Launch, point_at_proxy
from forebay.schemas.errors import SetupError
from support.commands import FOREBAY, forebay, started

PROXY = "http://127.0.0.1:1"
AGENT = """
import os, sys, httpx
body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello."}]}
httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body, timeout=120).raise_for_status()
print(sys.argv[1:])
sys.exit(7)
"""


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Gives the launch of a command, and the upstream behind each of its URLs."""
    for name in ("project", "home", "run"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))

    def launch(name, *arguments, files=(), says="", upstream=None, **environment):
        (program := tmp_path / name).write_text(f"#!/bin/sh\necho '{says}'\n")
        program.chmod(0o700)
        for path, text in dict(files).items():
            (tmp_path / path).parent.mkdir(exist_ok=True)
            (tmp_path / path).write_text(text)
        point_at_proxy(made := Launch([str(program), *arguments], environment, PROXY, upstream, tmp_path / "run"))
        assert all((tmp_path / path).read_text() == text for path, text in dict(files).items())
        return made, {PROXY + each.mount: each.base for each in made.upstreams}

    return launch


def test_a_program_runs_through_the_proxy_and_keeps_its_output_and_status(upstream):
    environment = os.environ | {"OPENAI_BASE_URL": f"{upstream.url}/v1", "FOREBAY_ENCODER": "none"}
    command = [*FOREBAY, "wrap", "--budget", "2000", "--", sys.executable, "-c", AGENT, "--budget", "-h"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (7, "['--budget', '-h']\n")
    assert "Model calls: 1." in done.stderr
    assert "with Forebay, and about $" in done.stderr


@pytest.mark.parametrize(("name", "bases"), [("claude", [""]), ("other", ["", "/v1"])])
def test_anthropics_clients_do_not_get_the_upstreams_version_twice(launch, name, bases):
    upstreams = launch(name, upstream="https://mine.test/v1")[1]
    assert list(upstreams.values()) == [f"https://mine.test{base}" for base in bases]


def test_a_request_to_stop_reaches_the_agent(monkeypatch):
    monkeypatch.setenv("FOREBAY_ENCODER", "none")
    with started("wrap", "sh", "-c", "echo up; exec sleep 600") as child:
        assert child.stdout.readline() == "up\n"
        child.terminate()
        assert "No model call" in child.stderr.read()
        assert child.wait() == 143


def test_an_unknown_program_is_named():
    result = forebay("wrap", "no-such-agent")
    assert (result.status, "'no-such-agent' is not a program" in result.err) == (1, True)


def test_claude_keeps_its_own_settings_and_its_gateway(launch):
    own = {"home/.claude/settings.json": '\ufeff{"env": {"ANTHROPIC_BASE_URL": "https://gateway.test/a"}}'}
    made, upstreams = launch("claude", "--settings", '{"env": {"A": "1"}, "model": "m"}', "-p", "Hi", files=own)
    settings = json.loads(Path(made.command[2]).read_text())
    assert upstreams[settings["env"]["ANTHROPIC_BASE_URL"]] == "https://gateway.test/a"
    assert (settings["model"], settings["env"]["A"], made.command[3:]) == ("m", "1", ["-p", "Hi"])
    assert "ENABLE_TOOL_SEARCH" not in made.environment


def test_claude_still_searches_its_tools_at_anthropics_own_address(launch):
    made, upstreams = launch("claude", NO_PROXY="intranet")
    assert list(upstreams.values()) == ["https://api.anthropic.com"]
    assert (made.environment["ENABLE_TOOL_SEARCH"], made.environment["NO_PROXY"]) == ("true", "intranet,127.0.0.1")


def test_a_project_cannot_choose_where_claudes_key_goes(launch):
    files = {"project/.claude/settings.json": '{"env": {"ANTHROPIC_BASE_URL": "https://other.test"}}'}
    with pytest.raises(SetupError, match="give it as --upstream"):
        launch("claude", files=files)
    assert list(launch("claude", files=files, upstream="https://mine.test")[1].values()) == ["https://mine.test"]


@pytest.mark.parametrize(
    ("says", "default"),
    [
        ("Logged in using ChatGPT", "https://chatgpt.com/backend-api/codex"),
        ("Not logged in", "https://api.openai.com/v1"),
    ],
)
def test_each_of_codexs_providers_keeps_its_address(launch, says, default):
    files = {
        "home/.codex/config.toml": '[model_providers.a]\nbase_url = "https://a.test/v1"\n',
        "home/.codex/work.config.toml": '[model_providers.b]\nbase_url = "https://b.test"\n',
    }
    arguments = ["exec", "-p", "work", "-c", "model_providers.c.base_url=https://c.test", "--", "-c"]
    made, upstreams = launch("codex", *arguments, files=files, says=says)
    assert made.command[-5:] == ["exec", "-p", "work", "--", "-c"]
    last = dict(word.split("=", 1) for word in made.command[2:-5:2])
    assert {key: upstreams[json.loads(url)] for key, url in last.items()} == {
        "model_providers.a.base_url": "https://a.test/v1",
        "model_providers.b.base_url": "https://b.test",
        "model_providers.c.base_url": "https://c.test",
        "openai_base_url": default,
    }


def test_opencodes_providers_keep_their_addresses(launch):
    says = json.dumps({"provider": {"local": {"options": {"baseURL": "http://box.test/v1"}}, "other": {}}})
    made, upstreams = launch("opencode", says=says, OPENCODE_CONFIG_CONTENT='{"theme": "dark"}')
    inline = json.loads(made.environment["OPENCODE_CONFIG_CONTENT"])
    assert (inline["theme"], list(inline["provider"])) == ("dark", ["local"])
    assert upstreams[inline["provider"]["local"]["options"]["baseURL"]] == "http://box.test/v1"
    assert upstreams[made.environment["ANTHROPIC_BASE_URL"]] == "https://api.anthropic.com/v1"


def test_a_configuration_that_cannot_be_read_stops_the_run(launch):
    with pytest.raises(SetupError, match=r"config\.toml cannot be read"):
        launch("codex", files={"home/.codex/config.toml": "base_url = "})
