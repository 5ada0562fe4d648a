"""The pipeline on a real Redis Cluster of three primaries."""

import re

import pytest

from forebay.client import connect
from forebay.stack import free_port
from support.clusters import redis_cluster
from support.pages import read
from support.pipeline import WorkerProcess
from support.servers import address_of, eventually, settings_for

SPACES = [f"space-{number}" for number in range(16)]
SECRET = "The vault's code is heliotrope-seventeen."


@pytest.fixture
def cluster(tmp_path):
    """Each server, with a client of that node alone."""
    with redis_cluster(tmp_path, replicas=0) as cluster:
        yield cluster.nodes


def files_hold(cluster, text):
    try:
        return any(text.encode() in file.read_bytes() for server in cluster for file in server.directory.rglob("*.aof"))
    except FileNotFoundError:  # A rewrite is under way.
        return True


def test_tables_spread_over_a_cluster_and_survive_an_emptied_node_and_an_erasure(kafka_server, cluster, tmp_path):
    # The first node in the address is down.
    nodes = f"redis://127.0.0.1:{free_port()},{next(iter(cluster)).address}"
    address = address_of(settings_for(kafka_server, next(iter(cluster)), redis_url=nodes))
    # The pipeline has just the rights that the manual names.
    rules = re.search(r"ACL SETUSER (forebay on [^`]+)", read("docs/reference/servers.md"))[1]
    for node in cluster.values():
        node.execute_command("ACL", "SETUSER", *rules.replace("~forebay:*", "~*").split())
    login = {"redis_cluster": True, "redis_username": "forebay", "redis_password": "PASSWORD"}
    settings = {**login, "partitions": 4, "erasure_sweep_seconds": 0.5, "sweep_seconds": 3}
    with WorkerProcess(address, tmp_path / "log", **settings), connect(address, **login) as client:

        def answers():
            return [client.admit(space, "What does the event store run on?", 200).text for space in SPACES]

        def secrets():
            return client.admit(SPACES[0], "What is the vault's code?", 200).text

        for space in SPACES:
            client.put(space, id="db", source="memory", text=f"The event store runs on PostgreSQL in {space}.")
        client.put(SPACES[0], id="code", source="memory", text=SECRET)
        before = answers()
        assert all(text.endswith(f"in {space}.") for space, text in zip(SPACES, before, strict=True))
        assert all(node.keys("*:rows") for node in cluster.values())
        assert SECRET in secrets()
        assert files_hold(cluster, "heliotrope")

        client.erase(SPACES[0], id="code")
        assert SECRET not in secrets()
        eventually(lambda: not files_hold(cluster, "heliotrope"), "the nodes' files to be rewritten")

        for node in cluster.values():
            node.flushall()
            assert answers() == before
            assert node.keys("*:rows")
        assert SECRET not in secrets()
        assert not files_hold(cluster, "heliotrope")
        assert all(partition.ready for partition in client.status().partitions)
        assert [node.acl_log() for node in cluster.values()] == [[]] * 3
