"""Where a bundle stops, what is never crowded out, and the facts that enter whatever the query."""

import pytest

from forebay.client import connect

ANA = {"user": "ana"}
SERVICES = ["indexer", "scheduler", "archiver", "resizer", "mailer", "crawler", "transcoder", "collector"]
SECTIONS = {
    "Health": "The {name} reports its status on port {number}. A load balancer can check it every five seconds.",
    "Start-up": "The {name} loads its settings in this order: the defaults, the file, and then the environment.",
    "Queues": "Jobs reach the {name} in the order in which they were queued. A job that fails five times is parked.",
    "Backups": "Snapshots of the {name} are taken each night and kept for {number} days.",
}


def ids(bundle):
    return [item.id for item in bundle.items]


@pytest.fixture(scope="module")
def handbook():
    with connect() as client:
        for number, name in enumerate(SERVICES, 21):
            parts = [f"## {title}\n\n{text.format(name=name, number=number)}" for title, text in SECTIONS.items()]
            page = "\n\n".join([f"# Running the {name}", *parts])
            client.publish_messages("s", None, page, format="markdown", name=f"{name}.md")
        yield client


def test_a_larger_budget_brings_nothing_weaker(handbook):
    bundles = [handbook.admit("s", "How long are the mailer's snapshots kept?", budget) for budget in (2000, 200_000)]
    assert "25 days" in bundles[0].text and len(bundles[0].items) <= 3
    assert bundles[0].text == bundles[1].text


@pytest.mark.parametrize("query", ["Where is the Bronx?", "Suggest a name for a kitten.", "Is my parcel on its way?"])
def test_a_question_on_another_subject_gets_nothing(handbook, query):
    assert handbook.admit("s", query, 4000).items == ()


def test_small_items_do_not_crowd_out_the_most_likely_one():
    with connect(encoder="none") as client:
        client.put("s", id="best", source="retrieval", text="heron " * 300, score=1, min_form="full")
        for number in range(30):
            client.put("s", id=f"weak{number}", source="retrieval", text=f"Egret number {number}.", score=0.9)
        assert "best" in ids(client.admit("s", "Echo 7f3a-19", 640))


@pytest.mark.parametrize("scope", [ANA, ANA | {"task": "t"}])
def test_a_standing_fact_enters_first_whatever_the_query(scope):
    with connect(encoder="none") as client:
        client.put("s", id="nuts", source="memory", text="Ana is allergic to peanuts.", importance=1, scope=ANA)
        client.put("s", id="bo", source="memory", text="Bo is vegan.", importance=1, scope={"user": "bo"})
        client.put("s", id="seat", source="memory", text="Window seats cost extra.", time="2020-01-01")
        assert ids(client.admit("s", "Will there be a meal on board?", 800, scope=scope)) == ["nuts"]
        assert ids(client.admit("s", "Do window seats cost extra?", 800, scope=scope)) == ["nuts", "seat"]


def test_standing_facts_keep_to_their_share_and_the_rest_compete():
    with connect(encoder="none") as client:
        for day in range(1, 29):
            fact = {"text": f"Locker k{day} belongs to the night shift.", "time": f"2026-02-{day:02}"}
            client.put("s", id=f"f{day}", source="memory", importance=1, **fact)
        bundle = client.admit("s", "Echo 7f3a-19", 400)
        assert "f28" in ids(bundle) and "f1" not in ids(bundle) and bundle.tokens <= 100
        assert "f1" in ids(client.admit("s", "Whose is locker k1?", 400))


def test_what_replaces_a_standing_fact_stands_in_its_place():
    with connect(encoder="none") as client:
        client.put("s", id="old", source="memory", text="Ana is allergic to peanuts.", importance=1)
        client.put("s", id="new", source="memory", text="Ana is allergic to all nuts.", supersedes=["old"])
        assert ids(client.admit("s", "Echo 7f3a-19", 400)) == ["new"]
