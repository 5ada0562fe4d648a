"""New topics on a real cluster of three brokers, which has Kafka's own default of one replica."""

import uuid
from contextlib import ExitStack

import pytest

from forebay.stack import KafkaServer, free_port
from forebay.streams.broker import Admin
from forebay.streams.settings import load_settings
from support.servers import eventually


class Node(KafkaServer):
    def __init__(self, folder, number, controller):
        super().__init__(folder / str(number), extra={"unclean.leader.election.enable": "true"})
        self._number, self._controller = number, controller

    def _properties(self):
        properties = super()._properties()
        for key in ("listeners", "advertised.listeners"):
            own = properties[key].partition(",CONTROLLER")[0]
            properties[key] = f"{own},CONTROLLER://{self._controller}" if self._number == 1 else own
        roles = "broker,controller" if self._number == 1 else "broker"
        voters = f"1@{self._controller}"
        return properties | {"node.id": str(self._number), "process.roles": roles, "controller.quorum.voters": voters}


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder, controller, cluster_id = tmp_path_factory.mktemp("cluster"), f"127.0.0.1:{free_port()}", uuid.uuid4()
    with ExitStack() as stack:
        nodes = [Node(folder, number, controller) for number in (1, 2, 3)]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(uuid, "uuid4", lambda: cluster_id)
            for node in nodes:
                stack.callback(node.kill)
                node.launch()
        for node in nodes:
            node.wait_until_ready()
        yield ",".join(node.address for node in nodes)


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
