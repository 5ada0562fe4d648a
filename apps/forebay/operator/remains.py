"""Works out how long Kafka keeps its copies of erased content if nobody purges them."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from kafka.admin import ConfigResource

from forebay.streams.broker import Admin, reaching
from forebay.streams.settings import Settings
from forebay.streams.topics import CLEARED, config_of, named

_TOPICS = (*CLEARED, "ledger")
_A_CENTURY_MS = 100 * 365 * 86_400_000


@dataclass(frozen=True)
class Remains:
    """The times by which Kafka will have dropped erased content. A time is None if the topic has no limit."""

    topics_until: datetime | None
    ledger_until: datetime | None
    is_from_broker: bool


def remains_on_broker(settings: Settings) -> Remains:
    """Work the times out from the topics' current settings."""
    resources = [ConfigResource("TOPIC", named(settings, topic)) for topic in _TOPICS]
    with Admin(settings) as admin, reaching(settings):
        found = admin.client.describe_configs(resources, config_filter="all")["topic"]
    configs = {topic: {key: v["value"] for key, v in found[named(settings, topic)].items()} for topic in _TOPICS}
    return _remains(settings, configs, is_from_broker=True)


def expected_remains(settings: Settings) -> Remains:
    """Work the times out from Forebay's own topic settings, for a caller who cannot ask the broker."""
    return _remains(settings, {topic: config_of(settings, topic) for topic in _TOPICS}, is_from_broker=False)


def _remains(settings: Settings, configs: dict[str, dict[str, str]], is_from_broker: bool) -> Remains:
    def until(topics: tuple[str, ...], limit: str, more_seconds: float = 0) -> datetime | None:
        """Only a closed segment is deleted or compacted, so its length adds to the limit."""
        spans = [(int(configs[topic].get(limit, -1)), int(configs[topic].get("segment.ms", 0))) for topic in topics]
        if any(kept < 0 or kept + segment > _A_CENTURY_MS for kept, segment in spans):
            return None
        return datetime.now(UTC) + timedelta(milliseconds=max(map(sum, spans)), seconds=more_seconds)

    ledger = until(("ledger",), "max.compaction.lag.ms", settings.sweep_seconds)
    return Remains(until(CLEARED, "retention.ms"), ledger, is_from_broker)
