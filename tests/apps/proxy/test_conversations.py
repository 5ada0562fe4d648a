"""How requests are sorted into conversations, who shares context, and how conversations end."""

import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote
from uuid import uuid4

import pytest

from forebay.core.formats import canonical
from forebay.proxy.conversations import Conversations
from forebay.proxy.transcripts import Transcript
from support.provider_rules import FORMATS
from support.proxy import Agent, proxying

SYSTEM = {"role": "system", "content": "You are a coding agent."}


def user(text):
    return {"role": "user", "content": text}


class Chat:
    def __init__(self, proxy, messages=(SYSTEM,), **notes):
        self.proxy, self.messages, self.notes = proxy, list(messages), notes

    def ask(self, *more, **notes):
        """Gives the task's name, and keeps neither the question nor the reply."""
        self.response = self.proxy.post({"model": "m", "messages": [*self.messages, *more]}, **self.notes, **notes)
        assert "x-forebay-warning" not in self.response.headers
        return self.response.headers["x-forebay-task"]

    def say(self, text, **notes):
        self.messages.append(user(text))
        task = self.ask(**notes)
        self.messages.append(self.response.json()["choices"][0]["message"])
        return task


@pytest.fixture(autouse=True)
def varied_replies(upstream):
    upstream.model = lambda seen: [f"Reply {uuid4().hex}."]


def test_parallel_conversations_that_begin_alike_are_told_apart(proxy, upstream, space):
    def run(number):
        chat = Chat(proxy, space=space)
        chat.say("Fix the bug.")
        return {chat.say(f"Agent {number}, step {step}.") for step in range(4)}

    with ThreadPoolExecutor(12) as pool:
        tasks = list(pool.map(run, range(12)))
    assert all(len(names) == 1 for names in tasks)
    assert len(set().union(*tasks)) == 12
    assert all(len({m["content"][:8] for m in seen.messages if "Agent" in m["content"]}) <= 1 for seen in upstream.seen)


def test_a_retry_publishes_nothing(proxy, space):
    chat = Chat(proxy, space=space)
    task = chat.say("One.")
    assert {chat.ask(user("Two.")) for _ in range(3)} == {task}
    assert proxy.client.candidates(space).total == 4


def test_an_agents_helpers_and_side_questions_do_not_disturb_it(proxy, space):
    parent = Chat(proxy, space=space)
    [task] = {parent.say(f"Step {step}.") for step in range(3)}
    helpers = [Chat(proxy, [{"role": "system", "content": role}], space=space) for role in ("You test.", "You review.")]
    others = [helper.say("Step 0.") for helper in helpers]
    assert len({task, *others}) == 3
    parent.ask(user("Suggest a title for this chat."))
    assert parent.say("Step 3.") == task
    assert [helper.say("More.") for helper in helpers] == others


def test_an_agent_may_rewrite_its_own_history(proxy, upstream, space):
    chat = Chat(proxy, space=space)
    [task] = {chat.say(f"Step {step}.") for step in range(4)}
    chat.messages[0] = {"role": "system", "content": "It is Tuesday now."}
    assert chat.say("Next.") == task
    chat.messages[3] = user("[masked]")
    assert chat.say("Next.") == task
    del chat.messages[1:3]
    assert chat.say("Next.") == task
    assert upstream.seen[-1].messages == chat.messages[:-1]


def test_callers_with_different_keys_share_nothing_even_under_one_name(proxy, upstream, space):
    ana, bo = (Chat(proxy, space=space, task="t", key=key) for key in ("key-ana", "key-bo"))
    assert ana.say("The vault combination is 4711.") == bo.say("What is the vault combination?") == "t"
    assert b"4711" not in upstream.seen[-1].raw
    bo.say("Bye.", end_task="true")
    assert ana.say("Still there?") == "t"


@pytest.mark.parametrize("format", FORMATS)
def test_what_a_platform_publishes_is_recalled_within_its_scope(proxy, upstream, space, format):
    for name, text in (("ana", "Ana's event store runs on PostgreSQL."), ("bo", "Bo's event store runs on MySQL.")):
        put = {"type": "put", "space": space, "id": name, "source": "memory", "text": text, "scope": {"user": name}}
        proxy.http.post("/v1/events", json=put).raise_for_status()
    agent = Agent(proxy.url, format, stream=False, space=space, scope="user=ana, team=r%26d")
    agent.say("What does the event store run on?")
    agent.say("Thanks.")
    first, second = upstream.seen
    assert (b"PostgreSQL" in first.raw, b"MySQL" in first.raw) == (True, False)
    assert second.messages[: len(first.messages)] == first.messages


