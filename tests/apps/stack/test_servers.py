"""The server classes, on the real programs."""

import socket
from pathlib import Path

import psutil
import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from redis import AuthenticationError, Redis

from forebay.schemas.errors import SetupError
from forebay.stack import KafkaServer, RedisServer, free_port
from forebay.streams.broker import Admin
from forebay.streams.settings import Settings


def test_kafka_keeps_a_record_through_a_kill_and_takes_a_secured_listener(tmp_path: Path) -> None:
    with KafkaServer(tmp_path / "a folder, with: oddities é", extra={"broker.session.timeout.ms": "3000"}) as server:
        admin = KafkaAdminClient(bootstrap_servers=server.address)
        admin.create_topics({"notes": {"num_partitions": 1, "replication_factor": 1}})
        admin.close()
        producer = KafkaProducer(bootstrap_servers=server.address)
        producer.send("notes", b"kept").get(60)
        producer.close()
        server.kill()
        assert server.pid is None

        server.extra["listeners"] = f"SASL_PLAINTEXT://{server.address}"
        server.extra["sasl.enabled.mechanisms"] = "PLAIN"
        server.extra["listener.name.sasl_plaintext.plain.sasl.jaas.config"] = (
            'org.apache.kafka.common.security.plain.PlainLoginModule required user_ada="sésame";'
        )
        server.start()
        consumer = KafkaConsumer(
            bootstrap_servers=server.address,
            security_protocol="SASL_PLAINTEXT",
            sasl_mechanism="PLAIN",
            sasl_plain_username="ada",
            sasl_plain_password="sésame",
            auto_offset_reset="earliest",
            consumer_timeout_ms=60_000,
        )
        consumer.assign([TopicPartition("notes", 0)])
        record = next(consumer)
        consumer.close()
        assert record.value == b"kept"


def test_a_new_broker_tells_of_its_groups_when_first_asked(tmp_path: Path) -> None:
    with KafkaServer(tmp_path) as server, Admin(Settings(kafka_servers=server.address)) as admin:
        assert (admin.members("source"), admin.committed("source")) == (0, {})


def test_servers_listen_on_loopback_only(kafka_server: KafkaServer, redis_server: RedisServer) -> None:
    for server in (kafka_server, redis_server):
        sockets = psutil.Process(server.pid).net_connections()
        assert {found.laddr.ip for found in sockets if found.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


@pytest.mark.parametrize("end", [RedisServer.stop, RedisServer.kill])
def test_redis_resumes_on_its_port_with_its_data(tmp_path: Path, end) -> None:
    with RedisServer(tmp_path / "with space") as server, Redis(port=server.port) as client:
        assert client.config_get("maxmemory-policy") == {"maxmemory-policy": "noeviction"}
        client.set("kept", "yes")
        first = server.pid
        end(server)
        assert not psutil.pid_exists(first)
        server.start()
        assert client.get("kept") == b"yes"


def test_redis_takes_more_arguments(tmp_path: Path) -> None:
    with RedisServer(tmp_path, extra=["--requirepass", "sesame", "--appendonly", "no"]) as server:
        with pytest.raises(AuthenticationError), Redis(port=server.port, retry=None) as stranger:
            stranger.ping()
        with Redis(port=server.port, password="sesame") as client:
            assert client.config_get("appendonly") == {"appendonly": "no"}


def test_a_server_that_exits_shows_its_log(tmp_path: Path) -> None:
    server = RedisServer(tmp_path, extra=["--no-such-option", "1"])
    with pytest.raises(SetupError, match=r"(?s)redis exited with status 1.*no-such-option"):
        server.start()
    assert server.pid is None


def test_a_taken_port_is_named(tmp_path: Path) -> None:
    port = free_port()
    with socket.create_server(("127.0.0.1", port)), pytest.raises(SetupError, match=f"{port}: the port is taken"):
        KafkaServer(tmp_path, port).start()
