"""An agent always has its means to act, and the set stays steady."""

from support.loops import Loop, log, tool

SUBJECTS = ["invoice", "recipe", "song", "planet", "river", "painter", "poem", "mineral", "bird", "castle"]
VERBS = ["find", "create", "delete", "rename", "archive", "share"]
LIBRARY = [
    tool("openai-chat", f"{verb}_{subject}", f"{verb.title()} a {subject} in the library's collection of records.")
    for subject in SUBJECTS
    for verb in VERBS
]
AIRLINE = [
    tool("openai-chat", "book_flight", "Book a flight for a passenger."),
    tool("openai-chat", "cancel_reservation", "Cancel a passenger's reservation."),
    tool("openai-chat", "think", "Think something over."),
]


def names(bundle):
    return [each.get("function", each).get("name", each["type"]) for each in bundle.tools]


def test_a_catalogue_that_fits_its_share_is_offered_whole_in_its_own_order(chat):
    chat.tools = []
    chat.client.publish_messages("s", None, AIRLINE[::-1])
    assert chat.say("What is the weather like?").admit().tools == AIRLINE[::-1]


def test_of_two_servers_the_one_that_the_instructions_speak_of_is_offered_whole_and_stays(chat):
    chat.tools, chat.system = [], "You book flights for passengers, and cancel their reservations."
    chat.client.publish_messages("s", None, LIBRARY, producer="library")
    chat.client.publish_messages("s", None, AIRLINE, producer="airline")
    for question in ("Hello.", "Please delete that.", "Can you find my booking?"):
        assert chat.say(question).admit().tools == AIRLINE
        chat.say("Yes.", "assistant")
    bundle = chat.say("Rename a poem in the library's collection.").admit()
    assert names(bundle)[:3] == ["book_flight", "cancel_reservation", "think"] and "rename_poem" in names(bundle)
    assert bundle.continuity.cause == "tools"


def test_a_shell_and_a_built_in_tool_resemble_no_query_and_are_offered(local):
    loop = Loop(local, "openai-responses")
    loop.tools = []
    local.publish_messages("s", None, [*LIBRARY, tool("openai-chat", "execute_bash"), {"type": "web_search"}])
    offered = names(loop.say("Find the invoice of March.").admit())
    assert {"find_invoice", "execute_bash", "web_search"} <= set(offered) and len(offered) < 30
    for number in range(10):
        assert names(loop.call(log(number), "find_invoice").admit()) == offered


def test_what_an_agent_brings_is_offered_whole_until_the_window_is_full(chat):
    chat.tools, chat.budget = LIBRARY, 5000
    assert not chat.say("Find the invoice of March.").step().is_changed
    for number in range(6):
        step = chat.call(log(number), "share_castle").step(pin_tools=["delete_bird"])
    offered = names(step.bundle)
    assert {"find_invoice", "share_castle", "delete_bird"} <= set(offered) and len(offered) < len(LIBRARY)
    assert step.request["tools"] == [LIBRARY[at] for at in step.tool_sources]


def test_a_step_follows_the_tools_that_its_caller_brings_and_adds_no_others(chat):
    chat.client.publish_messages("s", None, LIBRARY[:2])
    chat.say("Find the invoice.")
    for chat.tools in (AIRLINE, AIRLINE[:1], AIRLINE[::-1], [tool("openai-chat", "think", "Ponder.")], AIRLINE):
        assert chat.step().request["tools"] == chat.tools
    assert chat.step(catalogue=True).request["tools"] == [*AIRLINE, *LIBRARY[:2]]
