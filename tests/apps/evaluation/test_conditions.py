import re
from collections import Counter

import pytest

from forebay.evaluation.conditions import CHOICES, POOL_SIZE, Conditions
from forebay.evaluation.readers import prompt_for
from forebay.evaluation.study import EvaluationTask, load_study

TASK = {"query": "Which port does the invoices replica listen on?", "budget": 160, "required": [["port", "again"]]}
STORE = [
    {"id": "old", "text": "The invoices replica listens on port 5930.", "time": "2026-01-01T00:00:00Z"},
    {"id": "port", "text": "The invoices replica listens on port 6417.", "supersedes": ["old"]},
    {"id": "again", "text": "Invoices replica: the port is 6417."},
    {"id": "secret", "text": "The invoices replica listens on port 1111.", "scope": {"user": "u2"}},
    {"id": "rule", "source": "state", "kind": "instruction", "text": "Answer briefly.", "pin": True},
    *({"id": f"n{n}", "text": f"Ferry {n} leaves the port at dawn."} for n in range(50)),
]


@pytest.fixture
def contexts(scene):
    with scene(STORE, **TASK, stale=["old"], wrong="It is on port 2222.") as found:
        return dict(Conditions(found).build(CHOICES))


def test_every_condition_has_the_pins_and_nothing_hidden(contexts):
    assert len(contexts) == 17
    assert all("Answer briefly." in each.text and "1111" not in each.text for each in contexts.values())


def test_what_each_condition_holds(contexts):
    assert list(contexts["A"].sizes) == ["rule"]
    assert len(contexts["B"].sizes) == len(STORE) - 1
    assert len(contexts["C"].sizes) == POOL_SIZE + 1
    assert list(contexts["E"].sizes) == ["rule", "port"]
    assert "historical" in contexts["B"].text
    assert re.findall(r"port (\d+)|historical", contexts["F"].text) == ["5930", "2222"]


def test_the_control_is_as_large_as_the_bundle_and_decides_nothing(contexts):
    assert not re.search("6417|5930", contexts["control"].text)
    assert 0 <= contexts["D"].tokens - contexts["control"].tokens < 20


def test_removal_takes_every_copy_and_nothing_else(contexts):
    assert contexts["restored"].text == contexts["D"].text
    assert "6417" in contexts["restored"].text
    assert "6417" not in contexts["removed"].text
    assert list(contexts["removed"].sizes) == [id for id in contexts["D"].sizes if id not in ("port", "again")]


def test_restoring_adds_what_the_bundle_lacked(scene):
    with scene([*STORE, {"id": "far", "text": "Soup."}], **TASK | {"required": ["far"]}) as found:
        built = dict(Conditions(found).build(["removal"]))
    assert list(built["restored"].sizes) == [*built["removed"].sizes, "far"]


def test_the_position_sweep_only_moves_the_decisive_item(contexts):
    first, middle, last = (list(contexts[f"position {name}"].sizes) for name in ("first", "middle", "last"))
    assert 1 == first.index("port") < middle.index("port") < last.index("port") == len(last) - 1
    assert len({tuple(id for id in order if id != "port") for order in (first, middle, last)}) == 1


def test_pollution_grows_to_its_share_of_the_budget(contexts):
    assert contexts["pollution 0"].text == contexts["E"].text
    for share in (0.5, 1, 2):
        polluted = contexts[f"pollution {share}"]
        assert polluted.holds(["port"])
        assert 0 <= share * TASK["budget"] - polluted.tokens < 20


def test_not_even_the_oracle_sees_past_the_gate(scene):
    with scene(STORE, **TASK | {"required": ["secret"]}) as found:
        assert set(dict(Conditions(found).build(CHOICES))) == {"A", "B", "C", "D", "top-k", "control"}


def test_the_fixture_holds_each_answer_only_where_its_labels_say():
    study = load_study(None)
    puts = [step for step in study.steps if not isinstance(step, EvaluationTask)]
    open_ended = [task for task in study.tasks if task.required and not task.options]
    assert len(open_ended) >= 60
    roles = {"required", "helpful", "irrelevant", "redundant", "historical", "adjacent"}
    assert {put.meta["role"] for put in puts} == roles
    assert Counter(task.category for task in study.tasks if not task.required).keys() == {
        "echo",
        "rewrite",
        "transform",
    }
    for task in open_ended:
        answer = re.compile(rf"(?<![\w-]){re.escape(task.expect[0])}(?![\w-])")
        holders = {put.id for put in puts if answer.search(put.text)}
        assert holders == set(task.required[0]), task.id
        assert not answer.search(prompt_for(task, "").text), task.id
        assert {*task.decisive, *task.helpful, *task.stale} <= {put.id for put in puts}, task.id
