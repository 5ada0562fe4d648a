"""A space that draws on shared spaces, on both back ends."""

from contextlib import closing

import pytest

from forebay.client import InvalidRecord, Refused, connect
from forebay.core.sharing import shared_id
from forebay.streams.broker import Admin
from forebay.streams.ledger import Ledger
from forebay.streams.redis_tables import Tables
from forebay.streams.sweeper import sweep_partition
from support.gateway import serving

QUERY = "How long is the refund period?"
RULE = {"id": "refunds", "source": "retrieval", "text": "The refund period is 30 days."}


@pytest.fixture
def book(client, space):
    client.put(name := f"{space}-book", **RULE)
    client.grant(space, [name])
    return name


def seen(bundle):
    return {each.id for each in (*bundle.items, *bundle.dropped)}


def test_updates_revocations_and_grants_reach_the_tenant_and_replay(client, space, book):
    id = f"@{book}/refunds"
    first = client.admit(space, QUERY, 200)
    assert [item.id for item in first.items] == [id] and "30 days" in first.text
    client.put(book, **RULE | {"text": "The refund period is 60 days.", "version": 2})
    assert "60 days" in client.admit(space, QUERY, 200).text
    client.revoke(book, "refunds")
    revoked = client.admit(space, QUERY, 200)
    assert [(drop.id, drop.reason) for drop in revoked.dropped] == [(id, "revoked")]
    client.grant(space, [])
    last = client.admit(space, QUERY, 200)
    assert seen(last) == set() and last.shared_positions is None

    assert [replayed.result for replayed in client.replay(space)] == ["identical"] * 4
    assert client.why(space, first.request, id).stories[0].admitted
    assert client.why(space, revoked.request, id).stories[0].reason == "revoked"


def test_a_graduate_gains_the_labels_of_a_shared_parent_and_of_no_other_spaces(client, space, book):
    for name, role in ((book, "staff"), (f"{space}-other", "board")):
        client.wait(name, [client.put(name, id="pay", source="memory", text="The bonus is 9%.", scope={"role": role})])
    parents = [f"@{book}/pay", f"@{space}-other/pay"]
    note = {"id": "note", "source": "state", "text": "Bonuses are 9% this year.", "derived_from": parents}
    client.put(space, **note, retain=True, scope={"task": "t"})
    client.wait(space, [client.end_task(space, "t")])
    [held] = client.reviews(space)
    assert held.candidate.scope == {"task": "t", "role": "staff"}
    client.publish({"type": "review", "space": space, "id": "note", "decision": "approve"})
    assert "note" not in seen(client.admit(space, "What are the bonuses this year?", 200))
    assert "note" in seen(client.admit(space, "What are the bonuses this year?", 200, scope={"role": "staff"}))


def test_an_erasure_reaches_bundles_repeats_and_explanations(client, space, book):
    request = {"id": "r", "event_id": "once", "space": space, "query": QUERY, "budget": 200}
    assert "30 days" in client.ask(request).text
    client.erase(book, id="refunds")
    assert seen(client.ask(request)) == set()
    explanation = client.why(space, "r")
    assert (explanation.reproduction, explanation.stories) == ("erased", ())
    with client.bundles(space, from_start=True) as past:
        assert "withheld" in (first := past.get(30)).warnings[0] and not first.text


def test_a_tenant_changes_nothing_for_another(client, space, book):
    other, id = f"{space}-other", f"@{book}/refunds"
    client.grant(other, [book, space + "-unknown"])
    before = client.ask({"id": "r", "space": other, "query": QUERY, "budget": 200})
    client.put(space, id="refunds", source="memory", text="Our refund period is 5 days.", supersedes=[id])
    client.put(space, id=id, source="memory", text="The refund period is for ever.")
    own = client.admit(space, QUERY, 200)
    assert seen(own) == {"refunds", id, f"@{space}/{id}"}
    assert all(item.status == "historical" for item in own.items if item.id == id)
    client.erase(space, id=id)
    assert seen(client.admit(space, QUERY, 200)) == {"refunds", id}
    assert client.ask({"id": "r", "space": other, "query": QUERY, "budget": 200}).hash == before.hash
    assert seen(client.admit(book, QUERY, 200)) == {"refunds"}


