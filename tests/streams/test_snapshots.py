"""Snapshots of an index: what is restored answers alike, and erased content does not stay in one."""

import os
import pickle
import subprocess
import sys
from contextlib import closing

import pytest

from forebay.client import Client
from forebay.client.transports.local import LocalBackend
from forebay.core.admission.admit import admit
from forebay.schemas.request import Request
from forebay.streams import clock, snapshots
from forebay.streams.broker import Admin
from forebay.streams.index_cache import IndexCache
from forebay.streams.ledger import Ledger
from forebay.streams.redis_stores import Follower
from forebay.streams.redis_tables import Tables
from forebay.streams.settings import Settings
from forebay.streams.snapshots import decode_index, decompressed, encode_index
from forebay.streams.toolkit import Toolkit

VECTOR = [0.31, -0.77, 0.12, 0.55, -0.29, 0.91, -0.64, 0.08] * 4
ENCODE = """
import pickle, sys
from forebay.core.index import SpaceIndex
from forebay.streams.snapshots import encode_index
(index := SpaceIndex()).update(pickle.load(sys.stdin.buffer).items())
pickle.dump(encode_index(index), sys.stdout.buffer)
"""


@pytest.fixture
def backend():
    backend = LocalBackend(Settings(encoder="none"))
    client = Client(backend)
    client.put("s", id="a", source="memory", text="Tea at five.", vector=[1] * 32, encoder="e", scope={"user": "ann"})
    client.publish_messages("s", "t", [{"role": "user", "content": "When is tea?"}])
    return backend


def test_an_index_from_another_process_equals_one_built_here(backend):
    rows = pickle.dumps(dict(backend.ledger.store.scan("s", "rows")))
    made = subprocess.check_output([sys.executable, "-c", ENCODE], input=rows, env=os.environ | {"PYTHONHASHSEED": "1"})
    theirs, ours = decode_index(pickle.loads(made)), backend.ledger.index("s")
    assert ours.column("thread").any()
    assert all(theirs.column(name).tolist() == ours.column(name).tolist() for name in ours._columns)


def test_a_decoded_index_answers_alike_and_can_change(backend):
    request = Request(space="s", id="r", query="tea", budget=200, scope={"user": "ann"}, vector=VECTOR, encoder="e")
    question, index = backend.toolkit.resolve_request(request, clock.now()), backend.ledger.index("s")
    copy = decode_index(encode_index(index))
    assert admit(copy, question).bundle == admit(index, question).bundle
    copy.update([("a", None)])
    copy.update(backend.ledger.store.scan("s", "rows").items())
    assert admit(copy, question).bundle == admit(index, question).bundle


def test_a_snapshot_of_several_chunks_comes_back_whole():
    data = os.urandom(3_500_000)
    chunks = encode_index(data)
    assert len(chunks) == 4 and len(set(map(len, chunks[:-1]))) == 1
    assert pickle.load(decompressed(chunks)) == data


def test_what_was_erased_is_not_encoded(backend):
    def encoded():
        return decompressed(encode_index(backend.ledger.index("s"))).read()

    client = Client(backend)
    client.put("s", id="b", source="memory", text="Zebraquartz.", vector=VECTOR, encoder="e", thread="zebra-thread")
    client.admit("s", "zebraquartz", 99, vector=VECTOR, encoder="e")
    traces = [b"ebraquartz", b"zebra-thread", backend.ledger.records("s")[-2][1].embeddings[""].data]
    assert all(trace in encoded() for trace in traces)
    client.erase("s", id="b")
    assert not any(trace in encoded() for trace in traces)


@pytest.mark.parametrize("named", [os.getcwd, decode_index, subprocess.Popen])
def test_a_snapshot_cannot_name_other_code(named):
    with pytest.raises(pickle.UnpicklingError, match="does not hold"):
        decode_index(encode_index(named))


def test_a_restored_index_catches_up_and_an_erasure_deletes_it(live_client, live_settings, space, monkeypatch):
    def put(space, id, text, **fields):
        live_client.wait(space, [live_client.put(space, id=id, source="memory", text=text, **fields)])

    def answer(cache):
        request = Request(space=space, id="r", query="When is tea?", budget=200, time="2030-01-01")
        return admit(cache.refresh(space)[0], Toolkit(live_settings).resolve_request(request, 0)).bundle

    live_client.grant(space, [book := f"{space}-book"])
    put(book, "rule", "Tea is free for the staff.")
    for id in "abc":
        put(space, id, f"Tea {id} is at five.", thread="chat")
    with Admin(live_settings) as admin, closing(Tables(live_settings)) as tables:
        follower = Follower(Ledger(admin), tables)
        partition, warm = follower.partition_of(space), IndexCache(follower, 1 << 30)
        encoded = warm.encode(space)
        assert b"for the staff" not in decompressed(encoded.chunks).read()
        assert snapshots.is_stale(partition, space) and snapshots.save(partition, space, *encoded)
        assert not snapshots.is_stale(partition, space)

        put(space, "a", "Tea has moved to six.", version=2)
        restored, restore = [], snapshots.restore
        monkeypatch.setattr(snapshots, "restore", lambda *given: restored.append(restore(*given)) or restored[-1])
        assert answer(IndexCache(follower, 1 << 30)) == answer(warm)
        assert "moved to six" in answer(warm).text and restored[0] is not None

        key = partition.key(space, "snapshot")
        tables.redis.hset(key, f"{snapshots.read_head(partition, space).writer}:0", b"damaged")
        assert answer(IndexCache(follower, 1 << 30)) == answer(warm)
        assert restored[1] is None and snapshots.save(partition, space, *encoded)

        live_client.wait(space, [live_client.erase(space, id="b")])
        assert not snapshots.save(partition, space, *encoded) and not tables.redis.exists(key)
