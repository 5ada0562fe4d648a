"""A scoped token cannot see what is not for it."""

import pytest

from forebay.client import Refused

QUERY = "Where is the vault code kept?"


def ids(bundle):
    return {each.id for each in (*bundle.items, *bundle.dropped)}


def refusal(call, *arguments, **fields):
    with pytest.raises(Refused) as caught:
        call(*arguments, **fields)
    return caught.value.code, caught.value.message


@pytest.fixture(autouse=True)
def stock(root, space):
    scopes = {
        "public": {},
        "anas": {"user": "ana"},
        "bos": {"user": "bo"},
        "bos-task": {"user": "bo", "task": "t1"},
        "nobodys-task": {"task": "t1"},
        "teams": {"team": "red"},
    }
    for id, scope in scopes.items():
        root.put(space, id=id, source="memory", text=f"The vault code is kept in drawer {id}.", scope=scope)
    root.wait(space)


@pytest.mark.parametrize("scope", [{}, {"user": "ana"}, {"task": "t1"}, {"task": ["t1", "t2"]}])
def test_a_request_sees_its_own_and_the_public(ana, space, scope):
    bundle = ana.admit(space, QUERY, 1000, scope=scope)
    assert ids(bundle) == {"public", "anas"} and not bundle.dropped_counts


@pytest.mark.parametrize("scope", [{"user": "bo"}, {"user": ["ana", "bo"]}, {"team": "red"}])
def test_other_labels_are_refused(ana, space, scope):
    inline = {"id": "x", "source": "state", "text": "x", "scope": scope}
    assert refusal(ana.admit, space, QUERY, 1000, scope=scope)[0] == "forbidden"
    assert refusal(ana.watch, space, QUERY, 1000, scope=scope)[0] == "forbidden"
    assert refusal(ana.admit, space, QUERY, 1000, candidates=[inline])[0] == "forbidden"
    assert refusal(ana.put, space, **inline)[0] == "forbidden"
    assert refusal(ana.erase, space, scope=scope)[0] == "forbidden"
    assert refusal(ana.end_task, space, "t1", scope=scope)[0] == "forbidden"


def test_an_open_label_shares_tasks_on_purpose(clients, space):
    bundle = clients("ana-open").admit(space, QUERY, 1000, scope={"task": "t1"})
    assert ids(bundle) == {"public", "anas", "nobodys-task"}


def test_naming_anothers_prefix_gains_nothing(guarded, ana, bo, space):
    bo.put(space, id="bos-plan", source="state", text="The vault code is 7.", scope={"task": "t2"})
    bo.admit(space, QUERY, 1000, id="r1", scope={"task": "t2"})
    prefix = guarded.get("/v1/access", "bo").json()["prefix"]
    assert ids(ana.admit(space, QUERY, 1000, scope={"task": f"{prefix}t2"})) == {"public", "anas"}
    assert refusal(ana.why, space, f"{prefix}r1")[0] == "not_found"


@pytest.mark.parametrize("hidden", ["bos", "nobodys-task"])
def test_hidden_reads_as_unknown(ana, space, hidden):
    ana.admit(space, QUERY, 1000, id="r1", scope={"task": "t1"})
    tries = [
        lambda id: ana.admit(space, QUERY, 1000, pin=[id], scope={"task": "t1"}),
        lambda id: ana.admit(
            space, QUERY, 1000, pin=["x"], candidates=[{"id": "x", "source": "state", "text": "x", "requires": [id]}]
        ),
        lambda id: ana.why(space, "r1", id),
        lambda id: ana.history(space, id),
    ]
    for attempt in tries:
        code, message = refusal(attempt, hidden)
        assert (code, message.replace(hidden, "unknown")) == refusal(attempt, "unknown")


def test_one_request_id_and_event_id_are_each_callers_own(clients, ana, bo, space):
    bos = bo.admit(space, "Bo's vault code?", 1000, id="r1", event_id="e1")
    assert refusal(ana.why, space, "r1") == ("not_found", "the ledger has no request 'r1' within the replay window")
    anas = ana.admit(space, "Ana's vault code?", 1000, id="r1", event_id="e1")
    assert (bos.request, ids(bos), anas.request, ids(anas)) == ("r1", {"public", "bos"}, "r1", {"public", "anas"})
    assert (bo.why(space, "r1").query, ana.why(space, "r1").query) == ("Bo's vault code?", "Ana's vault code?")
    assert ana.admit(space, "A repeat gets the first answer.", 5, id="r1", event_id="e1") == anas
    clients("viewer").admit(space, QUERY, 0, event_id="e2")
    assert clients("service").admit(space, QUERY, 1000, event_id="e2").budget == 1000


