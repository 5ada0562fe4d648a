"""The topics, through a Kafka client that shares nothing with Forebay's and partitions keys differently."""

import base64
import json
import subprocess

import pytest

from support.servers import eventually


@pytest.fixture
def kcat(live_worker, live_settings):
    class Kcat:
        def _run(self, topic, *arguments, input=b""):
            command = ["kcat", "-b", live_settings.kafka_servers, "-t", f"{live_settings.prefix}.{topic}", *arguments]
            return subprocess.run(command, input=input, capture_output=True, check=True, timeout=60).stdout

        def produce(self, topic, *records, options=()):
            lines = [record if isinstance(record, bytes) else json.dumps(record).encode() for record in records]
            self._run(topic, "-P", *options, input=b"\n".join(lines))

        def find(self, topic, matches):
            def look():
                lines = self._run(topic, "-C", "-e", "-q", "-X", "fetch.wait.max.ms=50").splitlines()
                return [record for record in map(json.loads, lines) if matches(record)]

            return eventually(look, f"a record on {topic}")[0]

    return Kcat()


def put(space, id, **fields):
    text = f"The event store has a {id}."
    return {"type": "put", "space": space, "id": id, "event_id": id, "source": "memory", "text": text, **fields}


def request(space, **fields):
    return {"type": "request", "space": space, "id": "r", "query": "What has the event store?", "budget": 300, **fields}


def test_records_with_any_key_or_none_reach_one_bundle(kcat, space):
    kcat.produce("memory", put(space, "replica"))
    kcat.produce("retrieval", put(space, "backup", source="retrieval"), options=["-k", space, "-z", "zstd"])
    kcat.produce("state", put(space, "monitor", source="state"), options=["-k", "anything", "-z", "lz4"])
    kcat.produce("requests", request(space, after=["replica", "backup", "monitor"]))
    bundle = kcat.find("bundles", lambda bundle: bundle["space"] == space)
    assert {item["id"] for item in bundle["items"]} == {"replica", "backup", "monitor"}


def test_bad_records_are_dead_lettered_and_the_next_flows_on(kcat, space):
    binary, misspelt = b"\xff\xfe" + space.encode(), put(space, "secret", scpoe={"user": "a"})
    kcat.produce("memory", binary, misspelt, put(space, "replica"), options=["-p", "0"])
    kcat.produce("requests", request(space, after=["replica"]), request(space, id="bad", budget=-1))

    letter = kcat.find("dead-letter", lambda letter: letter["event_id"] == "secret" and letter["space"] == space)
    assert (json.loads(letter["text"]), letter["origin"]["partition"]) == (misspelt, 0)
    assert "`scpoe`" in letter["error"]["message"]
    unreadable = kcat.find("dead-letter", lambda letter: letter.get("base64") == base64.b64encode(binary).decode())
    assert unreadable["origin"]["offset"] == letter["origin"]["offset"] - 1
    good, bad = (
        kcat.find("bundles", lambda b, id=id: (b["space"], b["request"]) == (space, id)) for id in ("r", "bad")
    )
    assert [item["id"] for item in good["items"]] == ["replica"]
    assert (bad["error"]["code"], "`budget`" in bad["error"]["message"]) == ("invalid_record", True)