def test_links_and_scopes_hold_but_tasks_and_further_grants_do_not_pass(client, space, book):
    client.put(f"{book}-inner", **RULE)
    client.grant(book, [f"{book}-inner"])
    client.put(book, id="form", source="file", text="Use form B.", requires=["refunds"])
    client.put(book, id="staff", source="file", text="Staff wait longer.", scope={"role": "staff"})
    client.put(book, id="note", source="state", text="Editing the refund period.", scope={"task": "t"})
    client.put(space, id="refunds", source="memory", text="Unrelated.")
    bundle = client.admit(space, "", 200, pin=[f"@{book}/form"], scope={"task": "t"})
    assert {item.id for item in bundle.items} == {f"@{book}/form", f"@{book}/refunds"}
    assert seen(bundle) == {f"@{book}/form", f"@{book}/refunds", "refunds"}
    assert f"@{book}/staff" in seen(client.admit(space, "", 200, scope={"role": "staff"}))


def test_a_task_keeps_its_prefix_until_what_it_was_shown_changes(client, space, book):
    def step():
        return client.admit(space, QUERY, 500, scope={"task": "t"})

    first = step()
    client.put(book, id="parking", source="retrieval", text="Park behind the depot.")
    second = step()
    assert "30 days" in first.text and second.text.startswith(first.text) and not second.continuity.cause
    client.put(book, **RULE | {"text": "The refund period is 60 days.", "version": 2})
    assert "60 days" in (third := step()).text and "30 days" not in third.text
    assert [replayed.result for replayed in client.replay(space)] == ["identical"] * 3
    client.grant(space, [])
    assert "days" not in (last := step()).text and last.continuity.cause == "withdrawn"


def test_a_task_is_given_what_a_new_grant_brings(client, space):
    client.put(book := f"{space}-book", **RULE)
    client.put(space, id="tea", source="memory", text="Tea is at five.")
    assert not client.admit(space, QUERY, 500, scope={"task": "t"}).items
    client.grant(space, [book])
    assert "30 days" in client.admit(space, QUERY, 500, scope={"task": "t"}).text


def test_a_watch_hears_of_a_shared_update(client, space, book):
    client.wait(book)
    with client.watch(space, QUERY, 200) as bundles:
        assert "30 days" in bundles.get(30).text
        client.put(book, **RULE | {"text": "The refund period is 60 days.", "version": 2})
        assert bundles.get(30).watch.changed == (f"@{book}/refunds",)


def test_a_shared_tool_keeps_its_name(client, space, book):
    client.put(book, id="refund_order", source="tool", text="Pays an order back to the customer.")
    bundle = client.admit(space, QUERY, 500, format="openai-chat", pin=[f"@{book}/refund_order"])
    assert [tool["function"]["name"] for tool in bundle.tools] == ["refund_order"]


def test_a_sweep_takes_erased_text_out_of_the_tenants_first_answers(live_client, live_settings, space):
    live_client.put(book := f"{space}-book", **RULE)
    live_client.grant(space, [book])
    live_client.admit(space, QUERY, 200)
    with Admin(live_settings) as admin, closing(Tables(live_settings)) as tables:
        ledger = Ledger(admin)
        answers = tables.partition(ledger.partition_of(space)).key(space, "answers")
        assert b"30 days" in b"".join(tables.redis.hvals(answers))
        live_client.wait(book, [live_client.erase(book, all=True)])
        sweep_partition(ledger, tables.partition(ledger.partition_of(book)), lambda _: None, False, lambda: None)
        assert not tables.redis.exists(answers)


