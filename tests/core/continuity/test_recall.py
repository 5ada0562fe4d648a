"""Nothing that was cleared is out of the model's reach, and nothing that it may not see is within it."""

import json
import lzma
import re

import pytest

from forebay.core.layouts.markers import handle_of
from support.loops import Loop, log, shown, tool

NOTHING = "Nothing was found"


def names(bundle):
    return [each.get("function", each)["name"] for each in bundle.tools]


def test_a_handle_gives_the_text_back_verbatim_in_pages(loop):
    text = f"{log(1, 400)}\n\n  indented é 語\r\nend"
    handle = re.search(r"handle (\w{8})", shown(loop.say("Read it.").call(text).admit()))[1]
    pages = []
    while not pages or "There is more" in pages[-1]:
        pages.append(loop.recall(handle=handle, page=len(pages) + 1))
    bodies = (
        re.fullmatch(r"(?s)[^\n]*\n(.*?)(\n\[There is more[^\n]*)?\n\[sources: [^\n]*", page)[1] for page in pages
    )
    assert "".join(bodies) == text and len(pages) > 5
    assert NOTHING in loop.recall(handle=handle, page=len(pages) + 1)


def test_a_query_with_a_handle_leads_to_the_page_that_matches(loop):
    wanted = "The locker's code is quince seventy."
    loop.say("Read it.").call(f"{log(1, 300)}\n{wanted}\n{log(2, 100)}")
    handle = re.search(r"handle (\w{8})", shown(loop.admit()))[1]
    first = loop.recall(handle=handle, query="code of the locker")
    pointer = re.search(r"\[The query best matches page (\d+)\.\]\n", first)
    assert first.replace(pointer[0], "") == loop.recall(handle=handle) == loop.recall(handle=handle, query="zebra")
    found = loop.recall(handle=handle, query="code of the locker", page=pointer[1])
    assert wanted in found and found == loop.recall(handle=handle, page=pointer[1])


def test_a_query_finds_a_turn_that_left_no_marker(chat):
    chat.say("Go.").call("The locker's code is quince seventy.")
    for number in range(80):
        chat.call(log(number, 10))
    assert "quince" not in shown(chat.admit())
    assert "The locker's code is quince seventy." in chat.recall(query="code of the locker")


@pytest.mark.parametrize(
    "arguments", ["{", "{}", '{"handle": "zz"}', '{"query": "quince", "page": "x"}', '{"handle": 7}']
)
def test_a_mistake_of_the_model_is_told_to_the_model(chat, arguments):
    chat.say("Go.").admit()
    assert re.match(f"{NOTHING}|Give a", chat.client.recall("s", arguments, scope={"task": "t"}))


def test_it_obeys_scope_validity_and_erasure(chat):
    client, hidden = chat.client, {"other": {"scope": {"task": "u"}}, "old": {"expires_at": "2001-01-01"}}
    for id, fields in {**hidden, "audit": {"kind": "audit"}, "revoked": {}, "erased": {}, "fine": {}}.items():
        client.put("s", id=id, source="memory", text=f"The quince code is <{id}>.", **fields)
    client.revoke("s", "revoked")
    client.erase("s", id="erased")
    assert re.findall(r"<(\w+)>", chat.recall(query="What is the quince code?")) == ["fine"]
    answers = {chat.recall(handle=handle_of(id)) for id in (*hidden, "audit", "revoked", "erased", "unknown")}
    assert len(answers) == 1 and NOTHING in answers.pop()


def test_the_copy_that_a_recall_makes_is_erased_with_its_source(chat):
    chat.client.put("s", id="code", source="memory", text="The quince code is 4711.")
    chat.say("Go.").admit()
    answer = chat.recall(query="What is the quince code?")
    bundle = chat.call(answer, "forebay_recall", query="quince code").admit()
    assert answer in bundle.messages[-1]["content"] and bundle.continuity.recalls == 1
    chat.client.erase("s", id="code")
    assert "4711" not in shown(chat.call("Done.").admit())


def test_a_chat_with_no_tools_gets_the_tool_once_something_is_left_out(chat):
    chat.tools = []
    assert names(chat.say("Go.").admit(offer_recall=True)) == []
    assert names(chat.say(log(1, 900)).admit(offer_recall=True)) == ["forebay_recall"]
    assert names(chat.say("Done.").admit(offer_recall=True)) == ["forebay_recall"]


def test_the_tool_is_offered_from_the_first_step_to_those_who_ask(chat):
    assert names(chat.say("Go.").admit(offer_recall=True)) == ["shell", "forebay_recall"]
    assert names(chat.admit(reader="plain")) == ["shell"]


def test_it_finds_a_tool_that_was_not_offered_and_the_next_step_offers_it(chat):
    catalogue = [tool("openai-chat", f"tune_part_{n}", f"Tune part {n} of the engine. " * 6) for n in range(60)]
    chat.client.publish_messages(
        "s", None, [*catalogue, tool("openai-chat", "send_fax", "Send a fax. " * 40)], producer="far"
    )
    assert "send_fax" not in names(chat.say("Tune the engine.").admit(offer_recall=True))
    answer = chat.recall(query="send a fax")
    bundle = chat.call(answer, "forebay_recall", query="send a fax").admit(offer_recall=True)
    assert "send_fax" in names(bundle) and bundle.continuity.cause == "tools"


def test_on_recorded_runs_each_needed_value_is_in_the_prompt_or_one_recall_away(local, shared_dir):
    """A value is needed if a call takes it from an earlier result or user turn. The recall asks for it by a query."""
    recalled = 0
    for path in sorted((shared_dir / "runs").glob("*.xz")):
        for number, run in enumerate(map(json.loads, lzma.decompress(path.read_bytes()).splitlines())):
            loop = Loop(local, space=f"{path.stem}{number}", budget=run["budget"])
            for at, reply in enumerate(run["messages"]):
                given = "\n".join(m.get("content") or "" for m in run["messages"][:at] if m["role"] != "assistant")
                if not reply.get("tool_calls") or len(given) < run["budget"]:
                    continue
                step = local.step(
                    loop.space, "t", {"messages": run["messages"][:at], "tools": run["tools"]}, run["budget"]
                )
                prompt = "\n".join(m.get("content") or "" for m in step.request["messages"])
                for value in taken_values(reply) - taken_values(*run["messages"][:at]):
                    if value in given and value not in prompt:
                        assert value in local.recall(loop.space, {"query": value}, **step.recall), (run["id"], at)
                        recalled += 1
    assert recalled > 10


def taken_values(*messages):
    arguments = [json.loads(call["function"]["arguments"]) for m in messages for call in m.get("tool_calls") or ()]
    text = "\n".join(
        value if isinstance(value, str) else json.dumps(value) for each in arguments for value in each.values()
    )
    terms = {
        term.strip(".") for term in re.findall(r"[\w./@#-]{5,}", text) if re.search(r"\d|[_/]|\w\.\w|[a-z][A-Z]", term)
    }
    return terms | {line.strip() for line in text.splitlines() if len(line.strip()) >= 24}
