import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pytest

from forebay.core.policy import Policy
from forebay.core.tuning.fitting import Lesson, fit_policy
from forebay.schemas.errors import SetupError
from forebay.streams.toolkit import load_policy
from forebay.tuning.suite import read_suite

PUT = {"type": "put", "space": "s", "id": "m", "source": "memory", "text": "The dock opens at six."}
REQUEST = {"type": "request", "space": "s", "id": "r", "query": "When does the dock open?", "budget": 50}


def write_suite(folder: Path, records: list[dict[str, Any]], labels: object) -> Path:
    folder.mkdir()
    (folder / "input.jsonl").write_bytes(b"\n".join(map(orjson.dumps, records)))
    (folder / "labels.json").write_bytes(orjson.dumps(labels))
    return folder


def run_tune(*arguments: object) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "forebay.cli", "tune", "--encoder", "none", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture
def thread_is_needed(tmp_path: Path) -> Path:
    """A habit that the shipped weights lack: the whole of a thread is needed, however far from the match."""
    records, labels = [], {}
    for number in range(150):
        shared = {"space": f"s{number}"}
        texts = [f"Where is crate {number} stored?", *(f"The van number v{at} is blue and old." for at in range(8))]
        records += [PUT | shared | {"id": f"t{at}", "text": text, "thread": "t"} for at, text in enumerate(texts)]
        records.append(REQUEST | shared | {"id": f"r{number}", "query": f"crate {number} stored", "budget": 400})
        labels[f"r{number}"] = [f"t{at}" for at in range(len(texts))]
    return write_suite(tmp_path / "crates", records, labels)


def test_tuning_learns_and_writes_a_policy_that_loads(thread_is_needed: Path, tmp_path: Path) -> None:
    start, first, second = (tmp_path / name for name in ("start.toml", "first.toml", "second.toml"))
    start.write_text('name = "yard"\n[relevance]\nfloor = 0.02\n[packing.caps]\ntool = 0.5\n')
    done = run_tune(thread_is_needed, "--policy", start, "--output", first, "--json")
    figures = orjson.loads(done.stdout)
    assert figures["before"]["recall"] < 0.6
    assert figures["recall"] > 0.9

    tuned = load_policy(first)
    assert (tuned.name, tuned.relevance.floor, tuned.packing.caps) == ("yard", 0.02, {"tool": 0.5})
    assert tuned.relevance.words_only["turn"].candidate != Policy().relevance.words_only["turn"].candidate
    # These labels say nothing of vectors, nor of requests that need nothing.
    assert tuned.relevance.with_vectors == Policy().relevance.with_vectors
    assert tuned.relevance.words_only["turn"].request == Policy().relevance.words_only["turn"].request

    assert "crates" in run_tune(thread_is_needed, "--policy", start, "--output", second).stdout
    assert second.read_bytes() == first.read_bytes()


def test_one_request_is_enough_to_run(tmp_path: Path) -> None:
    suite = write_suite(tmp_path / "one", [PUT, REQUEST], {"r": ["m"]})
    assert orjson.loads(run_tune(suite, "-o", tmp_path / "out.toml", "--json").stdout)["recall"] == 1


def test_a_missing_suite_is_one_line_and_writes_nothing(tmp_path: Path) -> None:
    done = run_tune(tmp_path / "absent", "-o", tmp_path / "out.toml")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert not (tmp_path / "out.toml").exists()


@pytest.mark.parametrize(
    ("records", "labels", "message"),
    [
        ([PUT, REQUEST], {"r": ["other"]}, "request 'r' is labelled with 'other'"),
        ([PUT | {"scope": {"user": "a"}}, REQUEST], {"r": ["m"]}, "cannot see"),
        ([REQUEST, PUT], {"r": ["m"]}, "cannot see"),
        ([PUT, REQUEST], {"r": [], "typo": []}, "'typo', which is no request"),
        ([PUT, REQUEST], ["m"], "must give the ids"),
        ([PUT, REQUEST], {}, "holds no task"),
        ([PUT | {"sorce": "x"}], {}, "line 1: `sorce`"),
    ],
)
def test_a_faulty_suite_names_its_fault(
    tmp_path: Path, records: list[dict[str, Any]], labels: object, message: str
) -> None:
    with pytest.raises(SetupError, match=message):
        read_suite(write_suite(tmp_path / "suite", records, labels))


def test_a_fresh_fit_learns_as_much_from_a_users_chats_as_from_their_notes() -> None:
    needed, signals = np.array([1.0, 0, 0]), {"words": np.array([0.9, 0.4, 0.1])}
    lessons = [
        Lesson(kind, "with_vectors", np.arange(3), needed, np.ones(3), True, 1, 3, {}, signals)
        for kind in ("turn", "note") * 20
    ]
    fitted = fit_policy(lessons, Policy().relevance, fresh=True).with_vectors
    assert fitted["turn"].candidate == fitted["note"].candidate
    assert fitted["turn"].candidate["words"] > 0
