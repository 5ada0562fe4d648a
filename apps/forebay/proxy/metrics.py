"""Every metric of the proxy. No label holds a caller's words."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class ProxyMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"forebay_proxy_{name}", text, labels, registry=registry)

        self.requests = counter("requests", "Model calls, by what Forebay did with them.", "format", "outcome")
        self.failures = counter("failures", "Steps and recalls that failed or were too slow.", "code")
        self.recalls = counter("recalls", "Calls of forebay_recall that the proxy answered.")
        self.overflows = counter("overflows", "Context-length errors after which less was admitted.")
        self.tokens = counter("tokens", "Tokens by Forebay's count and by the provider's.", "kind")
        self.dollars = counter("cost_dollars", "The cost of the calls whose price is known.")
        self.seconds = Histogram("forebay_proxy_step_seconds", "One step.", buckets=_SECONDS, registry=registry)
        self.conversations = Gauge("forebay_proxy_conversations", "Conversations in memory.", registry=registry)
