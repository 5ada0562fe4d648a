"""The official SDKs, in every format, against a model that calls `forebay_recall`."""

import json
import re

import pytest
from aiohttp import web

from support.provider_replies import Think, Use
from support.provider_rules import FORMATS
from support.proxy import Agent, log_part
from support.servers import eventually

BUDGET = 5000


def recall(zone=1):
    return Use("forebay_recall", {"query": f"zone{zone}r30"})


@pytest.fixture(params=[(format, stream) for format in FORMATS for stream in (False, True)], ids=str)
def agent(request, proxy, upstream, space):
    """It has read more than fits, so the first parts of its log are no longer sent."""
    agent = Agent(proxy.url, *request.param, space=space, budget=BUDGET)
    upstream.script(
        [Use("read") for _ in range(3)], [Use("read") for _ in range(3)], [Use("read"), Use("read")], [Use("read")]
    )
    agent.say("Read the log.")
    for _ in range(3):
        agent.call()
    assert b"forebay_recall" in upstream.seen[-1].raw
    assert b"secret1r30x" not in upstream.seen[-1].raw
    upstream.seen.clear()
    yield agent
    assert "forebay_recall" not in repr([agent.messages, agent.events, agent.reply])
    agent.sdk.close()


def extends(later, earlier):
    return later.messages[: len(earlier.messages)] == earlier.messages and later.body["tools"] == earlier.body["tools"]


def test_the_proxy_answers_a_recall_and_later_requests_keep_it(agent, upstream, proxy, space):
    upstream.script([Think("Where?"), "Let me see. ", recall()], [Think("There."), "It is known."], ["Bye."])
    text, calls = agent.call()
    assert (text, calls) == ("Let me see. It is known." if agent.stream else "It is known.", [])
    usage = agent.reply.usage
    assert (usage.completion_tokens if agent.format == "openai-chat" else usage.output_tokens) == 20
    if agent.stream and agent.format == "openai-responses":
        assert [event.sequence_number for event in agent.events] == list(range(len(agent.events)))
    agent.say("Thanks.")
    _, second, third = upstream.seen
    assert "secret1r30x" in json.dumps(second.messages[-1])
    assert extends(third, second)
    assert third.raw.count(b"Let me see.") == 1
    eventually(lambda: all(past.usage for past in proxy.client.requests(space).items if past.continuity), "the usage")


def test_a_recall_beside_the_agents_own_call_is_hidden_and_answered_later(agent, upstream):
    upstream.script([Think("Both."), recall(), Use("read", {"part": 9}), recall(2)], [Use("read")], ["Done."])
    assert agent.call() == ("", ["read"])
    assert "9" in json.dumps(agent.messages[-2])
    agent.call()
    agent.call()
    _, second, third = upstream.seen
    assert all(text in second.raw for text in (b"secret1r30x", b"secret2r30x", b"The end of the log."))
    assert extends(third, second)


def test_a_model_that_only_recalls_is_made_to_answer(agent, upstream):
    upstream.model = lambda seen: ["Fine."] if "tool_choice" in seen.body else [Use("forebay_recall", {"handle": "x"})]
    assert agent.call() == ("Fine.", [])
    assert len(upstream.seen) == 5
    assert b"used up the recalls" in upstream.seen[-1].raw
    upstream.model = lambda seen: ["Hm. ", Use("forebay_recall", {"handle": "x"})]
    assert agent.say("Again.")[1] == []
    assert len(upstream.seen) == 10


def test_a_marker_that_the_model_copies_into_a_call_never_reaches_the_agent(agent, upstream):
    def copy(seen):
        marker = re.search(r"\[[^\[\]]*handle \w{8}[^\[\]]*\]", json.dumps(seen.messages, ensure_ascii=False))[0]
        return [Think("Write."), "Writing. ", Use("read", {"part": 1}), Use("read", {"text": f"a\n{marker}\nb"})]

    upstream.script([Use("read")])
    agent._run = lambda: "\n".join(map(log_part, range(20, 30)))
    agent.call()
    del agent._run
    upstream.seen.clear()
    upstream.model = lambda seen: copy(seen) if len(upstream.seen) == 1 else ["Again. ", Use("read", {"part": 9})]
    assert agent.call() == ("Writing. Again. " if agent.stream else "Again. ", ["read"])
    assert "handle" not in repr([agent.messages, agent.events])
    assert upstream.seen[1].raw.count(b"No call of this reply was run") == 2
    upstream.model = lambda seen: [Use("read", {"text": "[cleared, handle 0123abcd]"})]
    with pytest.raises(Exception, match="kept copying a marker"):
        agent.call()


@pytest.mark.parametrize("agent", [("openai-chat", False)], indirect=True)
@pytest.mark.parametrize(
    ("own", "written", "is_refused"),
    [("", "a\n[…]\nb", True), ("", "+a\n+[…]", True), ("", "He said […] no.", False), ("7→[…]", "a\n[…]\nb", False)],
)
def test_a_gap_without_a_handle_is_a_marker_too(agent, upstream, own, written, is_refused):
    upstream.script(["Fine."], [Use("read", {"text": written})], ["Sorry."])
    agent.say(f"Read on. {own}")
    assert agent.say("Write it.")[1] == ([] if is_refused else ["read"])


@pytest.mark.parametrize("agent", [("anthropic", True)], indirect=True)
def test_the_agents_own_text_may_look_like_a_marker(agent, upstream):
    upstream.script(["Fine."], [Use("read", {"text": "[cleared, handle 0123abcd]"})])
    agent.call()
    assert agent.say("Search for [cleared, handle 0123abcd].")[1] == ["read"]


def test_an_error_after_a_recall_reaches_the_client(agent, upstream):
    async def fail_second(request, seen):
        error = {"type": "error", "error": {"type": "rate_limit_error", "message": "Slow down."}}
        return web.json_response(error, status=429) if len(upstream.seen) == 2 else None

    upstream.handler, upstream.model = fail_second, lambda seen: [recall()]
    with pytest.raises(Exception, match="Slow down"):
        agent.call()


@pytest.mark.parametrize("agent", [("openai-chat", False)], indirect=True)
def test_a_branch_keeps_a_recall_until_its_source_is_erased(agent, upstream, proxy, space):
    proxy.client.put(space, id="pin", source="memory", text="The vault combination is 4711-pelican.")
    upstream.script([Use("forebay_recall", {"query": "vault combination"})], ["Found."], *[["Yes."]] * 5)
    agent.call()
    shared = list(agent.messages)
    agent.say("Go on.")
    agent.say("And on.")
    agent.messages = list(shared)
    agent.say("Another way.")
    assert b"4711-pelican" in upstream.seen[-1].raw
    proxy.client.wait(space, [proxy.client.erase(space, id="pin")])
    agent.say("Further.")
    assert b"4711-pelican" not in upstream.seen[-1].raw
    agent.messages = list(shared)
    agent.say("A third way.")
    assert b"4711-pelican" not in upstream.seen[-1].raw


@pytest.mark.parametrize("agent", [("openai-responses", True)], indirect=True)
def test_a_client_may_go_on_by_response_id_after_a_hidden_recall(agent, upstream):
    upstream.script([recall(2)], [hidden := recall(), own := Use("read")], ["Done."])
    agent.call()
    agent.sdk.responses.create(model="gpt-4o", previous_response_id=agent.reply.id, input=agent.messages[-1:])
    assert [item["call_id"] for item in upstream.seen[-1].messages] == [hidden.id, own.id]
    assert upstream.seen[-1].body["previous_response_id"] == upstream.responses[-2]["id"] != agent.reply.id
