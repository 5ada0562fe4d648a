"""Checks the topics that already exist, since an operator or a managed service may have created them differently."""

import logging
from collections.abc import Mapping

from forebay.schemas.errors import SetupError
from forebay.streams.settings import Settings
from forebay.streams.topics import INBOXES, LEAST_MESSAGE_BYTES, SAFE_REPLICAS, named

log = logging.getLogger(__name__)
Config = Mapping[str, str]
_NEVER_MS = 2**62


def check_topics(settings: Settings, configs: Mapping[str, Config]) -> int:
    """Raise SetupError for a topic that would lose records. Gives the largest message that all outputs' topics take."""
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
