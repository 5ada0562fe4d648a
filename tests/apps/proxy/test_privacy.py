"""Nothing from a transcript goes upstream unless the request holds it, nor from the store unless it may be seen now."""

import asyncio
import json
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import httpx
import pytest

from support.commands import started
from support.provider_replies import Use
from support.provider_rules import FORMATS
from support.proxy import Agent
from support.upstream import PATHS

SECRET = re.compile(r"secret\d+x")
FILLER = " ".join(f"entry{number} is in order" for number in range(120))
HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello."}]}
WITHDRAWALS = {
    "erased": lambda client, space, book, id: client.erase(book, id=id),
    "revoked": lambda client, space, book, id: client.revoke(book, id),
    "ungranted": lambda client, space, book, id: client.grant(space, []),
    "rewritten": lambda client, space, book, id: door(client, book, id, "unknown"),
    "restricted": lambda client, space, book, id: door(client, book, id, None, scope={"user": "x"}, version=9),
    "expired": lambda client, space, book, id: door(
        client, book, id, None, expires_at=datetime(2020, 1, 1, tzinfo=UTC)
    ),
}


def door(client, book, id, code, **fields):
    text = f"The zebra enclosure door code is {code or id.removeprefix('doc-').join(['secret', 'x'])}."
    return client.put(book, id=id, source="retrieval", text=text, **fields)


def redact(agent, secret):
    agent.messages = json.loads(json.dumps(agent.messages).replace(secret, "[redacted]"))


@pytest.mark.parametrize("seed", range(6))
def test_whatever_people_and_operators_do_no_other_text_goes_upstream(proxy, upstream, space, seed):
    """Three people with one key and no names open alike, and a model that always says the same recalls at random."""
    chance, book, client = random.Random(seed), f"{space}-book", proxy.client
    secrets, visible, own, checked = (f"secret{n}x" for n in range(10**6)), {}, set(), {"recalled": 0}
    wanted = []
    task = {"task": "main"} if seed % 2 else {}
    people = [Agent(proxy.url, FORMATS[seed % 3], seed > 2, space=space, budget=1800, **task) for _ in range(3)]

    def model(seen):
        can_recall = "tool_choice" not in seen.body and "forebay_recall" in str(seen.body.get("tools"))
        if can_recall and wanted:
            return [Use("forebay_recall", {"query": wanted.pop()})]
        if chance.random() < 0.5 or not can_recall:
            return ["Received."]
        handles = [{"handle": handle} for handle in re.findall(r"handle (\w{8})", seen.raw.decode())[-3:]]
        echoes = [{"query": secret} for secret in sorted(own)[:1]]
        arguments = chance.choice([{"query": "account number"}, {"query": "zebra enclosure"}, *handles, *echoes])
        return [Use("forebay_recall", arguments), *([Use("read")] if chance.random() < 0.3 else [])]

    def say(person, text):
        own.clear()
        own.update(SECRET.findall(json.dumps([person.messages, text])))
        upstream.seen.clear()
        calls = person.say(text)[1]
        while calls:
            calls = person.call()[1]
        for seen in upstream.seen:
            assert set(SECRET.findall(seen.raw.decode())) <= own | set(visible)
        checked["recalled"] += any(b"[sources: " in seen.raw for seen in upstream.seen)

    for opening in ("Hello", "1", "Yes"):
        for person in people:
            say(person, opening)
    upstream.model = model
    for _ in range(35):
        person, action = chance.choice(people), chance.choice("ttttttfffrrdbppww")
        person.parts_read = 8
        starts = [at for at, message in enumerate(person.messages) if isinstance(message.get("content"), str)]
        starts = [at for at in starts if person.messages[at].get("role") == "user"]
        if action == "r" and (held := SECRET.findall(json.dumps(person.messages))):
            redact(person, chance.choice(held))
        elif action == "d":
            del person.messages[: chance.choice(starts[:3])]
        elif action == "b":
            del person.messages[chance.choice(starts[-2:]) :]
        elif action == "p":
            visible[secret] = f"doc-{(secret := next(secrets))[6:-1]}"
            client.wait(book, [door(client, book, visible[secret], secret)])
            client.wait(space, [client.grant(space, [book])])
        elif action == "w" and visible:
            wanted[:] = ["zebra enclosure door code"]
            say(person, "File it")
            how = chance.choice(sorted(WITHDRAWALS.keys() - {"ungranted"}))
            client.wait(book, [WITHDRAWALS[how](client, space, book, visible.pop(chance.choice(sorted(visible))))])
        say(person, f"My account number is {next(secrets)}.\n{FILLER}" if action == "t" else "File it")
    assert checked["recalled"], "no recall found anything, so this run tested nothing"


