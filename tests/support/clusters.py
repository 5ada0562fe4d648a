"""Real servers that replicate, on loopback: three Kafka brokers, Redis with Sentinels, and a Redis Cluster."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from redis import Redis, RedisCluster, Sentinel

from forebay.stack import KafkaServer, RedisServer, free_port
from forebay.stack.process import LOOPBACK, is_listening
from forebay.stack.programs import find_redis
from support.servers import eventually

PRIMARY = "main"
_SLOTS = 16_384
# How long a Redis may be silent before it is replaced.
_DOWN_MS = 3000
_QUICK_SYNC = ["--repl-diskless-sync-delay", "0"]


class _Broker(KafkaServer):
    def _properties(self):
        properties = super()._properties()
        voter = properties["controller.quorum.voters"].split(",")[int(properties["node.id"]) - 1].partition("@")[2]
        for key in ("listeners", "advertised.listeners"):
            properties[key] = f"{properties[key].partition(',CONTROLLER')[0]},CONTROLLER://{voter}"
        return properties


@contextmanager
def kafka_cluster(folder, extra=None):
    """Nodes 1 to 3, each a broker and a controller. New topics have Kafka's defaults: one replica, one in sync."""
    voters = ",".join(f"{number}@{LOOPBACK}:{free_port()}" for number in (1, 2, 3))
    shared = {"controller.quorum.voters": voters, "offsets.topic.replication.factor": "3", **(extra or {})}
    brokers = [_Broker(folder / str(number), extra=shared | {"node.id": str(number)}) for number in (1, 2, 3)]
    with ExitStack() as stack:
        for broker in brokers:
            broker.cluster_id = brokers[0].cluster_id
            stack.callback(broker.kill)
            broker.launch()
        for broker in brokers:
            broker.wait_until_ready()
        yield brokers


class _Sentinel(RedisServer):
    def _prepare(self):
        (config := self.directory / "sentinel.conf").write_text("\n".join(self.extra))
        return [str(find_redis()), str(config), "--sentinel", "--bind", LOOPBACK, "--port", str(self.port)]

    def _answers(self):
        return is_listening(self.port)


@dataclass
class Replicated:
    """`nodes` and `sentinels` map each server to a client of it alone. With no Sentinel, the nodes are a Cluster."""

    nodes: dict = field(default_factory=dict)
    sentinels: dict = field(default_factory=dict)

    @property
    def address(self):
        return ",".join(server.address for server in self.sentinels or self.nodes)

    @property
    def settings(self):
        return {"redis_sentinel": PRIMARY} if self.sentinels else {"redis_cluster": True}

    def client(self):
        if self.sentinels:
            return Sentinel([(LOOPBACK, server.port) for server in self.sentinels]).master_for(PRIMARY)
        return RedisCluster(LOOPBACK, next(iter(self.nodes)).port)

    def pairs(self):
        """Each replica that is in sync, by its primary."""
        by_port = {server.port: server for server in self.nodes}
        found = {server: node.info("replication") for server, node in self.nodes.items()}
        return {by_port[i["master_port"]]: server for server, i in found.items() if i.get("master_link_status") == "up"}

    def can_fail_over(self):
        pairs = self.pairs()
        if 2 * len(pairs) < len(self.nodes):
            return False
        if not self.sentinels:
            views = [node.execute_command("CLUSTER NODES").values() for node in self.nodes.values()]
            flags = [[each["flags"] for each in view if "fail" not in each["flags"]] for view in views]
            return all(sum("slave" in each for each in view) == len(pairs) for view in flags)
        [(primary, replica)] = pairs.items()

        def is_informed(sentinel):
            known = sentinel.sentinel_masters()[PRIMARY]
            replicas = [(r["port"], r["is_sdown"], r["master-link-status"]) for r in sentinel.sentinel_slaves(PRIMARY)]
            has_met_all = known["num-other-sentinels"] == len(self.sentinels) - 1
            return has_met_all and known["port"] == primary.port and replicas == [(replica.port, False, "ok")]

        return all(map(is_informed, self.sentinels.values()))

    def cut_off(self, primary):
        """Its replica gets nothing more, and goes on trying."""
        self.nodes[primary].execute_command("ACL", "SETUSER", "default", "-psync", "-sync")
        self.nodes[primary].client_kill_filter(_type="replica")


def _start(stack, server, clients, **login):
    stack.callback(server.kill)
    server.start()
    clients[server] = stack.enter_context(Redis(LOOPBACK, server.port, protocol=2, **login))
    return server


@contextmanager
def redis_with_sentinels(folder, sentinels):
    """A primary and one replica."""
    with ExitStack() as stack:
        redis = Replicated()
        primary = _start(stack, RedisServer(folder / "first", extra=_QUICK_SYNC), redis.nodes)
        following = [*_QUICK_SYNC, "--replicaof", LOOPBACK, str(primary.port)]
        _start(stack, RedisServer(folder / "second", extra=following), redis.nodes)
        eventually(redis.pairs, "the replica")
        config = [
            f"sentinel monitor {PRIMARY} {LOOPBACK} {primary.port} {sentinels // 2 + 1}",
            f"sentinel down-after-milliseconds {PRIMARY} {_DOWN_MS}",
            f"sentinel failover-timeout {PRIMARY} 5000",
        ]
        for number in range(sentinels):
            _start(stack, _Sentinel(folder / f"sentinel-{number}", extra=config), redis.sentinels)
        eventually(redis.can_fail_over, "the Sentinels")
        yield redis


@contextmanager
def redis_cluster(folder, replicas):
    """Three primaries, with no replica or one each."""
    extra = [*_QUICK_SYNC, "--cluster-enabled", "yes", "--cluster-node-timeout", str(_DOWN_MS)]
    # A replica may take over however far behind it is, and stays with its primary.
    extra += ["--cluster-replica-validity-factor", "0", "--cluster-allow-replica-migration", "no"]
    with ExitStack() as stack:
        redis = Replicated()
        for number in range(3 + 3 * replicas):
            node = redis.nodes[_start(stack, RedisServer(folder / str(number), extra=extra), redis.nodes)]
            node.execute_command("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            if number < 3:
                node.execute_command("CLUSTER", "ADDSLOTSRANGE", _SLOTS * number // 3, _SLOTS * (number + 1) // 3 - 1)
        nodes = list(redis.nodes.values())
        for node in nodes:
            for other in redis.nodes:
                node.execute_command("CLUSTER", "MEET", LOOPBACK, other.port)
        eventually(lambda: all("cluster_state:ok" in str(n.execute_command("CLUSTER", "INFO")) for n in nodes), "slots")
        for primary, replica in zip(nodes, nodes[3:], strict=False):
            replica.execute_command("CLUSTER", "REPLICATE", primary.execute_command("CLUSTER", "MYID"))
        if replicas:
            eventually(redis.can_fail_over, "the replicas")
        yield redis