def test_a_task_ends_when_it_is_told_to_and_its_agent_can_go_on(proxy, upstream, space):
    chat = Chat(proxy, space=space, task="r%C3%A9union")
    task = chat.say("One.")
    with proxy.client.verdicts(space, from_start=True) as verdicts:
        assert verdicts.get(0) is None
        chat.say("Two.", end_task="true")
        assert verdicts.get(30).task == "réunion"
    later = chat.say("Three.")
    assert later.startswith(f"{task}-")
    proxy.client.wait(space, [proxy.client.end_task(space, unquote(later))])
    assert chat.say("Four.") not in (task, later)
    assert upstream.seen[-1].messages == chat.messages[:-1]


def test_past_the_limit_the_oldest_conversation_is_discarded_and_never_graduated(upstream):
    with proxying(upstream.url, conversations=2) as proxy:
        named, first, *_ = chats = [Chat(proxy, task="mine"), Chat(proxy), Chat(proxy), Chat(proxy)]
        tasks = [chat.say(f"Topic {number}.") for number, chat in enumerate(chats)]
        assert first.say("I am back.") != tasks[1]
        assert upstream.seen[-1].messages == first.messages[:-1]
        assert named.say("So am I.") == "mine"
        assert proxy.metric("conversations") == 2
    stored = {each.candidate.scope["task"] for each in proxy.client.candidates("default").items}
    assert len(stored) == 2
    assert stored.isdisjoint(tasks[1:])
    with proxy.client.verdicts("default", from_start=True) as verdicts:
        assert {verdict.decision for verdict in iter(lambda: verdicts.get(0), None)} <= {"discarded"}
    assert all(not past.erased for past in proxy.client.requests("default").items)


def test_conversations_are_bounded_by_their_bytes_too(upstream):
    with proxying(upstream.url) as proxy:
        proxy.service.conversations = Conversations(500, most_bytes=50_000)
        for number in range(6):
            Chat(proxy).say(f"Topic {number}. " * 1500)
        assert proxy.metric("conversations") == 2


def test_only_new_turns_are_hashed_and_other_conversations_are_not_compared(proxy, space, monkeypatch):
    chats = [Chat(proxy, space=space) for _ in range(5)]
    for number, chat in enumerate([*chats, *[chats[0]] * 10]):
        task = chat.say(f"Step {number}.")
    read, compared, shared_with = [], [], Transcript.turns_shared_with
    monkeypatch.setattr("forebay.proxy.transcripts.canonical", lambda turn: read.append(turn) or canonical(turn))
    monkeypatch.setattr(Transcript, "turns_shared_with", lambda *both: compared.append(1) or shared_with(*both))
    assert chats[0].say("One more.") == task
    assert (len(read), len(compared)) == (3, 1)


def test_a_moving_cache_mark_and_a_billing_stamp_are_no_edits(proxy, space):
    def task_of(stamp, *texts):
        *earlier, last = texts
        marked = user([{"type": "text", "text": last, "cache_control": {"type": "ephemeral"}}])
        messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(earlier)]
        system = f"x-anthropic-billing-header: cc_version=2.1.0; cch={stamp};\nYou write code."
        body = {"model": "m", "max_tokens": 9, "system": system, "messages": [*messages, marked]}
        return proxy.post(body, "anthropic", space=space).headers["x-forebay-task"]

    assert task_of("a1", "One.") == task_of("b2", "One.", "Not the model's reply.", "Two.")


@pytest.mark.parametrize(
    "notes", [{"budget": "lots"}, {"scope": "ana"}, {"scope": "caller=x"}, {"scoop": "user=ana"}, {"task": "x" * 9999}]
)
def test_a_bad_header_is_refused(proxy, upstream, notes):
    response = proxy.post({"model": "m", "messages": [user("Hi.")]}, **notes)
    assert (response.status_code, upstream.seen) == (400, [])
    assert "X-Forebay-" in response.json()["error"]["message"]


def test_the_gateways_tokens_confine_a_caller(upstream):
    grants = {"ana": {"role": "agent", "spaces": ["acme"], "scope": {"user": "ana"}}}
    grants["viewer"] = {"role": "reader", "spaces": ["*"]}
    body = {"model": "m", "messages": [user("What does the event store run on?")]}
    with proxying(upstream.url, grants) as proxy:
        for name in ("ana", "bo"):
            proxy.client.put(
                "acme", id=name, source="memory", text=f"The event store runs on {name}DB.", scope={"user": name}
            )
        refused = [{}, {"token": "nobody"}, {"token": "viewer"}, {"token": "ana", "space": "other"}]
        refused.append({"token": "ana", "scope": "user=bo"})
        assert [proxy.post(body, **notes).status_code for notes in refused] == [401, 401, 403, 403, 403]
        assert proxy.http.get("/v1/models").status_code == 401
        task = proxy.post(body, token="ana").headers["x-forebay-task"]
        listed = proxy.http.get("/v1/requests", params={"task": task}, headers={"authorization": "Bearer ana"})
        assert listed.json()["total"] == 1
    [seen] = upstream.seen
    assert (b"anaDB" in seen.raw, b"boDB" in seen.raw) == (True, False)
    assert "ana" not in json.dumps(dict(seen.headers))
