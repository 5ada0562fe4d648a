import gzip
import json
import sys
from html.parser import HTMLParser

import pytest

from forebay.client import connect

LEXICAL = ("--encoder", "none")
PORT = {"id": "port", "text": "The invoices replica listens on port 6417."}
TASK = {"id": "t", "query": "Which port does the invoices replica listen on?", "required": ["port"]}


def test_with_no_arguments_it_measures_the_fixture(run):
    result = run()
    report = result.report
    assert list(report["admission"]) == ["Forebay", "fused top-k", "BM25", "dense", "newest-first"]
    assert report["behaviour"] is None
    assert report["budgets"] == [64, 128, 256, 512, 1024]
    assert all(each["tokens"] <= 256 for task in report["tasks"] for each in task["methods"].values())
    assert report["admission"]["dense"]["recall"] > 0.8 > report["admission"]["newest-first"]["recall"]
    assert "model-written" in result.out and "model-written" in result.page
    assert result.page.count("<svg") == 2


def test_it_reads_an_export_and_admits_what_the_client_would(run, tmp_path):
    with connect(encoder="none") as client:
        client.put("acme", source="memory", **PORT)
        client.put("acme", id="soup", source="memory", text="The canteen serves soup.")
        client.put("acme", id="gone", source="memory", text="The invoices replica listens on port 1.")
        client.revoke("acme", "gone")
        bundle = client.admit("acme", TASK["query"], 512)
        (tmp_path / "export.jsonl").write_text("\n".join(map(json.dumps, client.export("acme"))))
    (tmp_path / "mine.json").write_text(json.dumps([TASK], indent=2), "utf-16")
    own = run("export.jsonl", "--tasks", "mine.json", *LEXICAL).report["tasks"][0]["methods"]["Forebay"]
    assert (own["ids"], own["tokens"], own["recall"]) == ([item.id for item in bundle.items], bundle.tokens, 1)


def test_a_suites_request_sees_only_the_lines_above_it(run, tmp_path):
    ask = {"type": "request", "space": "s", "query": TASK["query"], "budget": 99}
    lines = [ask | {"id": "early"}, {"type": "put", "space": "s", "source": "memory", **PORT}, ask | {"id": "late"}]
    (tmp_path / "input.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, lines)).encode()))
    (tmp_path / "labels.json").write_text(json.dumps({"early": ["port"], "late": ["port"]}))
    report = run(tmp_path, *LEXICAL).report
    assert (report["admission"]["BM25"]["recall"], report["misses"]["never in the table"]) == (0.5, 1)

    (tmp_path / "labels.json").write_text(json.dumps({"late": ["port"], "typo": []}))
    assert "'typo', which is no request" in run(tmp_path, *LEXICAL).err


def test_policy_budgets_and_limit(run, files):
    folder = files([PORT], [TASK | {"id": n} for n in range(6)])
    (folder / "mute.toml").write_text('name = "mute"\n[packing.caps]\nmemory = 0\n')
    report = run(folder, *LEXICAL, "--policy", "mute.toml", "--budget", 77, "--budgets", "50,1", "--limit", 2).report
    assert [(task["id"], task["budget"]) for task in report["tasks"]] == [("0", 77), ("3", 77)]
    assert (report["policy"]["name"], report["admission"]["Forebay"]["recall"]) == ("mute", 0)
    assert (report["budgets"], report["admission"]["BM25"]["recall_by_budget"]) == ([1, 50], [0, 1])


def test_time_is_frozen_with_the_store(run, files):
    old = PORT | {"time": "2020-01-01T00:00:00Z", "expires_at": "2020-06-01T00:00:00Z"}
    tasks = run(files([old], [TASK, TASK | {"id": "later", "at": "2020-07-01"}]), *LEXICAL).report["tasks"]
    assert [task["methods"]["BM25"]["recall"] for task in tasks] == [1, 0]


def test_refused_events_and_failed_bundles_are_warnings(run, files):
    result = run(files([PORT, PORT | {"scope": {"user": "u"}}], [TASK | {"pin": ["ghost"]}]), *LEXICAL)
    assert "The `put` of 'port' was refused" in result.err
    assert "Task 't' got no bundle" in result.err
    assert result.report["tasks"][0]["misses"][0]["reason"] == "pin_unavailable"


def test_stored_text_stays_text_in_the_page(run, files, endpoint):
    markup = '</td><script>alert(1)</script><img src="x.png">'
    endpoint.answer = lambda body: markup
    task = {"id": markup, "query": markup, "category": markup, "required": [markup], "expect": markup, "budget": 1}
    page = run(
        files([{"id": markup, "text": markup}], [task]), *LEXICAL, "--reader", markup, "--endpoint", endpoint.url
    ).page
    names, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: names.update([tag, *dict(attributes)])
    parser.handle_data = texts.append
    parser.feed(page)
    assert not names & {"script", "img", "link", "src", "href"}
    assert texts.count(markup) >= 8


@pytest.mark.parametrize(
    ("tasks", "cause"),
    [
        ([], "holds no task"),
        ([TASK, 7], "line 2: not JSON: expected an object"),
        ([TASK, TASK], "line 2: `id`: an earlier task"),
        ([{"id": "t", "query": "q", "requierd": []}], "did you mean `required`?"),
        ([TASK | {"required": "port"}], "`required`: expected a list"),
        ([TASK | {"space": "elsewhere"}], "nothing in 'elsewhere'"),
        ([TASK | {"blank": "connect(port=1)"}], "`blank` must be a call with one `?`"),
        ([TASK | {"expect": 1, "avoid": "1"}], "both `expect` and `avoid`"),
        ([TASK | {"tokenizer": "other"}], "task 't': `tokenizer`"),
    ],
)
def test_a_bad_task_is_named(run, files, tasks, cause):
    result = run(files([PORT], tasks), *LEXICAL)
    assert result.status == 1
    assert cause in result.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent"], "absent does not exist"),
        (["store.jsonl"], "--tasks"),
        (["tasks.jsonl", "--tasks", "store.jsonl"], "tasks.jsonl, line 1: `type`"),
        ([".", "--reader", "m"], "no task has an `expect`"),
        (["--budgets", "1,x"], "whole numbers"),
        (["--window", "9"], "need --reader"),
        (["--reader", "m", "--conditions", "Z"], "has no 'z'"),
        (["--reader", "m", "--endpoint", "not-a-url"], "--endpoint reads like"),
        (["--reader", "./absent"], "no such folder"),
        (["--reader", "m"], "pip install '.[reader]'"),
    ],
)
def test_a_bad_option_is_named(run, files, monkeypatch, arguments, cause):
    monkeypatch.setitem(sys.modules, "torch", None)
    files([PORT], [TASK])
    result = run(*arguments, *LEXICAL)
    assert result.status
    assert cause in result.err
