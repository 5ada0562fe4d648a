"""Rebuild, consuming again and dead letters, on a pipeline that the tests may stop and damage."""

import json

import pytest
from huggingface_hub import hf_hub_download
from redis import Redis

from forebay.client import Refused, Unavailable, connect
from forebay.streams.broker import KafkaSender
from forebay.streams.encoder import load_encoder
from forebay.streams.topics import Outgoing
from support.pipeline import WorkerProcess
from support.servers import address_of, eventually, settings_for

QUESTION = "Which database does the event store run on?"


@pytest.fixture(scope="module")
def own(kafka_server, redis_server):
    return settings_for(kafka_server, redis_server)


@pytest.fixture(scope="module")
def worker(own, tmp_path_factory):
    with WorkerProcess(address_of(own), tmp_path_factory.mktemp("repairs") / "worker.log") as process:
        yield process


@pytest.fixture
def live(worker):
    with connect(worker.address) as client:
        yield client


def remember(client, space, id="db", text="The event store runs on PostgreSQL.", **fields):
    return client.put(space, id=id, source="memory", text=text, **fields)


def test_rebuild_mends_damage_beside_a_running_worker(own, worker, live, space, forebay):
    remember(live, space, vector=[1, 0, 0], encoder="theirs")
    before = live.admit(space, "?", 200, vector=[1, 0, 0], encoder="theirs")
    redis = Redis.from_url(own.redis_url.get_secret_value())
    (rows,) = redis.keys(f"{own.prefix}:*{space}:rows")
    stored = redis.hgetall(rows)
    redis.set(rows, "damaged")

    status, partitions, _ = forebay(worker.address, "rebuild")
    assert (status, [each["partition"] for each in partitions]) == (0, [0, 1])
    assert redis.hgetall(rows) == stored
    assert live.admit(space, "?", 200, vector=[1, 0, 0], encoder="theirs").text == before.text != ""


def test_an_emptied_redis_never_looks_like_restraint(own, worker, live, space, forebay, tmp_path):
    remember(live, space)
    with live.watch(space, QUESTION, 200) as watch:
        assert watch.get(60).watch.entered == ("db",)
        assert worker.stop() == 0
        redis = Redis.from_url(own.redis_url.get_secret_value())
        redis.delete(*redis.keys(f"{own.prefix}:*"))
        alone = WorkerProcess(worker.address, tmp_path / "admission.log", "--role", "admission").launch()
        try:
            eventually(lambda: "not ready" in alone.get("/ready")[1], "the admission role")
            with pytest.raises(Unavailable) as refusal:
                live.admit(space, QUESTION, 200, deadline_ms=1000)
            assert refusal.value.code == "tables_not_ready"
            assert forebay(worker.address, "rebuild")[0] == 0
            assert live.admit(space, QUESTION, 200).items[0].id == "db"
            worker.start()  # A rebalance.
        finally:
            assert alone.stop() == 0

        # The watch has outlived its worker, its tables and two rebalances, and goes on counting.
        remember(live, space, "new", "The event store runs on SQLite.", supersedes=["db"])
        news = watch.get(60).watch
        assert (news.sequence, news.entered) == (2, ("new",))


def test_a_watch_ends_with_its_lease(own, worker, live, space):
    watch = {"type": "watch", "space": space, "query": QUESTION, "budget": 200}
    with live.bundles(space) as bundles:
        live.publish_many([watch | {"id": "lapsed", "lease_seconds": 0.000001}, watch | {"id": "standing"}])
        assert bundles.get(60).request == "standing"
        live.publish_many(
            {"type": "put", "space": space, "id": n, "source": "memory", "text": f"The event store runs on node {n}."}
            for n in range(40)
        )
        live.wait(space)
        heard = [bundles.get(60), *iter(lambda: bundles.get(1.5), None)]
    assert {bundle.request for bundle in heard} == {"standing"}
    assert len(heard) < 10, "a burst of 40 puts is coalesced"


def test_consuming_a_topic_again_changes_nothing(own, worker, live, space, forebay, everything_in):
    remember(live, space)
    live.erase(space, all=True)
    remember(live, space, "later")
    before = live.admit(space, QUESTION, 200)
    size = len(everything_in(own, "ledger")["ledger"])

    for topic, start in (("state", ["--from-offset", 0]), ("memory", ["--from-time", "2020-01-01"])):
        status, (counts,), _ = forebay(worker.address, "reconsume", topic, *start)
        assert (status, counts["appended"]) == (0, 0)
        assert counts["known"] >= 1
    assert len(everything_in(own, "ledger")["ledger"]) == size
    after = live.admit(space, QUESTION, 200)
    assert (after.text, after.position, [item.id for item in after.items]) == (before.text, before.position, ["later"])
    assert forebay(worker.address, "reconsume", "memory", "--from-time", "2100-01-01")[1][0]["read"] == 0
    assert "must be one of" in forebay(worker.address, "reconsume", "ledger", "--from-offset", 0)[2]


def test_a_live_space_is_embedded_again_with_another_encoder(worker, live, space, forebay, tmp_path):
    for name, file in {"model.onnx": "onnx/model_quantized.onnx", "tokenizer.json": "tokenizer.json"}.items():
        (tmp_path / name).symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", file))
    live.put(space, id="diet", source="memory", text="The user is vegetarian")
    query = "What should I eat for dinner?"
    vector = list(memoryview(load_encoder(str(tmp_path)).embed_query(query).data).cast("b"))

    def admitted():
        return [item.id for item in live.admit(space, query, 200, vector=vector, encoder=str(tmp_path)).items]

    assert admitted() == []
    for embedded in (1, 0):
        status, (done,), _ = forebay(worker.address, "reembed", "--space", space, "--encoder", tmp_path)
        assert (status, done["embedded"]) == (0, embedded)
    assert admitted() == ["diet"]


def test_a_dead_letter_is_corrected_and_sent_again(own, worker, live, space, forebay, tmp_path):
    put = {"type": "put", "space": space, "id": "db", "event_id": "e1", "source": "memory"}
    with KafkaSender(own) as sender:
        sender.send(
            [Outgoing("memory", None, json.dumps(put | {"txet": "The event store runs on PostgreSQL."}).encode())]
        )
    with pytest.raises(Refused):
        live.admit(space, QUESTION, 200, after=["e1"])
    eventually(lambda: list(live.dead_letters(space)), "the dead letter")

    assert [each["event_id"] for each in forebay(worker.address, "dead-letters", "--space", space)[1]] == ["e1"]
    status, _, stderr = forebay(worker.address, "dead-letters", "resend", "e1", "--space", space)
    assert (status, "still malformed" in stderr) == (1, True)
    (line,) = forebay(worker.address, "dead-letters", "--space", space, "--raw", as_json=False)[1]
    (fixed := tmp_path / "fixed.jsonl").write_text(line.replace("txet", "text"))
    assert forebay(worker.address, "dead-letters", "resend", "--file", fixed)[:2] == (0, [{"sent": 1, "refused": 0}])
    assert live.admit(space, QUESTION, 200).items[0].id == "db"
