"""`forebay up` and `forebay down`, as a user runs them."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import httpx
import psutil
import pytest
from redis import Redis

from forebay.stack import down, running
from forebay.stack.local import Member, locked_state
from forebay.streams.settings import load_settings

FOREBAY = [sys.executable, "-m", "forebay.cli"]
PUT = {"type": "put", "space": "acme", "id": "db", "source": "memory", "text": "The event store runs on PostgreSQL."}
REQUEST = {"type": "request", "space": "acme", "id": "r1", "query": "What does the event store run on?", "budget": 256}
OTHER_SERVERS = {"FOREBAY_KAFKA_SECURITY_PROTOCOL": "SASL_SSL", "FOREBAY_REDIS_PASSWORD": "of-another-redis"}


@pytest.fixture
def folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Path]:
    monkeypatch.setenv("FOREBAY_ENCODER", "none")
    yield tmp_path / "my stack"
    down(tmp_path / "my stack")


def forebay(*arguments: object, status: int = 0, **environment: str) -> subprocess.CompletedProcess[str]:
    # This returns only when the pipes close, so it also shows that no server holds them.
    command = [*FOREBAY, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **environment})
    assert result.returncode == status, result.stderr
    return result


def members(folder: Path) -> dict[str, Member]:
    with locked_state(folder) as state:
        return state.members


def survivors(folder: Path) -> list[str]:
    def lives(pid: int) -> bool:
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [name for name, member in members(folder).items() if lives(member.process.pid)]


def test_down_then_up_loses_nothing_and_leaves_no_process(folder: Path, tmp_path: Path) -> None:
    (events := tmp_path / "events.jsonl").write_text(json.dumps(PUT))
    (requests := tmp_path / "requests.jsonl").write_text(json.dumps(REQUEST))

    printed = forebay("up", "--dir", folder, "--detach", "--no-gateway", **OTHER_SERVERS).stdout
    assert re.fullmatch(r"kafka://127\.0\.0\.1:\d+\?redis=127\.0\.0\.1:\d+\n", printed)
    assert folder.stat().st_mode & 0o777 == 0o700
    forebay("publish", events, "--url", printed.strip())
    forebay("down", "--dir", folder)
    assert survivors(folder) == []

    with subprocess.Popen([*FOREBAY, "up", "--dir", folder, "--no-gateway"], stdout=subprocess.PIPE) as foreground:
        try:
            assert foreground.stdout.readline().decode() == printed
            bundle = json.loads(forebay("run", requests, "--url", printed.strip()).stdout)
            assert [item["id"] for item in bundle["items"]] == ["db"]
        finally:
            foreground.send_signal(signal.SIGTERM)
    assert foreground.returncode == 0
    assert survivors(folder) == []
    assert "Nothing is running" in forebay("down", "--dir", folder).stderr


def test_up_serves_the_console_and_restarts_only_a_member_that_died(folder: Path) -> None:
    first = forebay("up", "--dir", folder, "--detach")
    before = members(folder)
    before["gateway"].process.kill()

    second = forebay("up", "--dir", folder)
    assert second.stdout == first.stdout
    assert [name for name, member in members(folder).items() if member != before[name]] == ["gateway"]
    console = re.search(r"Console: (\S+)", second.stderr)[1]
    assert httpx.get(f"{console}health", trust_env=False).status_code == 200


def test_a_failed_up_shows_the_log_and_stops_what_it_started(folder: Path) -> None:
    result = forebay("up", "--dir", folder, "--detach", status=1, FOREBAY_PARTITIONS="many")
    assert result.stdout == ""
    assert re.search(r"(?s)worker exited.*worker\.log.*partitions", result.stderr)
    assert survivors(folder) == []


def test_a_server_whose_port_was_taken_moves_with_its_data(folder: Path) -> None:
    def redis_at(address: str) -> Redis:
        return Redis.from_url(load_settings(address).redis_url.get_secret_value())

    with running(folder, worker=False) as address:
        with redis_at(address) as client:
            client.set("kept", "yes")
        redis = members(folder)["redis"]
        redis.process.kill()
        with socket.create_server(("127.0.0.1", redis.port)), running(folder, worker=False) as moved:
            assert moved != address
        with redis_at(moved) as client:
            assert client.get("kept") == b"yes"
    assert survivors(folder) == []
