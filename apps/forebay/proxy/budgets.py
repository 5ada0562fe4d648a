"""Turns a limit in the provider's tokens into a budget in Forebay's, by what its usage and its errors show."""

from dataclasses import dataclass

from cachetools import LRUCache

from forebay.core.formats import Format, Headers, Json, Overflow, member
from forebay.schemas.limits import MAX_NAME_CHARS
from forebay.streams.prices import model_terms

_UNLISTED_MODELS_LIMIT = 100_000
_MODELS_KEPT = 256
# In a smaller request, the provider's own framing would pass for a property of its tokenizer.
_LEAST_TELLING_TOKENS = 1000
_HIGHEST_RATIO = 4
# The next turns may count a little differently from those so far.
_MARGIN = 1.03
# After a context-length error: the share to send of what would just fit, or of what was sent if that is unknown.
_SAFE_SHARE, _BLIND_SHARE = 0.85, 0.6


def model_of(body: Json) -> str:
    return str(body.get("model") or "")[:MAX_NAME_CHARS]


def room_in_window(body: Json, format: Format, headers: Headers) -> int:
    """The model's window, less the room for its reply."""
    terms = model_terms(model_of(body))
    if not (window := format.widened_window(headers) or (terms and terms.window)):
        return _UNLISTED_MODELS_LIMIT
    return window - min(format.reply_limit(body) or window // 10, window // 2)


def lower_budget(overflow: Overflow, tokens: int, ratio: float) -> int:
    """The budget to try after a request of this many tokens was refused as too long."""
    if overflow.room and overflow.size:
        return int(tokens * _SAFE_SHARE * overflow.room / overflow.size)
    return int(min(tokens * _BLIND_SHARE, _SAFE_SHARE * (overflow.room or tokens * ratio) / ratio))


@dataclass
class Counting:
    """How one conversation's model counts: its tokens for each of Forebay's, and a budget learnt from an error."""

    model: str = ""
    ratio: float = 1
    ceiling: int | None = None
    # The largest request from which the ratio was learnt.
    tokens: int = 0

    def budget(self, limit: int) -> int:
        budget = int(limit / (self.ratio * _MARGIN)) if self.ratio > 1 else limit
        return min(budget, self.ceiling or budget)


class TokenRatios:
    """Learns from usage. A conversation begins with the ratio that its model last showed in any."""

    def __init__(self) -> None:
        self._of_model = LRUCache[str, float](_MODELS_KEPT)

    def counting(self, known: Counting, model: str) -> Counting:
        if known.model == model and (known.tokens or known.ceiling):
            return known
        return Counting(model, self._of_model.get(model, 1))

    def learn(self, counting: Counting, tokens: int, response: Json, format: Format) -> None:
        counted = format.prompt_tokens(member(response, "usage"))
        if not counted or tokens < _LEAST_TELLING_TOKENS or format.hides_extra_input(response):
            return
        # A compacted request holds another mix of text. Following its ratio down would undo the compaction.
        if (ratio := min(counted / tokens, _HIGHEST_RATIO)) > counting.ratio or tokens >= counting.tokens:
            counting.ratio = self._of_model[counting.model] = ratio
            counting.tokens = max(counting.tokens, tokens)
