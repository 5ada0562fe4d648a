"""What commit ad0a84e stored opens whole. Its fixtures never change."""

from contextlib import ExitStack
from pathlib import Path

from faults.rig import Rig, Servers
from forebay.client import connect
from formats.stored import NEVER_SWEEP, SPACE, assert_whole, holds, lines, load
from support.commands import forebay
from support.pipeline import WorkerProcess
from support.provider_rules import check_request
from support.servers import address_of, eventually

RELEASE = "ad0a84e"
FOLDER = Path(__file__).with_name(RELEASE)


def assert_past_steps_are_known(client):
    for old in lines(RELEASE, "steps"):
        listed = {past.request: past for past in client.requests("shop", task=old["format"]).items}
        for number, step in enumerate(old["steps"], 1):
            past = listed[step["id"]]
            assert (past.continuity.step, past.tokens, past.admitted) == (number, step["tokens"], len(step["items"]))
            assert set(step["items"]) <= {story.id for story in client.why("shop", step["id"]).stories}
        assert any(past.continuity and past.continuity.cleared for past in listed.values())


def assert_conversations_go_on(client):
    for old in lines(RELEASE, "steps"):
        body = old["body"] | {"messages": [*old["body"]["messages"], {"role": "assistant", "content": "It is built."}]}
        body["messages"].append({"role": "user", "content": "Which branch are the releases cut from, again?"})
        for budget, restart in ((old["budget"], False), (10_000, True)):
            step = client.step("shop", old["format"], body, budget, format=old["format"], restart=restart)
            check_request(step.bundle, types=False, alternates=False)
            assert "cut from, again?" in str(step.request["messages"])
        assert all(words in str(step.request) for words in ("the branch named stable", "worker 9 of batch 0"))


def assert_all_is_there(client):
    assert_whole(client)
    assert "north of the harbour" in client.admit("voyage", "Where does the reef lie?", 200).text
    assert client.funnel(SPACE)[0].total.used == 1
    assert_past_steps_are_known(client)
    assert_conversations_go_on(client)


def test_its_export_is_published_whole():
    events = lines(RELEASE, "export")
    with connect(encoder="none") as client:
        client.publish_many(events)
        exported = (event for space in {event["space"] for event in events} for event in client.export(space))
        again = {(event["space"], event["id"]): event for event in exported if event["type"] == "put"}
        puts = {(event["space"], event["id"]): event for event in events if event["type"] == "put"}
        assert again.keys() == puts.keys() and holds(again, puts)
        assert [held.candidate.id for held in client.reviews(SPACE)] == ["depth"]
        assert_conversations_go_on(client)


def test_its_ledger_and_tables_open_whole(kafka_server, redis_server, tmp_path):
    with Rig(Servers(kafka_server, redis_server), tmp_path, partitions=1, **NEVER_SWEEP) as rig:
        load(rig, RELEASE)
        rig.staff(1)
        assert_all_is_there(rig.client)
        rig.redis.delete(*rig.redis.keys(f"{rig.prefix}:*"))
        assert_whole(rig.client)
        assert_conversations_go_on(rig.client)


def test_its_backup_is_restored_whole(settings, tmp_path):
    address = address_of(settings)
    restored = forebay("restore", FOLDER / "backup.jsonl.gz", "--url", address)
    assert restored.status == 0, restored.err
    with ExitStack() as stack:
        worker = WorkerProcess(address, tmp_path / "log", **NEVER_SWEEP)
        stack.callback(worker.kill)
        worker.start()
        client = stack.enter_context(connect(address))
        assert_all_is_there(client)
        eventually(lambda: client.candidates("late").items, "the event that was waiting")
