"""The script behind the results on a model's answers."""

import json
import re
from importlib import import_module
from pathlib import Path

import pytest

PORTS = {"billing": "6417", "tracking": "7154", "manifest": "8203"}


@pytest.fixture
def answers(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3])
    monkeypatch.setenv("FOREBAY_ENCODER", "none")
    return import_module("benchmarks.answers")


def test_each_context_is_scored_and_asked_once(answers, files, endpoint, capsys):
    store = [{"id": name, "text": f"The {name} replica listens on port {port}."} for name, port in PORTS.items()]
    store += [{"id": f"n{n}", "text": f"The billing replica served soup number {n}."} for n in range(30)]
    tasks = [{"id": n, "query": f"Which port does the {n} replica listen on?", "required": [n]} for n in PORTS]
    folder = files(store, [task | {"budget": 60} for task in tasks])
    (folder / "answers.json").write_text(json.dumps(PORTS))
    endpoint.answer = lambda body: " ".join(re.findall(r"port (\d+)", body["messages"][1]["content"]))

    for _ in range(2):
        answers.main([str(folder), "--endpoint", endpoint.url, "--limit", "2", "--replies", str(folder / "cache")])
    rows = {line.split()[0]: line for line in capsys.readouterr().out.splitlines()}
    assert all("1.000 [0.342, 1.000]" in rows[name] for name in ("Forebay", "BM25", "oracle"))
    assert "0.000 [0.000, 0.658]" in rows["nothing"] and "+1.000" in rows["nothing"]
    assert 30 < int(rows["BM25"].split()[1]) <= 60
    prompts = [call.body["messages"][1]["content"] for call in endpoint.calls]
    assert len(set(prompts)) == len(prompts)
    assert any(prompt.startswith("[2026-03-01]\n") for prompt in prompts)
    assert endpoint.calls[0].body["messages"][0] == {"role": "system", "content": answers.INSTRUCTION}


@pytest.mark.parametrize(
    ("reply", "expected", "is_right"),
    [("She paints.", "Painting", True), ("A party", "a gaming party", True), ("the cat", "the dog", False)],
)
def test_half_of_the_expected_words_make_an_answer_right(answers, reply, expected, is_right):
    assert answers.is_right(reply, expected) == is_right
