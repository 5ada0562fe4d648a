"""`forebay eval runs` on the session files of Claude Code and Codex."""

import json
import os
from datetime import UTC, datetime

import pytest

from forebay.evaluation.runs.recorded import load_runs
from support.commands import forebay
from support.loops import log

MODEL = "claude-sonnet-4-6"  # A million tokens cost $3, and $0.30 when cached.


def when(seconds):
    return datetime.fromtimestamp(1_790_000_000 + seconds, UTC).isoformat().replace("+00:00", "Z")


class ClaudeCode:
    def __init__(self, model=MODEL):
        self.lines, self.last, self.model = [{"type": "queue-operation", "sessionId": "s"}], None, model

    def add(self, type, seconds=0, **members):
        line = {"type": type, "uuid": f"u{len(self.lines)}", "parentUuid": self.last, "timestamp": when(seconds)}
        self.lines.append(line | members)
        self.last = line["uuid"]
        return self

    def say(self, content, **members):
        return self.add("user", message={"role": "user", "content": content}, **members)

    def answer(self, block, seconds=0, id=None, tokens=0, hour=0):
        usage = {"input_tokens": tokens, "cache_creation": {"ephemeral_1h_input_tokens": hour}}
        block = {"type": "text", "text": block} if isinstance(block, str) else block
        message = {"id": id or f"m{len(self.lines)}", "role": "assistant", "model": self.model, "usage": usage}
        return self.add("assistant", seconds, message=message | {"content": [block]})

    def call(self, output, id=None, **input):
        call = {"type": "tool_use", "id": f"c{len(self.lines)}", "name": "Read", "input": input}
        return self.answer(call, id=id).say([{"type": "tool_result", "tool_use_id": call["id"], "content": output}])


def save(path, lines):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return str(path)


def types(run):
    return [[block["type"] for block in message["content"]] for message in run.messages]


@pytest.fixture
def compare(tmp_path):
    def run(lines, *options):
        path = save(tmp_path / "session.jsonl", lines)
        result = forebay("eval", "runs", path, "--encoder", "none", "--out", tmp_path, *options)
        assert result.status == 0, result.err
        report = json.loads((tmp_path / "runs.json").read_bytes())
        result.steps, result.methods = report["runs"][0]["steps"], report["methods"]
        return result

    return run


def test_claude_codes_lines_are_joined_into_the_messages_that_were_sent(tmp_path):
    session = ClaudeCode().say("Go.").add("attachment", rendered=[{"content": "<system-reminder>Date."}])
    session.answer("Reading.", id="a").call("one", id="a").add("progress").call("two", id="a")
    session.add("assistant", message={"model": "<synthetic>", "content": "API error"}).answer("Done.")
    (run,) = load_runs(save(tmp_path / "s.jsonl", session.lines + session.lines[-2:]))
    assert types(run) == [["text", "text"], ["text", "tool_use", "tool_use"], ["tool_result"] * 2, ["text"]]
    assert (run.replies, run.budget, run.tools[0]["name"]) == ([range(1, 2), range(3, 4)], 1_000_000, "Read")


def test_a_rewind_a_subagent_and_a_compaction_each_begin_a_run(tmp_path):
    session = ClaudeCode().say("Go.").answer("One.")
    fork = session.last
    session.say("Wrong.").answer("Two.").say("Right.", parentUuid=fork).answer("Three.")
    main = session.last
    session.say("Search.", parentUuid=None, isSidechain=True).answer("Found.")
    session.say("More.", parentUuid=main).answer("Four.")
    session.add("system", subtype="compact_boundary", parentUuid=None).say("Summary.").answer("Five.")
    runs = load_runs(save(tmp_path / "s.jsonl", session.lines))
    assert [" ".join(message["content"][0]["text"] for message in run.messages) for run in runs] == [
        "Go. One. Wrong. Two.",
        "Go. One. Right. Three. More. Four.",
        "Search. Found.",
        "Summary. Five.",
    ]
    assert [len(run.calls) for run in runs] == [2, 2, 1, 1]


