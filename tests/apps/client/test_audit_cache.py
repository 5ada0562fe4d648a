"""A client that follows the ledger answers as one that reads it afresh, and reads only what is new."""

from random import Random

import pytest

from forebay.client import Refused, connect
from forebay.core.audit.queries import answer_query
from forebay.core.audit.replay import Archive
from forebay.core.audit.space_audit import SpaceAudit
from forebay.schemas.queries import CandidateSearch, Funnels, HistoryOf, RequestSearch, Why
from support.core import SPACE, WORDS, World, random_event, toolkit
from support.servers import eventually


@pytest.mark.parametrize("seed", range(8))
def test_an_audit_that_follows_the_ledger_equals_a_fresh_one(seed):
    rng, world, requests, followed_for = Random(seed), World(), [], 0

    def fresh():
        return SpaceAudit(Archive(SPACE, world.records, world.archive.policies))

    def told(audit, query):
        try:
            return answer_query(query, [audit], toolkit().counters.get, world.now)
        except Refused as refusal:
            return refusal.message

    audit = fresh()
    for step in range(70):
        before = len(world.everything)
        world.send(**random_event(rng, world.seconds))
        if step % 3 == 0:
            requests.append(world.answer(" ".join(WORDS[:3]), scope={"user": "ann"}).request)
        if step % 10 == 9:
            world.sweep()
        if step % 10 != 9 and audit.extend(world.everything[before:]):
            followed_for += 1
        else:
            audit = fresh()
        queries = [CandidateSearch(limit=3), CandidateSearch(state="superseded"), RequestSearch(limit=3)]
        queries += [HistoryOf(candidate=rng.choice("abcdefg")), Why(request=rng.choice(requests[-2:]))]
        queries += [Why(request=requests[step * 7 % len(requests)]), Funnels()]
        other = fresh()
        assert [told(audit, query) for query in queries] == [told(other, query) for query in queries]
    assert followed_for > 25


def test_a_second_query_reads_only_what_is_new_and_never_shows_what_was_erased(client, space, monkeypatch):
    def listed():
        return [stored.candidate.id for stored in client.candidates(space).items]

    client.put(space, id="first", source="memory", text="The heron fishes.")
    assert listed() == ["first"]
    source, loads = client._backend._source, []
    monkeypatch.setattr(source, "archives", lambda name, read=source.archives: loads.append(name) or read(name))
    client.put(space, id="second", source="memory", text="The egret fishes.")
    request = client.admit(space, "", 100, pin=["second"]).request
    eventually(lambda: client.requests(space).total, "the answer's record")
    assert listed() == ["second", "first"] and client.why(space, request).reproduction == "identical"
    assert [replayed.result for replayed in client.replay(space, request)] == ["identical"]
    assert loads == []
    client.erase(space, id="second")
    assert listed() == ["first"] and "egret" not in client.why(space, request).model_dump_json()


def test_a_space_that_does_not_fit_is_not_kept():
    with connect(encoder="none", cache_bytes=20_000) as client:
        for id in "abc":
            client.put("s", id=id, source="memory", text="The heron fishes.")
            assert client.candidates("s").items[0].candidate.id == id
        assert not client._backend._audits._kept["s"].audits
