"""The topics and consumer groups: their names, their settings, and a record on its way to one."""

from dataclasses import dataclass, field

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
