"""Turns the settings into options for the Kafka and Redis clients."""

import ssl
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic import SecretStr

from forebay.schemas.errors import SetupError
from forebay.streams.settings import Settings

if TYPE_CHECKING:
    from redis import Redis

    from forebay.streams.oauth import TokenProvider

CONNECT_SECONDS = 5
_REDIS_REPLY_SECONDS = 10
_BAD_REDIS_URL = "FOREBAY_REDIS_URL must read redis://HOST:PORT or rediss://HOST:PORT"


def kafka_options(settings: Settings) -> dict[str, Any]:
    """Return the options that all of kafka-python's clients share."""
    options: dict[str, Any] = {
        "bootstrap_servers": settings.kafka_servers.split(","),
        "client_id": "forebay",
        "security_protocol": settings.kafka_security_protocol,
        "ssl_context": kafka_tls(settings),
        "bootstrap_timeout_ms": CONNECT_SECONDS * 1000,
        "reconnect_backoff_max_ms": 1000,
    }
    if tokens := kafka_tokens(settings):
        tokens.token()  # Inside the client, a failure would look like a broker that does not answer.
        options |= {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": tokens}
    elif login := kafka_login(settings):
        options |= dict(zip(("sasl_mechanism", "sasl_plain_username", "sasl_plain_password"), login, strict=True))
    return options


def kafka_tokens(settings: Settings) -> "TokenProvider | None":
    if not (settings.kafka_security_protocol.startswith("SASL") and settings.kafka_sasl_mechanism == "OAUTHBEARER"):
        return None
    from forebay.streams.oauth import token_provider

    return token_provider(settings)


def kafka_login(settings: Settings) -> tuple[str, str, str] | None:
    """Return the SASL mechanism, user and password, or None without SASL."""
    if not settings.kafka_security_protocol.startswith("SASL"):
        return None
    if not (settings.kafka_username and settings.kafka_password):
        raise SetupError("SASL needs FOREBAY_KAFKA_USERNAME and FOREBAY_KAFKA_PASSWORD")
    return settings.kafka_sasl_mechanism, settings.kafka_username, settings.kafka_password.get_secret_value()


def kafka_tls(settings: Settings) -> ssl.SSLContext | None:
    if not settings.kafka_security_protocol.endswith("SSL"):
        return None
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca_file)
        if settings.kafka_cert_file:
            context.load_cert_chain(settings.kafka_cert_file, settings.kafka_key_file)
    except OSError as error:
        raise SetupError(f"cannot load FOREBAY_KAFKA_CA_FILE, _CERT_FILE or _KEY_FILE: {error}") from None
    return context


def open_redis(settings: Settings) -> "Redis":
    """Open a Redis client that never retries, because only the caller knows whether a repeat is safe."""
    from redis import Redis, RedisCluster
    from redis.backoff import NoBackoff
    from redis.cluster import ClusterNode
    from redis.connection import parse_url
    from redis.retry import Retry

    from forebay.streams.sentinel import open_primary

    url, nodes = _redis_nodes(settings)
    options: dict[str, Any] = {
        "socket_connect_timeout": CONNECT_SECONDS,
        "socket_timeout": _REDIS_REPLY_SECONDS,
        "username": settings.redis_username,
        "password": _revealed(settings.redis_password),
        "retry": Retry(NoBackoff(), 0),
        "protocol": 2,
    }
    if url.startswith("rediss://"):
        files = {
            "ca_certs": settings.redis_ca_file,
            "certfile": settings.redis_cert_file,
            "keyfile": settings.redis_key_file,
        }
        options |= {f"ssl_{name}": str(path) for name, path in files.items() if path} | {"ssl_check_hostname": True}
    if settings.redis_cluster:
        options["startup_nodes"] = [ClusterNode(*node) for node in nodes[1:]]
    kind: Any = RedisCluster if settings.redis_cluster else Redis
    try:
        if not settings.redis_sentinel:
            client: Redis = kind.from_url(url, **options)
            return client
        options |= {k: v for k, v in parse_url(url).items() if k not in ("host", "port", "connection_class")}
    except ValueError:
        raise SetupError(_BAD_REDIS_URL) from None
    login = {"username": settings.redis_sentinel_username, "password": _revealed(settings.redis_sentinel_password)}
    return open_primary(settings.redis_sentinel, nodes, login, options | {"ssl": url.startswith("rediss://")})


def _redis_nodes(settings: Settings) -> tuple[str, list[tuple[str, int]]]:
    """Return the URL with only its first host, and all its hosts with their ports."""
    url = settings.redis_url.get_secret_value()
    try:
        hosts = urlsplit(url).netloc.rpartition("@")[2]
        parts = [urlsplit(f"//{host.strip()}") for host in hosts.split(",")]
        nodes = [(p.hostname or "localhost", p.port or (26379 if settings.redis_sentinel else 6379)) for p in parts]
    except ValueError:
        raise SetupError(_BAD_REDIS_URL) from None
    if settings.redis_cluster and settings.redis_sentinel:
        raise SetupError("set FOREBAY_REDIS_CLUSTER or FOREBAY_REDIS_SENTINEL, not both")
    if len(nodes) > 1 and not (settings.redis_cluster or settings.redis_sentinel):
        raise SetupError("several Redis addresses need FOREBAY_REDIS_CLUSTER or FOREBAY_REDIS_SENTINEL")
    return url.replace(hosts, parts[0].netloc), nodes


def _revealed(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None
