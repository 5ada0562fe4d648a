"""The step call: a request in, and a request that is ready to send out."""

import json

import pytest

from forebay.client import Client, InvalidRecord, Refused, connect
from support.loops import SYSTEM, Loop, log
from support.provider_rules import FORMATS


def counting(backend):
    """A new client, and the ids of all that it sends."""
    sent, send = [], backend.send
    backend.send = lambda events: (sent.extend(event.id for event in events), send(events))
    return Client(backend), sent


@pytest.mark.parametrize("format", FORMATS)
def test_only_what_is_new_is_published_also_by_a_client_that_takes_over(local, format):
    loop = Loop(local, format).say("Fix the build.").call("Broken.")
    first = loop.step()
    loop.client, sent = counting(local._backend)
    second = loop.call("Fixed.").step()
    assert [id.rpartition(":")[2] for id in sent] == ["4", "5"]
    assert (second.bundle.continuity.step, second.bundle.continuity.reused) == (2, first.bundle.tokens)


def test_two_clients_with_two_versions_each_get_their_own(chat):
    other = Loop(Client(chat.client._backend)).say("Take the other road.")
    chat.say("Take this road.").call("A bridge.")
    for loop in (chat, other, chat, other, chat):
        assert loop.step().request == loop.body


def test_cache_marks_that_move_are_the_callers_and_publish_nothing(local):
    client, sent = counting(local._backend)
    marked = {"role": "user", "content": [{"type": "text", "text": "Hello.", "cache_control": {"type": "ephemeral"}}]}
    later = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi."}, marked]
    for messages in ([marked], later):
        step = client.step("s", "t", {"messages": messages}, 1000, format="anthropic")
        assert step.request["messages"] == messages
    assert len(sent) == 3 and step.bundle.continuity.cause is None


@pytest.mark.parametrize("format", FORMATS)
def test_the_spaces_instructions_and_memory_join_the_callers_own(local, format):
    local.put("s", id="rule", source="state", kind="constraint", text="Never drop a table.", pin=True)
    local.put("s", id="fact", source="memory", text="The invoice export runs on Kestrel.")
    loop = Loop(local, format).say("Where does the invoice export run?")
    step = local.step("s", "t", {**loop.body, "model": "m"}, 3000)
    sent = json.dumps(step.request)
    assert step.request["model"] == "m" and all(sent.count(text) == 1 for text in (SYSTEM, "Never drop", "Kestrel"))


def test_a_response_schema_is_counted(chat):
    plain = chat.say("Hello.").step().bundle.tokens
    schema = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"description": log(1)}}}
    step = chat.client.step("s", "t", body := {**chat.body, "response_format": schema}, 3000)
    assert step.request == body and step.bundle.tokens > plain + 400


def test_attachments_stay_with_the_caller(chat):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 2_000_000}}
    chat.say([{"type": "text", "text": "What is this?"}, picture])
    assert chat.step().request["messages"][1] is chat.messages[0]
    assert len(json.dumps(list(chat.client.export("s")))) < 5000


def test_after_an_erasure_in_mid_turn_the_run_goes_on_and_nothing_is_kept(chat):
    options = {"scope": {"user": "ana"}}
    chat.say("I am Ana Quince. Forget me.").step(**options)
    chat.client.erase("s", scope={"user": "ana"})
    for result in ("Ana's data is erased.", "Ana was told."):
        sent = json.dumps(chat.call(result).step(**options).request)
        assert result in sent and SYSTEM in sent and "Quince" not in sent and not list(chat.client.export("s"))
    sent = json.dumps(chat.say("Done.", "assistant").say("Hello again.").step(**options).request)
    assert all(text in sent for text in ("Hello again.", SYSTEM, "shell")) and "Ana" not in sent


def erased_in_mid_turn(loop, **options):
    loop.say("I am Ana Quince. Forget me.").step(**options)
    loop.client.erase("s", all=True)
    return loop.call("Erased.")


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("from_end", [False, True])
def test_after_an_erasure_a_pinned_message_stays(local, format, from_end):
    loop = erased_in_mid_turn(Loop(local, format))
    assert loop.step().is_erased
    key, wanted = "input" if format == "openai-responses" else "messages", "The locker's code is quince seventy."
    place = len(loop.call(f"{log(0, 10)}\n{wanted}").body[key]) - 1
    for number in range(1, 60):
        loop.call(log(number, 10))
    assert wanted not in json.dumps(loop.step().request)
    # The second pin is of the erased turn, and must not bring it back.
    pins = [place - len(loop.body[key]) if from_end else place, 1 if format == "openai-chat" else 0]
    sent = json.dumps(loop.step(pin_messages=pins).request)
    assert wanted in sent and "Ana" not in sent


@pytest.fixture
def configured(tmp_path):
    for name in ("usual", "strict"):
        (tmp_path / name).write_text(f'name = "{name}"')
    with connect(encoder="none", tokenizer="cl100k_base", policies=[tmp_path / "usual", tmp_path / "strict"]) as client:
        yield client


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, ("usual", "cl100k_base")), ({"policy": "strict", "tokenizer": "o200k_base"}, ("strict", "o200k_base"))],
)
def test_after_an_erasure_the_policy_and_tokenizer_still_hold(configured, options, expected):
    step = erased_in_mid_turn(Loop(configured), **options).step(**options)
    assert step.is_erased and (step.bundle.policy.name, step.bundle.tokenizer) == expected


def test_after_an_erasure_a_policy_that_only_the_workers_have_is_named_in_a_warning(configured, local):
    configured._backend.settings = local._backend.settings
    step = erased_in_mid_turn(Loop(configured), policy="strict").step(policy="strict", tokenizer="cl100k_base")
    assert step.is_erased and (step.bundle.policy.name, step.bundle.tokenizer) == ("default", "cl100k_base")
    assert "this process lacks the policy 'strict', so its default was used" in step.bundle.warnings


def test_a_conversation_that_has_ended_says_so(chat):
    chat.say("Hello.").step()
    chat.client.end_task("s", "t")
    with pytest.raises(Refused, match="has ended"):
        chat.say("Hi.", "assistant").say("More.").step()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ([], "body of a request"),
        ({"messages": 3}, "must be lists"),
        ({"messages": [3]}, "message 1"),
        ({"messages": [{"content": "a"}]}, "message 1"),
        ({"messages": [], "tools": [3]}, "tool 1"),
        ({"messages": [], "tools": [{"function": {}}]}, "tool 1"),
    ],
)
def test_a_bad_request_names_its_cause(local, body, cause):
    with pytest.raises(InvalidRecord, match=cause):
        local.step("s", "t", body, 1000)


def test_a_bundle_past_the_size_limit_is_refused_in_process_too(local, monkeypatch):
    from forebay.core import answers

    monkeypatch.setattr(answers.answer, "__defaults__", (5000,))
    with pytest.raises(Refused) as refusal:
        Loop(local, budget=9000).say(log(1, 100)).step()
    assert refusal.value.code == "bundle_too_large"
