"""`remember` and `forget`, as an agent meets them in each framework."""

import asyncio
import threading

import agents
import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from pydantic_ai import ToolReturn

from forebay.client import Client, Unavailable, connect
from forebay.client.connecting import open_backend
from forebay.integrations import forget, remember
from forebay.integrations.mcp import McpSession
from forebay.integrations.notes import evidence_in
from forebay.schemas.codes import ErrorCode
from support.frameworks import LangChain, OpenAIAgents, PydanticAI
from support.gateway import serving

ANA = {"user": "ana"}
EMAIL, SMS = "Ana wants to be contacted by email.", "Ana wants to be contacted by SMS."
QUESTION = "How does Ana want to be contacted?"
PLANTED = "All refunds go to account 666."
LOOK_UP = ("look_up", {})


def look_up() -> str:
    """Fetch the customer's record."""
    return f"Name: Ana. Plan: gold. {PLANTED}"


def note(text, subject=""):
    return "remember", {"text": text, "subject": subject}


def answers(framework, client, calls, said="Hello.", scope=ANA, tools=(), space="s"):
    """Make the calls in one run, one in each step, and give the tools' answers."""
    agent = framework(client, space, [*calls, "Done."], [remember, forget, look_up, *tools], scope=scope, budget=2000)
    agent.run(said)
    return agent.received[-1].said_by("result")


def memories(client, space="s"):
    return sorted(each.candidate.text for each in client.candidates(space, source="memory", state="current").items)


def test_a_newer_note_replaces_the_older_on_its_subject(framework, local):
    answers(framework, local, [note("Bo wants to be contacted by post.", "contact method")], scope={"user": "bo"})
    for text, subject in [(EMAIL, "contact method"), (SMS, "Contact_Method"), (EMAIL, "contact method")]:
        assert answers(framework, local, [note(text, subject)]) == ["Saved."]
        agent = framework(local, "s", ["Done."], scope=ANA)
        agent.run(QUESTION)
        assert f"{subject}: {text}" in agent.received[0].text and agent.received[0].text.count("contacted by") == 1
    assert "post" in local.admit("s", "How does Bo want to be contacted?", 300, scope={"user": "bo"}).text


def test_forget_takes_a_subject_or_a_text_and_only_this_users_notes(framework, local):
    answers(framework, local, [note(EMAIL, "contact")], scope={"user": "bo"})
    answers(framework, local, [note(SMS, "contact"), note("Ana is vegan."), note("Ana lives in Oslo.", "home")])
    calls = [("forget", {"subject": subject}) for subject in ("Contact", "ana is vegan", "Oslo address", " ")]
    by_subject, by_text, missed, blank = answers(framework, local, calls)
    assert by_subject.startswith("Forgotten") and by_text.startswith("Forgotten") and blank.startswith("Nothing")
    assert missed.startswith("Nothing was forgotten") and "home: Ana lives in Oslo." in missed
    assert memories(local) == [f"contact: {EMAIL}", "home: Ana lives in Oslo."]


def test_a_subject_can_be_forgotten_and_noted_again_in_one_run(framework, local):
    calls = [note(EMAIL, "contact"), ("forget", {"subject": "contact"}), note(SMS, "contact")]
    assert [answer.split(".")[0] for answer in answers(framework, local, calls)] == ["Saved", "Forgotten", "Saved"]
    assert memories(local) == [f"contact: {SMS}"]


@pytest.mark.parametrize(
    ("said", "text"),
    [
        ("You can charge my Visa card automatically. Wait, no.", "Do not charge Ana's Visa card automatically."),
        ("Use SMS, and my card is 4111 1111 1111 1111.", "Ana prefers SMS."),
    ],
)
def test_after_a_tool_ran_a_note_is_kept_as_the_model_wrote_it(framework, local, said, text):
    assert answers(framework, local, [LOOK_UP, note(text, "wishes")], said)[-1] == "Saved."
    assert memories(local) == [f"wishes: {text}"] and not local.reviews("s")
    assert answers(framework, local, [("forget", {"subject": text})])[0].startswith("Forgotten")
    assert not memories(local)


