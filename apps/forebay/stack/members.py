"""The members of the stack: Apache Kafka, Redis, and a worker and the gateway, which are `forebay` commands."""

import json
import os
import sys
import uuid
from collections.abc import Mapping, Sequence
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from kafka import KafkaAdminClient
from kafka.errors import KafkaError
from redis import AuthenticationError, Redis, RedisError, ResponseError
from redis.backoff import NoBackoff
from redis.retry import Retry

from forebay.stack.process import LOOPBACK, free_port, is_listening
from forebay.stack.programs import find_java, find_kafka_jars, find_redis
from forebay.stack.server import Server

MAX_MESSAGE_BYTES = 36 << 20

_PROPERTIES = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "INTERNAL",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL",
    "log.dirs": "data",
    "auto.create.topics.enable": "false",
    "message.max.bytes": str(MAX_MESSAGE_BYTES),
    "offsets.topic.num.partitions": "1",
    "offsets.topic.replication.factor": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "share.coordinator.state.topic.replication.factor": "1",
    "share.coordinator.state.topic.min.isr": "1",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    # A broker that was killed is let back in only when its old session has lapsed.
    "broker.heartbeat.interval.ms": "500",
    "broker.session.timeout.ms": "6000",
    # Erased content leaves the disk within seconds.
    "log.cleaner.backoff.ms": "1000",
    "log.cleaner.dedupe.buffer.size": str(16 << 20),
    "log.initial.task.delay.ms": "1000",
    "log.retention.check.interval.ms": "1000",
    "log.segment.delete.delay.ms": "500",
    "num.network.threads": "2",
    "num.io.threads": "4",
}
_JAVA_OPTIONS = (
    "-Xms128m",
    "-Xmx1g",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:+ExitOnOutOfMemoryError",
    "-Djava.net.preferIPv4Stack=true",
    "-Dlog4j2.configurationFile=log4j2.properties",
)
_LOGGING = {
    "appender.out.type": "Console",
    "appender.out.name": "out",
    "appender.out.layout.type": "PatternLayout",
    "appender.out.layout.pattern": "%d %p %c{1}: %m%n",
    "rootLogger": "WARN, out",
}

_CONNECTION_PREFIXES = ("FOREBAY_KAFKA_", "FOREBAY_REDIS_")
# One broker cannot hold a second replica.
_CLUSTER_SETTINGS = ("FOREBAY_REPLICATION",)


class KafkaServer(Server):
    """One process that is both broker and KRaft controller. `extra` overrides its properties, anew at each start.

    To secure the port, set `listeners`, say to `SASL_SSL://127.0.0.1:PORT`. The two plain listeners
    through which the process talks to itself are added to whatever is given.
    """

    name = "kafka"

    def __init__(self, directory: Path | str, port: int | None = None, extra: Mapping[str, str] | None = None) -> None:
        super().__init__(directory, port)
        self.extra = dict(extra or {})
        # Relative paths spare us Java's rules for commas, colons and spaces in a folder's name.
        self.working_directory = self.directory
        self.cluster_id = uuid.uuid4().hex[:22]
        self._internal_port = 0

    def _prepare(self) -> list[str]:
        java = find_java()
        command = [str(java), *_JAVA_OPTIONS, "-cp", f"{find_kafka_jars(java)}/*"]
        self._internal_port = free_port()
        properties = self._properties()
        _write_properties(self.directory / "server.properties", properties)
        _write_properties(self.directory / "log4j2.properties", _LOGGING)
        if not (self.directory / properties["log.dirs"].split(",")[0] / "meta.properties").exists():
            storage = ["kafka.tools.StorageTool", "format", "-t", self.cluster_id, "-c", "server.properties"]
            formatter = self._spawn([*command, *storage])
            try:
                if formatter.wait():
                    raise self._failure("could not format its storage")
            finally:
                formatter.kill()
        return [*command, "kafka.Kafka", "server.properties"]

    def _properties(self) -> dict[str, str]:
        controller = f"{LOOPBACK}:{free_port()}"
        own_listeners = f",INTERNAL://{LOOPBACK}:{self._internal_port},CONTROLLER://{controller}"
        properties = {
            **_PROPERTIES,
            "controller.quorum.voters": f"1@{controller}",
            "listeners": f"PLAINTEXT://{self.address}",
            **self.extra,
        }
        properties.setdefault("advertised.listeners", properties["listeners"])
        properties["listeners"] += own_listeners
        properties["advertised.listeners"] += own_listeners
        properties["listener.security.protocol.map"] += ",INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT"
        return properties

    def _answers(self) -> bool:
        if not is_listening(self._internal_port):
            return False
        try:
            admin = KafkaAdminClient(bootstrap_servers=f"{LOOPBACK}:{self._internal_port}", request_timeout_ms=5000)
            try:
                return bool(admin.describe_cluster()["brokers"])
            finally:
                admin.close()
        except KafkaError:
            return False


def _write_properties(path: Path, properties: Mapping[str, str]) -> None:
    """Java reads properties as Latin-1, with the backslash escapes that JSON has."""
    path.write_text("".join(f"{name}={json.dumps(value)[1:-1]}\n" for name, value in properties.items()))


class RedisServer(Server):
    """It never evicts, and keeps an append-only file. `extra` arguments override ours, anew at each start."""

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


class Service(Server):
    port_option: str
    ready_path: str

    def __init__(self, directory: Path, port: int | None, url: str) -> None:
        super().__init__(directory, port)
        self._url = url
        # It keeps our working directory, for relative paths in settings, but imports nothing from there.
        self.environment = {**without_connection_settings(os.environ), "PYTHONSAFEPATH": "1", "PYTHONUNBUFFERED": "1"}

    def _prepare(self) -> list[str]:
        return [sys.executable, "-m", "forebay.cli", self.name, "--url", self._url, self.port_option, str(self.port)]

    def _answers(self) -> bool:
        # Not urllib, which would send this through the user's proxy.
        with closing(HTTPConnection(LOOPBACK, self.port, timeout=5)) as connection:
            try:
                connection.request("GET", self.ready_path)
                return connection.getresponse().status == 200
            except (OSError, HTTPException):
                return False


class WorkerProcess(Service):
    name = "worker"
    port_option = "--health-port"
    ready_path = "/ready"
    # Its first start downloads the encoder.
    start_seconds = 600


class GatewayProcess(Service):
    name = "gateway"
    port_option = "--port"
    ready_path = "/health"


def without_connection_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """Keep a user's settings for other servers away from the private ones."""
    # Settings are read in any letter case.
    return {
        name: value
        for name, value in environment.items()
        if not name.upper().startswith(_CONNECTION_PREFIXES) and name.upper() not in _CLUSTER_SETTINGS
    }
