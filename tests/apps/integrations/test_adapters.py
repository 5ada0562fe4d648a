"""One contract, held by the adapter of each framework."""

import asyncio
import threading

import pytest
import tiktoken

from forebay.client import Client, InvalidRecord, Refused, SetupError, Unavailable, connect
from forebay.client.connecting import open_backend
from forebay.integrations import remember
from support.frameworks import INSTRUCTIONS, LangChain, OpenAIAgents, PydanticAI

QUESTION = "Which database does the event store run on?"
FACT = "The event store runs on the database PostgreSQL."
HISTORY = [
    (role, f"{role} turn {number}: " + "the weather was mild and the garden needed water again. " * 4)
    for number in range(20)
    for role in ("user", "assistant")
]


def read_log(name: str) -> str:
    """Read a service's log."""
    return "\n".join(f"{name} line {number}: checkpoint complete after {number * 7} ms." for number in range(400))


def ping(host: str) -> str:
    """Check that a host answers."""
    return f"{host} answers."


def tokens(text):
    return len(tiktoken.get_encoding("o200k_base").encode_ordinary(text))


def verdicts(client):
    with client.verdicts("s", from_start=True) as stream:
        return list(iter(lambda: stream.get(timeout=0), None))


@pytest.mark.parametrize("is_async", [False, True])
def test_the_model_gets_the_bundle_and_the_framework_keeps_its_history(framework, local, is_async):
    local.put("s", id="db", source="memory", text=FACT)
    replies = [("ping", {"host": "db1"}), ("read_log", {"name": "store"}), "Done."]
    agent = framework(local, "s", replies, [ping, read_log], budget=800)
    kept = asyncio.run(agent.run_async(QUESTION, HISTORY)) if is_async else agent.run(QUESTION, HISTORY)

    assert len(agent.received) == 3
    for received in agent.received:
        assert tokens(received.text) <= 800
        assert received.said_by("system") == [INSTRUCTIONS]
        assert QUESTION in received.said_by("user")
        assert received.ids("call") == received.ids("result")
        assert not any(FACT in text for text in received.said_by("user"))
        order = [HISTORY.index(turn[:2]) for turn in received.turns if turn[:2] in HISTORY]
        assert order == sorted(order)
    assert (
        FACT in agent.received[0].text and FACT in agent.received[1].text and HISTORY[-1][1] in agent.received[0].text
    )
    assert "db1 answers." in agent.received[1].text
    assert "store line" in agent.received[2].said_by("result")[agent.received[2].ids("result").index("call_2")]
    assert kept[: len(HISTORY) + 1] == [*(text for _, text in HISTORY), QUESTION]
    assert len(kept) == len(HISTORY) + 6 and kept[-2:] == [read_log("store"), "Done."]


def test_the_latest_user_turn_outlasts_many_steps(framework, local):
    replies = [*(("ping", {"host": f"db{number}"}) for number in range(8)), "Done."]
    question = "Please try each of them. " * 12
    agent = framework(local, "s", replies, [ping], budget=300)
    agent.run(question)
    assert agent.received[-1].said_by("user") == [question]
    assert "call_8" in agent.received[-1].ids("result") and len(agent.received[-1].ids("result")) < 8


def test_all_that_the_agent_did_is_published_once_and_judged(framework, local):
    framework(local, "s", [("ping", {"host": "db1"}), "It answers."], [ping]).run("Is db1 up?")
    judged = verdicts(local)
    histories = [local.history("s", verdict.id).versions for verdict in judged]
    assert {len(versions) for versions in histories} == {1} and len({verdict.task for verdict in judged}) == 1
    texts = [versions[0].candidate.text for versions in histories]
    assert {INSTRUCTIONS, "Is db1 up?", "db1 answers.", "It answers."} < set(texts) and len(texts) == 6
    assert {verdict.decision for verdict in judged} == {"discarded"}


def test_a_note_reaches_the_next_run_and_the_turns_do_not(framework, local):
    agent = framework(local, "s", [("remember", {"text": FACT}), "Good.", "Yes."], [remember], scope={"user": "ana"})
    agent.run("We moved house.")
    agent.run(QUESTION)
    assert FACT in agent.received[-1].text and "moved house" not in agent.received[-1].text
    assert local.admit("s", QUESTION, 300, scope={"user": "bo"}).text == ""


def test_a_note_that_repeats_a_tool_is_held_for_review(framework, local):
    def describe() -> str:
        """Describe the host."""
        return FACT

    replies = [("describe", {}), ("remember", {"text": FACT}), "Good."]
    framework(local, "s", replies, [describe, remember]).run("Is db1 up?")
    assert [(held.candidate.text, held.verdict.reason) for held in local.reviews("s")] == [(FACT, "from_outside")]


def test_a_run_that_raises_ends_its_task(framework, local):
    agent = framework(local, "s", [("remember", {"text": FACT}), KeyError("the model broke")], [remember])
    with pytest.raises(KeyError, match="the model broke"):
        agent.run("Hello.")
    assert {verdict.decision for verdict in verdicts(local)} == {"graduated", "discarded"}


def test_a_cancelled_run_ends_its_task(framework, local):
    async def main():
        is_waiting = asyncio.Event()

        async def hang() -> str:
            """Wait for ever."""
            is_waiting.set()
            return await asyncio.Future()

        run = asyncio.create_task(framework(local, "s", [("hang", {})], [hang]).run_async("Hello."))
        await asyncio.wait_for(is_waiting.wait(), 30)
        run.cancel()
        with pytest.raises(asyncio.CancelledError):
            await run

    asyncio.run(main())
    assert local.verdicts("s", from_start=True).get(timeout=10).decision == "discarded"


