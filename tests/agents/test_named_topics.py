"""A real worker on an operator's own topics."""

import json
import os
from contextlib import closing
from pathlib import Path

from kafka import KafkaProducer

from forebay.client import connect
from forebay.streams.broker import Admin
from support.commands import forebay, put
from support.mappers import install_mappers
from support.pipeline import WorkerProcess
from support.servers import address_of, eventually


def test_a_worker_reads_named_topics_and_a_fixed_mapper_catches_up(settings, tmp_path, monkeypatch):
    address, events, tickets = address_of(settings), f"events-{settings.prefix}", f"{settings.prefix}.tickets"
    monkeypatch.syspath_prepend(install_mappers(tmp_path))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(Path(__file__).parents[1])]))
    monkeypatch.setenv("FOREBAY_TOPICS", f"{events},{tickets}=tickets:help")
    monkeypatch.setenv("FOREBAY_ENCODER", "none")
    envelope = {"specversion": "1.0", "id": "1", "source": "/crm", "type": "noted"}

    with Admin(settings) as admin, closing(KafkaProducer(bootstrap_servers=settings.kafka_servers)) as producer:

        def send(topic, value, partition=0):
            producer.send(topic, json.dumps(value).encode(), partition=partition).get(60)

        def texts(space):
            return sorted(event["text"] for event in client.export(space) if event["type"] == "put")

        admin.client.create_topics({events: {"num_partitions": 1}, tickets: {"num_partitions": 3}})
        admin.client.wait_for_topics([events, tickets], 30_000)
        send(events, put("help", "gone", "Deleted before Forebay came."))
        admin.client.delete_records({admin.partition((f"/{events}", 0)): 1})
        send(events, envelope | {"data": put("help", "early", "Sent before the worker started.")})
        with WorkerProcess(address, tmp_path / "log") as worker, connect(address) as client:
            send(tickets, {"id": 1, "subject": "A private matter."}, partition=2)
            send(tickets, {"id": 2, "title": "The printer jams."}, partition=2)
            send(f"{settings.prefix}.memory", envelope | {"id": "2", "data": put("help", "own", "On Forebay's topic.")})
            eventually(lambda: not any(role.lag for role in client.status().roles.values()), "the records")
            assert texts("help") == ["On Forebay's topic.", "Sent before the worker started.", "The printer jams."]
            [letter] = client.dead_letters()
            assert (letter.space, letter.origin.topic, "KeyError" in letter.error.message) == ("help", tickets, True)
            assert "private matter" in letter.text
            assert "private matter" not in worker.log.read_text()

            monkeypatch.setenv("TICKETS_FIXED", "1")
            [counts] = forebay("reconsume", tickets, "--from-offset", 0, "--url", address, "--json").json
            assert counts == {"read": 2, "known": 1, "appended": 1, "malformed": 0}
            assert "A private matter." in texts("help")

            admin.client.delete_topics([events])
            eventually(lambda: f"there is no topic {events}" in worker.log.read_text(), "the worker's complaint")
            client.put("help", id="later", source="memory", text="The other topics are still served.")
            assert client.admit("help", "?", 100, pin=["later"]).items
    refused = WorkerProcess(address, tmp_path / "refused").launch()
    assert refused.process.wait(60) == 1
    assert f"there is no topic {events}" in refused.log.read_text()
