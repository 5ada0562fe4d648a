import gzip
import json
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from forebay.cli.events import import_
from support.transcripts import CHAT

app = typer.Typer()
app.command()(import_)
TURNS = [{"role": "user", "content": "Hej"}, {"role": "assistant", "content": "Hallå"}]


@pytest.fixture
def imported(tmp_path):
    def run(text, *options, name="data"):
        (path := tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        result = CliRunner().invoke(app, [str(path), "--space", "s", *options])
        return result.exit_code, [json.loads(line) for line in result.stdout.splitlines()], result.stderr

    return run


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(TURNS),
        json.dumps({"messages": TURNS}, indent=2),
        "\r\n".join(map(json.dumps, TURNS)),
        gzip.compress(json.dumps(TURNS, ensure_ascii=False).encode("utf-16")),
    ],
    ids=["list", "object", "one a line", "gzip"],
)
def test_one_transcript_keeps_the_task(imported, text):
    status, puts, _ = imported(text, "--task", "t", "--scope", "user=ann")
    assert (status, [put["text"] for put in puts]) == (0, ["Hej", "Hallå"])
    assert puts[0]["scope"] == {"task": "t", "user": "ann"}


def test_many_runs_get_a_task_each_and_a_bad_one_hides_none(imported):
    run = json.dumps({"messages": TURNS})
    for lines, tasks in [([run, run[:30], run], "13"), ([run[:30], run, run], "23"), ([run, run[:30]], "1")]:
        status, puts, said = imported("\n".join(lines), "--task", "t")
        assert (status, [put["scope"]["task"] for put in puts[::2]]) == (1, [f"t-{number}" for number in tasks])
        assert f"line {lines.index(run[:30]) + 1}: not JSON" in said


def test_a_bad_line_among_messages_leaves_the_task_as_it_is(imported):
    status, puts, _ = imported("\n{oops\n".join(map(json.dumps, TURNS)), "--task", "t")
    assert (status, [put["scope"]["task"] for put in puts]) == (1, ["t", "t"])
    status, puts, _ = imported(f"```json\n{json.dumps(TURNS)}\n```", "--task", "t", name="run.json")
    assert (status, [put["scope"]["task"] for put in puts]) == (1, ["t", "t"])


def test_a_transcript_needs_a_task_and_a_catalogue_does_not(imported):
    status, puts, said = imported(json.dumps(CHAT))
    assert (status, puts, "--task" in said) == (2, [], True)
    status, [put], _ = imported(json.dumps(CHAT["tools"]))
    assert (status, put["kind"], "scope" in put) == (0, "capability", False)


def test_text_is_a_document_unless_it_is_json(imported):
    assert imported("[A link](x) opens it.")[1][0]["source"] == "file"
    assert imported('{"a": 1}', name="notes.md")[1][0]["text"] == '{"a": 1}'
    assert imported('{"a": 1}', "--format", "text")[1][0]["text"] == '{"a": 1}'
    assert "unknown format" in imported('{"a": 1}')[2]
    assert "not JSON" in imported("hello", name="data.json")[2]


def test_separate_imports_grow_and_edit_one_conversation():
    def forebay(*arguments, stdin):
        line = [sys.executable, "-m", "forebay.cli", *arguments]
        return subprocess.run(line, input=stdin, capture_output=True, text=True, check=True).stdout

    def lines(turns, *options):
        return forebay("import", "-", "--space", "s", "--task", "t", *options, stdin=json.dumps(turns))

    ask = {"type": "request", "space": "s", "id": "r", "query": "", "budget": 500, "scope": {"task": "t"}}
    ask = json.dumps({**ask, "format": "openai-chat"}) + "\n"
    edited = [{"role": "user", "content": "Hi"}, TURNS[1]]
    script = lines(TURNS[:1]) + lines(TURNS) + ask + lines(edited) + ask + lines(TURNS, "--force") + ask
    bundles = forebay("run", "-", "--encoder", "none", stdin=script).splitlines()
    assert [json.loads(bundle)["messages"] for bundle in bundles] == [TURNS, edited, TURNS]
