"""Turns of the less common kinds stay acceptable to their provider when a window is shortened or added to."""

import json
import re

import pytest

from support.loops import Loop, log, shown, tool

REFERENCE = {"type": "tool_reference", "tool_name": "later"}


def found(text):
    return {"type": "search_result", "source": "wiki", "title": "Orders", "content": [{"type": "text", "text": text}]}


def block_types_of_results(messages):
    blocks = [block for message in messages if isinstance(message["content"], list) for block in message["content"]]
    lists = [block["content"] for block in blocks if isinstance(block.get("content"), list)]
    return [{inner["type"] for inner in own} for own in lists]


@pytest.mark.parametrize("block", [REFERENCE, found("Orders ship daily.")])
def test_recalled_data_goes_beside_a_result_that_may_hold_no_text(local, block):
    loop = Loop(local, "anthropic").say("What is the zebra code?")
    loop.tools.append({**tool("anthropic", "later"), "defer_loading": True})
    loop.step()
    local.put("s", id="code", source="memory", text="The zebra code is 9911.")
    step = loop.call([block]).step()

    assert "9911" in step.request["messages"][-1]["content"][-1]["text"]
    assert block_types_of_results(step.request["messages"]) == [{block["type"]}]


def test_a_shortened_result_mixes_no_text_with_search_results_or_tool_references(local):
    loop = Loop(local, "anthropic").say("Find the orders.")
    loop.call([found("Short."), found(log(1, 400))])
    assert block_types_of_results(loop.step().request["messages"]) == []

    loop.tools += [{**tool("anthropic", f"later{n}"), "defer_loading": True} for n in range(12)]
    loop.call([{**REFERENCE, "tool_name": f"later{n}"} for n in range(12)])
    for number in range(4):
        assert all(len(own) == 1 for own in block_types_of_results(loop.call(log(number)).step().request["messages"]))


def test_citations_go_once_their_source_is_cleared(local):
    loop = Loop(local, "anthropic").say("Find the orders.").call([found(log(0, 60))])
    loop.step()
    citation = {"type": "search_result_location", "search_result_index": 0, "cited_text": "worker 0"}
    loop.say([{"type": "text", "text": "They are done.", "citations": [citation]}], "assistant").say("And now?")
    assert loop.step().request == loop.body

    loop.say("Wait.", "assistant").say(log(1, 90))
    sent = json.dumps(loop.step().request)
    assert "They are done." in sent
    assert "cleared, handle" in sent
    assert "citations" not in sent


def test_a_shortened_call_keeps_signatures_under_any_name(chat):
    signature = "c2lnbmVk" * 200
    chat.say("Write it.").call("ok", command="x = 1\n" * 5000, url="a b " * 5000)
    chat.messages[-2]["provider_specific_fields"] = {"thought_signatures": [signature]}
    chat.budget = 2000
    call = chat.step().request["messages"][-2]

    assert call["provider_specific_fields"] == {"thought_signatures": [signature]}
    assert all("handle" in value for value in json.loads(call["tool_calls"][0]["function"]["arguments"]).values())


def test_a_hosted_tools_many_findings_do_not_end_the_task(local):
    loop = Loop(local, "openai-responses").say("Find the orders.")
    results = [{"file_id": f"f{n}", "text": "some words here " * 30} for n in range(200)]
    loop.messages.append({"type": "file_search_call", "id": "fs", "queries": ["orders"], "results": results})
    sent = loop.call("ok").step().request["input"][1]["results"]

    assert 0 < len(sent) < 200
    assert "handle" in sent[-1]["text"]


@pytest.mark.parametrize("trouble", ["ОШИБКА: нет файла", "错误：找不到文件", "Fehler: Datei fehlt"])
def test_a_line_that_names_trouble_in_another_language_is_kept(chat, trouble):
    lines = [f"step {n} of module {n * 7919:x} done" for n in range(1000)]
    chat.say("Why?").call("\n".join([*lines[:500], trouble, *lines[500:]]))
    assert trouble in shown(chat.step().bundle)


def test_a_page_may_be_asked_for_as_a_float(chat):
    handle = re.search(r"handle (\w{8})", shown(chat.say("Run it.").call(log(1, 400)).admit()))[1]
    assert chat.recall(handle=handle, page=2.0) == chat.recall(handle=handle, page=2) != chat.recall(handle=handle)


def test_erasing_what_a_recall_just_found_leaves_the_conversation(local, chat):
    local.put("s", id="code", source="memory", text="The zebra code is 9911.")
    chat.say("Hello there.").step()
    chat.call(chat.recall(query="zebra code"), name="forebay_recall", query="zebra code")
    assert "9911" in json.dumps(chat.step().request)

    local.erase("s", id="code")
    for step in (chat.step(), chat.call("ok").step()):
        assert not step.is_erased
        assert "Hello there." in json.dumps(step.request)
        assert "9911" not in json.dumps(step.request)


def test_a_message_may_be_pinned_by_its_place_from_the_end(chat):
    chat.say("Run it.").call(log(0))
    for number in range(1, 8):
        chat.call(log(number))
    assert chat.messages[2] in chat.step(pin_messages=[-15]).request["messages"]


def test_the_cache_mark_of_a_tool_that_is_left_out_moves_to_the_last_one(local):
    loop = Loop(local, "anthropic", 4000).say("Go.")
    loop.tools = [tool("anthropic", f"t{n:02}", f"Does thing number {n} well. " * 5) for n in range(80)]
    loop.tools[-1]["cache_control"] = {"type": "ephemeral"}
    tools = loop.step().request["tools"]

    assert len(tools) < 80
    assert [at for at, each in enumerate(tools) if "cache_control" in each] == [len(tools) - 1]


def test_a_required_call_among_more_tools_than_fit_gets_a_choice_of_them(local, chat):
    chat.say("Go.").tools += [tool("openai-chat", f"t{n}", f"Does thing number {n} well. " * 5) for n in range(60)]
    tools = local.step("s", "t", {**chat.body, "tool_choice": "required"}, 3000).request["tools"]

    assert chat.tools[0] in tools
    assert len(tools) < 61


def test_the_recall_tool_does_not_take_a_request_past_openais_128_tools(local):
    loop = Loop(local, budget=12_000).say("Go.").call(log(1, 1000))
    loop.tools = [tool("openai-chat", f"t{n}", "Act.") for n in range(128)]
    assert loop.step(offer_recall=True).request["tools"] == loop.tools


def test_keep_tools_sends_all_that_fit_and_leaves_the_choice_to_the_model(local, chat):
    chat.say("Go.").tools += [tool("openai-chat", f"t{n}", f"Does thing number {n} well. " * 5) for n in range(60)]
    for number in range(20):
        chat.call(log(number))
    chosen = local.step("s", "chosen", chat.body, 7000).request
    kept = local.step("s", "kept", chat.body, 7000, keep_tools=True).request

    assert len(chosen["tools"]) < len(kept["tools"]) == 61
    assert "tool_choice" not in kept
