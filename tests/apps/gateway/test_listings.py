"""A token lists only what it may see, and no total or message tells of the rest."""

import pytest

from forebay.client import Refused


def test_a_scoped_token_lists_its_own_candidates_and_spaces(root, ana, bo, space):
    root.put(f"{space}-other", id="bos", source="memory", text="Tea.", scope={"user": "bo"})
    root.put(space, id="red", source="memory", text="Tea.", scope={"user": "ana", "team": "red"})
    root.wait(space)
    for name, client in (("bo", bo), ("ana", ana)):
        client.put(space, id=f"{name}-1", source="memory", text="Tea.")
        client.put(space, id=f"{name}-2", source="state", text="Tea.", scope={"task": "t1"})
    first = ana.candidates(space, search="tea", limit=1)
    rest = ana.candidates(space, search="tea", cursor=first.next)
    assert (first.total, [each.candidate.id for each in (*first.items, *rest.items)]) == (2, ["ana-2", "ana-1"])
    assert ana.candidates(space, scope={"task": "t1"}).items[0].candidate.scope == {"user": "ana", "task": "t1"}
    assert ana.candidates(space, scope={"user": "bo"}).total == 0
    with pytest.raises(Refused, match="no candidate 'bo-1' is stored"):
        ana.candidate(space, "bo-1")
    root.wait(f"{space}-other")
    assert (ana.spaces(search=space).items, root.spaces(search=space).total) == ((space,), 2)


def test_a_scoped_token_finds_what_a_service_asked_in_its_scope(clients, root, ana, bo, space):
    root.put(space, id="tea", source="memory", text="Ana drinks tea.", scope={"user": "ana"})
    root.wait(space)
    scopes = {
        "for-ana": {"user": "ana"},
        "for-both": {"user": ["ana", "bo"]},
        "for-team": {"user": "ana", "team": "red"},
        "for-task": {"user": "ana", "task": "t1"},
        "for-all": {},
    }
    for id, scope in scopes.items():
        clients("service").admit(space, "Who drinks tea?", 100, id=id, scope=scope)
    ana.admit(space, "Mine.", 100, id="own", scope={"task": "t1"})
    bo.admit(space, "Bo's.", 100, id="own", scope={"task": "t1"})
    assert [past.request for past in ana.requests(space).items] == ["own", "for-ana"]
    assert [past.query for past in ana.requests(space, task="t1", request="own").items] == ["Mine."]
    sharing_tasks = clients("ana-open").requests(space, search="for-")
    assert [past.request for past in sharing_tasks.items] == ["for-task", "for-ana"]
    assert ana.why(space, "for-ana", "tea").stories[0].admitted
    for hidden in root.requests(space).items:
        if hidden.request.startswith("for-") and hidden.request != "for-ana":
            with pytest.raises(Refused, match="the ledger has no request"):
                ana.why(space, hidden.request, answer=hidden.answer)


def test_a_token_lists_only_its_spaces(clients, root, space):
    root.wait(space, [root.put(space, id="a", source="memory", text=space)])
    north = clients("north")
    assert north.spaces(search=space).total == north.candidates(search=space).total == 0
    for listing in (north.candidates, north.requests):
        with pytest.raises(Refused, match="not for that space"):
            listing(space)


@pytest.mark.parametrize(("query", "cause"), [({"scoop": "x"}, "`scope`?"), ({"scope": "user=ana"}, "JSON object")])
def test_a_bad_parameter_is_named(served, query, cause):
    response = served.get("/v1/candidates", **query)
    assert response.status_code == 400 and cause in response.json()["error"]["message"]


def test_a_generated_client_may_leave_out_optional_fields(served):
    """openapi-typescript makes a field required if it is listed as such, or has a `default`."""
    schemas = served.get("/openapi.json").json()["components"]["schemas"]

    def demanded(name):
        return {*schemas[name]["required"], *(key for key, f in schemas[name]["properties"].items() if "default" in f)}

    assert demanded("Request") == {"space"} and demanded("Candidate") == {"id", "source", "text"}
    assert "tokens" in demanded("Bundle") and "error" not in demanded("Bundle")
