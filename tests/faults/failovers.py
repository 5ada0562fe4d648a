"""Faults of replicated servers. Each first proves that it is the fault that it claims to be."""

import json
from itertools import product
from time import sleep
from uuid import uuid4

from kafka.admin import ConfigResource

from faults.checker import read_topic
from faults.rig import PARTITIONS
from support.clusters import PRIMARY
from support.servers import eventually

_TOPICS = ("memory", "tool", "retrieval", "state", "requests", "ledger", "due", "bundles", "receipts", "graduation")


def kill_ledger_leader(rig, load):
    """This broker also coordinates the workers' consumer groups."""
    with rig.admin() as admin:
        [coordinator] = _leaders(admin, "__consumer_offsets")
        assert coordinator in _leaders(admin, rig.topic("ledger")), "the broker leads no ledger partition"
    _lose_broker(rig, load, coordinator)


def kill_controller(rig, load):
    """The others must elect a controller before they can have new leaders for this broker's partitions."""
    with rig.admin() as admin:
        controller = admin.describe_metadata_quorum()["topics"][0]["partitions"][0]["leader_id"]
        assert controller in _leaders(admin, rig.topic("ledger")), "the broker leads no ledger partition"
    _lose_broker(rig, load, controller)


def _lose_broker(rig, load, number):
    broker, topics = rig.servers.brokers[number - 1], [rig.topic(name) for name in _TOPICS]

    def is_replicated(admin):
        return all(len(each["isr_nodes"]) == 3 for each in _partitions(admin, *topics, "__consumer_offsets"))

    with rig.admin() as admin:
        eventually(lambda: is_replicated(admin), "three replicas in sync")
        configs = admin.describe_configs([ConfigResource("TOPIC", name) for name in topics], config_filter="all")
        assert {configs["topic"][name]["min.insync.replicas"]["value"] for name in topics} == {"2"}
    broker.kill()
    load.recover()  # By the other two alone.
    broker.start()
    with rig.admin() as admin:
        eventually(lambda: is_replicated(admin), "the broker to catch up")
        # Kafka would do this by itself within five minutes. It moves the leaders once more, under load.
        admin.elect_leaders(0, raise_errors=False)
        eventually(lambda: number in _leaders(admin, rig.topic("ledger")), "the broker to lead again")
    load.recover()


def _partitions(admin, *topics):
    return [partition for topic in admin.describe_topics(list(topics)) for partition in topic["partitions"]]


def _leaders(admin, topic):
    return {partition["leader_id"] for partition in _partitions(admin, topic)}


def kill_primary(rig, load):
    redis = rig.servers.replicated
    old, new = _fail_over(rig, load, lambda primary: primary.kill())
    if redis.sentinels:
        old.extra += ["--replicaof", "127.0.0.1", str(new.port)]
    old.start()
    eventually(lambda: redis.pairs().get(new) is old, "the old primary to follow the new one")


def replace_primary(rig, load):
    """The old primary runs on, and takes itself for the primary until a Sentinel tells it otherwise."""
    sentinel = next(iter(rig.servers.replicated.sentinels.values()))
    _fail_over(rig, load, lambda _: sentinel.execute_command("SENTINEL", "FAILOVER", PRIMARY))


def _fail_over(rig, load, end_primary):
    """Promote a replica that still has withdrawn candidates, and ask for them before any table role can notice."""
    redis = rig.servers.replicated
    eventually(redis.can_fail_over, "the replicas to be in sync")
    # A Cluster loses the first node in its address, by which a new worker would connect first.
    old, new = next((server, pairs[server]) for pairs in [redis.pairs()] for server in redis.nodes if server in pairs)
    rows = {model: key for model in load.models for key in redis.nodes[old].keys(f"*:{model.space}:rows")}
    assert rows, "the primary holds none of the spaces"
    redis.cut_off(old)
    load.served()
    load.served()
    (rig.folder / "hold-tables").touch()
    try:
        end_primary(old)
        # This worker has never seen the lost writes, so only Redis can tell it that they are missing.
        worker = rig.add_worker()
        eventually(lambda: redis.nodes[new].info("replication")["role"] == "master", "the replica's promotion")
        eventually(lambda: _has_found_tables(worker), "the new worker to reach the new primary")
        _ask_for_withdrawn(rig, load, {model: redis.nodes[new].hgetall(key) for model, key in rows.items()})
    finally:
        (rig.folder / "hold-tables").unlink()
    load.recover()
    assert worker.stop() == 0
    rig.workers.remove(worker)
    return old, new


def _has_found_tables(worker):
    assert worker.process.poll() is None, f"a worker exited: {worker.log.read_text()[-1000:]}"
    return worker.get("/alive")[0] == 200 and worker.health()["problem"] in (None, "the tables are not ready")


def _ask_for_withdrawn(rig, load, tables):
    """The requests name no receipts, and go to every partition of their topic, so that every worker gets some."""
    requests = []
    for model, rows in tables.items():
        living = [id.decode() for id, row in rows.items() if not json.loads(row)[3] and id.startswith(b"c")]
        for is_withdrawn in (lambda held: held is None, lambda held: held and held.revoked):
            ids = [id for id in living if model.states.get(id) and is_withdrawn(model.now(id))]
            assert ids, f"the replica is not behind by both an erasure and a revocation in {model.space}"
            request = {"type": "request", "space": model.space, "query": "x", "budget": 500, "deadline_ms": 1000}
            requests.append(request | {"pin": ids[:1], "scope": {"user": model.states[ids[0]][0].user}})
    asked = {f"behind-{uuid4().hex}": pair for pair in product(range(PARTITIONS), requests)}
    for number in range(PARTITIONS):
        values = [json.dumps(request | {"id": id}).encode() for id, (n, request) in asked.items() if n == number]
        rig.send_raw("requests", [(None, value) for value in values], number)
    sleep(1)

    def answers():
        bundles = (
            json.loads(r.value) for r in read_topic(rig.bootstrap, rig.topic("bundles")) if b"behind-" in r.value
        )
        found = [bundle for bundle in bundles if bundle["request"] in asked]
        return {bundle["request"] for bundle in found} == asked.keys() and found

    for bundle in eventually(answers, "the answers"):
        if not bundle.get("error"):
            load.wrong.append(f"{bundle['space']}: {[item['id'] for item in bundle['items']]} came back in a failover")
