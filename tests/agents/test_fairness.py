"""One space's import or cold load does not make another wait, and a text is embedded once."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

from forebay.agents.scheduler import Loaders
from forebay.client import Client, connect
from forebay.client.transports.local import LocalBackend
from forebay.schemas.codec import check, encode
from forebay.schemas.ledger import Embedding
from forebay.streams.broker import KafkaSender
from forebay.streams.encoder import EmbeddingCache
from forebay.streams.settings import Settings
from forebay.streams.topics import Outgoing


def test_a_put_overtakes_an_import_on_its_partition_and_each_space_keeps_its_order(live_settings, live_address, space):
    def record(name, event_id, **fields):
        return Outgoing("retrieval", None, encode(check({"space": name, "event_id": event_id, **fields})), 0)

    put = {"type": "put", "source": "retrieval"}
    importer, late = f"{space}-importer", {"time": "2100-01-01T00:00:00Z"}
    records = [record(importer, f"e{n}", id=f"p{n}", text=f"{space} passage {n}.", **put, **late) for n in range(150)]
    records += [record(importer, "erasure", type="erase", all=True), record(space, "small", id="a", text="Tea.", **put)]
    with KafkaSender(live_settings) as sender, connect(live_address) as client:
        sender.send(records)
        assert client.wait(importer, ["erasure"], 60)["erasure"].count == 150
        assert client.wait(space, ["small"])["small"].status == "applied"
        times = [client.history(space, "a").versions[0].appended, client.history(importer, "p0").happenings[0].time]
    assert times[0] < times[1]


def test_a_text_is_embedded_once_whatever_its_space_or_id(monkeypatch):
    backend, texts = LocalBackend(Settings()), []
    encoder = backend.toolkit.encoder
    embed = encoder.embed_candidate
    monkeypatch.setattr(encoder, "embed_candidate", lambda c, threads: texts.append(c.text) or embed(c, threads))
    for space, id, text in [("a", "x", "Tea at five."), ("b", "y", "Tea at five."), ("b", "z", "Lunch at noon.")]:
        Client(backend).put(space, id=id, source="memory", text=text)
    assert texts == ["Tea at five.", "Lunch at noon."]


def test_the_embedding_cache_drops_what_was_used_longest_ago():
    cache, made = EmbeddingCache(25_000), []
    for text in "abacab":
        cache.get("query", text, lambda t=text: made.append(t) or Embedding(encoder="e", size=1, data=bytes(10_000)))
    assert made == list("abcb")


async def _answer_during_loads():
    may_finish = threading.Event()
    with ThreadPoolExecutor(1) as requests:
        loaders = Loaders(requests, lambda: None)

        def load():
            loaders.give_way()
            return may_finish.wait(30)

        loads = [asyncio.ensure_future(loaders.run(load)) for _ in range(3)]
        await asyncio.sleep(0)
        await loaders.run(may_finish.set)
        finished = await asyncio.gather(*loads)
        loaders.close()
    return finished


def test_loads_leave_the_request_threads_free():
    assert asyncio.run(_answer_during_loads()) == [True] * 3
