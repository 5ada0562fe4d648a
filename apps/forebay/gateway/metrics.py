"""Every metric of the gateway. No label holds a caller's words."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class GatewayMetrics:
    def __init__(self, open_streams: Callable[[], float]) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.calls = Counter("forebay_gateway_calls", "HTTP calls.", ["route", "status"], registry=registry)
        self.seconds = Histogram(
            "forebay_gateway_call_seconds", "Until the answer began.", ["route"], buckets=_SECONDS, registry=registry
        )
        self.streams = Gauge("forebay_gateway_streams", "Open event streams.", registry=registry)
        self.streams.set_function(open_streams)
