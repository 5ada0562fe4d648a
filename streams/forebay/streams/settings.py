"""Every setting. Each is read from the environment too, as FOREBAY_ and its name in capitals."""

import re
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from pydantic import BeforeValidator, Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from forebay.schemas.codec import describe
from forebay.schemas.errors import SetupError

_Commas = BeforeValidator(lambda v: [p.strip() for p in v.split(",") if p.strip()] if isinstance(v, str) else v)
_Upper = BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value)
_DAY = 86_400
_Pair = Annotated[str, Field(pattern=r"^\w+=.+$")]
_NAMED_TOPIC = re.compile(r"([\w.-]{1,249})(?:=([\w.-]+))?(?::(.{1,512}))?", re.ASCII)


class NamedTopic(NamedTuple):
    """How to read one of the operator's own topics."""

    mapper: str | None
    space: str | None


class Settings(BaseSettings):
    """How to reach the servers, and what the workers load."""

    model_config = SettingsConfigDict(
        env_prefix="FOREBAY_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    kafka_servers: str = Field("127.0.0.1:9092", description="Bootstrap servers, separated by commas.")
    kafka_security_protocol: Annotated[Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"], _Upper] = Field(
        "PLAINTEXT", description="`PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`."
    )
    kafka_sasl_mechanism: Annotated[Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"], _Upper] = Field(
        "PLAIN", description="`PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512` or `OAUTHBEARER`."
    )
    kafka_username: str | None = Field(
        None, description="The SASL user name. For `OAUTHBEARER`, it is the client's id."
    )
    kafka_password: SecretStr | None = Field(
        None, description="The SASL password. For `OAUTHBEARER`, it is the client's secret."
    )
    kafka_oauth_token_url: str | None = Field(None, description="The OAuth server's token endpoint.")
    kafka_oauth_scope: str | None = Field(None, description="The scope to request from the OAuth server.")
    kafka_oauth_token_file: Path | None = Field(
        None, description="A file that holds a token, in place of an OAuth server."
    )
    kafka_oauth_extensions: Annotated[tuple[_Pair, ...], NoDecode, _Commas] = Field(
        (), description="SASL extensions, as `NAME=VALUE`, separated by commas."
    )
    kafka_ca_file: Path | None = Field(None, description="The authority that signed the brokers' certificates.")
    kafka_cert_file: Path | None = Field(None, description="A client certificate.")
    kafka_key_file: Path | None = Field(None, description="The client certificate's private key.")
    kafka_max_message_bytes: int = Field(
        32 << 20, ge=1_000_000, description="The largest message to create topics for and to send."
    )

    redis_url: SecretStr = Field(
        SecretStr("redis://127.0.0.1:6379"),
        description="Redis's address. Use `rediss://` for TLS. Separate Cluster nodes or Sentinels by commas.",
    )
    redis_cluster: bool = Field(False, description="The address names nodes of a Redis Cluster.")
    redis_sentinel: str | None = Field(
        None, description="The address names Sentinels, and this is their primary's name."
    )
    redis_sentinel_username: str | None = Field(None, description="An ACL user of the Sentinels.")
    redis_sentinel_password: SecretStr | None = Field(None, description="The password for the Sentinels.")
    redis_username: str | None = Field(None, description="An ACL user.")
    redis_password: SecretStr | None = Field(None, description="The password for Redis.")
    redis_ca_file: Path | None = Field(None, description="The authority that signed Redis's certificate.")
    redis_cert_file: Path | None = Field(None, description="A client certificate.")
    redis_key_file: Path | None = Field(None, description="The client certificate's private key.")
    redis_assume_noeviction: bool = Field(False, description="Start even if Redis withholds its eviction policy.")

    prefix: str = Field(
        "forebay",
        pattern=r"^[A-Za-z0-9._-]{1,100}$",
        description="The prefix of all topics, consumer groups and Redis keys.",
    )
    topics: Annotated[tuple[str, ...], NoDecode, _Commas] = Field(
        (), description="Your own topics to read too, each as `TOPIC[=MAPPER][:SPACE]`, separated by commas."
    )
    partitions: int = Field(
        4, ge=1, description="The partition count of a new topic. The ledger's cannot change later."
    )
    replication: int = Field(
        -1,
        description="The replication factor of a new topic; -1 is up to 3, or the broker's default if higher.",
    )
    retention_seconds: int = Field(_DAY, ge=1, description="The retention of each new topic, except the ledger.")
    replay_window_seconds: float = Field(
        7 * _DAY, gt=0, description="How long the ledger keeps past requests, replaced versions and dead candidates."
    )
    sweep_seconds: float = Field(3600, gt=0, description="How often data older than the replay window is deleted.")
    erasure_sweep_seconds: float = Field(60, gt=0, description="How often erased content is deleted from the ledger.")

    tokenizer: str = Field("o200k_base", description="The tokenizer for a request that names none.")
    tokenizers: Annotated[tuple[str, ...], NoDecode, _Commas] = Field(
        (), description="Hugging Face tokenizers, as `NAME=REPOSITORY` or `NAME=PATH`, separated by commas."
    )
    encoder: str = Field(
        "Xenova/all-MiniLM-L6-v2", description="An embedding model's name or folder; `none` matches by words alone."
    )
    encoder_threads: int = Field(
        2, ge=1, description="How many threads embed a single query or put. Set 1 where cores are scarce."
    )
    embed_tool_steps: bool = Field(
        False, description="Embed a task's tool calls and results too. Each step then waits for the encoder."
    )
    policies: Annotated[tuple[Path, ...], NoDecode, _Commas] = Field(
        (), description="Policy files, separated by commas. The first is the default."
    )

    cache_bytes: int = Field(
        1 << 30, ge=0, description="The memory for a worker's indexes, or a client's audited spaces."
    )
    snapshot_rows: int = Field(
        5000, ge=0, description="An index with this many candidates is saved in Redis; 0 saves none."
    )
    embedding_cache_bytes: int = Field(
        64 << 20, ge=0, description="The memory for a process's recent embeddings; 0 keeps none."
    )
    read_ahead_bytes: int = Field(
        128 << 20, ge=0, description="The memory for the records that a source worker queues."
    )
    local_history_bytes: int = Field(
        16 << 20, ge=1, description="In process: past this much history, the oldest leaves the replay window early."
    )
    max_waiting: int = Field(2000, ge=1, description="How many requests may wait in a worker before it refuses more.")
    session_timeout_seconds: float = Field(6, gt=0, description="How soon a dead worker's partitions move.")
    stuck_seconds: float = Field(120, gt=0, description="A worker with work and no progress for this long exits.")

    @field_validator("topics")
    @classmethod
    def _check_topics(cls, topics: tuple[str, ...]) -> tuple[str, ...]:
        _parse_topics(topics)
        return topics

    @property
    def named_topics(self) -> dict[str, NamedTopic]:
        return _parse_topics(self.topics)


@cache
def _parse_topics(topics: tuple[str, ...]) -> dict[str, NamedTopic]:
    found = [match for topic in topics if (match := _NAMED_TOPIC.fullmatch(topic))]
    parsed = {match[1]: NamedTopic(match[2], match[3]) for match in found}
    if len(parsed) < len(topics):
        raise ValueError("name each topic once, as TOPIC[=MAPPER][:SPACE]")
    return parsed


def load_settings(address: str | None = None, **overrides: Any) -> Settings:
    """Settings from the environment, under those of an address, under the overrides that are not None."""
    given = {name: value for name, value in overrides.items() if value is not None}
    try:
        return Settings(**{**(_parse_address(address) if address else {}), **given})
    except ValidationError as error:
        raise SetupError(f"bad setting: {describe(error, Settings)}") from None


def _parse_address(address: str) -> dict[str, Any]:
    """Read `kafka://HOST:PORT[,HOST:PORT][/PREFIX][?redis=HOST:PORT]`, or a bare `HOST:PORT`."""
    expected = (
        "an address reads kafka://HOST:PORT[/PREFIX][?redis=HOST:PORT], with credentials in the environment, "
        "or sqlite:///FILE, or is a gateway's URL"
    )
    try:
        parts = urlsplit(address.strip() if "://" in address else f"kafka://{address.strip()}")
    except ValueError:
        raise SetupError(expected) from None
    options = dict(parse_qsl(parts.query))
    ports = (server.rpartition(":")[2] for server in parts.netloc.split(","))
    if parts.scheme != "kafka" or "@" in address or options.keys() - {"redis"} or not all(map(str.isdigit, ports)):
        raise SetupError(expected)
    found: dict[str, Any] = {"kafka_servers": parts.netloc}
    if prefix := parts.path.strip("/"):
        found["prefix"] = prefix
    if redis := options.get("redis"):
        found["redis_url"] = redis if "://" in redis else f"redis://{redis}"
    return found
