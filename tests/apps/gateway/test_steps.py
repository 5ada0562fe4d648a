"""The step call over HTTP: as routes, and as the client's own call on a gateway."""

import inspect
from uuid import uuid4

import pytest

from forebay.client import Client
from forebay.gateway.bodies import StepCall


def transcript(owner, rounds):
    messages = [{"role": "system", "content": "You read logs."}, {"role": "user", "content": f"I am {owner}. Go."}]
    for number in range(rounds):
        call = {"id": f"c{number}", "type": "function", "function": {"name": "read", "arguments": "{}"}}
        log = "\n".join(f"line {line} of part {number} is in order" for line in range(40))
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append(
            {"role": "tool", "tool_call_id": f"c{number}", "content": f"{log}\n{owner}-code{number}\n{log}"}
        )
    return {"model": "m", "messages": messages, "tools": [{"type": "function", "function": {"name": "read"}}]}


@pytest.fixture
def space():
    return uuid4().hex


@pytest.mark.parametrize("token", ["service", "ana", "ana-open", "one-task"])
def test_a_step_publishes_only_what_is_new(guarded, space, token, monkeypatch):
    sent, send = [], guarded.backend.send
    monkeypatch.setattr(guarded.backend, "send", lambda events: (sent.extend(events), send(events)))
    for rounds in range(4):
        sent.clear()
        body = {"space": space, "conversation": "t1", "request": transcript(token, rounds), "budget": 20_000}
        step = guarded.post("/v1/step", body, token).json()
        assert (step["request"], step["is_changed"]) == (body["request"], False)
        assert "cause" not in step["bundle"]["continuity"]
        assert len(sent) == (2 if rounds else 3)


def test_the_route_takes_every_argument_of_the_step_call():
    assert list(StepCall.model_fields) == [
        name for name in inspect.signature(Client.step).parameters if name not in ("self", "abandoned")
    ]


def test_two_users_may_give_their_conversations_one_name(guarded, space):
    for user in ("ana", "bo"):
        body = {"space": space, "conversation": "t", "budget": 2000, "offer_recall": True}
        step = guarded.post("/v1/step", {**body, "request": transcript(user, 8)}, user).json()
        assert step["is_changed"]
        assert "of part 2 " not in str(step["request"])
        asked = {"space": space, "arguments": '{"query": "code2"}', **step["recall"]}
        assert f"{user}-code2" in guarded.post("/v1/recall", asked, user).json()["text"]
    assert guarded.post("/v1/recall", asked, "ana").status_code == 403
    assert "bo-code" not in guarded.post("/v1/recall", {**asked, "scope": {"task": "t"}}, "ana").json()["text"]


def test_the_client_steps_through_a_gateway_with_a_scoped_token(ana, bo, space):
    for rounds in (1, 8):
        for user, client in {"ana": ana, "bo": bo}.items():
            step = client.step(space, "t", transcript(user, rounds), 2000, offer_recall=True)
            assert (step.request["messages"] == transcript(user, rounds)["messages"]) == (rounds == 1)
            assert f"I am {user}" in str(step.request)
    assert "bo-code2" in bo.recall(space, {"query": "code2"}, **step.recall)
    assert not ana.step(space, "t", transcript("ana", 1), 2000).is_changed


@pytest.mark.parametrize(
    ("changes", "token", "status", "words"),
    [
        ({"budget": -1}, "ana", 400, "`budget`"),
        ({"scoop": {}}, "ana", 400, "scoop"),
        ({"request": {"messages": 3}}, "ana", 400, "must be lists"),
        ({"scope": {"user": "bo"}}, "ana", 403, "tied to another"),
        ({}, "viewer", 403, "may not publish"),
    ],
)
def test_a_bad_step_is_refused_with_its_cause(guarded, space, changes, token, status, words):
    body = {"space": space, "conversation": "t", "request": transcript("x", 0), "budget": 2000, **changes}
    response = guarded.post("/v1/step", body, token)
    assert (response.status_code, words in response.json()["error"]["message"]) == (status, True)
