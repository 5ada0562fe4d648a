import pytest

from forebay.streams.prices import ModelTerms, cost, model_terms


@pytest.mark.parametrize(
    "name", ["claude-haiku-4-5", "anthropic/claude-haiku-4.5", "us.anthropic.claude-haiku-4-5-20251001-v1:0"]
)
def test_a_model_is_found_under_a_resellers_name_too(name):
    terms = model_terms(name)
    assert (terms.window, terms.read, terms.write) == (200_000, pytest.approx(0.1), pytest.approx(1.25))


def test_a_write_that_has_no_price_of_its_own_costs_as_input_does():
    assert model_terms("gpt-4o") == ModelTerms(128_000, read=0.5, write=1, hour_write=1)


def test_a_write_for_an_hour_costs_twice_the_input():
    tokens = dict.fromkeys(["input_tokens", "cache_write_tokens", "cache_write_1h_tokens"], 100_000)
    assert cost("claude-sonnet-4-6", tokens) == pytest.approx(0.6)


@pytest.mark.parametrize("name", ["m", "", "None", "x" * 100_000], ids=len)
def test_an_unknown_model_has_no_terms(name):
    assert (model_terms(name), cost(name, {"input_tokens": 1})) == (None, None)


@pytest.mark.parametrize("name", ["claude-opus-98-1", "anthropic/claude-opus-98.1-20300101", "gpt-98"])
def test_a_model_that_is_newer_than_the_list_has_its_familys_terms_but_no_price(name):
    assert model_terms(name).window >= 200_000
    assert model_terms(name).read <= 0.1 or name.startswith("gpt")
    assert cost(name, {"input_tokens": 1}) is None
