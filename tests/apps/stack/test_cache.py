"""Only a finished fetch is trusted, and a failed one says why."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from forebay.schemas.errors import SetupError
from forebay.stack import programs
from forebay.stack.programs import cached, run_fetch


@pytest.fixture(autouse=True)
def cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.setenv("FOREBAY_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_interrupted_fetch_is_done_again_from_nothing(cache: Path) -> None:
    def interrupted(folder: Path) -> None:
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("thing", interrupted)
    folder = cached("thing", lambda folder: (folder / "whole").touch())
    assert [file.name for file in folder.iterdir()] == ["whole"]
    assert not list(cache.rglob("half"))


def test_callers_at_once_share_one_fetch() -> None:
    filled: list[Path] = []
    with ThreadPoolExecutor(8) as pool:
        folders = set(pool.map(lambda _: cached("thing", filled.append), range(8)))
    assert len(filled) == 1
    assert folders == {filled[0].resolve()}


def test_a_failed_fetch_gives_the_cause_and_keeps_stdout_clean(capfd: pytest.CaptureFixture[str]) -> None:
    command = [sys.executable, "-c", "print('noise'); raise SystemExit('the mirror is down')"]
    with pytest.raises(SetupError, match=r"(?s)could not fetch a thing.*the mirror is down"):
        cached("thing", lambda folder: run_fetch("a thing", command, folder))
    printed = capfd.readouterr()
    assert printed.out == ""
    assert "Fetching a thing" in printed.err


def test_a_cache_that_cannot_be_written_names_the_setting(cache: Path) -> None:
    cache.touch()
    with pytest.raises(SetupError, match="FOREBAY_CACHE_DIR"):
        cached("thing", lambda _: None)


def install_java(folder: Path, version: str, monkeypatch: pytest.MonkeyPatch) -> Path:
    java = folder / "java"
    java.write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2\n")
    java.chmod(0o755)
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(folder))
    return java


def test_a_recent_java_on_the_path_is_used(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    java = install_java(tmp_path, "17.0.2", monkeypatch)
    assert programs.find_java() == java


def test_an_old_java_is_passed_over_for_the_channel(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    install_java(tmp_path, "1.8.0_392", monkeypatch)
    monkeypatch.setenv("FOREBAY_CONDA_CHANNEL", (tmp_path / "empty-channel").as_uri())
    with pytest.raises(SetupError, match=r"(?s)could not fetch Java 21.*empty-channel"):
        programs.find_java()
