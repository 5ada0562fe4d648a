"""The small parsers, and the policy's table."""

from datetime import date, timedelta

import pytest
from pydantic import ValidationError

from forebay.core.relevance import RelevancePolicy
from forebay.core.relevance.dates import DAY, named_period
from forebay.core.relevance.outline import outline
from forebay.core.relevance.parts import MAX_PARTS, split_parts
from forebay.core.relevance.passages import MAX_PASSAGES, split_passages
from forebay.core.relevance.signals import CANDIDATE_SIGNALS, REQUEST_SIGNALS
from forebay.core.relevance.terms import count_terms
from forebay.schemas.fields import micros, parse_time


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("on 2026-02-03", "2026-02-03 2026-02-04"),
        ("am 3.2.2026", "2026-02-03 2026-02-04"),
        ("2025年12月的报告", "2025-12-01 2026-01-01"),
        ("on the 8th of May, 2023", "2023-05-08 2023-05-09"),
        ("in October", "2025-10-01 2025-11-01"),
        ("during 2024", "2024-01-01 2025-01-01"),
        ("yesterday", "2026-06-09 2026-06-10"),
        ("three days ago", "2026-06-07 2026-06-08"),
        ("last Friday", "2026-06-05 2026-06-06"),
        ("May I march on?", ""),
        ("31 February 2026", ""),
    ],
)
def test_the_period_that_a_request_names(text: str, days: str) -> None:
    period = named_period(text, micros(parse_time("2026-06-10T12:00:00Z"))) or ()
    assert " ".join(str(date(1970, 1, 1) + timedelta(days=edge // DAY)) for edge in period) == days


@pytest.mark.parametrize(
    ("one", "other"),
    [("bought", "buying"), ("Café", "cafe"), ("getUserName", "users"), ("договоры", "договора"), ("ＡＰＩ", "api")],
)
def test_spellings_of_one_word_share_a_term(one: str, other: str) -> None:
    assert count_terms(one).keys() & count_terms(other).keys()


def test_parts() -> None:
    assert split_parts("Hi! What did Dr. Lee say about salt and pepper?") == []
    assert split_parts("Find a hotel in Rome and check the weather there") == [
        "Find a hotel in Rome",
        "check the weather there",
    ]
    assert len(split_parts("This is one more sentence. " * 50)) == MAX_PARTS


def test_a_tool_is_read_without_its_syntax() -> None:
    text = """{"type": "function", "function": {"name": "get_tide", "description": "Tide times.",
        "parameters": {"type": "object", "properties": {"portName": {"type": "string", "description": "Where."}}}}}"""
    assert outline(text) == ("get tide", "Tide times.", "port Name: Where.")
    assert outline('{"name": 3}') == ("", "", '{"name": 3}')


def test_a_policy_that_sets_one_weight_keeps_the_rest() -> None:
    shipped = RelevancePolicy().words_only
    changed = RelevancePolicy.model_validate({"words_only": {"turn": {"candidate": {"date": 0}}}})
    assert changed.words_only["turn"].candidate == shipped["turn"].candidate | {"date": 0}
    assert changed.words_only["turn"].request == shipped["turn"].request
    assert changed.words_only["note"] == shipped["note"]
    assert RelevancePolicy.model_validate(changed.model_dump(mode="json")) == changed
    with pytest.raises(ValidationError, match="no signal 'dates'"):
        RelevancePolicy.model_validate({"words_only": {"turn": {"candidate": {"dates": 0}}}})


def test_a_weight_that_names_no_kind_is_for_all_that_have_it() -> None:
    changed = RelevancePolicy.model_validate({"words_only": {"candidate": {"date": 0, "tells_time": 2}}}).words_only
    dates = {kind: weights.candidate.get("date") for kind, weights in changed.items()}
    assert dates == {"tool": None, "turn": 0, "passage": None, "note": 0}


def test_every_signal_has_a_shipped_weight_unless_it_comes_from_use() -> None:
    models = [*RelevancePolicy().with_vectors.values(), *RelevancePolicy().words_only.values()]
    weighed = {name for weights in models for names in weights.signals for name in names}
    assert weighed == (CANDIDATE_SIGNALS.keys() - {"needed_before"}) | REQUEST_SIGNALS.keys()


def test_a_short_paragraph_of_a_long_text_gets_its_own_vector() -> None:
    paragraphs = ["The order has changed twice. " * 15, "Plugins go in the shared folder of the editor.", "Ask. " * 80]
    assert split_passages("\n\n".join(paragraphs)) == paragraphs
    assert len(split_passages("\n\n".join(paragraphs * 9))) == MAX_PASSAGES


def test_an_earlier_policy_keeps_the_values_that_its_owner_changed() -> None:
    earlier = {"floor": 0.02, "price": 0.05, "need_floor": 0.35, "shortlist": 100}
    earlier["words_only"] = {"candidate": {"turn_words": 0.66, "words": 5.971, "competition": -0.819}}
    assert RelevancePolicy.model_validate(earlier) == RelevancePolicy(floor=0.02, shortlist=100)
    assert RelevancePolicy.model_validate({"need_floor": 0.35}).need_floor == 0.35
