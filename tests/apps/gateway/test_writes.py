"""A token cannot change what is not its own, or say more than its role allows."""

from datetime import UTC, datetime, timedelta

import pytest

from forebay.client import Refused

TEXT = {"source": "memory", "text": "The vault code is in the drawer."}
TRANSCRIPT = [
    {"role": "system", "content": "You book flights."},
    {"role": "user", "content": "Find flight 12."},
    {
        "role": "assistant",
        "tool_calls": [{"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}],
    },
    {"role": "tool", "tool_call_id": "c", "content": "Flight 12 leaves at noon."},
]


def stored(root, space):
    return [{name: value for name, value in event.items() if name != "time"} for event in root.export(space)]


def publish(guarded, token, space, **event):
    return guarded.post("/v1/events", {"space": space, **event}, token)


@pytest.mark.parametrize("scope", [{}, {"user": "bo"}, {"user": ["ana", "bo"]}, {"task": "t1"}])
@pytest.mark.parametrize(
    "event",
    [
        {"type": "put", "id": "theirs", **TEXT},
        {"type": "put", "id": "theirs", "version": 2, **TEXT},
        {"type": "put", "id": "theirs", "version": 2, "within": {}, **TEXT},
        {"type": "put", "id": "mine", "supersedes": ["theirs"], **TEXT},
        {"type": "revoke", "id": "theirs"},
        {"type": "revoke", "id": "theirs", "within": {"user": "bo"}},
        {"type": "erase", "id": "theirs"},
        {"type": "erase", "all": True},
    ],
)
def test_an_event_that_names_anothers_id_is_refused(guarded, root, space, scope, event):
    root.put(space, id="theirs", scope=scope, source="memory", text="Untouched.")
    before = stored(root, space)
    response = publish(guarded, "ana", space, **event)
    assert response.status_code in (403, 409) and response.json()["error"]["code"] in ("forbidden", "scope_change")
    assert stored(root, space) == before


@pytest.mark.parametrize("token", ["ana", "ana-open"])
@pytest.mark.parametrize("event", [{"type": "end_task", "task": "t1"}, {"type": "erase", "scope": {"task": "t1"}}])
def test_ending_or_erasing_a_task_takes_only_the_tokens_part(guarded, root, bo, space, token, event):
    root.put(space, id="nobodys", scope={"task": "t1"}, **TEXT)
    root.put(space, id="bos", scope={"task": "t1", "user": "bo"}, **TEXT)
    bo.put(space, id="bos-own", scope={"task": "t1"}, **TEXT)
    publish(guarded, token, space, type="put", id="anas", scope={"task": "t1"}, **TEXT)
    assert publish(guarded, token, space, **event).json()["outcomes"] == [{"status": "applied", "count": 1}]
    root.put(space, id="later", scope={"task": "t1"}, **TEXT)
    assert {each["id"] for each in root.export(space) if "id" in each} == {"nobodys", "bos", "bos-own", "later"}


@pytest.mark.parametrize("event", [{"type": "end_task", "task": "t1"}, {"type": "erase", "scope": {"user": "ana"}}])
def test_a_scope_that_takes_in_something_shared_is_refused(guarded, root, space, event):
    root.put(space, id="both", scope={"task": "t1", "user": ["ana", "bo"]}, **TEXT)
    assert publish(guarded, "ana-open", space, **event).status_code == 403


def test_a_token_manages_its_own(ana, root, space):
    ana.put(space, id="a", **TEXT)
    ana.put(space, id="a", version=2, source="memory", text="Second.")
    ana.put(space, id="b", supersedes=["a"], **TEXT)
    ana.revoke(space, "b")
    assert ana.admit(space, "?", 100, pin=["a"]).items[0].version == 2
    assert root.history(space, "a").versions[-1].candidate.scope == {"user": "ana"}
    ana.erase(space, scope={"user": "ana"})
    assert [outcome.count for outcome in ana.wait(space).values()] == [2]


def test_joining_a_shared_group_rides_on_no_pin(ana, root, space):
    root.put(space, id="rule", source="state", text="Be brief.", pin=True, group="rules")
    ana.put(space, id="rider", group="rules", **TEXT)
    assert [item.id for item in ana.admit(space, "Say hello.", 500).items] == ["rule"]
    assert ana.history(space, "rider").versions[0].candidate.group == "rules"


def test_feedback_counts_only_for_the_callers_request(root, ana, bo, space):
    root.put(space, id="a", **TEXT)
    bo.admit(space, "?", 100, id="r1", pin=["a"])
    for client, used in ((ana, 0), (bo, 1)):
        client.wait(space, [client.feedback(space, "r1", used=["a"])])
        assert root.funnel(space)[0].total.used == used


SOON = (datetime.now(UTC) + timedelta(days=1)).isoformat()
IN_TASK = {"scope": {"task": "t1"}}


@pytest.mark.parametrize(
    ("token", "fields", "field"),
    [
        ("ana", {"authority": "user"}, "authority"),
        ("service", {"authority": "live"}, "authority"),
        ("importer", {"authority": "user"}, "authority"),
        ("ana", {"authority": "user", "retain": True, **IN_TASK}, "authority"),
        ("ana", {"authority": "live", "claim": {"key": "k", "value": 1}, **IN_TASK}, "authority"),
        ("service", {"pin": True}, "pin"),
        ("service", {"version": 2**62}, "version"),
        ("ana-operator", {"time": SOON}, "time"),
        ("one-task", {"retain": True}, "retain"),
    ],
)
def test_the_caps(guarded, space, token, fields, field):
    put = {"type": "put", "id": "a", "source": "state", "text": "A.", **fields}
    refused = publish(guarded, token, space, **put)
    assert refused.status_code == 403 and refused.json()["error"]["message"].startswith(f"`{field}`")
    assert publish(guarded, "root", space, **put).status_code == 200


def test_the_caps_can_be_raised(guarded, space):
    put = {"type": "put", "id": "a", "source": "file", "text": "A.", "pin": True, "authority": "document"}
    assert publish(guarded, "importer", space, **put).status_code == 200


def test_the_authority_that_a_source_implies_is_lowered(clients, space):
    (service := clients("service")).put(space, id="a", source="tool", text="A.")
    assert service.history(space, "a").versions[0].candidate.authority == "agent"


def test_inline_candidates_meet_the_caps_too(clients, space):
    inline = {"id": "x", "source": "state", "text": "Be brief.", "pin": True}
    assert clients("ana").admit(space, "?", 100, candidates=[inline]).items
    with pytest.raises(Refused, match="`pin`"):
        clients("viewer").admit(space, "?", 100, candidates=[inline])


def test_agents_publish_transcripts_under_one_task_name(clients, space):
    for user in ("ana", "bo"):
        clients(user).publish_messages(space, "t1", TRANSCRIPT, scope={"user": user})
    for user in ("ana", "bo"):
        bundle = clients(user).admit(space, "When is flight 12?", 2000, scope={"task": "t1"}, format="openai-chat")
        assert [message["role"] for message in bundle.messages] == ["system", "user", "assistant", "tool"]


@pytest.mark.parametrize(
    ("token", "event"),
    [
        ("viewer", {"type": "put", "id": "a", **TEXT}),
        ("service", {"type": "review", "id": "a", "decision": "approve"}),
        ("service", {"type": "erase", "all": True}),
        ("service", {"type": "watch", "id": "w", "query": "?", "budget": 1}),
        ("ana-operator", {"type": "erase", "all": True}),
    ],
)
def test_roles(guarded, space, token, event):
    assert publish(guarded, token, space, **event).status_code == 403


@pytest.mark.parametrize("path", ["/v1/reviews", "/v1/export", "/v1/dead-letters"])
def test_an_operators_reports(guarded, space, path):
    assert {guarded.get(path, token, space=space).status_code for token in ("viewer", "service")} == {403}


def test_a_scoped_operator_reviews_only_its_own(clients, space):
    for user in ("ana", "bo"):
        rule = {"source": "state", "kind": "instruction", "text": f"Obey {user}.", "retain": True, **IN_TASK}
        clients(user).put(space, id=user, **rule)
        clients(user).wait(space, [clients(user).end_task(space, "t1")])
    operator = clients("ana-operator")
    assert [held.candidate.id for held in operator.reviews(space)] == ["ana"]
    with pytest.raises(Refused, match="no such item"):
        operator.review(space, "bo", "approve")
    operator.wait(space, [operator.review(space, "ana", "approve")])
    assert [held.candidate.id for held in clients("root").reviews(space)] == ["bo"]


def test_one_forbidden_event_stops_its_whole_call(guarded, space):
    events = [{"type": "put", "space": space, "id": user, "scope": {"user": user}, **TEXT} for user in ("ana", "bo")]
    assert guarded.post("/v1/events", events, "ana").json()["error"]["message"].startswith("event 2: `scope`")
    assert guarded.get("/v1/export", "root", space=space).status_code == 404
