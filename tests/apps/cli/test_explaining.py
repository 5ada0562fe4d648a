import pytest

from support.commands import forebay, put

QUERY = "Which database does the event store run on?"


@pytest.fixture
def past(live, space):
    """One bundle that carried `db`, and one that had no room for it."""
    live.publish(put(space, "db", "The event store runs on the PostgreSQL database."))
    live.admit(space, QUERY, 200, id=f"{space}-roomy")
    live.admit(space, QUERY, 5, id="tight")


@pytest.mark.usefixtures("past")
def test_why_names_the_budget_that_lets_a_candidate_in(live, space):
    [told] = forebay("why", "tight", "db", "--space", space, "--json").json
    needed = told["stories"][0]["budget_needed"]
    assert live.admit(space, QUERY, needed).items
    story = forebay("why", "tight", "db", "--space", space).out
    assert f"budget of {needed}" in story
    assert "LOG-ODDS" in story
    assert "admitted (full)" in forebay("why", f"{space}-roomy").out
    assert forebay("why", "tight", "nothing", "--space", space).status == 1


@pytest.mark.usefixtures("past")
def test_listings_lead_to_why(live, space, tmp_path):
    assert forebay("spaces", space).out.split() == [space]
    assert "current" in forebay("candidates", "postgresql", "--space", space).out
    assert "| The event store" in forebay("candidates", "--id", "db", "--space", space).out
    first = forebay("requests", "event store", "--space", space, "--limit", "1")
    assert "tight" in first.out
    [older] = forebay("requests", "--space", space, "--cursor", first.err.split()[-1], "--json").json
    assert "admitted" in forebay("why", older["request"], "--answer", older["answer"], "--space", space).out
    assert "never written" in forebay("why", "tight", "nothing", "--space", space).err
    (policy := tmp_path / "policy.toml").write_text("[gate]\nhold_outside = false")
    assert "`[gate]` differs" in forebay("replay", "--policy", str(policy), "--space", space).err


@pytest.mark.usefixtures("past")
def test_history_and_funnel_show_memory_that_went_stale(live, space):
    live.wait(space, [live.feedback(space, f"{space}-roomy", used=["db"]), live.revoke(space, "db")])
    history = forebay("history", "db", "--space", space).out.splitlines()
    assert [line.split()[1] for line in history[3:]] == ["put", "admitted", "revoked"]
    funnel = [line.split() for line in forebay("funnel", "--space", space).out.splitlines()]
    assert ["db", "0", "2", "1", "1", "0", "100.0%"] in funnel
    assert forebay("funnel", "--space", f"{space}-missing").status == 1


@pytest.mark.usefixtures("past")
def test_verify_passes_until_content_is_erased(live, space):
    verified = forebay("replay", "--verify", "--space", space)
    assert (verified.status, verified.out) == (0, "Replayed 2 bundles: 2 identical.\n")
    live.wait(space, [live.erase(space, id="db")])
    erased = forebay("replay", "--verify", "--space", space, "--request", f"{space}-roomy")
    assert erased.status == 1
    assert "content was erased" in erased.out


@pytest.mark.usefixtures("past")
@pytest.mark.parametrize("selection", [["--request", "nothing"], ["--until", "2001-01-01"], ["--since", "soon"]])
def test_selecting_nothing_is_no_success(space, selection):
    result = forebay("replay", "--verify", "--space", space, *selection)
    assert (result.status, result.out) == (1, "")


@pytest.mark.usefixtures("past")
def test_another_policy_is_compared_by_request_and_in_total(space, tmp_path):
    (tmp_path / "none.toml").write_text("[packing.caps]\nmemory = 0")
    result = forebay("replay", "--policy", "none.toml", "--space", space)
    assert result.status == 0
    assert "  left     db\n" in result.out
    assert "would have changed 1 of 2" in result.out
    roomy, _, total = forebay("replay", "--policy", "none.toml", "--space", space, "--json").json
    assert total["change"]["tokens_before"] == roomy["change"]["tokens_before"] > total["change"]["tokens_after"] == 0