def having_recalled(proxy, upstream, space, query, format="openai-chat", beside=()):
    agent = Agent(proxy.url, format, stream=False, space=space, budget=1500)
    agent.parts_read = 8
    for text in ("Hello", f"{FILLER}\nMy account number is secret1x.\n{FILLER}", *[FILLER] * 3):
        agent.say(text)
    upstream.script([Use("forebay_recall", {"query": query}), *beside], *[["Done."]] * 5)
    agent.say("File it")
    return agent


@pytest.mark.parametrize("how", WITHDRAWALS)
def test_a_recalled_text_is_sent_only_while_its_source_may_be_seen(proxy, upstream, space, how):
    client, book = proxy.client, f"{space}-book"
    client.wait(book, [door(client, book, "doc-88", None)])
    client.wait(space, [client.grant(space, [book])])
    agent = having_recalled(proxy, upstream, space, "zebra enclosure door code")
    agent.say("Thanks.")
    assert b"secret88x" in upstream.seen[-1].raw
    WITHDRAWALS[how](client, space, book, "doc-88")
    agent.say("Thanks again.")
    assert b"secret88x" not in upstream.seen[-1].raw
    assert client.candidates(space, search="secret88x").total == 0


@pytest.mark.parametrize("query", ["account number", "secret1x"])
@pytest.mark.parametrize("format", FORMATS)
def test_what_a_client_redacts_leaves_the_recalls_that_it_never_saw(proxy, upstream, space, format, query):
    agent = having_recalled(proxy, upstream, space, query, format, beside=[Use("read")])
    redact(agent, "secret1x")
    agent.call()
    assert b"secret1x" not in upstream.seen[-1].raw
    # The model is told, unless its own call repeats what was redacted.
    assert (b"Recall again" in upstream.seen[-1].raw) == (query == "account number")


@pytest.mark.parametrize(
    "naming",
    [
        lambda name: ({"user": name}, {}),
        lambda name: ({"safety_identifier": name}, {}),
        lambda name: ({"metadata": {"user_id": name}}, {}),
        *(
            lambda name, header=header: ({}, {header: name})
            for header in ("session_id", "session-id", "X-Claude-Code-Session-Id", "X-OpenWebUI-User-Id")
        ),
    ],
)
def test_people_are_told_apart_by_the_names_that_clients_send(proxy, space, naming):
    def task_of(name):
        fields, headers = naming(name)
        response = proxy.http.post(
            PATHS["openai-chat"], json=HELLO | fields, headers=headers | {"x-forebay-space": space}
        )
        return response.headers["x-forebay-task"]

    assert task_of("ana") == task_of("ana") != task_of("bo")


@pytest.mark.parametrize("scopes", [("", "user=bo"), ("user=bo", "user=bo, agent=a"), ("user=bo, user=ana", "user=bo")])
def test_one_task_name_under_two_scopes_is_two_conversations(proxy, upstream, space, scopes):
    for scope, text in zip(scopes, ("The root password is secret1x.", "Hello."), strict=True):
        proxy.post({"model": "m", "messages": [{"role": "user", "content": text}]}, space=space, task="t", scope=scope)
    assert upstream.seen[-1].body["messages"] == HELLO["messages"]


def test_a_conversation_is_not_taken_over_while_its_model_may_still_recall(proxy, upstream, space):
    arrived, released = threading.Event(), threading.Event()

    async def hold_the_first(request, seen):
        if len(upstream.seen) == 1:
            arrived.set()
            await asyncio.to_thread(released.wait, 60)

    upstream.handler = hold_the_first
    longer = {**HELLO, "messages": [*HELLO["messages"], {"role": "user", "content": "It is secret1x."}]}
    with ThreadPoolExecutor() as pool:
        first = pool.submit(proxy.post, HELLO, space=space)
        assert arrived.wait(60)
        second = proxy.post(longer, space=space)
        released.set()
    assert first.result().headers["x-forebay-task"] != second.headers["x-forebay-task"]


def test_only_model_calls_need_no_token(upstream, monkeypatch):
    monkeypatch.setenv("FOREBAY_ENCODER", "none")
    with started("proxy", "--upstream", upstream.url, "--port", 0) as child:
        link = next(line for line in child.stderr if line.startswith("Console: ")).split()[1]
        url, token = link.partition("/#")[0], link.partition("token=")[2]
        with httpx.Client(base_url=url, timeout=120, trust_env=False) as http:
            assert http.post(PATHS["openai-chat"], json=HELLO, headers={"authorization": "Bearer k"}).status_code == 200
            assert http.post(PATHS["openai-chat"], json=HELLO, headers={"origin": "http://a.test"}).status_code == 403
            own = [path for path in http.get("/openapi.json").json()["paths"] if path != "/health"]
            for headers in ({}, {"authorization": "Bearer k"}):
                assert {http.get(path, headers=headers).status_code for path in own} == {401}
            assert "Hello." in http.get("/v1/candidates", headers={"authorization": f"Bearer {token}"}).text
        child.terminate()
        assert "Model calls: 1." in child.stderr.read()
