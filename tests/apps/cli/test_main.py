import os
import subprocess
import sys

import pytest

from forebay.cli.main import COMMANDS
from forebay.cli.options import live_address
from forebay.schemas.errors import SetupError
from forebay.stack.local import Member, StackState
from forebay.stack.process import ProcessId
from support.commands import FOREBAY, forebay, lines, put

NAMES = [name for group in COMMANDS.values() for name in group]
HEAVY = {"numpy", "onnxruntime", "faust", "kafka", "aiokafka", "redis", "tiktoken", "tokenizers", "fastapi", "torch"}
IMPORTS = """
import contextlib, io, sys
from forebay.cli.main import main
for command in sys.argv[1:]:
    sys.argv, before = ["forebay", *command.split()], set(sys.modules)
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())):
        try:
            main()
        except SystemExit as ending:
            assert not ending.code, command
    print(command, *{name.partition(".")[0] for name in set(sys.modules) - before}, sep=",")
"""


def imports(*commands):
    """The packages that each command adds to those of the commands before it."""
    done = subprocess.run([sys.executable, "-c", IMPORTS, *commands], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {command: set(names) for command, *names in (line.split(",") for line in done.stdout.splitlines())}


def test_help_imports_nothing_heavy():
    found = imports("--help", *(f"{name} --help" for name in NAMES))
    assert not found["--help"] & {"typer", "pydantic", "rich"}
    assert "typer" in found[f"{NAMES[0]} --help"]
    assert {command: names & HEAVY for command, names in found.items() if names & HEAVY} == {}


def test_a_live_client_loads_no_model_and_no_faust(live, space, tmp_path):
    (tmp_path / "events").write_text(lines(put(space, "a", "The lift is out of order.")))
    found = imports("publish events", f"admit lift --space {space}", f"erase --space {space} --id a")
    assert set().union(*found.values()) & HEAVY <= {"kafka", "redis"}
    assert "kafka" in found["publish events"]


def test_a_lexical_run_loads_no_encoder_and_no_server_client(tmp_path):
    request = {"type": "request", "space": "s", "id": "r", "query": "lift", "budget": 50}
    (tmp_path / "events").write_text(lines(put("s", "a", "The lift is out of order."), request))
    [found] = imports("run events --encoder none").values()
    assert found & HEAVY == {"numpy", "tiktoken"}


def test_a_misspelt_command_gets_a_suggestion():
    result = forebay("pubish")
    assert (result.status, result.out) == (2, "")
    assert "did you mean `publish`?" in result.err


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*FOREBAY, "policy"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_the_address_falls_back_in_order(monkeypatch, tmp_path):
    with pytest.raises(SetupError, match="forebay up"):
        live_address(None)
    (folder := tmp_path / ".forebay").mkdir()
    us = ProcessId.of(os.getpid())
    members = {"kafka": Member(port=11, process=us), "redis": Member(port=22, process=us)}
    StackState(prefix="blue", members=members).save(folder)
    assert live_address(None) == "kafka://127.0.0.1:11/blue?redis=127.0.0.1:22"
    StackState(members=members | {"kafka": Member(port=11, process=ProcessId(us.pid, us.started - 9))}).save(folder)
    with pytest.raises(SetupError, match="forebay up"):
        live_address(None)
    StackState(members=members).save(folder)
    monkeypatch.setenv("FOREBAY_KAFKA_SERVERS", "servers")
    assert live_address(None) == "servers"
    monkeypatch.setenv("FOREBAY_URL", "variable")
    assert (live_address(None), live_address("option")) == ("variable", "option")


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["status"], 1, "forebay up"),
        (["erase", "--space", "s", "--all", "--url", ""], 2, "the address is empty"),
        (["erase", "--space", "s"], 2, "exactly one of"),
        (["erase", "--space", "s", "--id", "a", "--all"], 2, "exactly one of"),
        (["erase", "--space", "s", "--scope", "user="], 2, "LABEL=VALUE"),
        (["admit", "q", "--space", "s", "--deadline", "nan"], 2, "seconds"),
        (["replay"], 2, "--verify"),
        (["review", "approve"], 2, "name the candidate"),
        (["run", "missing.jsonl"], 1, "missing.jsonl"),
    ],
)
def test_bad_use_names_its_cause(arguments, status, cause):
    result = forebay(*arguments)
    assert (result.status, result.out) == (status, "")
    assert cause in result.err
