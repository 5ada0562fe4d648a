"""The topics and consumer groups: their names, their settings, the checks of those, and a record on its way to one."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field

from forebay.schemas.errors import SetupError
from forebay.schemas.limits import MIB
from forebay.streams.settings import Settings

SOURCES = ("memory", "tool", "retrieval", "state")
# What each role consumes.
ROLES = {"source": SOURCES, "table": ("ledger",), "admission": ("requests",), "graduation": ("due",)}
ALL = (*SOURCES, "requests", "ledger", "due", "bundles", "receipts", "graduation", "dead-letter")
# What a purge clears. The graduation and receipts topics hold no content.
CLEARED = (*SOURCES, "requests", "bundles", "dead-letter")
# Inside Forebay a topic goes by its name without the prefix. An operator's own topic has none, and starts with this.
FOREIGN = "/"
# Echoed from a request to its answer, so that a client knows its own without parsing everybody's.
CORRELATION = "forebay-correlation"
# The topics that producers write to.
INBOXES = (*SOURCES, "requests")
SAFE_REPLICAS = 3
INBOX_BYTES = 8 * MIB
LEAST_MESSAGE_BYTES = 1_000_000
# Room in a message for its key and headers, and for a broker's recompression of what does not compress.
ENVELOPE_BYTES = 32 * 1024
Headers = list[tuple[str, bytes]]
log = logging.getLogger(__name__)
Config = Mapping[str, str]
_NEVER_MS = 2**62


@dataclass(slots=True)
class Outgoing:
    """A record that is ready to be sent. `topic` is the name without the prefix."""

    topic: str
    key: bytes | None
    value: bytes | None
    partition: int | None = None
    headers: Headers = field(default_factory=list)


def named(settings: Settings, name: str) -> str:
    """The full name of a topic, or of a role's consumer group."""
    return name[1:] if name.startswith(FOREIGN) else f"{settings.prefix}.{name}"


def short_name(settings: Settings, topic: str) -> str:
    """The reverse of `named`, for a topic."""
    name = topic.removeprefix(f"{settings.prefix}.")
    return name if name != topic and name in ALL else FOREIGN + topic


def foreign_topics(settings: Settings) -> tuple[str, ...]:
    """The topics that the operator named. Forebay reads them, and never creates, writes or deletes one."""
    return tuple(FOREIGN + topic for topic in settings.named_topics)


def topic_of_source(source: str) -> str:
    return "retrieval" if source == "file" else source


def watch_correlation(space: str, id: str) -> bytes:
    return b"watch %d %b%b" % (len(space), space.encode(), id.encode())


def config_of(settings: Settings, topic: str) -> dict[str, str]:
    retention = settings.retention_seconds * 1000
    # Only a closed segment is deleted or compacted, so its length adds to the deadline of an erasure.
    config = {"segment.ms": max(retention // 24, 1000)}
    largest = settings.kafka_max_message_bytes
    config["max.message.bytes"] = min(INBOX_BYTES, largest) if topic in INBOXES else largest
    config["max.compaction.lag.ms" if topic == "ledger" else "retention.ms"] = retention
    return {"cleanup.policy": "compact" if topic == "ledger" else "delete"} | {k: str(v) for k, v in config.items()}


def check_topics(settings: Settings, configs: Mapping[str, Config]) -> int:
    """Raise SetupError for a topic that would lose records. Gives the largest message that all outputs' topics take.

    An operator or a managed service may have created the topics differently.
    """
    limits = [settings.kafka_max_message_bytes]
    for topic, config in configs.items():
        name = named(settings, topic)
        if withheld := [key for key in ("cleanup.policy", "max.message.bytes") if not config.get(key)]:
            message = "Kafka withholds %s of the topic %s, so it is not checked; allow DescribeConfigs on the topic"
            log.warning(message, " and ".join(withheld), name)
        if config.get("cleanup.policy"):
            (_check_ledger if topic == "ledger" else _check_not_compacted)(name, config)
        if topic not in INBOXES and (limit := config.get("max.message.bytes")):
            if int(limit) < LEAST_MESSAGE_BYTES:
                raise SetupError(f"the topic {name} has max.message.bytes={limit}; raise it to {LEAST_MESSAGE_BYTES}")
            limits.append(int(limit))
    if min(limits) < limits[0]:
        log.warning("a topic's max.message.bytes is %d, so larger records and bundles are refused", min(limits))
    return min(limits)


def check_replication(name: str, replicas: int, config: Config, brokers: int) -> None:
    """Warn of a topic that the cluster could keep more safely. Only an operator can move replicas."""
    if 0 < replicas < (wanted := min(brokers, SAFE_REPLICAS)):
        log.warning("the topic %s has %d replicas, so a lost broker may lose data; give it %d", name, replicas, wanted)
    elif replicas >= SAFE_REPLICAS and config.get("min.insync.replicas") == "1":
        log.warning("the topic %s has min.insync.replicas=1, so a lost broker may lose data; set it to 2", name)


def _check_ledger(name: str, config: Config) -> None:
    policy = config["cleanup.policy"]
    is_kept = "delete" not in policy or config.get("retention.ms") == config.get("retention.bytes") == "-1"
    if not (is_kept and "compact" in policy):
        harm = "never remove erased content" if is_kept else "delete the oldest memories"
        raise SetupError(f"the topic {name} has cleanup.policy={policy}, so Kafka would {harm}; set it to compact")
    if int(config.get("max.compaction.lag.ms") or _NEVER_MS) >= _NEVER_MS:
        log.warning("the topic %s has no max.compaction.lag.ms, so erased content may stay until a purge", name)


def _check_not_compacted(name: str, config: Config) -> None:
    if "compact" in (policy := config["cleanup.policy"]):
        harm = "keep only the last record of each space"
        raise SetupError(f"the topic {name} has cleanup.policy={policy}, so Kafka would {harm}; set it to delete")
