"""Long runs and large results, in each framework."""

import asyncio
import re
from itertools import pairwise

import agents
import pytest

from forebay.integrations import current_run
from support.frameworks import LangChain, OpenAIAgents

RECALL = "forebay_recall"
CODE = "The unlock code is zebra-4417."
FACT = "The event store runs on the database PostgreSQL."
QUESTION = "Which database does the event store run on?"
DUMP = "\n".join(f"row {number} status ok value {7 * number}" for number in range(100_000))


def read(name: str) -> str:
    """Read a log."""
    lines = [f"{name} line {number}: checkpoint complete after {number * 7} ms." for number in range(15)]
    return "\n".join([*lines[:7], CODE, *lines[7:]] if name == "log0" else lines)


def reads(count):
    return [("read", {"name": f"log{number}"}) for number in range(count)]


def by_query(received):
    assert RECALL in received.tools
    return RECALL, {"query": "unlock code"}


def test_what_was_cleared_can_be_recalled_by_handle_and_by_query(framework, local):
    cleared = []

    def by_handle(received):
        id, text = next((id, text) for role, text, id in received.turns if role == "result" and "[cleared" in text)
        cleared.append(read(f"log{int(id.removeprefix('call_')) - 1}"))
        assert RECALL in received.tools and cleared[0] not in received.text
        return RECALL, {"handle": re.search(r"handle (\w{8})", text)[1]}

    agent = framework(local, "s", [*reads(12), by_handle, by_query, "Done."], [read], budget=2400)
    agent.run("Go through the logs.")
    assert cleared[0] in agent.received[-2].last_result and CODE in agent.received[-1].last_result
    assert agent.steps[-1].bundle.continuity.recalls == 2


def test_a_wrong_handle_is_told_to_the_model(framework, local):
    agent = framework(local, "s", [*reads(12), (RECALL, {"handle": "nonsense"}), "Done."], [read], budget=2400)
    agent.run("Go through the logs.")
    assert agent.received[-1].last_result.startswith("Nothing was found")


def test_recall_can_be_turned_off(framework, local):
    agent = framework(local, "s", [*reads(8), "Done."], [read], budget=1200, recall=False)
    agent.run("Go through the logs.")
    assert CODE not in agent.received[-1].text and all(each.tools == ["read"] for each in agent.received)


def test_each_conversation_of_a_langchain_batch_recalls_its_own(local):
    def secret(name: str) -> str:
        """Read a safe."""
        return "\n".join(f"the safe of {name} holds item {number}" for number in range(2000))

    def reply(received):
        results, name = received.said_by("result"), received.said_by("user")[0]
        if not results:
            return "secret", {"name": name}
        return (RECALL, {"query": "item 1234"}) if len(results) == 1 else results[-1]

    scripted = LangChain(local, "s", [reply] * 6, [secret], budget=2000)
    with scripted.adapter.task():
        ana, bo = (s["messages"][-1].text for s in scripted.agent.batch([{"messages": ["Ana"]}, {"messages": ["Bo"]}]))
    assert "of Ana holds item 1234" in ana and "of Bo" not in ana
    assert "of Bo holds item 1234" in bo and "of Ana" not in bo


def test_the_prefix_is_steady_and_each_break_has_a_cause(framework, local):
    local.put("s", id="db", source="memory", text=FACT)
    agent = framework(local, "s", [*reads(32), "Done."], [read], budget=4000)
    agent.run(QUESTION)
    breaks = [
        new.tools != old.tools or new.turns[: len(old.turns)] != old.turns for old, new in pairwise(agent.received)
    ]
    assert breaks == [step.bundle.continuity.cause is not None for step in agent.steps[1:]]
    assert 1 <= sum(breaks) <= 5 and all(step.bundle.tokens <= 4000 for step in agent.steps)


def puts_of(client):
    return [entry.body for _, entry in client._backend.ledger.records("s") if entry.body.type == "put"]


