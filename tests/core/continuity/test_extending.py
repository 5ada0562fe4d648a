"""What the model has seen stays, and the prefix breaks only for a stated cause."""

from random import Random

import pytest

from forebay.client import Client, connect
from support.loops import Loop, extends, log, shown
from support.provider_rules import FORMATS, said

FACT = "The invoice export runs on the server Kestrel."
QUESTION = "Which server does the invoice export run on?"


def test_turns_are_appended_and_recalled_data_stays_where_it_entered(loop):
    loop.client.put("s", id="fact", source="memory", text=FACT)
    first = loop.say(QUESTION).admit()
    second = loop.call("It is up.").admit()
    third = loop.say("Kestrel.", "assistant").say("Thank you. Now list the files.").admit()
    assert extends(second, first) and extends(third, second) and shown(third).count(FACT) == 1
    reports = [(each.step, each.reused, each.cause) for each in (bundle.continuity for bundle in loop.bundles)]
    assert reports == [(1, 0, None), (2, first.tokens, None), (3, second.tokens, None)]


def test_what_is_stored_in_mid_task_is_appended(loop):
    first = loop.say(QUESTION).admit()
    loop.client.put("s", id="fact", source="memory", text=FACT)
    second = loop.call("No idea.").admit()
    assert FACT in shown(second) and extends(second, first)
    if loop.format == "openai-chat":  # Some APIs refuse a user's message right after a result.
        assert second.messages[-1]["role"] == "tool"


def test_a_retry_gets_the_same_bytes(loop):
    for number in range(30):
        loop.client.put("s", id=f"m{number}", source="memory", text=f"{FACT} Note {number}: {log(number, 8)}")
    first, again = loop.say(QUESTION).admit(), loop.admit()
    assert shown(first) == shown(again) and first.dropped


@pytest.mark.parametrize("how", ["revoked", "erased", "expired", "superseded", "hidden"])
def test_what_may_no_longer_be_seen_leaves_at_once(loop, how):
    client, later = loop.client, {"at": "2999-01-01"} if how == "expired" else {}
    client.put("s", id="fact", source="memory", text=FACT, expires_at="2998-01-01")
    assert FACT in shown(loop.say(QUESTION).admit())
    if how == "superseded":
        client.put("s", id="new", source="memory", text="It has moved to Osprey.", supersedes=["fact"])
    elif how == "hidden":
        client.put("s", id="fact", source="memory", text=FACT, scope={"user": "bo"}, version=2)
    elif how != "expired":
        client.publish({"type": how[:-1], "space": "s", "id": "fact"})
    bundle = loop.call("Done.").admit(**later)
    assert FACT not in shown(bundle) and bundle.continuity.cause == "withdrawn"
    assert ("Osprey" in shown(bundle)) == (how == "superseded")


def test_each_change_has_its_cause(chat, tmp_path):
    chat.say("Fix the build.").call(log(1)).admit()
    chat.system = "Be thorough."
    assert chat.admit().continuity.cause == "instructions"
    chat.messages[-1] = {**chat.messages[-1], "content": log(2)}
    replaced = chat.admit()
    assert replaced.continuity.cause == "replaced" and 0 < replaced.continuity.reused < replaced.tokens
    assert chat.call(log(3)).admit(budget=2900).continuity.cause is None
    assert chat.admit(budget=900).continuity.cause == "budget"
    assert chat.admit(budget=900, continuity="restart").continuity.cause in (None, "restart")
    roomy = chat.admit(budget=9000)
    assert roomy.continuity.cause == "budget" and log(2) in said(roomy, "tool")


def test_a_new_policy_starts_afresh(tmp_path):
    for name, text in {"a": "", "b": '[window]\nrecalled_as = "call"'}.items():
        (tmp_path / name).write_text(f'name = "{name}"\n{text}')
    with connect(encoder="none", policies=[tmp_path / "a", tmp_path / "b"]) as client:
        client.put("s", id="fact", source="memory", text=FACT)
        (loop := Loop(client)).say(QUESTION).admit()
        assert loop.admit(policy="b").continuity.cause == "policy"


