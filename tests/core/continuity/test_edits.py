"""A step costs what is new, and its edit stands for exactly the bundle that a replay gives."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from forebay.client import Client, InvalidRecord, Refused, Unavailable, connect
from forebay.client.transports import whole_bundles
from forebay.core.layouts.providers import layout
from forebay.streams import clock
from support.loops import Loop, log, tool
from support.provider_rules import FORMATS

FACT, QUESTION = "The invoice export runs on the server Kestrel.", "Which server does the invoice export run on?"


def ledger_bytes(client):
    return sum(map(len, client._backend.ledger.log["s"].values()))


def long_loop(client, format, calls):
    loop = Loop(client, format, 1_000_000).say("Fix the build.")
    for number in range(calls):
        loop.call(log(number, 5))
    loop.step()
    loop.call("Warm.").step()
    return loop


@pytest.mark.parametrize("format", FORMATS)
def test_an_appending_step_stores_sends_and_lays_out_only_what_is_new(format, monkeypatch):
    def cost(calls):
        with connect(encoder="none") as client:
            loop, replies, ask, prepared = long_loop(client, format, calls), [], client._backend.ask, []
            client._backend.ask = lambda request: replies.append(ask(request)) or replies[-1]
            with monkeypatch.context() as patch:
                prepare = layout.prepare_item
                patch.setattr(layout, "prepare_item", lambda *given: prepared.append(1) or prepare(*given))
                before, step = ledger_bytes(client), loop.call(log(0, 5)).step()
            assert step.request == loop.body and len(step.bundle.items) == 2 * calls + 7
            return ledger_bytes(client) - before, len(replies[0].model_dump_json()), len(prepared)

    assert all(long < 1.05 * short for short, long in zip(cost(10), cost(300), strict=True))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("seed", range(4))
def test_the_caller_a_subscriber_and_a_replay_all_get_the_same_whole_bundle(local, format, seed):
    rng, loop, steps = Random(seed), Loop(local, format, 2500).say("Fix the invoice export."), []
    early = local.bundles("s")
    for number in range(30):
        match rng.choices(["call", "chat", "put", "revoke", "undo", "edit", "retry"], [12, 4, 3, 1, 1, 1, 1])[0]:
            case "call":
                loop.call(log(number, rng.choice([1, 1, 10, 60])), thinking=rng.choice([None, "Let me see."]))
            case "chat":
                loop.say(f"Answer {number}.", "assistant").say(f"{QUESTION} ({number})")
            case "put":
                local.put(
                    "s", id=f"m{number}", source="memory", text=f"{FACT} <{number}>", supersedes=[f"m{number - 4}"]
                )
            case "revoke":
                local.revoke("s", f"m{rng.randrange(number + 1)}")
            case "undo":
                del loop.messages[max(len(loop.messages) - 2, 1) :]
            case "edit":
                loop.messages[0] = {"role": "user", "content": f"Fix the invoice export, take {number}."}
        steps.append(step := loop.step(offer_recall=True))
        assert local.why("s", step.bundle.request).bundle == step.bundle.model_copy(update={"warnings": ()})
        # A caller that has kept nothing from earlier steps puts together the same request.
        if number % 5 == 4:
            assert Loop.step(with_client(loop, Client(local._backend)), offer_recall=True).request == step.request
    heard = {bundle.request: bundle for bundle in iter(lambda: early.get(0), None)}
    assert all(heard[step.bundle.request] == step.bundle for step in steps)


def with_client(loop, client):
    other = Loop(client, loop.format, loop.budget)
    other.messages = loop.messages
    return other


def test_a_subscriber_that_joins_in_mid_task_gets_whole_bundles(local):
    loop = long_loop(local, "anthropic", 5)
    with local.bundles("s") as late:
        for _ in range(2):
            assert loop.call("More.").step().bundle == late.get(1)


def test_a_caller_that_changes_what_it_got_does_not_change_the_next_step(local):
    local.put("s", id="fact", source="memory", text=FACT)
    loop = Loop(local).say(QUESTION)
    for _ in range(3):
        step = loop.call("Looked.").step()
        assert FACT in json.dumps(step.request) and FACT in json.dumps(
            local.why("s", step.bundle.request).bundle.messages
        )
        for at in step.altered:
            step.request["messages"][at]["content"] = "Spoilt."


def test_a_step_replays_after_the_steps_before_it_have_left_the_replay_window(monkeypatch):
    ahead, real = 0, clock.now
    monkeypatch.setattr(clock, "now", lambda: real() + ahead)
    with connect(encoder="none") as client:
        loop, ledger = Loop(client, budget=100_000).say("Fix the build."), client._backend.ledger
        for number in range(12):
            ahead += 20 * 60_000_000
            loop.call(log(number, 2)).step()
        ledger.carry_out("s", ledger.plan_sweep("s", clock.now() - 30 * 60_000_000))
        results = {each.request: each.result for each in client.replay("s")}
    assert [results[bundle.request] for bundle in loop.bundles[-2:]] == ["identical"] * 2 and len(results) <= 6


def test_an_erasure_leaves_no_text_in_a_live_window(local):
    loop = long_loop(local, "openai-chat", 3)
    index = local._backend.ledger.index("s")
    assert index.windows
    local.erase("s", id=loop.bundles[-1].items[-1].id)
    assert not index.windows


@pytest.mark.parametrize("format", FORMATS)
def test_an_erased_question_leaves_the_queries_of_the_steps_that_quoted_it(local, format):
    loop, ledger = Loop(local, format).say("My password is ZEBRA."), local._backend.ledger
    asked = loop.step().bundle.items[-1].id
    for _ in range(2):
        quoting = loop.call("Looked.").step().bundle
    local.erase("s", id=asked)
    with pytest.raises(Refused, match="erased"):
        local.why("s", quoting.request)
    ledger.carry_out("s", ledger.plan_sweep("s", None))
    step = loop.call("Looked again.").step()
    assert "ZEBRA" not in json.dumps(step.request) and not any(b"ZEBRA" in raw for raw in ledger.log["s"].values())
    assert local.why("s", step.bundle.request).reproduction == "identical"


def test_a_successor_that_began_and_expired_between_two_steps_still_supersedes(local):
    now, hour, loop = datetime.now(UTC), timedelta(hours=1), Loop(local).say(QUESTION)
    local.put("s", id="old", source="memory", text=FACT)
    life = {"valid_from": now + hour, "expires_at": now + 2 * hour}
    local.put("s", id="new", source="memory", text="It has moved.", supersedes=["old"], **life)
    for _ in range(3):
        assert FACT in json.dumps(loop.call("Looked.").step().request)
    assert FACT not in json.dumps(loop.step(at=now + 3 * hour).request)
    assert {each.result for each in local.replay("s")} == {"identical"}


def test_instructions_that_move_into_the_messages_do_not_shift_the_turns(local):
    local.put("s", id="fact", source="memory", text=FACT)
    loop = Loop(local, "openai-responses").say(QUESTION).call("One.").call("Two.").call("Three.")
    sent, instruction = [loop.step().request for _ in range(2)][-1], {"role": "system", "content": loop.system}
    moved = {"tools": loop.tools, "input": [instruction, *loop.messages]}
    assert local.step("s", "t", moved, loop.budget).request["input"] == [instruction, *sent["input"]]


def test_adding_to_a_bundles_messages_does_not_change_the_next_request(local):
    local.put("s", id="fact", source="memory", text=FACT)
    loop = Loop(local).say(QUESTION).call("One.").call("Two.")
    first = loop.step()
    first.bundle.messages.append({"role": "assistant", "content": "My own note."})
    assert loop.call("Three.").step().request["messages"] == [*first.request["messages"], *loop.messages[-2:]]


def test_an_edit_whose_step_failed_does_not_stay_in_the_space(local):
    loop = Loop(local, budget=700).say("Go.")
    for number in range(30):
        loop.call(log(number, 8))
    loop.step()
    edited = {**loop.messages[2], "content": "Mistaken. " + log(0, 200)}
    with pytest.raises(Refused, match="pins"):
        local.step("s", "t", {**loop.body, "messages": [*loop.body["messages"][:3], edited, *loop.messages[3:]]}, 5)
    step = loop.step(restart=True)
    assert "Mistaken." not in local.recall("s", {"query": "Mistaken"}, **step.recall)


def test_a_budget_that_grew_long_ago_breaks_no_later_step(local):
    loop = Loop(local, budget=20_000).say(QUESTION).call("One.")
    loop.step(policy="lean")
    local.put("s", id="fact", source="memory", text=FACT)
    loop.budget *= 2
    listing = "".join(f"{number:6}\tx = {number}\n" for number in range(1, 200))
    bundles = [loop.call(result).step(policy="lean").bundle for result in ("Two.", listing, "Three.")]
    assert bundles[1].items[-1].form == "excerpt" and [each.continuity.cause for each in bundles] == [None] * 3


def test_a_subscriber_waits_only_once_for_a_task_that_the_ledger_cannot_rebuild(local, monkeypatch):
    loop, pauses = long_loop(local, "openai-chat", 2), []
    monkeypatch.setattr(whole_bundles, "sleep", pauses.append)
    with local.bundles("s") as late:
        for _ in range(5):
            loop.call("More.").step()
        local.erase("s", scope={"task": "t"})
        assert all(late.get(1).messages is None for _ in range(5))
    assert sum(pauses) == sum(whole_bundles._PAUSES)


def test_the_caches_count_images_tools_and_edits_by_their_bytes(local):
    size, loop = 300_000, Loop(local, "anthropic", 100_000).say("Go.")
    loop.step()
    [sent] = local._published._origins.values()
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * size}}
    loop.messages[0]["content"] = [image]
    loop.step()
    assert sent.nbytes > size
    loop.messages[0]["content"] = "Go."
    loop.step()
    assert sent.nbytes < size
    loop.tools = [{**tool("anthropic", "shell"), "authorization_token": "A" * size}]
    loop.step()
    assert sent.nbytes > size

    plain = Loop(local, "anthropic", 100_000, space="plain").say([image])
    plain.query = ""
    assert whole_bundles.bundle_bytes(plain.admit()) > size < local._backend.ledger.index("plain").windows.currsize


def test_live_windows_are_bounded_across_spaces(monkeypatch):
    monkeypatch.setattr("forebay.client.transports.local_answering._WINDOW_BYTES", 50_000)
    with connect(encoder="none") as client:
        for space in "abcdefgh":
            Loop(client, space=space).say("Go.").step()
        sizes = [client._backend.ledger.index(space).windows.currsize for space in "abcdefgh"]
    assert sizes[-1] > 0 == sizes[0] and sum(sizes) <= 50_000


def test_a_long_step_holds_up_no_other_caller(local, monkeypatch):
    """The long step stops in mid-layout, wherever that is, until another request in its space has been answered."""
    is_long, is_answered, prepare = threading.Event(), threading.Event(), layout.prepare_item

    def slowly(item, *others):
        if item.text == "Last.":
            is_long.set()
            assert is_answered.wait(30)
        return prepare(item, *others)

    loop = Loop(local, budget=1_000_000).say("Fix the build.").call("Last.")
    monkeypatch.setattr(layout, "prepare_item", slowly)
    monkeypatch.setattr("forebay.client.transports.local_answering._LOCKED_SECONDS", -1)
    with ThreadPoolExecutor() as pool:
        long = pool.submit(loop.step)
        assert is_long.wait(30)
        local.put("s", id="fact", source="memory", text=FACT)
        assert FACT in local.admit("s", QUESTION, 200).text
        is_answered.set()
        assert long.result().request == loop.body
    assert {each.result for each in local.replay("s")} == {"identical"}


def test_an_abandoned_step_stops_and_its_retry_goes_on(local):
    loop, abandoned, sent, send = Loop(local, budget=1_000_000).say("Go."), threading.Event(), [], local._backend.send
    for number in range(300):
        loop.call(f"Result {number}.")
    local._backend.send = lambda events: (sent.extend(events), send(events), abandoned.set())
    with pytest.raises(Unavailable, match="not finished"):
        loop.step(abandoned=abandoned)
    assert 0 < len(sent) < 600
    assert loop.step().request == loop.body and len(sent) == 603


def test_too_many_messages_are_refused_before_any_is_published(local):
    with pytest.raises(InvalidRecord, match="limit of 50,000 messages"):
        local.step("s", "t", {"messages": [{"role": "user", "content": "Hi."}] * 50_001}, 1000)
    assert not local.spaces().items


def test_an_edited_message_with_two_results_keeps_both(local):
    loop = Loop(local, "anthropic").say("Go.").call("One.").say("Seen.", "assistant").say("More.")
    loop.step()
    calls = [{"type": "tool_use", "id": id, "name": "shell", "input": {}} for id in "ab"]
    results = [{"type": "tool_result", "tool_use_id": id, "content": id} for id in "ab"]
    loop.messages[3:] = [{"role": "assistant", "content": calls}, {"role": "user", "content": results}]
    assert loop.step().request == loop.body


LOG = "".join(f"2027-01-02 12:00:{n % 60:02} INFO worker {n} heartbeat ok\n" for n in range(200))
NAMES = [chr(97 + n % 26) * (n // 26 + 1) for n in range(200)]
CODE = "```python\n" + "".join(f"def step_{name}(x): return x\n" for name in NAMES) + "```\n"
PROSE = " ".join(f"The {name} mill was quiet all winter, and was sold in the spring." for name in NAMES)


@pytest.mark.parametrize("paste", [LOG, CODE, PROSE], ids=["log", "code", "prose"])
@pytest.mark.parametrize("order", ["{paste}\n{question}", "{question}\n{paste}"], ids=["after", "before"])
def test_a_question_beside_a_long_paste_finds_its_memory(local, paste, order):
    for number, text in enumerate([FACT, "Lunch is on Fridays.", "The office closes at six."]):
        local.put("s", id=f"m{number}", source="memory", text=text)
    step = Loop(local, budget=20_000).say(order.format(paste=paste, question=QUESTION)).step()
    assert [item.id for item in step.bundle.items if item.source == "memory"] == ["m0"]


def test_an_integer_above_64_bits_survives_a_shortened_call(local):
    wei = 123456789012345678901
    loop = Loop(local, "anthropic", 2000).say("Send it.").call("Sent.", wei=wei, memo=log(0, 400))
    [call] = loop.step().request["messages"][1]["content"]
    assert call["input"]["wei"] == wei and "cut, handle" in call["input"]["memo"]
