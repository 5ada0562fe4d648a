"""`why` and `history` name the particulars that an operator needs."""

import pytest

from forebay.client import Refused, connect
from forebay.core.relevance.signals import REQUEST_SIGNALS

QUERY = "Which database does the event store run on?"
TEXT = "The event store runs on the PostgreSQL database."


@pytest.fixture
def client():
    with connect(encoder="none") as local:
        yield local


def put(client, id, text=TEXT, **fields):
    client.put("s", id=id, text=text, **{"source": "memory", **fields})


def hold(client, id, **fields):
    put(client, id, f"Do {id}.", source="state", kind="instruction", retain=True, scope={"task": id}, **fields)
    client.wait("s", [client.end_task("s", id)])


@pytest.mark.parametrize(
    ("fields", "others", "told"),
    [
        ({"expires_at": "2020-03-04"}, {}, "It expired at 2020-03-04 00:00:00 UTC"),
        ({"valid_from": "2999-01-02"}, {}, "It is valid from 2999-01-02"),
        ({"requires": ["manual"]}, {}, "It requires 'manual', and this request saw no candidate with that id"),
        ({"requires": ["b"]}, {"b": {"scope": {"user": "bo"}}}, "It requires 'b', and this request saw no candidate"),
        (
            {"requires": ["b"]},
            {"b": {"requires": ["c"]}, "c": {"expires_at": "2020-01-01"}},
            "It needs 'b', which requires 'c', which cannot enter: expired",
        ),
        ({}, {"new": {"supersedes": ["x"], "expires_at": "2020-01-01"}}, "'new' supersedes it and did not enter"),
        ({}, {"twin": {"text": TEXT, "source": "state", "pin": True}}, "'twin' has the same text"),
        ({"text": "Cats sleep a lot."}, {"b": {"text": TEXT}}, "It shares no word with the query"),
        ({"confidence": 0.0001}, {}, "Its `confidence`, which decays with age, lowered the score"),
        ({"text": TEXT * 40}, {}, "no allowed form fitted in the 100 left. It enters at a budget of"),
    ],
)
def test_a_reason_names_its_particulars(client, fields, others, told):
    put(client, "x", **fields)
    for id, more in others.items():
        put(client, id, **{"text": f"Unrelated words of {id}.", **more})
    client.admit("s", QUERY, 100, id="r")
    assert told in client.why("s", "r", "x").stories[0].summary


@pytest.mark.parametrize("source", ["memory", "retrieval"])
def test_restraint_is_given_as_the_reason_only_if_the_scorer_applied_it(tmp_path, source):
    # The need is 0.5. Each kind's own factor puts the floor on the other side of that.
    request = dict.fromkeys([*REQUEST_SIGNALS, "base"], 0)
    weights = "".join(f"{name} = {weight}\n" for name, weight in request.items())
    (path := tmp_path / "policy.toml").write_text(
        f"[relevance]\nfloor = 0.9\nneed_floor = {0.4 if source == 'memory' else 0.6}\n"
        f"[relevance.words_only.request]\n{weights}"
    )
    with connect(encoder="none", policies=[path]) as client:
        put(client, "x", source=source)
        client.admit("s", QUERY, 100, id="r")
        assert ("need nothing of its kind" in client.why("s", "r", "x").stories[0].summary) == (source == "memory")


def test_a_task_step_is_explained_by_its_continuity(client):
    def told(bundle, id):
        return client.why("s", bundle.request, id).stories[0].summary

    put(client, "db")
    messages, bundles = [{"role": "user", "content": QUERY}], []
    for number in range(12):
        client.publish_messages("s", "t", messages)
        bundles.append(client.admit("s", QUERY, 600, scope={"task": "t"}, format="openai-chat"))
        messages += [
            {"role": "assistant", "content": f"Table {number} is fine. " * 20},
            {"role": "user", "content": "On."},
        ]
    reply = next(each.candidate.id for each in client.candidates("s", search="Table 0 is").items[::-1])
    assert "it entered at step 1" in told(bundles[1], "db")
    assert "a turn of the task's conversation" in told(bundles[1], reply)
    assert "cleared to make room" in told(bundles[-1], reply)
    recalled = client.admit("s", "Table 0", 2000, scope={"task": "t"}, recall={})
    assert "this recall returned it" in told(recalled, recalled.items[0].id)


def test_an_unseen_candidate_has_its_cause(client):
    put(client, "bos", scope={"user": "bo", "team": "red"})
    hold(client, "held")
    hold(client, "rejected")
    put(client, "erased")
    client.erase("s", id="erased")
    client.review("s", "rejected", "reject")
    client.admit("s", QUERY, 100, id="r", scope={"user": "ana"})
    client.review("s", "held", "approve")
    put(client, "late")
    causes = {
        "bos": "out of scope. It needs user=bo, and the request had user=ana; it needs team=red",
        "held": r"held for review \(steers_tasks\)",
        "rejected": r"discarded \(reviewed\)",
        "erased": "it was erased",
        "late": "written later",
        "unknown": "never written",
    }
    for id, cause in causes.items():
        with pytest.raises(Refused, match=cause) as caught:
            client.why("s", "r", id)
        assert caught.value.code == "not_found"


def test_history_marks_the_stored_version_and_what_is_still_in_force(client):
    def standing():
        life = client.history("s", "old")
        return [version.state for version in life.versions], [(each.by, each.in_force) for each in life.happenings]

    put(client, "old")
    put(client, "old", version=2)
    put(client, "new", supersedes=["old"])
    assert standing() == ([None, "superseded"], [("new", True)])
    client.revoke("s", "new")
    assert standing() == ([None, "current"], [("new", False)])
    put(client, "anas", supersedes=["old"], scope={"user": "ana"})
    hold(client, "held", supersedes=["old"])
    assert standing() == ([None, "current"], [("new", False), ("anas", True), ("held", False)])
    assert {each.candidate.id: each.state for each in client.candidates("s").items} == {
        "old": "current",
        "new": "revoked",
        "anas": "current",
        "held": "held",
    }


def test_a_replay_warns_that_it_cannot_try_another_gate(client, tmp_path):
    client.admit("s", QUERY, 100)
    for text, is_warned in (("[gate]\nhold_outside = false", True), ("conflicts = 'resolve'", False)):
        (policy := tmp_path / "policy.toml").write_text(text)
        (replayed,) = client.replay("s", policy=policy)
        assert not replayed.change.is_any and ("[gate]" in (replayed.warning or "")) == is_warned