def test_readers_do_not_disturb_each_other(chat):
    first = chat.say("Fix the build.").call(log(1)).call(log(2)).admit()
    for other in ({"reader": "critic"}, {"scope": {"task": "t", "agent": "critic"}}, {"continuity": "off"}):
        chat.admit(budget=500, **other)
    last = chat.call("Done.").admit()
    assert extends(last, first) and last.continuity.step == 2


@pytest.mark.parametrize("is_another_client", [False, True])
def test_a_transcript_that_is_shortened_branched_or_regrown_is_followed(loop, is_another_client):
    def admit(messages):
        loop.messages = list(messages)
        loop.client = Client(loop.client._backend) if is_another_client else loop.client
        return shown(loop.admit())

    loop.skips = False
    loop.say("alpha").admit()
    whole = list(loop.call("beta").say("gamma", "assistant").say("delta").messages)
    assert "delta" in admit(whole)
    assert "beta" not in admit(whole[:1]) and loop.bundles[-1].continuity.cause == "withdrawn"
    assert all(word in admit(whole) for word in ("beta", "gamma", "delta"))
    branch = admit([*whole[:3], {"role": "assistant", "content": "epsilon"}])
    assert "epsilon" in branch and "gamma" not in branch and "delta" not in branch


def test_going_back_to_a_turn_that_was_cleared_shows_it_whole(chat):
    chat.say("Fix the build.")
    for number in range(12):
        chat.call(log(number)).admit()
    del chat.messages[3:]
    assert said(chat.admit(), "tool") == [log(0)]


def test_an_edit_that_has_fewer_results_leaves_none_behind(local):
    def transcript(*ids):
        calls = [{"type": "tool_use", "id": id, "name": "shell", "input": {}} for id in ids]
        results = [{"type": "tool_result", "tool_use_id": id, "content": f"result {id}"} for id in ids]
        return [
            {"role": "user", "content": "Go."},
            {"role": "assistant", "content": calls},
            {"role": "user", "content": results},
        ]

    for given in (transcript("a", "b", "c"), transcript("d")):
        local.publish_messages("s", "t", given)
        assert local.admit("s", "", 2000, scope={"task": "t"}, format="anthropic").messages == given


@pytest.mark.parametrize("format", ["text", *FORMATS])
@pytest.mark.parametrize("seed", range(3))
def test_over_a_random_run_the_report_is_true_and_every_step_replays(local, format, seed):
    rng, loop, gone = Random(seed), Loop(local, format, 2500), set()
    loop.say("Fix the invoice export.")
    for number in range(35):
        match rng.choices(["call", "chat", "put", "revoke", "undo", "edit", "retry"], [10, 4, 3, 1.5, 1, 1, 1])[0]:
            case "call":
                loop.call(log(number, rng.choice([1, 10, 40, 400])), thinking=rng.choice([None, "Let me see."]))
            case "chat":
                loop.say(f"Answer {number}.", "assistant").say(f"{QUESTION} ({number})")
            case "put":
                local.put("s", id=f"m{number}", source="memory", text=f"{FACT} <{number}>")
            case "revoke" if (
                memories := [item.id for item in loop.bundles[-1].items if item.source == "memory"]
                if loop.bundles
                else []
            ):
                local.revoke("s", memories[0])
                gone.add(f"<{memories[0][1:]}>")
            case "undo":
                del loop.messages[max(len(loop.messages) - 2, 1) :]
            case "edit":
                loop.messages[0] = {"role": "user", "content": f"Fix the invoice export, take {number}."}
        bundle = loop.admit(offer_recall=True)
        assert not any(text in shown(bundle) for text in gone) and loop.messages[0]["content"] in shown(bundle)
        if number:
            assert extends(bundle, loop.bundles[-2]) == (bundle.continuity.cause is None), (number, bundle.continuity)
            assert bundle.continuity.cause != "late"
    assert {replayed.result for replayed in local.replay("s")} == {"identical"}
    assert local.why("s", bundle.request).reproduction == "identical"


@pytest.mark.parametrize("at", [0, 31, 32, 80])
def test_a_step_sees_an_edit_made_in_place_anywhere_in_a_long_history(local, at):
    messages = [{"role": ("user", "assistant")[n % 2], "content": f"Turn {n}."} for n in range(81)]
    local.step("s", "t", {"messages": messages}, 4000)
    messages[at]["content"] = "Edited."
    assert local.step("s", "t", {"messages": messages}, 4000).bundle.messages == messages
