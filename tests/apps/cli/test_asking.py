import json
import signal

from support.commands import forebay, put, refusing_address, started

QUERY = "Which database does the event store run on?"
FACT = "The event store runs on the PostgreSQL database."


def test_admit_prints_the_text_apart_from_its_account(live, space):
    live.wait(space, live.publish_many([put(space, "db", f"{FACT}\x1b[2J", scope={"user": "b"})]))
    result = forebay("admit", "-", "--space", space, "--scope", "user=a", "--scope", "user=b", "--id", "r", stdin=QUERY)
    assert result.status == 0
    assert result.out.endswith(f"]\n{FACT}\\x1b[2J\n")
    assert "Request r: 1 item" in result.err
    chat = forebay("admit", QUERY, "--space", space, "--scope", "user=b", "--format", "openai-chat")
    assert FACT in json.dumps(json.loads(chat.out)["messages"])


def test_restraint_no_room_refusal_and_silence_all_differ(live, space):
    empty = forebay("admit", QUERY, "--space", space)
    assert (empty.status, empty.out) == (0, "")
    assert "nothing was relevant" in empty.err
    live.wait(space, live.publish_many([put(space, "db", FACT)]))
    assert "fitted in 3 tokens" in forebay("admit", QUERY, "--space", space, "--budget", 3).err
    refused = forebay("admit", QUERY, "--space", space, "--budget", 3, "--pin", "db", "--json")
    assert (refused.status, refused.json[0]["error"]["code"]) == (1, "pins_exceed_budget")
    with refusing_address() as nobody:
        silent = forebay(
            "admit", QUERY, "--space", space, "--deadline", 0.3, "--url", f"kafka://{nobody}?redis={nobody}"
        )
    assert (silent.status, silent.out) == (3, "")
    assert "the service did not answer" in silent.err


def test_watch_prints_what_entered_and_ends_on_sigterm(live, space):
    with started("watch", QUERY, "--space", space) as child:
        assert child.stdout.readline().startswith("Bundle 1: nothing was relevant")
        live.publish(put(space, "db", FACT))
        next(line for line in child.stdout if line.startswith("Bundle 2: 1 item"))
        assert child.stdout.readline().split() == ["entered", "db"]
        child.send_signal(signal.SIGTERM)
        assert (child.wait(), child.stderr.read()) == (130, "")


def test_watch_stops_at_its_limit_and_reports_a_refusal(live, space):
    [bundle] = forebay("watch", QUERY, "--space", space, "-n", 1, "--json").json
    assert bundle["watch"]["sequence"] == 1
    refused = forebay("watch", QUERY, "--space", space, "--policy", "nope")
    assert refused.status == 1
    assert "unknown_policy" in refused.err


def test_tail_reads_each_stream_from_its_start(live, space):
    live.admit(space, QUERY, 50, id="r1")
    live.put(space, id="db", source="state", text=FACT, scope={"task": "t"}, retain=True)
    live.wait(space, [live.end_task(space, "t")])
    live.wait(space, [live.review(space, "nothing", "approve")])
    expected = {
        "bundles": "r1: nothing",
        "verdicts": "graduated (retained)",
        "graduates": FACT,
        "dead-letters": "not_found",
    }
    for stream, line in expected.items():
        assert line in forebay("tail", stream, "--space", space, "--from-start", "-n", 1, "--idle", 30).out
    quiet = forebay("tail", "dead-letters", "--space", space, "--idle", 0)
    assert (quiet.status, quiet.out) == (0, "")


def test_tail_follows_only_what_is_new(live, space):
    live.admit(space, QUERY, 50, id="old")
    with started("tail", "--space", space, "-n", 1, "--json") as child:
        assert child.stderr.readline() == "Following bundles.\n"
        live.admit(space, QUERY, 50, id="new")
        assert json.loads(child.communicate()[0])["request"] == "new"


def test_admit_only_looks_unless_it_is_told_to_take_a_step(live, space):
    live.wait(space, live.publish_many([put(space, "db", FACT)]))
    first = live.admit(space, QUERY, 500, scope={"task": "t"})
    asking = ("admit", QUERY, "--space", space, "--scope", "task=t")
    look = forebay(*asking, "--budget", 3)
    assert look.status == 0 and "step" not in look.err
    step = forebay(*asking, "--budget", 500, "--continuity", "extend")
    assert f"step      2, {first.tokens} of {first.tokens} tokens reused" in step.err
    assert "the prefix broke (budget)" in forebay(*asking, "--budget", 3, "--continuity", "extend").err
