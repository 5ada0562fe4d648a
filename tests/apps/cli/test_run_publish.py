import json

import pytest

from support.commands import forebay, lines, put, started


@pytest.fixture(params=["in process", "live"])
def run(request):
    where = ["--url", request.getfixturevalue("live_address")] if request.param == "live" else ["--encoder", "none"]
    return lambda *records: forebay("run", "-", *where, stdin=lines(*records))


def ask(space, id, **fields):
    return {"type": "request", "space": space, "id": id, "query": "Which database?", "budget": 200, **fields}


def test_each_request_sees_exactly_the_lines_above_it(run, space):
    result = run(
        ask(space, "before", pin=["db"]),
        put(space, "db", "We chose PostgreSQL.", "state", scope={"task": "t"}, retain=True),
        ask(space, "during", pin=["db"], scope={"task": "t"}),
        {"type": "end_task", "space": space, "task": "t"},
        ask(space, "after", pin=["db"]),
        {"type": "revoke", "space": space, "id": "db"},
        ask(space, "revoked", pin=["db"]),
    )
    seen = {b["request"]: b["error"]["code"] if "error" in b else b["items"][0]["source"] for b in result.json}
    assert seen == {"before": "pin_unavailable", "during": "state", "after": "memory", "revoked": "pin_unavailable"}
    assert result.status == 0


def test_bad_lines_are_reported_and_the_others_go_on(run, space):
    result = run(
        put(space, "a", "First."),
        {**put(space, "b", "Second."), "scop": {}},
        put(space, "a", "Moved.", scope={"user": "u"}),
        ask(space, "bad", budget=-1),
        ask(space, "good", pin=["a"]),
    )
    assert result.status == 1
    assert [(b["request"], b["status"]) for b in result.json] == [("bad", "error"), ("good", "ok")]
    for cause in ("line 2: `scop`", "line 3: scope_change", "line 4: `budget`"):
        assert cause in result.err


def test_run_answers_a_line_before_the_next_has_come():
    with started("run", "-", "--encoder", "none") as child:
        print(lines(put("s", "a", "First."), ask("s", "r", pin=["a"])), file=child.stdin, flush=True)
        assert "First." in json.loads(child.stdout.readline())["text"]


def test_publish_reports_what_the_file_and_the_tables_refuse(live, space):
    records = [put(space, "a", "First."), "{oops}", put(space, "a", "Moved.", scope={"u": "1"}), ask(space, "r")]
    result = forebay("publish", "-", "--json", stdin=lines(*records, put(space, "z", "Last.")))
    assert (result.status, result.json) == (1, [{"sent": 3, "faults": 3}])
    for cause in ("line 2: ", "line 3: scope_change", "line 4: `type`"):
        assert cause in result.err
    assert len(live.admit(space, "q", 99, pin=["a", "z"]).items) == 2


def test_no_wait_asks_for_no_receipts(live, space):
    records = lines(put(space, "a", "First."), put(space, "a", "Moved.", scope={"u": "1"}, event_id="moved"))
    result = forebay("publish", "-", "--no-wait", stdin=records)
    assert (result.status, result.out) == (0, "Sent 2 events.\n")
    assert live.wait(space, ["moved"])["moved"].status == "rejected"


def test_publish_does_not_hold_back_a_slow_pipe(live, space):
    with started("publish", "-") as child:
        print(lines(put(space, "a", "First.", event_id="first")), file=child.stdin, flush=True)
        assert live.wait(space, ["first"], timeout=60)["first"].status == "applied"
        assert child.communicate()[0] == "Sent 1 event.\n"


def test_an_export_is_published_whole_into_another_space(live, space):
    live.publish_many([put(space, "a", "Kept\x1b\r\n.", scope={"u": "1"}), put(space, "b", "Withdrawn.")])
    live.put(space, id="c", source="state", text="Decided.", scope={"task": "t"}, retain=True)
    live.end_task(space, "t")
    live.wait(space, [live.revoke(space, "b")])
    exported, copy = forebay("export", "--space", space), f"{space}-copy"
    assert forebay("publish", "-", "--space", copy, stdin=exported.out).status == 0
    again = forebay("export", "--space", copy).json
    assert [e for e in again if e["type"] != "end_task"] == [
        {**event, "space": copy} for event in exported.json if event["type"] != "end_task"
    ]
    assert [event["type"] for event in again] == ["put", "put", "put", "revoke", "end_task"]
    assert forebay("export", "--space", f"{space}-missing").status == 1


@pytest.mark.parametrize("event_id", [None, "the producer's own"])
def test_publishing_what_was_erased_says_so_and_fails(live, space, event_id):
    first = lines(put(space, "db", "We chose PostgreSQL.", event_id=event_id))
    assert forebay("publish", "-", stdin=first).status == 0
    again = first if event_id else forebay("export", "--space", space).out
    assert forebay("publish", "-", stdin=again).status == 0
    live.wait(space, [live.erase(space, all=True)])
    result = forebay("publish", "-", stdin=again)
    assert (result.status, result.out) == (1, "Sent 1 event; 1 put had no effect.\n")
    assert "line 1: warning: erased" in result.err


def test_run_warns_of_a_write_with_no_effect_but_not_of_one_that_a_later_line_erases(run, space):
    puts = [put(space, "db", f"Version {version}.", version=version) for version in (2, 1)]
    result = run(*puts, {"type": "erase", "space": space, "id": "db"})
    assert (result.status, result.err.count("warning"), "line 2: warning: outdated" in result.err) == (0, 1, True)