def test_in_a_folder_an_answer_that_two_files_hold_is_billed_once(tmp_path):
    session = ClaudeCode().say("Go.").answer("One.")
    os.utime(save(tmp_path / "a" / "old.jsonl", session.lines), (1, 1))
    save(tmp_path / "b" / "resumed.jsonl", session.say("More.").answer("Two.").lines)
    save(tmp_path / "history.jsonl", [{"display": "Go."}])
    assert [(run.name, len(run.replies)) for run in load_runs(str(tmp_path))] == [("resumed, part 1", 2)]


def test_a_line_that_is_still_being_written_is_named_and_left_out(tmp_path):
    path, warnings = save(tmp_path / "s.jsonl", ClaudeCode().say("Go.").answer("One.").lines), []
    with open(path, "a") as file:
        file.write('{"type": "user", "mess')
    assert len(load_runs(path, warn=warnings.append)[0].replies) == 1
    assert len(warnings) == 1 and "line 4" in warnings[0]


def test_codexs_items_are_read_with_their_usage_rollbacks_and_compactions(tmp_path):
    def item(role, text):
        return "response_item", {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}

    def usage(tokens):
        return "event_msg", {"type": "token_count", "info": {"last_token_usage": {"input_tokens": tokens}}}

    call = {"type": "function_call", "call_id": "c", "name": "shell", "arguments": "{}"}
    entries = [
        ("session_meta", {"id": "s"}),
        ("turn_context", {"model": "gpt-5"}),
        item("user", "Go."),
        ("response_item", {"type": "ghost_snapshot"}),
        ("response_item", {"type": "reasoning", "summary": []}),
        ("response_item", call),
        ("response_item", {"type": "function_call_output", "call_id": "c", "output": "ok"}),
        *(usage(900), usage(900), item("assistant", "One."), usage(950.0)),
        *(item("user", "Wrong."), item("assistant", "Two."), usage("970")),
        ("event_msg", {"type": "thread_rolled_back", "num_turns": 1}),
        *(item("user", "Right."), item("assistant", "Three."), usage(980)),
        ("compacted", {"replacement_history": [item("user", "Summary.")[1]]}),
        *(item("assistant", "Four."), usage(400)),
    ]
    lines = [{"timestamp": when(at), "type": kind, "payload": payload} for at, (kind, payload) in enumerate(entries)]
    runs = load_runs(save(tmp_path / "rollout.jsonl", lines))
    assert [[call.prompt_tokens for call in run.calls] for run in runs] == [[900, 950, 970], [980], [400]]
    assert [len(run.messages) for run in runs] == [7, 7, 2] and runs[0].calls[0].model == "gpt-5"


@pytest.mark.parametrize("model", [MODEL, "claude-unlisted-9"])
@pytest.mark.parametrize(
    ("pause", "hour", "dollars"), [(200, 0, 0.375 + 0.03), (400, 0, 0.375 * 2), (400, 1, 0.6 + 0.03), (4000, 1, 1.2)]
)
def test_the_bill_has_the_unseen_prompt_cache_writes_and_the_caches_lifetime(compare, model, pause, hour, dollars):
    session = ClaudeCode(model).say("Go.").answer("One.", tokens=100_000, hour=hour).say("More.").answer("Two.", pause)
    result = compare(session.lines, "--methods", "whole")
    assert result.methods["whole"]["cost_per_task"] == pytest.approx(dollars, abs=0.001)
    assert ("No list price" in result.err) == (model != MODEL)


def test_forebay_is_told_of_a_pause_that_makes_a_break_free(compare):
    session = ClaudeCode().say("Go.")
    for number in range(12):
        session.call(log(number, 150))
    session.answer("One.").say("More.").answer("Two.", seconds=400)
    *_, before, after = compare(session.lines, "--methods", "forebay").steps["forebay"]
    assert after["new"] < (before["cached"] + before["new"]) / 2


def test_a_miss_is_charged_and_a_loss_is_called_one(compare):
    session = ClaudeCode().say("Fix it.").call("see src/pay_v2.py")
    for number in range(8):
        session.call(log(number, 20))
    result = compare(session.call("ok", file_path="src/pay_v2.py").lines, "--budget", 1200)
    assert [step["miss_price"] > 0 for step in result.steps["newest"]] == [False] * 9 + [True]
    assert result.methods["whole"]["misses"] == 0
    # With room for everything, a short session saves nothing and still pays for the recall tool.
    result = compare(session.lines, "--methods", "forebay")
    assert result.methods["forebay"]["cost"] > 1 and "a loss of" in result.out