def test_a_named_conversation_spans_runs_and_publishes_only_what_is_new(framework, local):
    local.put("s", id="db", source="memory", text=FACT)
    agent, history = framework(local, "s", ["First.", "Second.", "Third."], conversation="chat"), []
    for question in (QUESTION, "Thanks.", "Goodbye."):
        history += [("user", question), ("assistant", agent.run(question, history)[-1])]
    assert [(step.bundle.continuity.step, step.bundle.continuity.cause) for step in agent.steps][-1] == (3, None)
    assert all(new.turns[: len(old.turns)] == old.turns for old, new in pairwise(agent.received))
    texts = [put.text for put in puts_of(local)]
    assert [texts.count(text) for _, text in history[::2]] == [1, 1, 1] and "Third." in texts
    assert local.wait("s", receipt := local.end_task("s", "chat"))[receipt].count == 7


def test_another_agent_takes_a_named_conversation_over(framework, local):
    history = [("user", "My order is late."), ("assistant", "I will pass you on.")]
    framework(local, "s", [history[1][1]], conversation="chat").run(history[0][1])
    expert = framework(local, "s", ["It comes today."], [read], conversation="chat")
    expert.run("When does it come?", history)
    assert expert.steps[0].bundle.continuity.step == 2 and "read" in expert.received[0].tools
    assert [put.text for put in puts_of(local)].count("My order is late.") == 1


@pytest.mark.parametrize("wrap", [lambda agent: agent, agents.handoff])
def test_an_openai_handoff_keeps_the_task_and_the_recall_tool(local, wrap):
    replies = [*reads(12), ("transfer_to_expert", {}), by_query, "Done.", "Bye."]
    scripted = OpenAIAgents(local, "s", replies, [read], budget=2400)
    expert = agents.Agent("expert", instructions="You are the expert.", model=scripted.agent.model)
    scripted.agent.handoffs = [wrap(expert)]

    async def chat():
        session = agents.SQLiteSession("one")
        result = await scripted.adapter.run(scripted.agent, "Go.", session=session, conversation="c", max_turns=20)
        await scripted.adapter.run(result.last_agent, "Thanks.", session=session, conversation="c")

    asyncio.run(chat())
    assert CODE in scripted.received[-2].last_result
    assert [step.bundle.continuity.step for step in scripted.steps] == list(range(1, 17))
    assert scripted.steps[-1].bundle.continuity.cause is None
    turns = [put.id for put in puts_of(local) if put.kind not in ("instruction", "capability")]
    assert len(turns) == len(set(turns)) and "get_all_tools" not in vars(expert) | vars(scripted.agent)


@pytest.mark.parametrize("is_call", [False, True])
def test_three_megabytes_end_no_run(framework, local, is_call):
    def export(body: str) -> str:
        """Save or fetch the export."""
        return "Saved." if body else DUMP

    replies = [("export", {"body": DUMP if is_call else ""}), ("read", {"name": "log0"}), "Done."]
    agent = framework(local, "s", replies, [export, read], budget=4000)
    assert agent.run("Handle the export.")[-1] == "Done."
    assert all(len(each.text) < 16_000 and each.ids("call") == each.ids("result") for each in agent.received)
    assert "row 0 status" in agent.received[1].text and CODE in agent.received[2].last_result


def test_recalled_data_can_come_as_a_calls_result(framework, with_policy):
    client = with_policy('[window]\nrecalled_as = "call"')
    client.put("s", id="db", source="memory", text=FACT)
    agent = framework(client, "s", [*reads(1), "Done."], [read], budget=2000)
    assert FACT not in "".join(agent.run(QUESTION))
    first, second = agent.received
    assert FACT in first.last_result and first.ids("call") == first.ids("result")
    assert second.turns[: len(first.turns)] == first.turns and "<forebay-context>" not in second.text


def test_request_ids_lead_to_an_explanation(framework, local):
    runs = []

    def peek() -> str:
        """Look around."""
        runs.append(current_run())
        return "Seen."

    local.put("s", id="db", source="memory", text=FACT)
    agent = framework(local, "s", [("peek", {}), "Done."], [peek])
    agent.run(QUESTION)
    assert runs[0].requests == [step.bundle.request for step in agent.steps] and len(agent.steps) == 2
    assert local.why("s", runs[0].requests[0], "db").stories[0].admitted
