"""Faults of the broker and its topics. Those that stop the workers give the words that must be in the message."""

import json
from time import sleep

from kafka import TopicPartition
from kafka.admin import ConfigResource

from faults.checker import read_topic
from faults.rig import PARTITIONS
from faults.worker_faults import send_poison
from support.servers import eventually


def kill_broker(rig, load):
    rig.servers.kafka.kill()
    sleep(2)
    rig.servers.kafka.start()
    load.recover()


def lose_acknowledgements(rig, load):
    """The broker has the records, and their sender, a client or each role in turn, is not told."""
    sends = {"state": b'"end_task"', "ledger": b'"put"', "bundles": b'"bundle"', "graduation": b'"verdict"'}
    for topic, word in [*sends.items(), ("ledger", b'"ended"'), ("memory", b'"put"')]:
        assert rig.servers.kafka_proxy.lose_reply(rig.topic(topic).encode(), word).wait(30), f"nothing went to {topic}"
        load.recover()


def limit_dead_letters(rig, is_wrong):
    topic, key, limit = rig.topic("dead-letter"), "max.message.bytes", str(64 if is_wrong else 32 << 20)
    with rig.admin() as admin:

        def is_applied():
            return admin.describe_configs([ConfigResource("TOPIC", topic)])["topic"][topic][key]["value"] == limit

        admin.alter_configs([ConfigResource("TOPIC", topic, {key: limit})])
        # The broker applies a setting after it has answered.
        eventually(is_applied, "the new limit")


def refuse_dead_letters(rig, load):
    failures = rig.logs().count("a role failed")
    limit_dead_letters(rig, is_wrong=True)
    try:
        sleep(0.5)
        send_poison(rig, load, 40)
        eventually(lambda: rig.logs().count("a role failed") > failures, "a refused dead letter")
        sleep(3)
    finally:
        limit_dead_letters(rig, is_wrong=False)
    load.recover()


def recreate_inboxes(rig, load):
    """They are drained first: what is deleted before it is consumed is gone."""
    with load.idle():
        _recreate(rig, "memory", "state", "requests", "bundles", "receipts")
    load.recover()


def add_partitions(rig, load):
    with rig.admin() as admin:
        names = ("memory", "state", "requests", "ledger", "due", "bundles")
        admin.create_partitions({rig.topic(name): PARTITIONS + 2 for name in names})
    eventually(lambda: "enlarged" in rig.logs(), "the workers to notice")
    load.recover()


def expire_unread(rig, load):
    """The loss cannot be undone, so it must be told."""
    with load.idle():
        eventually(lambda: not rig.client.status().roles["source"].lag, "the source role's commit")
        for worker in rig.workers:
            worker.stop()
        event = {"type": "put", "space": "expired", "id": "a", "source": "tool", "text": "gone"}
        *_, (topic, _, offset) = rig.send_raw("tool", [(b"expired", json.dumps(event).encode())] * 5, partition=0)
        with rig.admin() as admin:
            admin.delete_records({TopicPartition(topic, 0): offset + 1})
        load.poison.append((topic, 0, offset - 4))
        rig.staff()
    load.recover()
    assert "expired before they were consumed" in rig.logs()


def recreate_ledger(rig):
    _recreate(rig, "ledger")
    return "forebay rebuild --force"


def truncate_ledger(rig):
    topic = rig.topic("ledger")
    with rig.admin() as admin:
        admin.alter_configs([ConfigResource("TOPIC", topic, {"cleanup.policy": "delete"})])
        sleep(0.5)
        admin.delete_records({TopicPartition(topic, 0): 1})
    rig.redis.delete(f"{rig.prefix}:{{0}}:meta")
    return "Restore the topic"


def write_newer_format(rig):
    records = read_topic(rig.bootstrap, rig.topic("ledger"))
    record = next(record for record in records if record.value and b":f:" in record.key)
    newer = json.dumps(json.loads(record.value) | {"format": 999}).encode()
    rig.send_raw("ledger", [(record.key + b"0newer", newer)], record.partition)
    return "upgrade Forebay"


def _recreate(rig, *names):
    """The workers create them again."""
    topics = [rig.topic(name) for name in names]
    with rig.admin() as admin:
        admin.delete_topics(topics)
        sleep(0.5)
        eventually(lambda: set(topics) <= set(admin.list_topics()), "the topics to be created again")
