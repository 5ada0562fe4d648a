"""Kafka and Redis as a provider may have set them up: other codecs, smaller messages, and less that they will tell."""

import logging
from contextlib import closing

import orjson
import pytest
from kafka.admin import ConfigResource
from redis import Redis

from forebay.client import InvalidRecord, Refused, SetupError, Unavailable, connect
from forebay.core.audit.sweep import _chunks
from forebay.stack import RedisServer
from forebay.streams.broker import Admin, KafkaSender, read_topic
from forebay.streams.outputs import fitted
from forebay.streams.redis_checks import check_redis
from forebay.streams.redis_tables import Tables
from forebay.streams.settings import load_settings
from forebay.streams.sweeper import rewrite_files
from forebay.streams.topics import Outgoing, check_topics, named
from support.pipeline import WorkerProcess
from support.servers import address_of, eventually, settings_for

MILLION = 1_000_000


def configure(admin, topic, config):
    admin.client.alter_configs([ConfigResource("TOPIC", named(admin.settings, topic), config)])
    eventually(lambda: config.items() <= admin._configs()[topic].items(), "the broker to take the settings")


@pytest.fixture(scope="module")
def admin(kafka_server, redis_server):
    """Of topics that an operator created with a small message size, and that the broker recompresses."""
    with Admin(settings_for(kafka_server, redis_server, partitions=1, kafka_max_message_bytes=MILLION)) as admin:
        admin.create_missing()
        codecs = {"ledger": "lz4", "bundles": "snappy", "receipts": "zstd", "dead-letter": "lz4", "memory": "snappy"}
        for topic, codec in (codecs | {"requests": "lz4", "state": "zstd", "graduation": "gzip"}).items():
            configure(admin, topic, {"compression.type": codec})
        yield admin


@pytest.fixture(scope="module")
def managed(admin, tmp_path_factory):
    """The worker is not told the size: it must read it from the topics."""
    address = address_of(admin.settings)
    with WorkerProcess(address, tmp_path_factory.mktemp("managed") / "log") as worker, connect(address) as client:
        yield client
        assert "max.message.bytes is 1000000" in (log := worker.log.read_text()) and "a role failed" not in log


def test_every_codec_is_read(managed, space):
    managed.put(space, id="a", source="memory", text="The heron lives by the lake.")
    assert managed.wait(space, [managed.end_task(space, "t")]).popitem()[1].status == "applied"
    assert [item.id for item in managed.admit(space, "Where does the heron live?", 100).items] == ["a"]
    assert [event["id"] for event in managed.export(space) if event["type"] == "put"] == ["a"]


def test_what_is_too_large_for_kafka_is_refused_and_stops_nothing(managed, space):
    with pytest.raises(InvalidRecord, match="too large for Kafka"):
        managed.put(space, id="huge", source="file", text="heron " * 200_000)
    # This fits its inbox, but neither the ledger nor, with its quotes escaped twice, a dead letter.
    receipt = managed.put(space, id="large", source="file", text='"a" ' * 163_000)
    assert "the ledger topic takes" in managed.wait(space, [receipt])[receipt].error.message
    [letter] = managed.dead_letters(space)
    assert letter.truncated and letter.text.startswith("{")
    for id in "ab":
        managed.put(space, id=id, source="file", text=f"{id}heron " * 90_000, pin=True)
    with pytest.raises(Refused) as refusal:
        managed.admit(space, "heron", MILLION)
    assert refusal.value.code == "bundle_too_large"
    managed.revoke(space, "a")
    assert [item.id for item in managed.admit(space, "heron", MILLION).items] == ["b"]


def test_a_sender_goes_on_after_the_broker_refused_a_record(admin):
    with KafkaSender(admin.settings, 2 * MILLION) as sender:
        with pytest.raises(InvalidRecord, match="too large for Kafka"):
            sender.send([Outgoing("tool", b"s", bytes(MILLION + 1))])
        sender.send([Outgoing("tool", b"s", b"next")])
    assert [record.value for record in read_topic(admin, "tool")] == [b"next"]


def test_a_confirmation_and_a_sweeps_markers_fit_the_smallest_size():
    outcomes = {f"{n:0500}": {"status": "applied" if n < 2999 else "pending"} for n in range(3000)}
    value = fitted(Outgoing("receipts", b"s", orjson.dumps({"outcomes": outcomes})), MILLION).value
    assert len(value) <= MILLION and b"pending" in value
    chunks = list(_chunks(names := ["\x01" * 508 + f"{n:04}" for n in range(1000)]))
    assert [name for chunk in chunks for name in chunk] == names
    assert max(len(orjson.dumps(chunk)) for chunk in chunks) < MILLION


