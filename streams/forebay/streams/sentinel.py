"""Reaches the primary that Redis Sentinel names, and leaves it as soon as Sentinel names another.

redis-py asks Sentinel only for a new connection. A primary that was replaced while it ran goes on answering the old
connections for ten seconds or more, from tables that miss what its successor has been given since.
"""
# mypy: allow-untyped-calls

import threading
from time import monotonic
from typing import Any

from redis import Redis
from redis.sentinel import Sentinel, SentinelConnectionPool

# Nobody uses a new primary until everybody has stopped trusting the old one. The rest is for the Sentinels to agree.
_TRUST_SECONDS, _SETTLE_SECONDS = 0.5, 2
_REPLY_SECONDS = 1


class _SettledSentinel(Sentinel):
    def check_master_state(self, state: dict[str, Any], service_name: str) -> bool:
        is_settled = (
            "failover_in_progress" not in state["flags"] and state["role-reported-time"] > _SETTLE_SECONDS * 1e3
        )
        return is_settled and super().check_master_state(state, service_name)


class _FollowingPool(SentinelConnectionPool):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._asking, self._trusted_until = threading.Lock(), 0.0

    def get_connection(self, *args: Any, **options: Any) -> Any:
        with self._asking:
            if (now := monotonic()) > self._trusted_until:
                self.get_master_address()  # If it has changed, this closes the connections to the old one.
                self._trusted_until = now + _TRUST_SECONDS
        return super().get_connection(*args, **options)


def open_primary(name: str, sentinels: list[tuple[str, int]], login: dict[str, Any], options: dict[str, Any]) -> Redis:
    """The Sentinels share the primary's `options`, such as those for TLS, but have a `login` of their own."""
    own = options | login | {"db": 0, "socket_connect_timeout": _REPLY_SECONDS, "socket_timeout": _REPLY_SECONDS}
    client: Redis = _SettledSentinel(sentinels, sentinel_kwargs=own).master_for(name, Redis, _FollowingPool, **options)
    return client
