"""A full window is compacted once, and no size of turn ends a task."""

import json
import re
from base64 import b64encode
from random import Random

import pytest

from forebay.client import Refused
from support.loops import Loop, log, shown
from support.provider_rules import FORMATS, said


def test_one_compaction_leaves_room_for_many_steps(loop):
    loop.budget = 5000
    loop.say("Never touch the payments module.")
    for number in range(30):
        bundle = loop.call(log(number, 25)).admit()
        assert json.dumps(log(number, 25))[1:-1] in shown(bundle) or log(number, 25) in bundle.text
        assert "Never touch the payments module." in shown(bundle)
    causes = [bundle.continuity.cause for bundle in loop.bundles if bundle.continuity.cause]
    assert set(causes) == {"overflow"} and len(causes) <= 4
    assert re.search(r"\[cleared, handle \w{8}", shown(bundle))


def test_what_the_user_said_goes_last(chat):
    for number in range(30):
        chat.say(f"Rule {number} holds.").call(log(number)).say(log(number, 10), "assistant").admit()
    assert said(chat.say("Go on.").admit(), "user") == [*(f"Rule {number} holds." for number in range(30)), "Go on."]


def test_when_the_users_words_alone_overflow_the_first_and_the_latest_stay(chat):
    for number in range(30):
        bundle = chat.say(f"Answer {number}.", "assistant").say(log(number, 15)).admit()
    users = said(bundle, "user")
    assert (users[0], users[-1]) == (log(0, 15), log(29, 15)) and len(users) < 30
    assert "Answer 29." in said(bundle, "assistant")


def test_a_latest_turn_that_cannot_fit_is_cut_aloud_or_refused(chat):
    bundle = chat.say(log(1, 2000)).admit()
    assert "not shown whole" in bundle.warnings[0] and "cut, handle" in said(bundle, "user")[0]
    with pytest.raises(Refused, match="pins need"):
        chat.admit(budget=40)


def test_a_result_is_pinned_only_until_the_conversation_moves_on(chat):
    def pinned(bundle):
        return [item.source for item in bundle.items if item.pinned and item.section == "observation"]

    assert pinned(chat.say("Look.").call(log(1)).admit()) == ["state", "tool"]
    assert pinned(chat.say("Seen.", "assistant").say("Good.").admit()) == []


def test_a_result_that_the_agent_is_using_outlasts_newer_ones(chat):
    chat.budget = 5000
    source = "\n".join(f"def export_step_{n}(invoice_{n}): return invoice_{n}.total" for n in range(60))
    chat.say("Fix the export.").call(source).admit()
    for number in range(12):
        bundle = chat.call(log(number), command=f"try export_step_{number} export_step_5{number % 9} invoice_7").admit()
    assert source in said(bundle, "tool") and log(5) not in said(bundle, "tool")


def test_a_marker_lists_names_that_its_result_held(chat):
    chat.say("Book it.").call(f"{log(0)}\nThe reservation is ZX81QT, paid with gift_card_4471.")
    for number in range(1, 7):
        bundle = chat.call(log(number)).admit()
    assert any(
        re.fullmatch(r"\[cleared, handle \w{8}; it mentions ZX81QT gift_card_4471\]", text)
        for text in said(bundle, "tool")
    )


def test_an_oversized_result_keeps_its_ends_and_what_matters_and_not_its_base64(loop):
    blob = b64encode(Random(1).randbytes(30_000)).decode()
    text = f"FIRST\n{log(1, 900)}\n{blob}\nKeyError: 'currency' in refund\n{log(2, 900)}\nLAST"
    seen = shown(loop.say("Why does the refund fail?").call(text).admit())
    assert all(part in seen for part in ("FIRST", "LAST", "KeyError: 'currency' in refund"))
    assert not any(blob[at : at + 40] in seen for at in range(0, len(blob), 20))


def test_shortening_keeps_the_error_status_and_the_image(local):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo" * 99}}
    loop = Loop(local, "anthropic", 6000).say("Look.").call([{"type": "text", "text": log(1, 3000)}, image])
    loop.messages[-1]["content"][0] |= {"is_error": True, "cache_control": {"type": "ephemeral"}}
    [result] = loop.step().request["messages"][-1]["content"]
    assert result["is_error"] and result["cache_control"] and result["content"][1] == image
    assert "cut, handle" in result["content"][0]["text"]


@pytest.mark.parametrize("format", FORMATS)
def test_no_size_of_result_or_call_ends_a_thread(local, format):
    rows = "\n".join(f"row {n} is in order, as the row before it was and the next will be" for n in range(48_000))
    loop = Loop(local, format, 4000).say("Check the export.").call(f"{rows}\nneedle_4711 is broken\n{rows[:99]}")
    assert len(rows) > 3_000_000 and "needle_4711 is broken" in json.dumps(loop.step().request)
    step = loop.call("Saved.", command=rows).step()
    assert len(json.dumps(step.request)) < 40_000 and "Saved." in json.dumps(step.request)
    assert "row 24000 is in order" in local.recall("s", {"query": "24000"}, **step.recall)
    assert "Say hello." in json.dumps(loop.say("Done.", "assistant").say("Say hello.").step().request)


def test_a_call_with_many_small_arguments_is_shortened_too(chat):
    step = chat.say("Save.").call("Saved.", rows=list(range(50_000))).step()
    assert json.loads(step.request["messages"][2]["tool_calls"][0]["function"]["arguments"])


def test_reminders_keep_their_places_and_do_not_pile_up(chat):
    chat.budget = 1000
    for number in range(120):
        step = chat.say(f"Question {number}?").say(f"Reminder {number}: {log(0, 3)}", "system").step()
        assert step.request["messages"][-2:] == chat.messages[-2:]
        chat.say("Yes.", "assistant")


def test_signed_thinking_is_dropped_after_a_break_and_only_there(local):
    """Claude refuses a thinking block unless all before it is as it was when the block was made."""
    loop, prefixes, kept = Loop(local, "anthropic", 5000).say("Fix the build."), {}, 0
    for number in range(25):
        request = loop.step(offer_recall=True).request
        for at, message in enumerate(request["messages"]):
            if thought := isinstance(message["content"], list) and message["content"][0].get("thinking"):
                assert prefixes[thought] == (request["tools"], request["messages"][:at])
                kept += 1
        prefixes[f"Thought {number}."] = request["tools"], request["messages"]
        loop.call(log(number), thinking=f"Thought {number}.")
    assert kept > 25 and any(bundle.continuity.cause for bundle in loop.bundles)
