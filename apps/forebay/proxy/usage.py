"""What a call cost by the provider's own figures, what it would have cost without Forebay, and the proxy's metrics."""

import logging
from collections import Counter as Tally
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from forebay.core.formats import Format, Json, Meter, without_credentials
from forebay.core.tokens import Counter as TokenCounter
from forebay.proxy.budgets import model_of
from forebay.proxy.callers import Caller
from forebay.schemas import exact_json
from forebay.schemas.bundle import Step
from forebay.schemas.events import Feedback, Usage
from forebay.schemas.limits import MAX_NAME_CHARS
from forebay.streams import prices

log = logging.getLogger("forebay.proxy")
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_CACHE_SECONDS, _LONG_CACHE_SECONDS = 300, 3600
# A provider caches in blocks, so it may read a little less than the whole of the last prompt.
_READ_SHARE = 0.9
_LEAST_GROWTH = 500


class ProxyMetrics:
    """No label holds a caller's words."""

    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"forebay_proxy_{name}", text, labels, registry=registry)

        self._registry = registry
        self.requests = counter("requests", "Model calls, by what Forebay did with them.", "format", "outcome")
        self.failures = counter("failures", "Steps and recalls that failed or were too slow.", "code")
        self.recalls = counter("recalls", "Calls of forebay_recall that the proxy answered.")
        self.copied_markers = counter("copied_markers", "Replies that were refused for a marker in a tool call.")
        self.overflows = counter("overflows", "Context-length errors after which less was admitted.")
        self.tokens = counter("tokens", "Tokens by Forebay's count and by the provider's.", "kind")
        self.dollars = counter("cost_dollars", "The cost of the calls whose price is known.")
        self.dollars_without = counter("cost_without_dollars", "An estimate of their cost without Forebay.")
        self.seconds = Histogram("forebay_proxy_step_seconds", "One step.", buckets=_SECONDS, registry=registry)
        self.conversations = Gauge("forebay_proxy_conversations", "Conversations in memory.", registry=registry)

    def count(self, usage: Usage) -> None:
        for name, tokens in usage.model_dump(exclude={"model", "cost", "cost_without"}, exclude_none=True).items():
            self.tokens.labels(name.removesuffix("_tokens")).inc(tokens)
        self.dollars.inc(usage.cost or 0)
        self.dollars_without.inc(usage.cost_without or 0)

    def summary(self) -> str:
        """The bill so far, in a sentence or two."""

        def total(name: str, **labels: str) -> float:
            return self._registry.get_sample_value(f"forebay_proxy_{name}_total", labels) or 0

        calls = sum(s.value for family in self.requests.collect() for s in family.samples if s.name.endswith("_total"))
        if not calls:
            return "No model call went through Forebay."
        done = f"Model calls: {calls:,.0f}. Recalls: {total('recalls'):,.0f}."
        if paid := total("cost_dollars"):
            without, digits = total("cost_without_dollars"), 2 if paid >= 1 else 4
            figures = f"The bill was ${paid:,.{digits}f} with Forebay, and about ${without:,.{digits}f} without it"
        elif paid := total("tokens", kind="input"):
            without = total("tokens", kind="input_without")
            figures = f"No price is known. The input was {paid:,.0f} tokens, and about {without:,.0f} without Forebay"
        else:
            return f"{done} The provider reported no usage."
        change = f": a {'saving' if paid <= without else 'loss'} of {abs(1 - paid / without):.1%}" if without else ""
        return f"{done} {figures}{change}."


def _usage_of(response: Json, format: Format, model: str) -> Usage | None:
    if not isinstance(given := response.get("usage"), dict) or not given:
        return None
    model, tokens = str(response.get("model") or model)[:MAX_NAME_CHARS], format.tokens(given)
    # Some routers state what they charged.
    is_stated = isinstance(cost := given.get("cost"), int | float) and cost >= 0
    cost = cost if is_stated else prices.cost(model, tokens)
    return Usage.model_validate({"model": model or None, "cost": cost, "cost_without": cost, **tokens})


def tokens_in(body: Json, format: Format, counter: TokenCounter) -> int:
    """The text of a request, counted as a bundle is."""
    meter, tools = Meter(counter), body.get("tools") or []
    messages = meter.value([body.get(format.instructions_key), format.messages_in(body)])
    return Meter.PER_REQUEST + messages + sum(meter.tool(without_credentials(tool)) for tool in tools)


@dataclass(frozen=True)
class UpstreamCall:
    """One call of the model. `request` and `tokens` are its bundle's, if a step made it."""

    sent: Json
    response: Json
    request: str | None = None
    tokens: int = 0
    breaks_prefix: bool = False


