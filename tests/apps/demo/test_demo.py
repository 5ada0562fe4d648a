import os
import signal
from pathlib import Path

import psutil
import pytest

from forebay.client import SetupError, connect
from forebay.demo import play, scenes
from forebay.demo.screen import Screen
from support.commands import forebay, refusing_address, started

LAST_WORD = "byte for byte"


def processes_in(folder):
    """Every member of a stack logs to its folder."""
    found = []
    for process in psutil.process_iter(["open_files"]):
        if any(Path(file.path).is_relative_to(folder) for file in process.info["open_files"] or ()):
            found.append(process.pid)
    return found


def test_in_process_it_reads_well_in_a_pipe(monkeypatch):
    monkeypatch.setenv("FOREBAY_POLICIES", "not-for-the-demo.toml")
    monkeypatch.setenv("COLUMNS", "80")
    before = dict(os.environ)
    result = forebay("demo", "--in-process")
    assert result.status == 0, result.err
    assert all(title in result.out for title in scenes.SCENES)
    assert "\x1b" not in result.out
    assert max(map(len, result.out.splitlines())) <= 80
    assert dict(os.environ) == before


def test_on_a_named_pipeline_it_leaves_a_space_to_explore(live_address):
    result = forebay("demo", "--url", live_address)
    assert result.status == 0, result.err
    [why] = [line.split()[1:] for line in result.out.splitlines() if line.startswith("  forebay why")]
    assert "no-downtime" in forebay(*why, "--url", live_address).out


def test_ctrl_c_on_its_own_servers_leaves_nothing_behind(tmp_path):
    with refusing_address() as nobody:
        users_own = {"FOREBAY_KAFKA_SERVERS": nobody, "FOREBAY_KAFKA_SECURITY_PROTOCOL": "SSL", "FOREBAY_URL": nobody}
        with started(
            "demo", env=os.environ | users_own | {"TMPDIR": str(tmp_path), "FOREBAY_ENCODER": "none"}
        ) as child:
            assert any("on real Kafka" in line for line in child.stdout), child.stderr.read()
            assert any(line.startswith("2. ") for line in child.stdout), child.stderr.read()
            members = [psutil.Process(pid) for pid in processes_in(tmp_path)]
            for _ in range(2):
                child.send_signal(signal.SIGINT)
            assert child.wait() == 130
    assert len(members) >= 3
    assert not any(member.is_running() for member in members)
    assert not list(tmp_path.glob("forebay-demo-*"))


def test_it_says_what_it_cannot_have_and_does_without(monkeypatch, tmp_path):
    def no_servers(folder):
        raise SetupError("could not fetch Java")

    monkeypatch.setattr(play, "running", no_servers)
    monkeypatch.setenv("FOREBAY_TOKENIZER", "lost")
    monkeypatch.setenv("FOREBAY_TOKENIZERS", f"lost={tmp_path}")
    monkeypatch.setenv("FOREBAY_ENCODER", str(tmp_path))
    result = forebay("demo")
    assert result.status == 0, result.err
    for cause in ("could not fetch Java", "gpt2 instead of lost", "by words alone"):
        assert cause in result.err
    for claim in ("in process", "counted by gpt2", LAST_WORD):
        assert claim in result.out


def test_a_scene_that_does_not_come_out_fails_the_demo(monkeypatch):
    without_successor = [memory for memory in scenes.memories() if "supersedes" not in memory]
    monkeypatch.setattr(scenes, "memories", lambda: without_successor)
    result = forebay("demo", "--in-process")
    assert result.status == 1
    assert "scene 3 did not come out" in result.err
    assert LAST_WORD not in result.out


@pytest.mark.parametrize("text", ["[bold red]x[/]", ":smile:", "\x1b[2J"])
def test_stored_text_stays_text(capsys, text):
    client = connect(encoder="none")
    client.put("s", id="a", source="state", text=text, pin=True)
    Screen().bundle(client.admit("s", "q", 50))
    assert ascii(text)[1:-1] in capsys.readouterr().out
