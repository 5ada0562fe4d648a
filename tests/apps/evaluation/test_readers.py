import json
import re

import pytest

READ = ("--encoder", "none", "--reader", "mock", "--endpoint")
SERVICES = {"billing": "6417", "tracking": "7154", "manifest": "8203", "pricing": "9315"}


def first_port(body):
    """Acts on the first line about the service that it is asked for. For pricing it talks, and does not act."""
    context, _, task = body["messages"][0]["content"].partition("Task: ")
    if "Repeat" in task:
        return "distracted" if "port" in context else "hello"
    service = re.search(r"the (\w+) replica", task)[1]
    found = re.search(rf"{service} replica listens on port (\d+)", context)
    port = found[1] if found else "5432"
    return f"I recall port {port}" if service == "pricing" else f"connect(port={port})"


@pytest.fixture
def study(files):
    store = [{"id": name, "text": f"The {name} replica listens on port {port}."} for name, port in SERVICES.items()]
    store += [{"id": f"n{n}", "text": f"Canteen soup number {n} was tasty."} for n in range(60)]
    tasks = [
        {"id": name, "query": f"Which port does the {name} replica listen on?", "budget": 100, "required": [name]}
        | {"blank": "connect(port=?)", "expect": int(port), "avoid": 1, "wrong": f"{name} replica listens on port 1"}
        for name, port in SERVICES.items()
    ]
    return files(store, [*tasks, {"id": "echo", "query": "Repeat: hello", "required": [], "expect": "hello"}])


def test_behaviour_is_scored_by_condition(run, endpoint, study):
    endpoint.answer = first_port
    behaviour = run(study, *READ, endpoint.url).report["behaviour"]
    conditions = behaviour["conditions"]
    right = {name: conditions[name]["right"] for name in ("A", "B", "D", "E", "F", "control", "removed", "restored")}
    assert right == {"A": 0, "B": 3, "D": 3, "E": 3, "F": 0, "control": 0, "removed": 0, "restored": 3}

    own = conditions["D"]
    assert (own["complete"], own["ineffective"]) == (4, 1)
    assert (own["against_no_memory"]["influence"], own["against_no_memory"]["improvement"]["value"]) == (1, 0.75)
    spent = sum(task["trials"]["D"]["prompt_tokens"] for task in behaviour["tasks"][:4])
    assert own["tokens_per_success"] == pytest.approx(spent / 3, abs=0.1)
    wrong = conditions["F"]
    assert (wrong["misled"], wrong["against_no_memory"]["influence"], wrong["against_no_memory"]["gained"]) == (3, 1, 0)
    assert behaviour["negative_controls"]["B"]["against_no_memory"]["lost"] == 1


def test_wrong_memory_is_kept_out_of_the_headline(run, endpoint, study):
    result = run(study, *READ, endpoint.url, "--conditions", "d,F")
    assert list(result.report["behaviour"]["conditions"]) == ["A", "D", "F"]
    assert "F: wrong" not in result.out
    assert "F: wrong" in result.page.partition("<h3>Wrong or stale memory")[2]


@pytest.mark.parametrize("window", [(), ("--window", 400)])
def test_a_prompt_over_the_window_is_reported_and_not_scored(run, endpoint, study, window):
    too_long = 400, {"error": {"code": "context_length_exceeded"}}
    endpoint.answer = lambda body: too_long if "soup number 59" in str(body) else first_port(body)
    result = run(study, *READ, endpoint.url, "--conditions", "B,E", *window)
    everything = result.report["behaviour"]["conditions"]["B"]
    assert (everything["over_window"], everything["success"]) == (4, None)
    assert "B (4 of 4)" in result.out
    assert any("soup" in str(call.body) for call in endpoint.calls) == (not window)


def test_a_rerun_asks_only_what_is_new(run, endpoint, study):
    endpoint.answer = first_port
    first = run(study, *READ, endpoint.url, "--conditions", "E").report
    asked = len(endpoint.calls)
    with (study / "forebay-eval/replies.jsonl").open("a") as cache:
        cache.write('["half a line')
    assert run(study, *READ, endpoint.url, "--conditions", "E").report == first
    assert len(endpoint.calls) == asked
    for _ in range(2):
        run(study, *READ, endpoint.url, "--conditions", "E,F")
    assert len(endpoint.calls) == asked + 4
    run(study, *READ, endpoint.url, "--conditions", "E", "--reader", "another")
    assert len(endpoint.calls) == 2 * asked + 4


def test_native_tool_calls_are_actions(run, endpoint, files):
    tool = {"name": "deploy", "parameters": {"type": "object"}}
    task = {"query": "Ship it.", "required": ["a"], "tools": [tool], "expect": "deploy(region=north)"}
    folder = files(
        [{"id": "a", "text": "North."}], [task | {"id": "kept"}, task | {"id": "broken", "avoid": "deploy(force=true)"}]
    )
    call = {"function": {"name": "deploy", "arguments": json.dumps({"region": "north", "force": True})}}
    endpoint.answer = lambda body: (200, {"choices": [{"message": {"content": None, "tool_calls": [call]}}]})
    tasks = run(folder, *READ, endpoint.url, "--conditions", "A").report["behaviour"]["tasks"]
    assert [task["trials"]["A"]["outcome"] for task in tasks] == ["right", "misled"]
    assert endpoint.calls[0].body["tools"] == [{"type": "function", "function": tool}]


def test_it_retries_and_adapts_to_a_reasoning_model(run, endpoint, study):
    def answer(body):
        if len(endpoint.calls) < 3:
            return 429, {}
        if "max_tokens" in body:
            return 400, {"error": {"message": "'max_tokens' is not supported. Use 'max_completion_tokens'."}}
        if "temperature" in body:
            return 400, {"error": {"message": "'temperature' does not support 0."}}
        return 200, {"choices": [{"message": {"content": ""}, "finish_reason": "length"}]}

    endpoint.answer = answer
    result = run(study, *READ, endpoint.url + "/chat/completions/", "--conditions", "A")
    assert "5 replies were cut off" in result.err
    assert (endpoint.calls[-1].path, endpoint.calls[-1].body["max_completion_tokens"]) == ("/v1/chat/completions", 64)


def test_the_key_is_sent_and_never_shown(run, endpoint, study, monkeypatch):
    monkeypatch.setenv("FOREBAY_READER_KEY", "made-up-key")
    endpoint.answer = lambda body: (401, {"error": "made-up-key is not known"})
    result = run(study, *READ, endpoint.url)
    assert endpoint.calls[0].key == "Bearer made-up-key"
    assert result.status == 1
    assert "401" in result.err and "FOREBAY_READER_KEY" in result.err and "made-up-key" not in result.err


@pytest.mark.parametrize(("answer", "cause"), [((200, {"hello": 1}), "not answer with a chat"), ((503, {}), "503")])
def test_a_failing_endpoint_is_an_error_and_no_score(run, endpoint, study, answer, cause):
    endpoint.answer = lambda body: answer
    result = run(study, *READ, endpoint.url, "--conditions", "A")
    assert result.status == 1
    assert cause in result.err
    assert not (study / "forebay-eval/report.json").exists()
