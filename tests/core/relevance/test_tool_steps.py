"""A step that appends tool calls and results does not wait for the encoder, and a graduate still gets vectors."""

import json
from types import SimpleNamespace

import pytest

from forebay.client import Client, connect
from forebay.client.transports.local import LocalBackend
from forebay.core.tables.space import SpaceReader
from forebay.core.write_gate import Ruling
from forebay.streams import toolkit
from forebay.streams.encoder import Encoder
from forebay.streams.settings import Settings

QUESTION = {"role": "user", "content": "Why did the nightly report fail?"}
RESULT = "The physician prescribed tablets for her migraine. " * 40
TASK = {"task": "t"}


def chat(id):
    call = {"id": id, "type": "function", "function": {"name": "read", "arguments": f'{{"log": "{id}"}}'}}
    return [
        {"role": "assistant", "content": f"Reading {id}.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": id, "content": RESULT + id},
    ]


def anthropic(id):
    thinking = {"type": "thinking", "thinking": f"Look at {id}.", "signature": "s"}
    return [
        {"role": "assistant", "content": [thinking, {"type": "tool_use", "id": id, "name": "read", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": RESULT + id}]},
    ]


def responses(id):
    return [
        {"type": "reasoning", "id": f"rs_{id}", "summary": [{"type": "summary_text", "text": f"Look at {id}."}]},
        {"type": "function_call", "call_id": id, "name": "read", "arguments": f'{{"log": "{id}"}}'},
        {"type": "function_call_output", "call_id": id, "output": RESULT + id},
    ]


@pytest.fixture
def embedded(monkeypatch):
    """The texts that the model is run on."""
    texts, run = [], Encoder._vector
    monkeypatch.setattr(Encoder, "_vector", lambda self, text, *rest: texts.append(text) or run(self, text, *rest))
    return texts


@pytest.mark.parametrize(("key", "exchange"), [("messages", chat), ("messages", anthropic), ("input", responses)])
def test_an_appending_tool_step_does_not_run_the_encoder(embedded, key, exchange):
    with connect() as client:
        client.put("s", id="note", source="memory", text="The report runs at two in the morning.")
        client.step("s", "t", {key: (history := [QUESTION, *exchange("a")])}, 8000)
        embedded.clear()
        step = client.step("s", "t", {key: (history := [*history, *exchange("b")])}, 8000)
        assert embedded == []
        assert RESULT + "b" in str(step.bundle.messages)
        assert [replayed.result for replayed in client.replay("s", step.bundle.request)] == ["identical"]

        turns = [{"role": "assistant", "content": "The disk was full."}, {"role": "user", "content": "Which disk?"}]
        client.step("s", "t", {key: [*history, *turns]}, 8000)
        assert set(embedded) == {"The disk was full.", "Which disk?"}


@pytest.mark.parametrize(
    ("settings", "fields", "has_vectors"),
    [
        ({}, {"scope": TASK}, False),
        ({}, {}, True),
        ({}, {"scope": TASK, "retain": True}, True),
        ({}, {"scope": TASK, "vector": [1, 2], "encoder": "own"}, True),
        ({"embed_tool_steps": True}, {"scope": TASK}, True),
    ],
)
def test_which_results_get_vectors_on_arrival(settings, fields, has_vectors):
    backend = LocalBackend(Settings(**settings))
    Client(backend).put("s", id="r", source="tool", kind="observation", text=RESULT, **fields)
    assert bool(SpaceReader(backend.ledger.store, "s").row("r").embedding) is has_vectors


@pytest.mark.parametrize("kind", [None, "semantic"])
def test_a_tools_output_that_is_not_a_turn_is_still_found_by_meaning(kind):
    fields = {"source": "tool", "kind": kind, "scope": TASK}
    with connect() as client:
        client.put("s", id="oom", text="OOMKilled: container exceeded 512Mi", **fields)
        for number in range(30):
            client.put("s", id=f"paid-{number}", text=f"Invoice {number} was paid by wire transfer in March.", **fields)
        bundle = client.admit("s", "Did the pod run out of RAM?", budget=150, scope=TASK)
    assert "oom" in [item.id for item in bundle.items]


@pytest.mark.parametrize("decision", ["graduated", "held"])
def test_a_result_that_a_gate_keeps_gets_vectors_and_loses_them_when_erased(monkeypatch, tmp_path, embedded, decision):
    gate = SimpleNamespace(judge=lambda case, default: Ruling(decision) if case.candidate.id == "kept" else default)
    monkeypatch.setattr(toolkit, "entry_points", lambda **_: {"keep": SimpleNamespace(load=lambda: lambda: gate)})
    (policy := tmp_path / "policy.toml").write_text('[gate]\nplugin = "keep"\n')
    client = Client(backend := LocalBackend(Settings(policies=[policy])))
    ledger, encoder = backend.ledger, backend.toolkit.encoder
    embedded.clear()
    for id, text in {"kept": "The physician prescribed tablets.", "other": "Exit status 0."}.items():
        client.put("s", id=id, source="tool", kind="observation", text=text, scope=TASK)
    assert embedded == []
    client.end_task("s", "t")
    assert embedded == ["The physician prescribed tablets."]
    if decision == "held":
        client.review("s", "kept", "approve")
    row = SpaceReader(ledger.store, "s").row("kept")
    assert (row.candidate.source, row.embedding) == ("memory", encoder.embed_candidate(row.candidate))

    client.erase("s", id="kept")
    ledger.carry_out("s", ledger.plan_sweep("s", None))
    assert [entry for _, entry in ledger.records("s") if entry.embeddings] == []


def test_a_first_step_embeds_one_short_passage_of_each_tool_and_still_chooses_by_meaning(embedded):
    def tool(name, purpose):
        schema = {"type": "object", "properties": {"id": {"type": "string", "description": "Which one. " * 30}}}
        return {"type": "function", "function": {"name": name, "description": purpose, "parameters": schema}}

    tools = [tool(f"invoice_{n}", f"Pay an invoice of branch {n} by wire transfer. " * 9) for n in range(20)]
    tools.append(tool("forecast", "Tell the weather in a city."))
    question = {"role": "user", "content": "Will it rain in Oslo tomorrow?"}
    with connect() as client:
        client.put("other", id="same", source="tool", text=json.dumps(tools[0]))  # The encoder is now loaded.
        embedded.clear()
        step = client.step("s", "t", {"messages": [question], "tools": tools}, 1500)
    assert len([text for text in embedded if text != question["content"]]) == len(tools)
    assert max(map(len, embedded)) <= 200
    assert tools[-1] in step.request["tools"] and len(step.request["tools"]) < len(tools)