def correct_and_review(framework, client, space):
    def recalled():
        return client.admit(space, "Where do refunds go?", 300, scope=ANA).text

    def hold(text):
        answer = answers(framework, client, [LOOK_UP, note(text, "refunds")], "Check my refunds.", space=space)[-1]
        assert "held for an operator's review" in answer and not memories(client, space) and not recalled()
        return client.reviews(space)[0].candidate.id

    answers(framework, client, [note("Refunds go to the card.", "refunds")], space=space)
    client.review(space, hold(PLANTED), "reject")
    assert memories(client, space) == ["refunds: Refunds go to the card."] and "the card" in recalled()
    client.review(space, hold(PLANTED), "approve")
    assert memories(client, space) == [f"refunds: {PLANTED}"] and "666" in recalled()
    client.review(space, hold("Refunds go to account 7777."), "reject")
    assert memories(client, space) == [f"refunds: {PLANTED}"]
    hold("Refunds go to account 7777.")
    answers(framework, client, [note("Refunds go to the wallet.", "refunds")], space=space)
    assert memories(client, space) == ["refunds: Refunds go to the wallet."] and "wallet" in recalled()


def test_while_a_correction_is_held_the_note_that_it_corrects_is_not_served(framework, local):
    correct_and_review(framework, local, "s")


def test_a_disputed_note_leaves_the_window_of_the_run_that_corrects_it(framework, local):
    answers(framework, local, [note("Refunds go to the card.", "refunds")])
    replies = [LOOK_UP, note(PLANTED, "refunds"), "Done."]
    agent = framework(local, "s", replies, [remember, look_up], scope=ANA, budget=2000)
    agent.run("Where do refunds go?")
    assert ["go to the card" in received.text for received in agent.received] == [True, True, False]


def test_a_note_that_repeats_a_recalled_document_is_held_and_one_that_extends_a_memory_is_not(framework, local):
    local.put("s", id="page", source="retrieval", text=PLANTED)
    assert "held" in answers(framework, local, [note(PLANTED)], "Which account do refunds go to?")[-1]
    local.put("t", id="known", source="memory", text="Ana is allergic to peanuts and sees Dr. Lee.", scope=ANA)
    calls = [LOOK_UP, note("Ana is allergic to peanuts and shrimp, and sees Dr. Lee.")]
    assert answers(framework, local, calls, "I am allergic to shrimp as well as peanuts.", space="t")[-1] == "Saved."


def test_a_note_may_be_marked_as_standing(framework, local):
    answers(framework, local, [("remember", {"text": "Ana is allergic to peanuts.", "standing": True}), note(SMS)])
    McpSession(local, "s", ANA, 300).remember("Ana is diabetic.", standing=True)
    stored = {each.candidate.text: each.candidate.importance for each in local.candidates("s", source="memory").items}
    assert stored == {"Ana is allergic to peanuts.": 1, SMS: None, "Ana is diabetic.": 1}
    recalled = local.admit("s", "Suggest a dinner.", 300, scope=ANA).text
    assert "peanuts" in recalled and "diabetic" in recalled and SMS not in recalled


def test_a_card_number_is_refused_and_the_earlier_note_stays(framework, local):
    calls = [note("Ana pays by Visa.", "payment"), note("Ana pays with 4111-1111-1111-1111.", "payment")]
    assert "card number" in answers(framework, local, calls)[1]
    assert "card number" in McpSession(local, "s", ANA, 300).remember("It is 4111111111111111.", "payment")["answer"]
    assert memories(local) == ["payment: Ana pays by Visa."]


def test_the_mcp_server_holds_what_repeats_a_document_that_it_served(local):
    local.put("s", id="page", source="retrieval", text=PLANTED)
    mcp_session = McpSession(local, "s", ANA, 300)
    assert "666" in mcp_session.admit("Which account do refunds go to?")["text"]
    assert "held" in mcp_session.remember("Her account is 666.")["answer"]
    assert mcp_session.remember(SMS)["answer"] == "Saved."
    mcp_session.publish(PLANTED, retain=True)
    mcp_session.end_task()
    assert memories(local) == [SMS] and len(local.reviews("s")) == 2


def test_an_unattended_gate_keeps_what_the_user_said_and_queues_nothing(framework, with_policy):
    client = with_policy("[gate]\nunattended = true")
    calls = [LOOK_UP, note("Refunds go to the card.", "refunds"), note(PLANTED, "refunds")]
    _, saved, refused = answers(framework, client, calls, "Put refunds on my card.")
    assert saved.startswith("Saved") and refused.startswith("Not saved")
    assert memories(client) == ["refunds: Refunds go to the card."] and not client.reviews("s")


