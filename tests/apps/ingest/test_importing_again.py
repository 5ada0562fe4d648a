"""A named document or tool list equals its latest import, and an exported run keeps its results."""

import json

import pytest

from forebay.client import InvalidRecord, connect
from forebay.core.audit.survey import Survey
from forebay.core.audit.sweep import plan_sweep
from forebay.core.tables.store import ROWS
from forebay.ingest.convert import to_events
from forebay.streams.settings import Settings
from forebay.streams.toolkit import Toolkit
from support.commands import forebay

A, B, C = (f"# {title}\n\nRule {title}.\n\n" for title in "ABC")


@pytest.fixture
def client():
    with connect(encoder="none") as client:
        yield client


def current(client):
    found = [each.candidate for each in client.candidates("acme", state="current").items]
    return sorted(each.text for each in found if each.kind != "audit")


def test_a_document_that_shrinks_grows_or_changes_back_is_served_as_it_now_is(client):
    client.publish_many(to_events(C + C + C, "acme", name="other.md"))
    for sections in ([A, B, C], [A, B], [A, B, C], [B], [A, B], [], [A, B, C], [A, C], [A, B, C]):
        client.publish_many(to_events("".join(sections), "acme", name="rules.md"))
        assert current(client) == sorted([*sections, C, C, C])


def test_passages_that_the_last_release_imported_are_withdrawn_too(client):
    old = to_events(A + B + C, "acme", name="rules.md")
    client.publish_many(put.model_copy(update={"part": None, "event_id": None}) for put in old)
    client.erase("acme", id=old[1].id)
    client.publish_messages("acme", None, A, name="rules.md")
    assert current(client) == [A]


def test_a_second_delivery_or_the_same_import_undoes_nothing(client):
    client.publish_many(first := to_events(A + B + C, "acme", name="rules.md"))
    client.publish_many(to_events(C + A, "acme", name="rules.md"))
    client.publish_many(first)
    assert current(client) == [A, C]
    client.revoke("acme", first[0].id)
    client.erase("acme", id=first[1].id)
    client.publish_many(to_events(C + A, "acme", name="rules.md"))
    assert current(client) == []


def test_sweeping_the_ledger_changes_nothing_that_is_served():
    toolkit, versions = Toolkit(Settings(encoder="none")), (A + B + C, A, A + B + C, B + C, A + B, B + C)
    puts = [put for text in versions for put in to_events(text, "acme", name="rules.md")]
    records = [(at, toolkit.prepare(put, put.event_id, at, at)) for at, put in enumerate(puts)]

    def served(records):
        survey = Survey("acme", records)
        rows = map(survey.tables.row, survey.store.scan("acme", ROWS))
        return sorted(row.candidate.text for row in rows if not row.revoked)

    for end in range(1, len(records) + 1):
        for cutoff in range(end + 2):
            sweep = plan_sweep("acme", records[:end], end, cutoff)
            later = [(end + 100 + at, entry) for at, entry in records[end:]]
            kept = [record for record in records[:end] if record[0] not in sweep.tombstones]
            swept = [*kept, *enumerate([*sweep.before, *sweep.after], end)]
            assert served(swept) == served(records[:end])
            assert served(swept + later) == [B, C]


def test_only_a_named_tool_list_replaces_an_earlier_one(client):
    def publish(names, **options):
        client.publish_many(to_events([{"name": name, "inputSchema": {}} for name in names], "acme", **options))
        listed = client.candidates("acme", state="current").items
        return "".join(sorted(each.candidate.id.partition(":")[0] for each in listed))

    assert [publish(names) for names in ("x", "y")] == ["x", "xy"]
    for names in ("abc", "ac", "abc", "b", "abc"):
        assert publish(names, name="server") == f"{names}xy"


def run_with(*results):
    calls = [{"id": f"c{n}", "type": "function", "function": {"name": f"tool{n}", "arguments": "{}"}} for n in (1, 2)]
    return {"history": [{"role": "user", "content": "Go."}, {"role": "assistant", "tool_calls": calls}, *results]}


@pytest.mark.parametrize(
    "results",
    [
        [{"tool_call_ids": ["c2"], "content": "two"}, {"tool_call_ids": ["c1"], "content": "one"}],
        [{"tool_call_ids": ["c1", "c2"], "content": ["one", "two"]}],
        [{"toolCallId": "c1", "output": "one"}, {"role": "user", "call_id": "c2", "content": "two"}],
        [{"name": "tool2", "content": "two"}, {"role": "observation", "content": "one"}],
        [{"tool_call_id": "c1", "content": "one"}, {"content": "two"}],
    ],
)
def test_an_exported_run_keeps_its_results(client, results):
    client.publish_messages("acme", "run", run_with(*({"role": "tool"} | result for result in results)))
    messages = client.admit("acme", "Go.", 4000, scope={"task": "run"}, format="openai-chat").messages
    assert {m["tool_call_id"]: m["content"] for m in messages if m["role"] == "tool"} == {"c1": "one", "c2": "two"}


@pytest.mark.parametrize("result", [{"tool_call_ids": ["c1", "c2"]}, {}])
def test_a_result_whose_call_would_be_a_guess_is_refused(result):
    with pytest.raises(InvalidRecord, match=r"message 3: .* 2 calls"):
        to_events(run_with({"role": "tool", "content": "one", **result}), "acme", "run")


def test_a_transcript_that_is_cut_short_or_changed_back_is_served_as_it_now_is(client, tmp_path):
    for turns in ("abc", "a", "abc", "axc", "abc", "a"):
        messages = [{"role": ("user", "assistant")[at % 2], "content": turn} for at, turn in enumerate(turns)]
        (tmp_path / "run.json").write_text(json.dumps(messages))
        client.publish_many(forebay("import", tmp_path / "run.json", "--space", "acme", "--task", "run").json)
        bundle = client.admit("acme", "?", 4000, scope={"task": "run"}, format="openai-chat", continuity="off")
        assert bundle.messages == messages


def test_the_command_takes_an_empty_document_only_when_it_is_forced(tmp_path):
    (path := tmp_path / "rules.md").touch()
    refused, forced = (forebay("import", path, "--space", "acme", *options) for options in ([], ["--force"]))
    assert (refused.status, refused.out, "--force" in refused.err) == (1, "", True)
    assert [put["part"] for put in forced.json] == [{"is_last": True}]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_front_matter_is_no_heading(end):
    puts = to_events("---\ntitle: x\n---\n# A\n\nRule.".replace("\n", end), "acme", name="a.md")
    assert [put.provenance.heading for put in puts] == ["a.md", "a.md > A"]
