"""A real cluster of three brokers, which has Kafka's own default of one replica."""

from contextlib import suppress

import pytest

from forebay.schemas.errors import Unavailable
from forebay.streams.broker import LATEST, Admin
from forebay.streams.settings import load_settings
from support.clusters import kafka_cluster
from support.servers import eventually


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    with kafka_cluster(tmp_path_factory.mktemp("cluster"), {"unclean.leader.election.enable": "true"}) as nodes:
        yield nodes


@pytest.fixture
def servers(brokers):
    return ",".join(broker.address for broker in brokers)


@pytest.mark.parametrize(("setting", "replicas", "in_sync"), [(None, 3, "2"), (1, 1, "1")])
def test_new_topics_are_replicated_unless_the_operator_says_otherwise(servers, caplog, setting, replicas, in_sync):
    with Admin(load_settings(f"kafka://{servers}/r{replicas}", replication=setting, partitions=1)) as admin:
        eventually(lambda: admin.brokers() == 3, "three brokers")
        names = [f"r{replicas}.{topic}" for topic in admin.create_missing()]
        eventually(lambda: all(admin._configs().values()), "every broker to know the topics")
        partitions = [each for topic in admin.client.describe_topics(names) for each in topic["partitions"]]
        assert {len(each["replica_nodes"]) for each in partitions} == {replicas}
        for config in admin._configs().values():
            assert (config["min.insync.replicas"], config["unclean.leader.election.enable"]) == (in_sync, "false")
        admin.check_topics()
    assert ("a lost broker may lose data" in caplog.text) == (replicas == 1)


def test_an_admin_follows_a_lost_coordinator_and_a_broker_that_comes_back(brokers, servers):
    with Admin(load_settings(f"kafka://{servers}/lost", partitions=1)) as admin:

        def answers():
            with suppress(Unavailable):
                return (admin.committed("table"), admin.members("table")) == ({}, 0)

        eventually(answers, "a coordinator")
        [partition] = admin.client.describe_topics(["__consumer_offsets"])[0]["partitions"]
        (lost := brokers[(number := partition["leader_id"]) - 1]).kill()
        eventually(answers, "another coordinator")
        lost.start()
        eventually(lambda: admin.brokers() == 3, "three brokers")
        with Admin(admin.settings) as other:
            other.client.create_topics({"lost.ledger": {"assignments": {0: [number]}}}, wait_for_metadata=True)
        eventually(admin.describe, "the topic")
        assert admin.offsets([("ledger", 0)], LATEST) == {("ledger", 0): 0}