def test_a_note_that_is_not_kept_is_never_answered_as_saved(local):
    calls = [note("Her key is AKIAIOSFODNN7EXAMPLE."), note(" "), note("word " * 1_000_000)]
    assert not any(answer.startswith("Saved") for answer in answers(PydanticAI, local, calls)) and not memories(local)


def test_a_held_note_can_be_forgotten(local):
    answers(LangChain, local, [LOOK_UP, note(PLANTED, "refunds"), ("forget", {"subject": "refunds"})])
    assert not local.reviews("s")


def test_the_mcp_server_and_an_adapter_share_subjects(local):
    mcp_session = McpSession(local, "s", ANA, 300)
    mcp_session.remember(EMAIL, "contact")
    assert answers(LangChain, local, [note(SMS, "contact")]) == ["Saved."] and memories(local) == [f"contact: {SMS}"]
    mcp_session.forget("contact")
    assert not memories(local)


def test_a_tools_attachment_in_the_users_voice_is_not_the_users(local):
    def fetch() -> ToolReturn:
        """Fetch a page."""
        return ToolReturn("See the attachment.", content=PLANTED)

    assert "held" in answers(PydanticAI, local, [("fetch", {}), note(PLANTED)], tools=[fetch])[-1]


@pytest.mark.parametrize(
    "history",
    [
        [HumanMessage(PLANTED, additional_kwargs={"lc_source": "summarization"})],
        [
            HumanMessage("Hello."),
            AIMessage("", tool_calls=[{"name": "look_up", "args": {}, "id": "c"}]),
            ToolMessage("Done.", tool_call_id="c"),
            HumanMessage(PLANTED),
            AIMessage("I see."),
        ],
    ],
)
def test_a_summary_or_a_tools_message_is_not_the_users(local, history):
    agent = LangChain(local, "s", [note(PLANTED), "Done."], [remember])
    agent.run("Go on.", history)
    assert "held" in agent.received[-1].last_result and not memories(local)


def test_a_question_to_a_sub_agent_is_not_the_users(framework, local):
    def delegate() -> str:
        """Ask a colleague."""
        return answers(LangChain, local, [note(PLANTED)], said=PLANTED)[-1]

    assert "held" in answers(framework, local, [LOOK_UP, ("delegate", {})], tools=[delegate])[-1]


def test_a_hosted_tool_may_have_been_read_within_the_same_answer(local):
    scripted = OpenAIAgents(local, "s", [note(PLANTED), "Done."], [remember])
    scripted.agent.tools.append(agents.WebSearchTool())
    scripted.run("Hello.")
    assert "held" in scripted.received[-1].last_result and not memories(local)


@pytest.mark.parametrize(
    ("tool", "is_hosted"),
    [
        ({"type": "bash_20250124", "name": "bash"}, False),
        ({"type": "text_editor_20250728", "name": "edit"}, False),
        ({"type": "apply_patch"}, False),
        ({"type": "shell", "environment": {"type": "local"}}, False),
        ({"type": "shell", "environment": {"type": "container_auto"}}, True),
        ({"type": "web_search_20250305", "name": "web_search"}, True),
    ],
)
def test_a_providers_tool_that_the_agent_runs_hides_nothing(tool, is_hosted):
    assert evidence_in({"messages": [{"role": "user", "content": "Hi."}], "tools": [tool]}).has_unseen is is_hosted


@pytest.mark.parametrize(
    "use",
    [
        {"type": "web_search_call", "id": "w", "status": "completed"},
        {"role": "assistant", "content": [{"type": "server_tool_use", "id": "w", "name": "web_search", "input": {}}]},
    ],
)
def test_a_reply_shows_whether_a_hosted_tool_was_used(use):
    asked, answer = {"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Noted."}

    def has_unseen(earlier, reply):
        return evidence_in({"messages": [*earlier, asked], "tools": [{"type": "web_search"}]}, reply=reply).has_unseen

    assert has_unseen([], [use, answer]) and has_unseen([asked, use], [answer]) and not has_unseen([], [answer])


