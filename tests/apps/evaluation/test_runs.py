import gzip
import json

import pytest

from forebay.evaluation.runs import methods
from forebay.evaluation.runs.prompts import RunPrompt
from support.commands import forebay
from support.loops import Loop, log, tool
from support.transcripts import ANTHROPIC, CHAT, RESPONSES

FORMATS = ["openai-chat", "openai-responses", "anthropic"]


def long_run(format="openai-chat"):
    """Its last call needs a path that only its first result gave."""
    loop = Loop(None, format).say("Fix the build.").call(f"{log(0, 20)}\nsee src/pay_v2.py")
    for number in range(1, 24):
        loop.call(log(number, 20))
    return loop.call("done", command="cat src/pay_v2.py").body


@pytest.fixture
def compare(tmp_path):
    def run(content, *options, name="runs.jsonl"):
        raw = content if isinstance(content, bytes) else "\n".join(map(json.dumps, content)).encode()
        (tmp_path / name).write_bytes(raw)
        result = forebay("eval", "runs", tmp_path / name, "--encoder", "none", "--out", tmp_path, *options)
        if result.status == 0:
            result.report = json.loads((tmp_path / "runs.json").read_bytes())
            result.methods, result.page = result.report["methods"], (tmp_path / "runs.html").read_text("utf-8")
        return result

    return run


@pytest.mark.parametrize("format", FORMATS)
def test_each_method_behaves_as_described_in_every_format(compare, format):
    result = compare([long_run(format)], "--budget", 3000)
    ours, whole, newest, masking = result.methods.values()
    assert result.report["steps"] == 25
    assert (whole["cost"], whole["kept"], whole["kept_steps"], whole["breaks"]) == (1, 1, 1, 0)
    assert whole["over_budget"] > 0 == ours["over_budget"] == newest["over_budget"] == masking["over_budget"]
    assert newest["kept"] == masking["kept"] == 0
    assert 0 < ours["breaks"] < newest["breaks"] > masking["breaks"] > 0
    assert ours["cost"] < newest["cost"] and ours["offered"] == 1
    assert result.page.count("<svg") == 4


@pytest.mark.parametrize("body", [CHAT, RESPONSES, ANTHROPIC])
def test_parallel_calls_and_thinking_are_one_step_and_a_short_run_is_sent_whole(compare, body):
    result = compare([body])
    assert result.report["steps"] == 2
    assert {each["cost"] for each in result.methods.values()} == {1}
    assert "No history outgrows its budget" in result.err


def test_cost_per_task_follows_the_prices(compare):
    said = [{"role": role, "content": "one two three"} for role in ("user", "assistant") * 2]
    whole = compare([said, said], "--price", 2e6, "--cached-price", 5e5, "--methods", "whole").methods["whole"]
    # Each message has 3 tokens and 4 of framing. The prompts hold one and three, and the first is cached once.
    assert (whole["new_tokens"], whole["cached_tokens"], whole["cost_per_task"]) == (42, 14, 21 * 2 + 7 * 0.5)


def test_every_shape_of_file_gives_the_same_figures(compare):
    body, options = long_run(), ("--budget", 1500, "--methods", "masking")
    expected = compare([body], *options).methods
    pretty = json.dumps([body], indent=2).replace("\n", "\r\n")
    for content in (pretty.encode("utf-16"), gzip.compress(pretty.encode()), [*body["tools"], *body["messages"]]):
        assert compare(content, *options).methods == expected
    assert compare([body | {"budget": 1500}], "--methods", "masking").methods == expected


def test_with_other_tools_forebay_must_choose_from_both_catalogues(compare):
    body = long_run()
    alone = compare([body], "--budget", 9000).methods
    mixed = compare([body | {"other_tools": [tool("openai-chat", "weather")]}], "--budget", 9000).methods
    assert mixed["whole"] == alone["whole"]
    assert mixed["forebay"]["mean_tokens"] > alone["forebay"]["mean_tokens"]


def test_a_refused_step_earns_nothing_and_is_reported(compare):
    result = compare([long_run() | {"id": "<b>\x1b[2J"}], "--budget", 10)
    assert (result.methods["forebay"]["kept"], result.methods["forebay"]["over_budget"]) == (0, 25)
    assert "refused 25 of the 25 steps" in result.err
    assert "\x1b" not in result.err and "<b>" not in result.page


def test_a_new_method_needs_only_a_class(compare, monkeypatch):
    class Toolless(methods.Method):
        title = "no tools"

        def prompt(self, history):
            return RunPrompt([], history)

    monkeypatch.setitem(methods.METHODS, "toolless", Toolless)
    found = compare([long_run()], "--methods", "toolless").methods
    assert (list(found), found["toolless"]["offered"]) == (["toolless", "whole"], 0)


@pytest.mark.parametrize(
    ("content", "options", "status", "cause"),
    [
        (b"", (), 1, "nothing to replay"),
        (json.dumps(CHAT).encode() + b'\n{"messages": [\n', (), 1, "line 2"),
        ([CHAT, {"type": "put", "space": "s"}], (), 1, "line 2: expected a transcript"),
        ([{"messages": [{"role": "user", "content": "Hi"}, 7]}], (), 1, "message 2"),
        ([CHAT | {"budget": "lots"}], (), 1, "`budget`"),
        ([CHAT], ("--price", "nan"), 2, "--price"),
        ([CHAT], ("--methods", "magic"), 2, "there are forebay"),
    ],
)
def test_bad_input_names_its_cause(compare, content, options, status, cause):
    result = compare(content, *options)
    assert result.status == status and cause in result.err


def test_a_store_in_a_folder_named_runs_is_still_a_source(files, tmp_path, monkeypatch):
    files([{"id": "a", "text": "Port 6417."}], [{"id": "t", "query": "Which port?", "required": ["a"]}])
    (tmp_path / "runs").mkdir()
    for name in ("store.jsonl", "tasks.jsonl"):
        (tmp_path / name).rename(tmp_path / "runs" / name)
    monkeypatch.chdir(tmp_path)
    assert "Forebay's lead" in forebay("eval", "runs", "--encoder", "none").out
