"""What one proxy holds."""

import asyncio
from typing import NamedTuple

from cachetools import LRUCache

from forebay.gateway.state import Gateway
from forebay.proxy.budgets import TokenRatios
from forebay.proxy.conversations import Conversations
from forebay.proxy.hidden_recalls import Sources
from forebay.proxy.options import Options
from forebay.proxy.steps import Steps
from forebay.proxy.upstream import Upstream
from forebay.proxy.usage import ProxyMetrics
from forebay.schemas.limits import MIB
from forebay.streams.counters import Counters

_OWED_BYTES = 16 * MIB


class Owed(NamedTuple):
    """The id of the provider's last response, and the results of the hidden recalls in it, which it still awaits."""

    id: str
    results: dict[str, str]
    task: str
    sources: frozenset[Sources]

    def size(self) -> int:
        return 1000 + 2 * len(self.id) + sum(len(text.encode()) for text in self.results.values())


class ProxyService:
    def __init__(self, gateway: Gateway, options: Options, counters: Counters, upstreams: list[Upstream]) -> None:
        self.gateway, self.options, self.upstreams = gateway, options, upstreams
        self.metrics = ProxyMetrics(gateway.metrics.registry)
        self.steps = Steps(gateway, options, self.metrics, counters.get)
        self.ratios = TokenRatios()
        self.conversations = Conversations(options.conversations)
        self.metrics.conversations.set_function(lambda: len(self.conversations))
        # A client may go on by `previous_response_id`. The key is its caller's, and the id that it knows.
        self.owed = LRUCache[tuple[bytes, str], Owed](_OWED_BYTES, Owed.size)
        # The event loop keeps only a weak reference to a task.
        self.shadow_steps: set[asyncio.Task[None]] = set()

    async def close(self) -> None:
        await asyncio.gather(*self.shadow_steps)
        for upstream in self.upstreams:
            await upstream.close()
        await asyncio.to_thread(self.steps.close)
