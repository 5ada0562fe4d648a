"""Fixtures that look at a running pipeline from outside: by its commands, and by reading its topics."""

import json
import subprocess

import pytest
from kafka import KafkaConsumer, TopicPartition

from support.pipeline import FOREBAY


@pytest.fixture
def forebay():
    """Runs a command with --json, and gives its exit status, its lines and its stderr."""

    def run(address, *arguments, as_json=True):
        command = [*FOREBAY, *map(str, arguments), "--url", address, *(["--json"] if as_json else [])]
        done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert "Traceback" not in done.stderr, done.stderr
        lines = done.stdout.splitlines()
        return done.returncode, [json.loads(line) for line in lines] if as_json else lines, done.stderr

    return run


@pytest.fixture
def everything_in():
    """Every record of the prefix's topics, by topic, decompressed and read with none of the product's code."""

    def read(settings, *topics):
        consumer = KafkaConsumer(bootstrap_servers=settings.kafka_servers, auto_offset_reset="earliest")
        start = len(settings.prefix) + 1
        names = [
            t for t in consumer.topics() if t.startswith(f"{settings.prefix}.") and t[start:] in (topics or [t[start:]])
        ]
        places = [TopicPartition(name, number) for name in names for number in consumer.partitions_for_topic(name)]
        consumer.assign(places)
        ends, found = consumer.end_offsets(places), {name[start:]: [] for name in names}
        while any(consumer.position(place) < end for place, end in ends.items()):
            for place, records in consumer.poll(100).items():
                found[place.topic[start:]] += records
        consumer.close()
        return found

    return read
