"""What one proxy holds."""

import asyncio

from cachetools import LRUCache

from forebay.core.formats import Json
from forebay.gateway.state import Gateway
from forebay.proxy.conversations import Conversations
from forebay.proxy.metrics import ProxyMetrics
from forebay.proxy.options import Options
from forebay.proxy.steps import Steps
from forebay.proxy.upstream import Upstream
from forebay.streams.counters import Counters


class ProxyService:
    def __init__(self, gateway: Gateway, options: Options, counters: Counters) -> None:
        self.gateway, self.options = gateway, options
        self.upstream = Upstream(options.upstream)
        self.metrics = ProxyMetrics(gateway.metrics.registry)
        self.steps = Steps(gateway, options, self.metrics, counters.get)
        self.conversations = Conversations(options.conversations)
        self.metrics.conversations.set_function(lambda: len(self.conversations))
        # A client may go on by `previous_response_id`. By the caller and the id that it knows, these are the id of
        # the provider's last response, and the results of the hidden recalls in it.
        self.last_responses = LRUCache[tuple[bytes, str], tuple[str, list[Json]]](options.conversations)
        # The event loop keeps only a weak reference to a task.
        self.shadow_steps: set[asyncio.Task[None]] = set()

    async def close(self) -> None:
        await asyncio.gather(*self.shadow_steps)
        await self.upstream.close()
        await asyncio.to_thread(self.steps.close)
