"""Turns a limit in the provider's tokens into a budget in Forebay's, by what its usage and its errors show."""

from dataclasses import dataclass

from cachetools import LRUCache

from forebay.core.formats import Format, Json, Overflow, member, objects
from forebay.schemas.limits import MAX_NAME_CHARS
from forebay.streams.prices import model_terms

_UNLISTED_MODELS_LIMIT = 100_000
_LONG_WINDOW_BETA, _LONG_WINDOW = "context-1m", 1_000_000
_REPLY_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_MODELS_KEPT = 256
# In a smaller request, the provider's own framing would pass for a property of its tokenizer.
_LEAST_TELLING_TOKENS = 1000
_HIGHEST_RATIO = 4
# The next turns may count a little differently from those so far.
_MARGIN = 1.03
# After a context-length error: the share to send of what would just fit, or of what was sent if that is unknown.
_SAFE_SHARE, _BLIND_SHARE = 0.85, 0.6
_HOSTED_TOOLS = ("mcp_", "web_search", "file_search", "code_interpreter")


def model_of(body: Json) -> str:
    return str(body.get("model") or "")[:MAX_NAME_CHARS]


def room_in_window(body: Json, betas: str) -> int:
    """The model's window, less the room for its reply. `betas` is Anthropic's header, which may widen the window."""
    terms = model_terms(model_of(body))
    if not (window := _LONG_WINDOW if _LONG_WINDOW_BETA in betas else terms and terms.window):
        return _UNLISTED_MODELS_LIMIT
    return window - min(reply_limit(body) or window // 10, window // 2)


def reply_limit(body: Json) -> int:
    return next((tokens for key in _REPLY_LIMITS if isinstance(tokens := body.get(key), int) and tokens > 0), 0)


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
        # A hosted tool's results, and each further pass over the prompt, are counted as input.
        is_inflated = any(str(item.get("type")).startswith(_HOSTED_TOOLS) for item in objects(response.get("output")))
        if not counted or tokens < _LEAST_TELLING_TOKENS or is_inflated:
            return
        # A compacted request holds another mix of text. Following its ratio down would undo the compaction.
        if (ratio := min(counted / tokens, _HIGHEST_RATIO)) > counting.ratio or tokens >= counting.tokens:
            counting.ratio = self._of_model[counting.model] = ratio
            counting.tokens = max(counting.tokens, tokens)