def test_only_an_operator_of_both_spaces_may_grant():
    grants = {
        "platform": {"role": "operator", "spaces": ["*"]},
        "admin": {"role": "operator", "spaces": ["acme"]},
        "agent": {"role": "agent", "spaces": ["*"]},
    }
    with serving(grants=grants) as served, served.client("platform") as platform, served.client("admin") as admin:
        platform.put("book", **RULE)
        for token in ("admin", "agent"):
            event = {"type": "grant", "space": "acme", "shared": ["book"]}
            assert served.post("/v1/events", event, token).status_code == 403
        platform.grant("acme", ["book"])
        bundle = admin.admit("acme", QUERY, 200, pin=["@book/refunds"])
        assert admin.why("acme", bundle.request, "@book/refunds").stories[0].admitted
        with pytest.raises(Refused, match="not for that space"):
            admin.revoke("book", "refunds")


@pytest.mark.parametrize("shared", ["book", ["acme"], [str(n) for n in range(17)]])
def test_a_bad_grant_is_refused(shared):
    with connect(encoder="none") as client, pytest.raises(InvalidRecord, match="shared"):
        client.grant("acme", shared)


def test_shared_ids_are_distinct_and_within_the_limit():
    pairs = [("a", "b/c"), ("a/b", "c"), ("a%2Fb", "c"), *(("/" * 512, "x" * 511 + end) for end in "12")]
    ids = {shared_id(*pair) for pair in pairs}
    assert len(ids) == len(pairs) and max(map(len, ids)) == 512


def test_a_misspelt_grant_is_refused_if_it_would_replace_one_and_else_gets_a_warning(client, space, book):
    def outcome(*shared):
        return client.wait(space, [receipt := client.grant(space, shared)])[receipt]

    refused = outcome(f"{book}-misspelt")
    assert refused.error.code == "not_found" and f"'{book}-misspelt'" in refused.error.message
    assert "30 days" in client.admit(space, QUERY, 200).text
    assert outcome(book, f"{book}-to-come").warning.code == "empty_space"
    assert outcome(f"{book}-to-come").warning is None


def test_an_export_has_the_grant_and_a_shared_id_may_be_superseded(client, space, book):
    receipt = client.put(space, id="own", source="memory", text="It is 9 days.", supersedes=[f"@{book}/refunds"])
    assert client.wait(space, [receipt])[receipt].warning is None
    client.publish_many({**event, "space": f"{space}-copy"} for event in client.export(space))
    assert client.admit(f"{space}-copy", QUERY, 200).shared_positions.keys() == {book}


@pytest.mark.parametrize("limit", [1, 2, 3, 9])
def test_a_grant_is_listed_and_searched_across_in_pages(client, space, book, limit):
    for name, id in [(space, "a"), (book, "b"), (book, "c"), (f"{space}-other", "d")]:
        client.wait(name, [client.put(name, id=id, source="memory", text="A refund.")])
    assert client.grants(space) == {space: (book,)} and client.grants(book) == {}
    pages = [client.candidates(space, search="refund", shared=True, limit=limit)]
    while cursor := pages[-1].next:
        pages.append(client.candidates(space, search="refund", shared=True, limit=limit, cursor=cursor))
    assert [each.candidate.id for page in pages for each in page.items] == ["c", "b", "a", "refunds"]
    assert {page.total for page in pages} == {4} and client.candidates(space).total == 1


def test_a_tenants_token_sees_its_own_grant_and_cannot_list_the_shared_space():
    grants = {"root": {"role": "operator", "spaces": ["*"]}}
    grants["ana"] = {"role": "reader", "spaces": ["acme"], "scope": {"user": "ana"}}
    with serving(grants=grants) as served, served.client("root") as root, served.client("ana") as ana:
        for tenant in ("acme", "rival"):
            root.wait(tenant, [root.grant(tenant, ["book"])])
        assert ana.grants() == {"acme": ("book",)} and root.grants().keys() == {"acme", "rival"}
        with pytest.raises(Refused, match="not for that space"):
            ana.candidates("acme", shared=True)
