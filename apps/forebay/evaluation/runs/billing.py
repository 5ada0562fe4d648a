"""What a provider would have charged for a run's prompts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from forebay.core.formats import FORMATS
from forebay.evaluation.runs.recorded import Run
from forebay.evaluation.runs.sessions import ModelCall
from forebay.streams.prices import ModelTerms, cost, model_terms

# What a miss adds to one more call: the page that is recalled, and the model's request for it.
_PAGE_TOKENS, _RECALL_TOKENS = 1000, 100
# For a model that is not listed, as multiples of its input price.
_USUAL_TERMS, _USUAL_OUTPUT_PRICE = ModelTerms(None, 0.1, 1.25, 2.0), 5


@dataclass(frozen=True)
class Prices:
    """For a million prompt tokens. With `is_listed`, they are only for a recorded model that has no list price."""

    new: float
    cached: float
    is_listed: bool = False


class Charge(NamedTuple):
    cached: float
    new: float
    miss: float


class PromptCache:
    """Holds prefixes of prompts. One with a lookback holds those that end at a mark, and the others hold them all.

    A transcript has no times, so its cache is ideal: it holds every prefix, for ever.
    """

    def __init__(self, run: Run) -> None:
        self._seconds = run.cache_seconds
        self._lookback = FORMATS[run.format].cache_lookback if run.calls else 0
        self._expiries: dict[int, float] = {}

    def read(self, units: Sequence[tuple[bytes, int]], marks: Collection[int], call: ModelCall | None) -> int:
        """Store a prompt, given as keys and their tokens, and give the tokens that were cached already."""
        prefixes, now = [hash(call and call.model)], call.time if call else 0
        for key, _ in units:
            prefixes.append(hash((prefixes[-1], key)))
        ends = [mark + 1 for mark in marks] if self._lookback else range(1, len(prefixes))
        reached = {at for end in ends for at in range(max(end - self._lookback, 0), end + 1)}
        hit = max((at for at in reached if self._expiries.get(prefixes[at], -1) >= now), default=0)
        self._expiries.update({prefixes[at]: now + self._seconds for at in (*ends, hit)})
        return sum(tokens for _, tokens in units[:hit])


def charge(prices: Prices, run: Run, call: ModelCall | None, cached: int, new: int, is_missed: bool) -> Charge:
    """In a session, all that is new is written to the cache, and a miss costs one more call."""
    if call is None:
        return Charge(cached * prices.cached / 1e6, new * prices.new / 1e6, 0.0)
    is_hour, terms = run.cache_seconds == 3600, model_terms(call.model) or _USUAL_TERMS

    def price(cached: int, new: int, output: int = 0) -> float:
        tokens = {"input_tokens": cached + new, "cached_tokens": cached, "cache_write_tokens": new}
        tokens |= {"cache_write_1h_tokens": new if is_hour else 0, "output_tokens": output}
        if prices.is_listed and (listed := cost(call.model, tokens)) is not None:
            return listed
        as_new = new * (terms.hour_write if is_hour else terms.write) + output * _USUAL_OUTPUT_PRICE
        return (as_new * prices.new + cached * prices.cached) / 1e6

    for_cached = price(cached, 0)
    miss = price(cached + new, _PAGE_TOKENS, _RECALL_TOKENS) if is_missed else 0.0
    return Charge(for_cached, price(cached, new) - for_cached, miss)
