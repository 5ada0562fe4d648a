"""Selection that follows a task, and that weighs an item's chance against its cost, through the whole of admission."""

from importlib import import_module
from pathlib import Path

import pytest

from forebay.client import connect
from forebay.streams.encoder import Encoder
from forebay.tuning.suite import read_suite

DOCUMENTS = {
    "keys": "To create an API key, open Settings, choose Access and press New. The key is shown once.",
    "buckets": "To create a storage bucket, open Storage, press New and choose a region.",
    "alerts": "To create an alert, open Monitoring, press New and pick a metric and a threshold.",
    "refunds": "Refunds are paid to the original card within five working days.",
    "ports": "The ledger database moved to port 6432, and refuses connections on port 5432.",
    "leave": "Annual leave must be approved by a manager two weeks ahead.",
}
TASK = {"task": "t"}


@pytest.fixture
def client():
    with connect() as client:
        for id, text in DOCUMENTS.items():
            client.put("s", id=id, source="retrieval", text=text)
        yield client


def say(client, *turns):
    for number, text in enumerate(turns):
        authority = "agent" if number % 2 else "user"
        client.put("s", id=f"t{number}", source="state", kind="message", authority=authority, text=text, scope=TASK)


def recalled(bundle):
    items = sorted(bundle.items, key=lambda item: -item.score)
    return [item.id for item in items if item.source not in ("state", "tool")]


@pytest.mark.parametrize(("topic", "needed"), [("a storage bucket", "buckets"), ("an API key", "keys")])
def test_a_follow_up_finds_what_the_earlier_turns_were_about(client, topic, needed):
    say(client, f"What is {topic}?", f"You need {topic} for most projects.", "How do I create one?")
    assert recalled(client.admit("s", "How do I create one?", 2000, scope=TASK))[0] == needed


def test_a_change_of_topic_leaves_the_old_one_behind(client):
    say(client, "What is a storage bucket?", "A storage bucket holds files in a region.")
    assert recalled(client.admit("s", "How long does a refund to my card take?", 2000, scope=TASK)) == ["refunds"]
    fresh = {"scope": TASK, "continuity": "off"}
    assert recalled(client.admit("s", "Write a limerick about a goose.", 2000, **fresh)) == []


def test_with_no_query_the_latest_turn_is_the_query(client):
    say(client, "What is a storage bucket?", "It holds files.", "How long does a refund take?")
    bundle = client.admit("s", budget=2000, scope=TASK)
    assert recalled(bundle)[0] == "refunds"
    assert [replayed.result for replayed in client.replay("s", bundle.request)] == ["identical"]
    assert client.ask({"id": "bare", "space": "s", "budget": 2000}).items == ()


@pytest.mark.parametrize("query", ["", "What is the next step?"])
def test_the_goal_says_what_a_vague_query_is_about(client, query):
    client.put("s", id="goal", source="state", kind="goal", text="Set up an alert on the error metric.", scope=TASK)
    assert recalled(client.admit("s", query, 2000, scope=TASK))[0] == "alerts"


def test_the_latest_result_recalls_what_explains_it(client):
    say(client, query := "Generate the nightly report.")
    assert recalled(client.admit("s", query, 2000, scope=TASK)) == []
    failure = "psql: connection to the ledger database on port 5432 refused"
    client.put("s", id="result", source="tool", kind="observation", text=failure, scope=TASK)
    assert recalled(client.admit("s", query, 2000, scope=TASK)) == ["ports"]


def test_a_fact_about_the_user_enters_unnamed_and_a_verb_decides_nothing():
    with connect() as client:
        client.put("s", id="nuts", source="memory", text="Ana is allergic to peanuts")
        for query in ("Order me a pad thai", "What do you know about me?"):
            assert recalled(client.admit("s", query, 1000)) == ["nuts"]
        for query in ("Write a limerick about a goose.", "Translate 'good night' to German", "Define entropy."):
            assert recalled(client.admit("s", query, 1000)) == []
        client.put("s", id="db", source="memory", text="The event store runs on PostgreSQL.")
        for verb in ("Fix", "Rewrite"):
            assert recalled(client.admit("s", f"{verb} this query: SELECT * FROM events", 1000))[0] == "db"


def test_the_fast_policy_matches_by_words_and_never_embeds_the_request(monkeypatch):
    with connect() as client:
        client.put("s", id="db", source="memory", text="The event store runs on PostgreSQL.")
        client.put("s", id="rota", source="memory", text="The on-call rota changes every Monday.")
        monkeypatch.delattr(Encoder, "embed_query")
        assert recalled(client.admit("s", "Why is the event store slow?", 1000, policy="fast")) == ["db"]


def test_a_short_item_is_worth_a_smaller_chance_than_a_page_whatever_the_budget():
    # Only the producer's score speaks for these, and it gives each a probability of about 0.05.
    with connect(encoder="none") as client:
        for id, words in {"short": 8, "page": 900}.items():
            client.put("s", id=id, source="retrieval", text=f"{id} " * words, score=0.64, min_form="full")
        for budget in (1000, 100_000):
            assert recalled(client.admit("s", "Echo 7f3a-19", budget, id=f"r{budget}")) == ["short"]
        assert "too low for its kind and size" in client.why("s", "r1000", "page").stories[0].summary


def test_the_shipped_weights_are_fitted_on_no_text_of_the_non_commercial_chats(shared_dir, monkeypatch):
    def texts(suite):
        return {candidate.text for candidate in suite.candidates}

    monkeypatch.syspath_prepend(Path(__file__).parents[3])
    fitted_on = import_module("training.weights").open_suites(shared_dir / "suites")
    closed = texts(read_suite(shared_dir / "suites/conversations")) | texts(read_suite(shared_dir / "suites/restraint"))
    assert all(closed.isdisjoint(texts(suite)) for suite in fitted_on)