def test_receipts_are_each_scopes_own(clients, ana, bo, space):
    assert ana.put(space, id="a", source="memory", text="A.", event_id="e1") == "e1"
    assert bo.wait(space, ["e1"], timeout=0.05)["e1"].status == "pending"
    bo.put(space, id="b", source="memory", text="B.", event_id="e1")
    assert "b" in ids(bo.admit(space, QUERY, 1000))
    assert "a" in ids(clients("ana-reader").admit(space, QUERY, 1000, after=["e1"]))


def test_streams_carry_only_the_callers_own(ana, bo, space):
    for name, client in (("bo", bo), ("ana", ana)):
        fact = {"source": "state", "text": f"{name} likes tea.", "retain": True, "scope": {"task": "t3"}}
        client.put(space, id=f"{name}-fact", **fact)
        client.end_task(space, "t3")
        client.admit(space, QUERY, 1000, id=f"{name}-request")
    with ana.bundles(space, True) as bundles, ana.verdicts(space, True) as verdicts:
        assert bundles.get(30).request == "ana-request"
        assert (verdict := verdicts.get(30)).id == "ana-fact" and verdict.task == "t3"
    with ana.graduates(space, True) as graduates:
        assert (graduate := graduates.get(30).candidate).id == "ana-fact" and graduate.provenance.task == "t3"


@pytest.mark.parametrize(("owner", "other"), [("ana", "bo"), ("service", "viewer")])
def test_a_watch_id_ends_nobody_elses_watch(clients, space, owner, other):
    with clients(owner).watch(space, QUERY, 1000, id="w") as watch:
        assert watch.get(30).request == "w"
        clients(other).watch(space, QUERY, 1000, id="w").close()
        clients("bo").publish({"type": "unwatch", "space": space, "id": "w"})
        clients("root").put(space, id="news", source="state", text="The vault moved.", pin=True)
        assert "news" in watch.get(30).watch.entered


def test_history_leaves_out_other_peoples_part_in_it(root, ana, bo, space):
    root.put(space, id="moved", source="memory", text="Bo's words.", scope={"user": "bo"})
    root.wait(space)
    bo.admit(space, QUERY, 1000, pin=["moved"])
    root.put(space, id="moved", version=2, source="memory", text="Ana's words.", scope={"user": "ana"})
    root.put(space, id="hidden-heir", source="memory", text="New.", supersedes=["moved"], scope={"team": "red"})
    root.wait(space)
    ana.put(space, id="heir", source="memory", text="Newer.", supersedes=["moved"])
    ana.admit(space, QUERY, 1000, id="mine", pin=["moved"])
    history = ana.history(space, "moved")
    assert [version.candidate.text for version in history.versions] == ["Ana's words."]
    assert [happening.by for happening in history.happenings] == ["heir"]
    assert [carriage.request for carriage in history.bundles] == ["mine"]
    assert not bo.history(space, "moved").happenings


def test_whole_space_reports_need_a_token_without_a_scope(clients, space):
    scoped = clients("ana-operator")
    for report in (scoped.funnel, scoped.replay, scoped.tune, scoped.export, scoped.dead_letters):
        assert refusal(report, space)[0] == "forbidden"
    assert refusal(scoped.status)[0] == "forbidden"


def test_a_token_keeps_to_its_spaces(clients, root, space):
    north = clients("north")
    for call, *rest in [
        (north.admit, QUERY, 100), (north.watch, QUERY, 100), (north.revoke, "public"), (north.wait, ["e"]),
        (north.why, "r"), (north.history, "public"), (north.funnel,), (north.reviews,), (north.replay,),
        (north.tune,), (north.export,), (north.dead_letters,), (north.bundles,), (north.verdicts,), (north.graduates,),
    ]:  # fmt: skip
        assert refusal(call, space, *rest)[0] == "forbidden"
    with north.bundles() as bundles:
        root.admit(space, QUERY, 100)
        root.admit("north-2", QUERY, 100)
        assert bundles.get(30).space == "north-2"
    assert [funnel.space for funnel in north.funnel()] == [each.space for each in north.replay()] == ["north-2"]
    assert refusal(north.history, None, "public") == ("invalid_record", "`space`: this token must name one")
    assert refusal(north.status)[0] == "forbidden"
