"""A Redis server that never evicts and keeps an append-only file."""

from collections.abc import Sequence
from pathlib import Path

from redis import AuthenticationError, Redis, RedisError, ResponseError
from redis.backoff import NoBackoff
from redis.retry import Retry

from forebay.stack.process import LOOPBACK
from forebay.stack.programs import find_redis
from forebay.stack.server import Server


class RedisServer(Server):
    """`extra` is more of redis-server's arguments, which override ours. It is read again at each start."""

    name = "redis"

    def __init__(self, directory: Path | str, port: int | None = None, extra: Sequence[str] = ()) -> None:
        super().__init__(directory, port)
        self.extra = list(extra)

    def _prepare(self) -> list[str]:
        options = {
            "--bind": LOOPBACK,
            "--port": str(self.port),
            "--dir": str(self.directory),
            "--maxmemory-policy": "noeviction",
            "--appendonly": "yes",
            # A snapshot would be one more file that holds erased content.
            "--save": "",
        }
        return [str(find_redis()), *(word for option in options.items() for word in option), *self.extra]

    def _answers(self) -> bool:
        # This line follows the loading of the data, and shows that the port is this process's.
        if "Ready to accept connections" not in self._log_since_launch():
            return False
        if "--tls-port" in self.extra:
            return True
        try:
            with Redis(LOOPBACK, self.port, socket_timeout=2, retry=Retry(NoBackoff(), 0)) as client:
                return bool(client.ping())
        except (AuthenticationError, ResponseError):
            return True
        except RedisError:
            return False