@dataclass
class Baseline:
    """Follows what one conversation would have cost if the agent's own requests had been sent.

    It starts from the provider's figures for the real call, and adds the tokens that Forebay left out. Those are taken
    to be read from the cache whenever the cache would have had them, so the estimate errs against Forebay.
    """

    # Of the last upstream call: when it was made, its input, and how much larger the agent's own request was.
    _time: float = 0
    _input: int = 0
    _extra: int = 0
    # Forebay's count of that call, and what the appended turns have added so far by its count and by the provider's.
    _tokens: int = 0
    _growth: tuple[int, int] = (0, 0)
    # How long this provider keeps the conversation in its cache. It is 0 until the usage shows a cache.
    _cache_seconds: int = 0
    # The tokens of each part in which the two requests differed, by its hash.
    _counts: dict[int, int] = field(default_factory=dict)

    def ratio(self, call: UpstreamCall, real: Usage) -> float:
        """The provider's tokens for each of Forebay's in the turns, without the framing that every request has."""
        ours, theirs, whole = *self._growth, real.input_tokens or 0
        if self._tokens and not call.breaks_prefix and call.tokens > self._tokens and whole > self._input:
            ours, theirs = self._growth = ours + call.tokens - self._tokens, theirs + whole - self._input
        return theirs / ours if ours >= _LEAST_GROWTH else whole / call.tokens if call.tokens else 1

    def extra_tokens(self, own: Json, sent: Json, format: Format, counter: TokenCounter) -> int:
        """How much larger the agent's request is than the one sent. Only parts that newly differ are counted."""
        ours, theirs = _parts(own, format), _parts(sent, format)
        balance = Tally(map(id, ours))
        balance.subtract(map(id, theirs))
        known, self._counts, extra = self._counts, {}, 0
        for place, part in {id(part): part for part in (*ours, *theirs)}.items():
            if balance[place]:
                key = hash(exact_json.dumps(part))
                self._counts[key] = known[key] if key in known else Meter(counter).value(part)
                extra += balance[place] * self._counts[key]
        return extra

    def tokens_without(self, real: Usage, extra: int, time: float, appends: bool, is_broken: bool) -> dict[str, int]:
        """The provider's figures for the agent's own request, from those of the first call that took its place.

        `appends` says that the agent only appended to its last request, and `is_broken` that Forebay did not.
        """
        whole, cached, written = real.input_tokens or 0, real.cached_tokens or 0, real.cache_write_tokens or 0
        total, read = max(whole + extra, 0), cached
        is_warm = time - self._time < self._cache_seconds
        if cached and cached >= _READ_SHARE * self._input:
            read += self._extra
        elif is_warm and is_broken:
            read = self._input + self._extra if appends else cached + self._extra
        read = min(max(read, 0), total)
        write = max(total - read - (whole - cached - written), 0) if written else 0
        hour = write * (real.cache_write_1h_tokens or 0) // written if written else 0
        return {
            "input_tokens": total,
            "cached_tokens": read,
            "cache_write_tokens": write,
            "cache_write_1h_tokens": hour,
        }

    def note(self, call: UpstreamCall, real: Usage, extra: int, time: float) -> None:
        self._time, self._input, self._extra, self._tokens = time, real.input_tokens or 0, extra, call.tokens
        if real.cache_write_1h_tokens:
            self._cache_seconds = _LONG_CACHE_SECONDS
        elif real.cached_tokens or real.cache_write_tokens:
            self._cache_seconds = self._cache_seconds or _CACHE_SECONDS


@dataclass(frozen=True)
class Bill:
    """Counts what one call of a client's cost, and stores that beside its bundles. Its methods block."""

    caller: Caller
    format: Format
    body: Json
    metrics: ProxyMetrics
    counter: Callable[[], TokenCounter]

    def record(self, calls: list[UpstreamCall], baseline: Baseline | None, time: float, appends: bool) -> None:
        """The last upstream call bears the whole cost without Forebay."""
        format, model = self.format, model_of(self.body)
        billed = [(call, usage) for call in calls if (usage := _usage_of(call.response, format, model))]
        self.metrics.tokens.labels("admitted").inc(sum(call.tokens for call in calls))
        if not billed:
            return
        (first, opening), (last, closing) = billed[0], billed[-1]
        without = {"input_tokens": closing.input_tokens or 0}
        if baseline:
            ratio = baseline.ratio(first, opening)
            extra = [
                round(ratio * baseline.extra_tokens(self.body, call.sent, format, self.counter()))
                for call in ([first] if first is last else [first, last])
            ]
            without = baseline.tokens_without(opening, extra[0], time, appends, first.breaks_prefix)
            baseline.note(last, closing, extra[-1], time)
        self.metrics.tokens.labels("input_without").inc(without["input_tokens"])
        for call, usage in billed:
            cost = _cost_without(usage, without) if call is last else usage.cost and 0.0
            self._store(call.request, usage.model_copy(update={"cost_without": cost}))

    def record_shadow(self, step: Step, response: Json) -> None:
        """The agent's own request was sent in place of the step's."""
        admitted = step.bundle.tokens
        original = tokens_in(self.body, self.format, self.counter()) if step.is_changed else admitted
        facts = {"original": original, "admitted": admitted, "saved": original - admitted}
        log.info("shadow step", extra={"request": step.bundle.request, **facts})
        usage = _usage_of(response, self.format, model_of(self.body)) or Usage()
        self.metrics.tokens.labels("admitted").inc(admitted)
        self.metrics.tokens.labels("input_without").inc(usage.input_tokens or 0)
        self._store(step.bundle.request, usage.model_copy(update={"original_tokens": original}))

    def _store(self, request: str | None, usage: Usage) -> None:
        self.metrics.count(usage)
        if request:
            self.caller.tenant.publish([Feedback(space=self.caller.space, request=request, usage=usage)])


def _cost_without(real: Usage, tokens: dict[str, int]) -> float | None:
    """The cost of a call with these figures in place of the real ones, at the real call's rate."""
    figures = real.model_dump(exclude={"model", "cost", "cost_without"}, exclude_none=True)
    listed, other = (prices.cost(real.model or "", each) for each in (figures, figures | tokens))
    if real.cost is None or not listed or other is None:
        return real.cost
    return real.cost * other / listed


def _parts(body: Json, format: Format) -> list[Any]:
    return [body.get(format.instructions_key), *(body.get("tools") or ()), *format.messages_in(body)]
