"""Models' list prices and context windows, as they ship with `genai-prices`. It is never asked to fetch newer ones."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import genai_prices
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import PriceCalculation

from forebay.schemas.limits import MAX_NAME_CHARS

# The list tells a model's maker from its name. These resellers spell names in ways of their own.
_PROVIDERS = (None, "openrouter", "aws")
_VERSION = re.compile(r"(?<!\d)\d\d?([.-]\d\d?)?(?!\d)")


@dataclass(frozen=True)
class ModelTerms:
    """A model's window, and the prices of its prompt cache as shares of its input price."""

    window: int | None
    read: float
    write: float
    hour_write: float


def model_terms(model: str) -> ModelTerms | None:
    """A model that is newer than the list gets the terms of the one before it. None if its family is unknown too."""
    return _terms(model[:MAX_NAME_CHARS])


def cost(model: str, tokens: Mapping[str, int]) -> float | None:
    """The dollars for one call, whose tokens are named as in `Usage`. None if no price is known."""
    priced = _priced(model[:MAX_NAME_CHARS], tokens)
    return None if priced is None else float(priced.total_price)


@lru_cache(256)
def _terms(model: str) -> ModelTerms | None:
    if (plain := _priced(model, {"input_tokens": 1})) is None:
        return _terms(earlier) if (earlier := _predecessor(model)) else None

    def share(**cache: int) -> float:
        priced = _priced(model, {"input_tokens": 1, **cache})
        return float(priced.total_price / plain.total_price) if priced and plain.total_price else 1.0

    hour = share(cache_write_tokens=1, cache_write_1h_tokens=1)
    return ModelTerms(plain.model.context_window, share(cached_tokens=1), share(cache_write_tokens=1), hour)


def _predecessor(model: str) -> str | None:
    """The latest listed name that has the same family as this one, and a lower version."""
    family, version = _family_and_version(model.rpartition("/")[2])
    names = (each.id for provider in get_snapshot().providers for each in provider.models if each.context_window)
    relatives = [(own, name) for name in names for kin, own in [_family_and_version(name)] if kin == family]
    return max((pair for pair in relatives if () < pair[0] < version), default=((), None))[1]


def _family_and_version(name: str) -> tuple[str, tuple[int, ...]]:
    if not (found := _VERSION.search(name)):
        return name, ()
    return name[: found.start()], tuple(map(int, re.findall(r"\d+", found[0])))


@lru_cache(256)
def _listed_by(model: str) -> list[str | None]:
    """A search for a name that is not listed reads the whole list, so it is made once."""
    providers = []
    for provider in _PROVIDERS:
        with suppress(LookupError):
            get_snapshot().find_provider_model(model.lower().strip(), None, provider, None)
            providers.append(provider)
    return providers


def _priced(model: str, tokens: Mapping[str, int]) -> PriceCalculation | None:
    for provider in _listed_by(model):
        with suppress(ValueError):  # The provider's figures do not add up.
            used = genai_prices.Usage(
                input_tokens=tokens.get("input_tokens", 0),
                cache_read_tokens=tokens.get("cached_tokens", 0),
                cache_write_tokens=tokens.get("cache_write_tokens", 0),
                cache_write_1h_tokens=tokens.get("cache_write_1h_tokens", 0),
                output_tokens=tokens.get("output_tokens", 0),
            )
            return genai_prices.calc_price(used, model, provider_id=provider)
    return None
