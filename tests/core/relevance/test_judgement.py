"""What the shipped weights admit, with the real encoder and without one."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from math import log
from typing import Any

import numpy as np
import orjson
import pytest

from forebay.core.relevance import Query, RelevanceIndex, RelevancePolicy, Scores
from forebay.schemas.candidate import Candidate
from forebay.schemas.fields import micros
from forebay.schemas.ledger import Embedding
from forebay.schemas.limits import MAX_TEXT_BYTES
from forebay.streams.encoder import Encoder, supplied_embedding

NOW = datetime(2026, 6, 1, tzinfo=UTC)
POLICY = RelevancePolicy()
STORE, ROTA = "The event store runs on PostgreSQL.", "The on-call rota changes every Monday at noon."
Given = str | dict[str, Any]


def score(
    given: Sequence[Given],
    query: str,
    encoder: Encoder | None = None,
    embeddings: Sequence[Embedding | None] = (),
    asked: Embedding | None = None,
) -> Scores:
    fields = [{"text": each} if isinstance(each, str) else each for each in given]
    candidates = [
        Candidate.model_validate({"id": f"c{slot}", "source": "state", "time": NOW + timedelta(seconds=slot)} | each)
        for slot, each in enumerate(fields)
    ]
    index = RelevanceIndex(candidates.__getitem__)
    for slot, candidate in enumerate(candidates):
        index.add(slot, candidate, embeddings[slot] if embeddings else encoder and encoder.embed_candidate(candidate))
    embedding = encoder.embed_query(query) if encoder else asked
    return index.score(Query(query, embedding, micros(NOW)), np.ones(len(given), np.bool_), POLICY)


def admitted(scores: Scores) -> list[int]:
    enters = scores.probabilities >= POLICY.floor * scores.strictness
    return [int(scores.slots[at]) for at in np.argsort(-scores.probabilities) if enters[at]]


def tool(name: str, description: str) -> str:
    return orjson.dumps({"name": name, "description": description, "parameters": {"type": "object"}}).decode()


@pytest.fixture(params=["with vectors", "words only"])
def either(request: pytest.FixtureRequest, encoder: Encoder) -> Encoder | None:
    return encoder if request.param == "with vectors" else None


@pytest.mark.parametrize(
    ("needed", "other", "query"),
    [
        (STORE, ROTA, "Why is the event store slow?"),
        (STORE, ROTA, STORE),
        ("The orders table is partitioned by month.", ROTA, "Add a column to the orders table"),
        ("Резервные копии создаются ночью.", "Столовая закрыта в пятницу.", "Когда создаётся резервная копия?"),
        ("데이터베이스 백업은 매일 새벽에 실행됩니다.", "식당은 금요일에 쉽니다.", "데이터베이스 백업이 언제야?"),
        ("बैठक सोमवार को दिल्ली में होगी।", "गोदाम रविवार बंद रहता है।", "दिल्ली की बैठक कब है?"),
        ("La réunion budgétaire a lieu mardi.", "Le parking ferme tard.", "Quand est la reunion budgetaire ?"),
    ],
)
def test_a_tiny_space_gives_what_is_needed(either: Encoder | None, needed: str, other: str, query: str) -> None:
    assert admitted(score([needed], query, either)) == [0]
    assert admitted(score([other, needed], query, either)) == [1]


def test_a_request_to_compose_still_gets_what_it_names(either: Encoder | None) -> None:
    query = "Write a haiku about what the event store runs on. Your reply must not contain a comma."
    assert admitted(score([ROTA, STORE], query, either))[0] == 1


def test_meaning_finds_what_shares_no_word(encoder: Encoder) -> None:
    assert admitted(score(["The user is vegetarian"], "Book me a table for dinner", encoder)) == [0]


@pytest.mark.parametrize(
    "query", ["Rewrite this politely: go away.", "Echo 7f3a-19", "Translate 'good night' to German", "What is 2+2?", ""]
)
def test_a_self_contained_request_gets_nothing(either: Encoder | None, query: str) -> None:
    assert admitted(score([STORE], query, either)) == []
    assert admitted(score([STORE, ROTA, "The user is vegetarian"], query, either)) == []


def test_an_answer_enters_with_the_turn_that_asked(either: Encoder | None) -> None:
    texts = ["Lovely weather today.", "Indeed it is.", "Which port does billing listen on?", "9443, since March."]
    scores = score([{"text": text, "thread": "chat"} for text in texts], "What is the billing port?", either)
    assert set(admitted(scores)[:2]) == {2, 3}


@pytest.mark.parametrize(
    ("query", "first"),
    [("What did Ana paint?", 0), ("What did Ben paint?", 1), ("What was painted on 3 May 2026?", 0)],
)
def test_a_named_producer_or_date_decides(either: Encoder | None, query: str, first: int) -> None:
    days = {"Ana": "2026-05-03", "Ben": "2026-01-20"}
    turns = [{"text": "I painted a lake.", "producer": name, "time": day} for name, day in days.items()]
    assert admitted(score(turns, query, either))[0] == first


def test_a_document_that_the_best_one_names_is_lifted(either: Encoder | None) -> None:
    documents = [
        "Salt Road\nSalt Road is a novel about smugglers, written by Ines Varga.",
        "Ines Varga\nShe grew up in Szeged and trained as a chemist.",
        "Otto Lind\nHe grew up in Malmo and trained as a chemist.",
    ]
    assert admitted(score(documents, "Where did the author of the novel Salt Road grow up?", either))[:2] == [0, 1]


def test_a_note_that_shares_a_rare_name_with_the_best_one_enters(encoder: Encoder) -> None:
    notes = [
        "The loyalty app is run by the Heron squad.",
        "Anything that the Heron squad owns is paged through beacon.",
        "Anything that the Otter squad owns is paged through siren.",
        ROTA,
        STORE,
    ]
    assert admitted(score(notes, "The loyalty app is down. Who do I wake?", encoder))[:2] == [0, 1]


def test_a_speakers_name_does_not_outweigh_the_topic(encoder: Encoder) -> None:
    days = [
        ("Thanks, Ben! Great to hear from you.", "You too, Annabel!"),
        ("I have taken up the cello.", "How lovely."),
        ("Bye, Ben, take care!", "See you, Annabel."),
    ]
    turns = [
        {"text": f"{name}: {text}", "producer": name, "thread": f"day{day}"}
        for day, texts in enumerate(days)
        for name, text in zip(("Annabel", "Ben"), texts, strict=True)
    ]
    assert admitted(score(turns, "Which musical instrument is Annabel learning?", encoder))[0] == 2


def test_each_part_of_a_request_gets_its_tool(either: Encoder | None) -> None:
    tools = [
        tool("getWeather", "Current weather for a city."),
        tool("sendEmail", "Send an email to a contact."),
        tool("getForecast", "The weather forecast for a city, day by day."),
        tool("resizeImage", "Change the size of an image."),
    ]
    chosen = admitted(score(tools, "Get the current weather in Oslo, then email it to my contact Sam.", either))
    assert set(chosen[:2]) == {0, 1}
    assert 3 not in chosen


@pytest.mark.parametrize("standing", [{"kind": "message"}, {"pin": True}])
def test_a_stored_copy_of_the_request_is_no_evidence(either: Encoder | None, standing: dict[str, Any]) -> None:
    for query, expected in (("Why is the event store slow?", True), ("Compose a limerick about a goose.", False)):
        assert (0 in admitted(score([STORE, {"text": query} | standing], query, either))) is expected


def test_a_producers_score_is_a_reason_by_itself(either: Encoder | None) -> None:
    hits = [{"text": "Quarterly figures, page 4.", "score": 0.9}, {"text": "Canteen menu.", "score": 0.1}]
    scores = score(
        [*hits, *[f"Pallet {number + 100} left the depot this morning." for number in range(60)]],
        "Echo 7f3a-19",
        either,
    )
    assert admitted(scores) == [0]
    assert scores.signals(0)["producer_score"][0] == 0.9


def test_contributions_add_up_to_the_log_odds(either: Encoder | None) -> None:
    scores = score([STORE, {"text": ROTA, "score": 0.6}], "Who is on call for the event store?", either)
    for slot, chance in zip(scores.slots.tolist(), scores.probabilities.tolist(), strict=True):
        total = sum(contribution for _, contribution in scores.signals(slot).values())
        assert total == pytest.approx(log(chance / (1 - chance)), abs=0.01)


def test_vectors_of_another_encoder_are_not_compared() -> None:
    same, foreign = supplied_embedding([1, 0], "ours"), supplied_embedding([1, 0], "theirs")
    scores = score(["Alpha.", "Beta.", STORE], "event store", embeddings=[same, foreign, None], asked=same)
    assert set(admitted(scores)) == {0, 2}
    assert len(scores.warnings) == 1
    assert "'theirs'" in scores.warnings[0]


def test_an_encoder_whose_cosines_are_all_high_still_shows_restraint() -> None:
    # Any two of these have a cosine of 0.75.
    vectors = [supplied_embedding([3**0.5, *axis], "narrow") for axis in np.eye(21)]
    texts = [f"Entry {number}." for number in range(20)]
    assert admitted(score(texts, "anything", embeddings=vectors, asked=vectors[7])) == [7]
    assert admitted(score(texts, "anything", embeddings=vectors, asked=vectors[20])) == []


HOSTILE = {
    "empty": "",
    "one word": "x" * MAX_TEXT_BYTES,
    "distinct words": " ".join(f"w{number}" for number in range(250_000)),
    "spaces": " " * (MAX_TEXT_BYTES - 1) + "a",
    "sentences": "No. " * (MAX_TEXT_BYTES // 4),
    "ideographs": "".join(chr(0x4E00 + number * number % 20_011) for number in range(MAX_TEXT_BYTES // 3)),
    "marks": "e" + "\u0301" * (MAX_TEXT_BYTES // 2 - 1),
    "unordered marks": "e" + "\u0301\u0316" * (MAX_TEXT_BYTES // 4 - 1),
    "nesting": '{"name": "a", "description": "b", "c": ' + "[" * 900 + "]" * 900 + "}",
    "dates": "31 February 2026, 2026-99-99, 999 years ago",
}


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_text_is_scored(encoder: Encoder, name: str) -> None:
    assert admitted(score([HOSTILE[name], STORE], "Why is the event store slow?", encoder)) == [1]
    assert 0 <= score([STORE], HOSTILE[name], encoder).probabilities[0] < 1


def test_a_word_is_found_at_the_end_of_a_huge_log() -> None:
    log_text = HOSTILE["distinct words"] + " the checksum mismatched"
    assert admitted(score([log_text, ROTA], "Which checksum mismatched?")) == [0]
