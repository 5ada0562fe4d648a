"""What commit 07641d6 stored opens whole. Its fixtures never change."""

import json
from pathlib import Path

from faults.rig import Rig, Servers
from forebay.client import connect
from formats.stored import NEVER_SWEEP, SPACE, assert_whole, holds, lines, load
from support.commands import forebay
from support.provider_rules import check_request
from support.transcripts import THANKS

RELEASE = "07641d6"
FOLDER = Path(__file__).with_name(RELEASE)


def test_the_release_wrote_format_1():
    def shapes(folder):
        entries = [json.loads(line["value"]) for line in lines(folder, "ledger") if line["value"]]
        tables = [line["key"] for line in lines(folder, "tables")]
        return {(entry["format"], entry["body"]["type"], name) for entry in entries for name in entry["body"]}, tables

    (fields, tables), (released_fields, released_tables) = shapes(1), shapes(RELEASE)
    assert fields <= released_fields
    assert {format for format, _, _ in released_fields} == {1}
    assert set(tables) <= set(released_tables)


def without_cache_marks(value):
    """Where the cache breakpoints go is Forebay's own choice, which a release may change."""
    if isinstance(value, dict):
        return {key: without_cache_marks(inner) for key, inner in value.items() if key != "cache_control"}
    return [without_cache_marks(inner) for inner in value] if isinstance(value, list) else value


def assert_transcripts_render(client):
    for old in lines(RELEASE, "rendered"):
        space, ids = old["format"], old.pop("ids")
        for format in ("openai-chat", "openai-responses", "anthropic"):
            bundle = client.admit(space, THANKS, 20_000, scope={"task": space}, format=format, pin=ids)
            check_request(bundle, types=False)
            assert {item.id for item in bundle.items} == set(ids)
            if format == old["format"]:
                assert holds(bundle.model_dump(mode="json"), without_cache_marks(old))
    stored = [event["id"] for event in client.export("library")]
    text = client.admit("library", "?", 20_000, pin=stored).text
    assert all(words in text for words in ("valid for a day", "its own ticket", "The map."))


def test_its_export_is_published_whole(monkeypatch):
    monkeypatch.setenv("FOREBAY_ENCODER", "none")
    events = lines(RELEASE, "export")
    assert forebay("run", FOLDER / "export.jsonl").status == 0
    with connect() as client:
        client.publish_many(events)
        assert_transcripts_render(client)
        again = {
            (put["space"], put["id"]): put for space in {e["space"] for e in events} for put in _puts(client, space)
        }
        assert again[SPACE, "depth"].pop("hold")
        assert again == {(event["space"], event["id"]): event for event in events if event["type"] == "put"}
        assert [held.candidate.id for held in client.reviews(SPACE)] == ["depth"]


def _puts(client, space):
    return [event for event in client.export(space) if event["type"] == "put"]


def test_its_ledger_tables_and_topics_open_whole(kafka_server, redis_server, tmp_path):
    outputs = lines(RELEASE, "outputs")
    with Rig(Servers(kafka_server, redis_server), tmp_path, partitions=1, **NEVER_SWEEP) as rig:
        load(rig, RELEASE)
        for topic in ("bundles", "graduation", "dead-letter"):
            rig.send_raw(topic, [(r["key"].encode(), r["value"].encode()) for r in outputs if r["topic"] == topic])
        # The release's subscribers needed only Kafka, so no worker runs yet.
        reader = rig.enter_context(connect(rig.address.partition("?")[0]))
        with reader.bundles(from_start=True) as bundles, reader.verdicts(from_start=True) as verdicts:
            for topic, subscription in {"bundles": bundles, "graduation": verdicts}.items():
                for old in (json.loads(record["value"]) for record in outputs if record["topic"] == topic):
                    assert holds(subscription.get(30).model_dump(mode="json"), old)
        assert [letter.event_id for letter in reader.dead_letters()] == ["bad"]
        rig.staff(1)
        assert_whole(rig.client)
        assert_transcripts_render(rig.client)
        assert rig.client.why("anthropic", "step").stories
        assert "built the tables" not in rig.logs()
        rig.redis.delete(*rig.redis.keys(f"{rig.prefix}:*"))
        assert_transcripts_render(rig.client)
        assert "built the tables" in rig.logs()
