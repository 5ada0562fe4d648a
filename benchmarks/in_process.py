"""A whole admission through the in-process client, against its peers and as a space grows."""

import gc
from collections import defaultdict
from collections.abc import Callable
from cProfile import Profile
from functools import partial
from statistics import mean

from benchmarks import peers
from benchmarks.bench import Bench, Figures
from benchmarks.corpus import BUDGET, Corpus
from benchmarks.timing import paced, summary
from forebay.client import Client
from forebay.client.transports.local import LocalBackend
from forebay.schemas.bundle import Bundle
from forebay.streams.settings import Settings
from forebay.streams.toolkit import Toolkit

_RATE = 30
_ROUNDS = 4
_WARM_UP = 20
_STEPS = {
    "embed the query": "Encoder.embed_query",
    "search and score": "RelevanceIndex.score",
    "decode rows": "decode_row",
    "make offers": "make_offers",
    "pack, render and count": "Packer.pack",
}


def client_with(corpus: Corpus, size: int) -> Client:
    backend = LocalBackend(Settings(embedding_cache_bytes=0))
    for start in range(0, size, 1000):
        backend.ledger.append(corpus.entries("s", range(start, min(start + 1000, size))))
    return Client(backend)


def admission(bench: Bench) -> Figures:
    corpus, small, large = bench.corpus, bench.sized(10_000), bench.sized(100_000)
    texts = [corpus.put("s", number).text for number in range(small)]
    vectors = peers.first_vectors([corpus.embedding(number, text) for number, text in enumerate(texts)])
    threads = Toolkit(Settings()).lone_threads
    collection = peers.Collection(texts, vectors, corpus.encoder, threads)
    bundles: dict[str, list[Bundle]] = defaultdict(list)

    def admit(name: str, client: Client, policy: str, query: str) -> Bundle:
        bundles[name].append(bundle := client.admit("s", query, BUDGET, policy=policy))
        return bundle

    with peers.redis_vector_set(collection, bench.redis) as vector_set:
        calls: dict[str, Callable[[str], object]] = {
            "admit_10k": partial(admit, "admit_10k", client_with(corpus, small), "default"),
            "admit_100k": partial(admit, "admit_100k", client_with(corpus, large), "default"),
            "admit_fast_10k": partial(admit, "admit_fast_10k", client_with(corpus, small), "fast"),
            "bm25s_and_scan_10k": peers.bm25s_and_scan(collection),
            "query_encoder": partial(corpus.encoder.embed_query, threads=threads),
        }
        if vector_set:
            calls["redis_vector_set_10k"] = vector_set
        gc.collect()
        gc.freeze()  # Or each would pay for collections that walk the others' stores.
        found = _in_turns(calls, [question.text for question in corpus.questions], bench.sized(240))
    for size in ("10k", "100k"):
        found[f"profile_{size}"] = _profile(calls[f"admit_{size}"], [q.text for q in corpus.questions[500:600]])
    for name, made in bundles.items():
        found[name] |= contents(made)
    return found | {
        "admit_vs_hybrid": found["admit_10k"]["p50"] / found["bm25s_and_scan_10k"]["p50"],
        "fast_admit_vs_hybrid": found["admit_fast_10k"]["p50"] / found["bm25s_and_scan_10k"]["p50"],
        "admit_growth": found["admit_100k"]["p50"] / found["admit_10k"]["p50"],
    }


def contents(bundles: list[Bundle]) -> Figures:
    """An empty bundle is cheap, so a latency is reported with what it bought."""
    return {
        "mean_items": round(mean(len(bundle.items) for bundle in bundles), 1),
        "mean_tokens": round(mean(bundle.tokens for bundle in bundles)),
        "empty": round(mean(not bundle.items for bundle in bundles), 3),
    }


def _in_turns(calls: dict[str, Callable[[str], object]], queries: list[str], count: int) -> Figures:
    """All take turns, so that a slow spell of the machine falls on each. None is asked anything twice."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for name, call in calls.items():
        if not any([call(query) for query in queries[-_WARM_UP:]]):  # noqa: C419
            raise RuntimeError(f"{name} finds nothing")
    for turn in range(_ROUNDS):
        asked = queries[turn:count:_ROUNDS]
        for name, call in calls.items():
            seconds[name] += paced(call, asked, _RATE)
    return {name: summary(taken) for name, taken in seconds.items()}


def _profile(admit: Callable[[str], object], queries: list[str]) -> Figures:
    """Each step's share of the time. The profiler slows Python and not native code, so the encoder's is too low."""
    with Profile() as profile:
        for query in queries:
            admit(query)
    seconds = {getattr(entry.code, "co_qualname", ""): entry.totaltime for entry in profile.getstats()}
    return {step: round(seconds[name] / seconds[Client.admit.__qualname__], 2) for step, name in _STEPS.items()}