def test_concurrent_runs_on_one_adapter_do_not_mix(framework, local):
    async def main():
        both = asyncio.Barrier(2)

        async def meet() -> str:
            """Wait for the other run."""
            await both.wait()
            return "Met."

        agent = framework(local, "s", [("meet", {}), ("meet", {}), "Done.", "Done."], [meet])
        await asyncio.gather(agent.run_async("I am Ana."), agent.run_async("I am Bo."))
        return agent.received

    received = asyncio.run(main())
    assert sorted(each.said_by("user") for each in received) == [["I am Ana."]] * 2 + [["I am Bo."]] * 2
    assert [each.said_by("result") for each in received[2:]] == [["Met."]] * 2


def test_a_shared_task_is_seen_and_not_ended(framework, local):
    rule = "Never drop a table."
    local.put("s", id="rule", source="state", kind="constraint", text=rule, pin=True, scope={"task": "migration"})
    agent = framework(local, "s", ["Yes.", "Yes."], scope={"task": "migration"})
    agent.run("Hello.")
    agent.run("Hello.")
    assert all(rule in received.text and INSTRUCTIONS in received.text for received in agent.received)


@pytest.mark.parametrize("framework", [OpenAIAgents, LangChain])
def test_a_run_adds_its_own_labels(framework, local):
    local.put("s", id="db", source="memory", text=FACT, scope={"user": "ana"})
    agent = framework(local, "s", ["Yes.", "No."])
    agent.run(QUESTION, scope={"user": "ana"})
    agent.run(QUESTION, scope={"user": "bo"})
    assert [FACT in received.text for received in agent.received] == [True, False]


@pytest.mark.parametrize("framework", [LangChain, PydanticAI])
def test_tools_compete_when_there_are_many(framework, local):
    def tool(subject):
        def call(name: str) -> str:
            return name

        call.__name__, call.__doc__ = f"find_{subject}", f"Find the {subject} by name."
        return call

    subjects = ["invoice", "recipe", "flight", "song", "planet", "river", "painter", "poem", "mineral", "bird"]
    agent = framework(local, "s", ["Done."], [*map(tool, subjects), remember], budget=400, pin_tools=["find_bird"])
    agent.run("Find the invoice by the name March.")
    assert {"find_invoice", "find_bird", "remember"} <= set(agent.received[0].tools)
    assert len(agent.received[0].tools) < len(subjects)


def test_a_refusal_is_raised_even_when_failing_open(framework, local):
    agent = framework(local, "s", ["Never."], budget=5, fail="open")
    with pytest.raises(Refused) as refusal:
        agent.run(QUESTION)
    assert refusal.value.code == "pins_exceed_budget" and not agent.received and verdicts(local)


@pytest.mark.parametrize("address", ["kafka://{0}?redis={0}", "http://{0}"])
def test_an_outage_fails_open_or_closed(framework, address, closed_port, caplog):
    with connect(address.format(f"127.0.0.1:{closed_port}")) as client:
        agent = framework(client, "s", ["Done."], fail="open", deadline=0.1)
        agent.run(QUESTION, HISTORY)
        assert [turn[:2] for turn in agent.received[0].turns] == [
            ("system", INSTRUCTIONS),
            *HISTORY,
            ("user", QUESTION),
        ]
        assert "failed open" in caplog.text

        agent = framework(client, "s", ["Never."], fail="closed", deadline=0.1)
        with pytest.raises(Unavailable):
            asyncio.run(agent.run_async(QUESTION))
        assert not agent.received


def client_that_first(hold_up):
    backend = open_backend(encoder="none")
    send = backend.send
    backend.send = lambda events: (hold_up(), send(events))
    return Client(backend)


def test_the_event_loop_runs_while_forebay_works(framework, caplog):
    async def main():
        loop = asyncio.get_running_loop()
        client = client_that_first(lambda: asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result(10))
        return await framework(client, "s", ["Done."]).run_async(QUESTION)

    assert asyncio.run(main())[-1] == "Done." and "Forebay" not in caplog.text


def test_the_deadline_covers_a_stuck_publish_and_the_next_step_recovers():
    is_back = threading.Event()
    client = client_that_first(is_back.wait)

    async def repair() -> str:
        """Bring the broker back."""
        is_back.set()
        return "Repaired."

    agent = PydanticAI(client, "s", [("repair", {}), "Done."], [repair], fail="open", deadline=3)
    asyncio.run(agent.run_async(QUESTION, HISTORY))
    first, second = agent.received
    assert tokens(first.text) > 600 >= tokens(second.text) and "Repaired." in second.text


def test_against_the_live_pipeline(live_address, space):
    with connect(live_address) as client:
        replies = [("remember", {"text": FACT}), "Good.", ("ping", {"host": "db1"}), "PostgreSQL."]
        agent = PydanticAI(client, space, replies, [remember, ping], deadline=60)
        agent.run("We moved house.")
        agent.run(QUESTION, HISTORY)
    last = agent.received[-1]
    assert FACT in last.text and "db1 answers." in last.text and tokens(last.text) <= 600


@pytest.mark.parametrize("bad", [{"fail": "ajar"}, {"deadline": 0}, {"budget": -1}, {"scope": {"user": ""}}])
def test_a_bad_option_is_named_at_once(local, bad):
    with pytest.raises(InvalidRecord, match=next(iter(bad))):
        LangChain(local, "s", [], **bad)


def test_remember_outside_a_run_says_what_to_do():
    with pytest.raises(SetupError, match="adapter"):
        remember(FACT)
