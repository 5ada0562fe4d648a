"""The campaign's own servers, and a deployment of two workers on them under a fresh prefix."""

import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from uuid import uuid4

from kafka import KafkaAdminClient, KafkaProducer
from redis import Redis

from faults.proxy import Proxy
from forebay.client import connect
from forebay.stack import KafkaServer, RedisServer, free_port
from forebay.streams.settings import Settings
from support.clusters import Replicated, kafka_cluster, redis_cluster, redis_with_sentinels
from support.pipeline import WorkerProcess
from support.servers import eventually

PARTITIONS = 4
RELEASE = "ad0a84e"
LAYERS = ("schemas", "core", "streams", "agents", "apps")
# Frequent sweeps make rebuilds meet tombstones.
SETTINGS = {"partitions": PARTITIONS, "erasure_sweep_seconds": 15, "sweep_seconds": 40, "max_waiting": 200}
# Even these small spaces get snapshots, which race with their erasures and are restored after a takeover.
SETTINGS["snapshot_rows"] = 10


@dataclass
class Servers:
    kafka: KafkaServer
    redis: RedisServer
    kafka_proxy: Proxy | None = None
    redis_proxy: Proxy | None = None
    # If they are there, the deployment uses these in place of the single servers.
    brokers: list = field(default_factory=list)
    replicated: Replicated | None = None


@contextmanager
def own_servers(folder):
    with ExitStack() as stack:
        kafka, behind = KafkaServer(folder / "kafka"), free_port()
        redis = RedisServer(folder / "redis", extra=["--enable-debug-command", "local"])
        proxies = [stack.enter_context(closing(Proxy(port))) for port in (behind, redis.port)]
        listeners = f"PLAINTEXT://{kafka.address},PROXIED://127.0.0.1:"
        kafka.extra = {
            "listeners": f"{listeners}{behind}",
            "advertised.listeners": f"{listeners}{proxies[0].port}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,PROXIED:PLAINTEXT",
        }
        for server in (kafka, redis):
            stack.callback(server.kill)
            server.start()
        yield Servers(kafka, redis, *proxies)


@contextmanager
def rig_for(family, servers, folder, mutant):
    """A deployment for a family of faults, with the further servers that the family needs."""
    own, settings = folder / f"{family}-{uuid4().hex[:8]}", {}
    with ExitStack() as stack:
        match family:
            case "brokers":
                servers = replace(servers, brokers=stack.enter_context(kafka_cluster(own)))
            case "sentinel":
                servers = replace(servers, replicated=stack.enter_context(redis_with_sentinels(own, sentinels=3)))
            case "cluster":
                servers = replace(servers, replicated=stack.enter_context(redis_cluster(own, replicas=1)))
            case "encoder":
                settings["encoder"] = Settings.model_fields["encoder"].default
        rig = stack.enter_context(Rig(servers, folder, family == "proxied", mutant, **settings))
        rig.release = _unpack_release(own) if family.startswith("upgrade") else None
        yield rig


def _unpack_release(folder):
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE, *LAYERS], cwd=Path(__file__).parents[2])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


class Rig(ExitStack):
    def __init__(self, servers, folder, is_proxied=False, mutant="", **settings):
        super().__init__()
        self.servers, self.prefix = servers, f"faults-{uuid4().hex[:8]}"
        self.folder = folder / self.prefix
        self.folder.mkdir(parents=True)
        kafka, redis = (servers.kafka_proxy, servers.redis_proxy) if is_proxied else (servers.kafka, servers.redis)
        brokers, replicated = [broker.address for broker in servers.brokers], servers.replicated
        self.bootstrap = brokers or [servers.kafka.address]
        kafka_address = ",".join(brokers) or f"127.0.0.1:{kafka.port}"
        redis_address = replicated.address if replicated else f"127.0.0.1:{redis.port}"
        self.address = f"kafka://{kafka_address}/{self.prefix}?redis={redis_address}"
        self.workers = []
        # The folder of an earlier release. While it is set, new workers run that code.
        self.release = None
        reaching = replicated.settings if replicated else {}
        self._mutant, self._settings = mutant, SETTINGS | reaching | settings
        self.redis = self.enter_context(replicated.client() if replicated else Redis("127.0.0.1", servers.redis.port))
        self.client = self.enter_context(connect(self.address, encoder="none", **reaching))

    def add_worker(self, *arguments):
        variables = [f"FAULTS_FOLDER={self.folder}", f"FAULTS_MUTANT={self._mutant}", "OPENBLAS_NUM_THREADS=1"]
        program = [str(Path(__file__).with_name("launcher.py"))]
        if self.release:
            variables.append("PYTHONPATH=" + ":".join(str(self.release / layer) for layer in LAYERS))
            program = ["-m", "forebay.cli"]
        command, log = ["env", *variables, sys.executable, "-P", *program], self.folder / f"{uuid4().hex[:6]}.log"
        worker = WorkerProcess(self.address, log, *arguments, command=command, **self._settings)
        self.callback(worker.kill)
        self.workers.append(worker.launch())
        return worker

    def staff(self, count=2):
        """Replace the workers that have ended, and wait until all are ready."""
        self.workers = [worker for worker in self.workers if worker.process.poll() is None]
        while len(self.workers) < count:
            self.add_worker()

        def is_ready(worker):
            assert worker.process.poll() is None, f"a worker exited: {worker.log.read_text()[-1000:]}"
            return worker.get("/ready")[0] == 200

        eventually(lambda: all(map(is_ready, self.workers)), "the workers to be ready", 90)

    def arm(self, point, action):
        (self.folder / "next").write_text(action)
        (self.folder / "next").rename(self.folder / point)

    def spring(self, point, action):
        """Gives the worker that reached the point."""
        for old in self.folder.glob(f"{point}.*"):
            old.unlink()
        self.arm(point, action)
        claimed = eventually(lambda: next(self.folder.glob(f"{point}.*"), None), f"a worker to reach {point}")
        return next(worker for worker in self.workers if claimed.suffix == f".{worker.process.pid}")

    def topic(self, name):
        return f"{self.prefix}.{name}"

    def admin(self):
        return closing(KafkaAdminClient(bootstrap_servers=self.bootstrap))

    def send_raw(self, topic, records, partition=None):
        """Pairs of a key and a value, as any Kafka producer would send them. Gives each one's place."""
        with closing(KafkaProducer(bootstrap_servers=self.bootstrap)) as producer:
            futures = [producer.send(self.topic(topic), value, key, partition=partition) for key, value in records]
            return [(sent.topic, sent.partition, sent.offset) for sent in (future.get(60) for future in futures)]

    def logs(self):
        return "".join(path.read_text() for path in self.folder.glob("*.log"))
