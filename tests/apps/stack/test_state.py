"""`down` signals the stack's own processes and no others."""

import signal
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pytest

from forebay.schemas.errors import SetupError
from forebay.stack import down, up
from forebay.stack.local import Member, StackState
from forebay.stack.members import without_connection_settings
from forebay.stack.process import ProcessId


@pytest.fixture
def sleeper() -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(["sleep", "300"], start_new_session=True) as child:
        yield child
        child.kill()


def test_down_stops_a_member_once(tmp_path: Path, sleeper: subprocess.Popen[bytes]) -> None:
    StackState(members={"worker": Member(port=1, process=ProcessId.of(sleeper.pid))}).save(tmp_path)
    assert down(tmp_path) == ["worker"]
    assert sleeper.wait() == -signal.SIGTERM
    assert down(tmp_path) == []


def test_down_spares_a_process_that_was_given_a_members_id(tmp_path: Path, sleeper: subprocess.Popen[bytes]) -> None:
    stranger = ProcessId.of(sleeper.pid)
    StackState(members={"worker": Member(port=1, process=replace(stranger, started=stranger.started - 1))}).save(
        tmp_path
    )
    assert down(tmp_path) == []
    assert sleeper.poll() is None


def test_a_process_that_ignores_sigterm_is_killed() -> None:
    deaf = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); print(flush=True); time.sleep(60)"
    with subprocess.Popen([sys.executable, "-c", deaf], stdout=subprocess.PIPE, start_new_session=True) as child:
        child.stdout.readline()
        ProcessId.of(child.pid).stop(grace_seconds=0.1)
    assert child.returncode == -signal.SIGKILL


def test_down_creates_no_folder(tmp_path: Path) -> None:
    assert down(tmp_path / "absent") == []
    assert not (tmp_path / "absent").exists()


def test_damaged_state_says_what_to_do(tmp_path: Path) -> None:
    (tmp_path / "stack.json").write_text("{")
    with pytest.raises(SetupError, match=r"stack\.json is damaged"):
        down(tmp_path)


def test_a_file_is_no_folder(tmp_path: Path) -> None:
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match="as the stack's folder"):
        up(tmp_path / "file")


def test_only_settings_for_other_servers_are_withheld() -> None:
    kept = {"FOREBAY_ENCODER": "none", "FOREBAY_POLICIES": "a.toml", "HOME": "/home/ada"}
    withheld = {"FOREBAY_KAFKA_PASSWORD": "x", "forebay_redis_cluster": "1", "FOREBAY_REPLICATION": "3"}
    assert without_connection_settings(kept | withheld) == kept
