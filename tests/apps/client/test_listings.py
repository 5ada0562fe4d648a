"""Listing what is stored and what was asked, on every back end."""

import pytest

from forebay.client import InvalidRecord, Refused
from support.servers import eventually


def ids(page):
    return [stored.candidate.id for stored in page.items]


def test_candidates_are_searched_and_paged(client, space):
    for day in range(1, 6):
        user = "ana" if day % 2 else "bo"
        text = f"Note about Green tea, day {day}."
        client.put(space, id=f"n{day}", source="memory", text=text, scope={"user": user}, time=f"2020-01-0{day}")
    first = client.candidates(space, limit=2)
    client.put(space, id="newer", source="retrieval", text="Coffee.")
    second = client.candidates(space, limit=3, cursor=first.next)
    assert (ids(first), first.total, ids(second), second.next) == (["n5", "n4"], 5, ["n3", "n2", "n1"], None)
    assert ids(client.candidates(space, scope={"user": "bo"}, search=" TEA green ")) == ["n4", "n2"]
    assert ids(client.candidates(space, source="retrieval")) == ["newer"]
    assert client.spaces(search=space).items == (space,)
    client.erase(space, id="n5")
    assert client.candidate(space, "n4").candidate.text.endswith("day 4.")
    with pytest.raises(Refused, match="no candidate 'n5'"):
        client.candidate(space, "n5")


def test_past_requests_are_found_and_each_answer_has_its_own_story(client, space):
    client.put(space, id="tea", source="memory", text="Ana drinks green tea.", scope={"user": "ana"})
    ana = {"user": "ana"}
    early = client.admit(space, "What tea does Ana drink?", 200, id="r", scope=ana)
    client.admit(space, "Which tea is green?", 0, id="r", scope=ana)
    client.admit(space, "Deploy it.", 200, id="other", scope={"task": "t1"})
    eventually(lambda: client.requests(space).total == 3, "the answers to reach the ledger")
    other, second, first = client.requests(space).items
    assert (first.admitted, second.admitted, second.passed_over) == (1, 0, 1)
    assert client.requests(space, scope=ana).items == (second, first)
    assert client.requests(space, task="t1").items == client.requests(space, search="deploy").items == (other,)
    assert client.requests(space, since=second.time, until=second.time).items == (second,)
    assert not client.why(space, "r", "tea").stories[0].admitted
    for answer in (first.answer, early.hash):
        told = client.why(space, "r", "tea", answer)
        assert (told.query, told.answer, told.bundle) == ("What tea does Ana drink?", first.answer, early)


@pytest.mark.parametrize("wrong", [{"cursor": "x"}, {"cursor": "é"}, {"limit": 0}, {"limit": 1001}, {"state": "old"}])
def test_a_bad_argument_is_named(client, space, wrong):
    with pytest.raises(InvalidRecord, match=f"`{next(iter(wrong))}`"):
        client.candidates(space, **wrong)