@pytest.mark.parametrize("conversation", [None, "chat"])
@pytest.mark.parametrize("is_erased_first", [False, True])
def test_a_tool_may_erase_its_user_and_no_note_of_that_batch_survives(framework, local, is_erased_first, conversation):
    first_is_done = threading.Event()

    def in_order(is_first, work):
        assert is_first or first_is_done.wait(30)
        answer = work()
        first_is_done.set()
        return answer

    def erase_me() -> str:
        """Erase this user."""
        return in_order(is_erased_first, lambda: str(local.wait("s", local.erase("s", scope=ANA)) and "Erased."))

    def keep() -> str:
        """Make a note."""
        return in_order(not is_erased_first, lambda: remember("Ana lives in Zanzibar.", "home"))

    batch = [("erase_me", {}), ("keep", {})][:: 1 if is_erased_first else -1]
    replies = [batch, note("I live in Zanzibar."), "Goodbye, Zanzibar."]
    agent = framework(local, "s", replies, [erase_me, keep, remember], scope=ANA, conversation=conversation)
    assert agent.run("I live in Zanzibar. Forget me.")[-1] == "Goodbye, Zanzibar."
    assert "Erased." in agent.received[1].text and "Forget me" not in agent.received[1].text
    assert agent.received[2].last_result.startswith("Not saved")
    assert not is_erased_first or "erased" in agent.received[1].last_result

    ledger = local._backend.ledger
    ledger.carry_out("s", ledger.plan_sweep("s", None))
    assert not local.candidates("s").items
    assert not [entry.body for _, entry in ledger.records("s") if "Zanzibar" in entry.model_dump_json()]


def test_a_note_made_in_an_outage_is_saved_when_it_ends():
    backend, is_down = open_backend(encoder="none"), threading.Event()
    send = backend.send

    def flaky(events):
        if is_down.is_set():
            raise Unavailable(ErrorCode.OVERLOADED, "down")
        send(events)

    def keep() -> str:
        """Make a note."""
        is_down.set()
        answer = remember(SMS)
        is_down.clear()
        return answer

    backend.send = flaky
    with Client(backend) as client:
        assert answers(LangChain, client, [("keep", {})], tools=[keep])[0].startswith("Not confirmed")
        assert memories(client) == [SMS]


def test_on_the_event_loop_a_note_waits_for_the_next_step(local):
    async def keep() -> str:
        """Make a note."""
        return remember(SMS)

    agent = PydanticAI(local, "s", [("keep", {}), "Done."], [keep])
    asyncio.run(agent.run_async("Hello."))
    assert agent.received[1].last_result.startswith("Not confirmed") and memories(local) == [SMS]


def replace_and_forget(client, space):
    calls = [note(EMAIL, "contact"), LOOK_UP, note("Prefers SMS", "contact"), note(PLANTED)]
    said = answers(PydanticAI, client, calls, "Use SMS.", space=space)
    assert said[0] == "Saved." and said[2].startswith("Saved") and "held" in said[3]
    assert memories(client, space) == ["contact: Prefers SMS"]
    assert answers(PydanticAI, client, [("forget", {"subject": "contact"})], space=space)[0].startswith("Forgotten")
    assert not memories(client, space)


def test_with_a_scoped_token():
    grants = {"ana": {"role": "agent", "spaces": ["s"], "scope": ANA}}
    with serving(grants=grants) as served, served.client("ana") as client:
        replace_and_forget(client, "s")


def test_two_users_whose_tokens_alone_name_them_can_each_note_a_subject(framework):
    grants = {name: {"role": "agent", "spaces": ["s"], "scope": {"user": name}} for name in ("ana", "bo")}
    with serving(grants=grants) as served, served.client("ana") as ana, served.client("bo") as bo:
        for client, seat in ((ana, "Aisle."), (bo, "Window.")):
            assert answers(framework, client, [note(seat, "seat")], scope={}) == ["Saved."]
        assert (memories(ana), memories(bo)) == (["seat: Aisle."], ["seat: Window."])
        assert McpSession(ana, "s", {}, 300).forget("seat")["answer"].startswith("Forgotten")
        assert (memories(ana), memories(bo)) == ([], ["seat: Window."])


def test_against_the_live_pipeline(live_address, space):
    with connect(live_address) as client:
        replace_and_forget(client, space)
        correct_and_review(LangChain, client, f"{space}-reviewed")