@pytest.mark.parametrize(
    ("topic", "config", "harm"),
    [
        ("ledger", {"cleanup.policy": "delete"}, "delete the oldest memories"),
        ("ledger", {"cleanup.policy": "compact,delete"}, "delete the oldest memories"),
        ("ledger", {"cleanup.policy": "delete", "retention.ms": "-1"}, "never remove erased content"),
        ("state", {"cleanup.policy": "compact"}, "only the last record"),
        ("bundles", {"max.message.bytes": "50000"}, "raise it to"),
    ],
)
def test_a_topic_that_would_lose_records_is_refused(topic, config, harm, settings):
    with Admin(settings.model_copy(update={"partitions": 1})) as admin:
        admin.create_missing()
        admin.check_topics()
        configure(admin, topic, config)
        with pytest.raises(SetupError, match=f"{topic} has .*{harm}"):
            admin.check_topics()


def test_a_worker_does_not_start_on_a_ledger_that_deletes(settings, tmp_path):
    with Admin(settings) as admin:
        admin.client.create_topics({named(settings, "ledger"): {"num_partitions": 1, "replication_factor": 1}})
    with pytest.raises(AssertionError, match=r"(?s)the worker exited.*cleanup.policy=delete"):
        WorkerProcess(address_of(settings), tmp_path / "log").start()


def test_topics_that_cannot_be_described_are_named_in_the_log(caplog):
    assert check_topics(load_settings(), {"ledger": {}}) == 32 << 20
    assert "withholds cleanup.policy and max.message.bytes of the topic forebay.ledger" in caplog.text


@pytest.fixture(scope="module")
def own_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server, Redis.from_url(f"redis://{server.address}") as root:
        yield server, root


@pytest.fixture
def denied(own_redis):
    """Gives tables whose user may not run some commands."""
    server, root = own_redis

    def tables(*commands, **settings):
        root.execute_command("ACL", "SETUSER", "app", "reset", "on", ">x", "~*", "+@all", *(f"-{c}" for c in commands))
        return closing(Tables(load_settings(redis_url=f"redis://app:x@{server.address}", **settings)))

    yield tables
    root.config_set("maxmemory-policy", "noeviction")


def without_fields(monkeypatch, *names):
    info = Redis.info
    monkeypatch.setattr(Redis, "info", lambda *given: {k: v for k, v in info(*given).items() if k not in names})


def test_an_ordinary_redis_passes_in_silence(denied, caplog):
    with denied() as tables:
        check_redis(tables)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_the_eviction_policy_is_read_wherever_redis_tells_it(denied, own_redis, monkeypatch):
    own_redis[1].config_set("maxmemory-policy", "allkeys-lru")
    with denied("config") as tables, pytest.raises(SetupError, match="would evict"):
        check_redis(tables)
    without_fields(monkeypatch, "maxmemory_policy")
    with denied(redis_assume_noeviction=True) as tables, pytest.raises(SetupError, match="would evict"):
        check_redis(tables)
    with denied("config") as tables, pytest.raises(SetupError, match="FOREBAY_REDIS_ASSUME_NOEVICTION"):
        check_redis(tables)


def test_a_redis_that_withholds_everything_needs_the_operators_word(denied, caplog):
    with denied("info", "config") as tables, pytest.raises(SetupError, match="withholds its maxmemory-policy"):
        check_redis(tables)
    with denied("info", "config", redis_assume_noeviction=True) as tables:
        check_redis(tables)
    assert "withholds run_id" in caplog.text


def test_files_that_cannot_be_rewritten_are_never_reported_clean(denied, own_redis, monkeypatch):
    with denied("config") as tables:
        before = own_redis[1].info("persistence")["rdb_saves"]
        rewrite_files(tables, lambda: None)
        assert own_redis[1].info("persistence")["rdb_saves"] == before + 1
    for command, cause in [("info", "withholds aof_enabled"), ("bgrewriteaof", "refused BGREWRITEAOF")]:
        with denied(command) as tables, pytest.raises(Unavailable, match=f"{cause}.*may still hold erased content"):
            rewrite_files(tables, lambda: None)
    without_fields(monkeypatch, "rdb_bgsave_in_progress")
    with denied() as tables, pytest.raises(Unavailable, match="withholds rdb_bgsave_in_progress from INFO"):
        rewrite_files(tables, lambda: None)
