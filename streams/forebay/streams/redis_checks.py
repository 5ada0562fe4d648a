"""Checks that a Redis server is safe to use. If a managed service hides a setting, that is always reported."""

import logging
from typing import Any

from redis.exceptions import ResponseError

from forebay.schemas.errors import SetupError
from forebay.streams.redis_tables import Tables, reaching_redis

log = logging.getLogger(__name__)
# The tables' scripts read it in this way, and a service may allow INFO but not from a script.
_HAS_RUN_ID = """
local info = redis.pcall('INFO', 'server')
return type(info) == 'string' and string.match(info, 'run_id:%x') and 1 or 0
"""


def primaries(tables: Tables) -> list[Any]:
    redis: Any = tables.redis
    return [node.redis_connection for node in redis.get_primaries()] if tables.settings.redis_cluster else [redis]


def read_info(node: Any, section: str) -> dict[str, Any]:
    """Read a section of INFO. The result is empty if the command is renamed or not allowed."""
    try:
        return dict(node.info(section))
    except ResponseError:
        return {}


def read_config(node: Any, name: str) -> str | None:
    """None if CONFIG GET is renamed or not allowed, or hides this setting."""
    try:
        value: str | None = node.config_get(name).get(name)
    except ResponseError:
        return None
    return value


def check_redis(tables: Tables) -> None:
    """Raise SetupError unless Redis is known to keep every key."""
    with reaching_redis():
        for node in primaries(tables):
            policy = read_info(node, "memory").get("maxmemory_policy") or read_config(node, "maxmemory-policy")
            if policy is None and not tables.settings.redis_assume_noeviction:
                raise SetupError(
                    "Redis withholds its maxmemory-policy from both INFO and CONFIG GET. Allow one of them, or make "
                    "sure that the policy is noeviction and set FOREBAY_REDIS_ASSUME_NOEVICTION=true"
                )
            if policy not in (None, "noeviction"):
                raise SetupError("Redis would evict candidates silently; set its maxmemory-policy to noeviction")
    warn_if_restarts_are_hidden(tables)


def warn_if_restarts_are_hidden(tables: Tables) -> None:
    with reaching_redis():
        if not all(node.register_script(_HAS_RUN_ID)() for node in primaries(tables)):
            log.warning(
                "Redis withholds run_id from INFO, so its restarts and failovers are not seen at once. Until a table "
                "worker next checks its cursor, requests may be answered from older tables. Allow INFO in scripts"
            )
