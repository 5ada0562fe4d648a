"""One space of 100,000 candidates, and 10,000 spaces that do not fit in the cache, on the live pipeline."""

from functools import partial
from itertools import chain
from random import Random
from time import sleep
from typing import Any

from benchmarks.bench import Bench, Figures
from benchmarks.corpus import BUDGET, Question
from benchmarks.deployment import Deployment
from benchmarks.in_process import contents
from benchmarks.timing import paced, paced_concurrently, summary, timed
from forebay.schemas.bundle import Bundle
from forebay.schemas.limits import MAX_DEADLINE_MS, MIB
from forebay.streams.table_writer import TableWriter

_RATE = 10
_SMALL = 5
_CACHE_BYTES = 8 * MIB


def large_space(bench: Bench) -> Figures:
    corpus, size, asked = bench.corpus, bench.sized(100_000), bench.sized(60)
    with Deployment(bench, snapshot_rows=bench.sized(5000)) as ours:
        ours.add_worker()
        redis: Any = ours.tables.redis

        def ask(question: Question, space: str = "large", pin: tuple[str, ...] = ()) -> None:
            ours.client.admit(space, question.text, BUDGET, pin=pin, deadline_ms=MAX_DEADLINE_MS)

        def memory() -> tuple[int, int]:
            sleep(1.5)  # The gauge of the cache is set once a second.
            return redis.info("memory")["used_memory"], ours.processes[0].memory_info().rss

        ask(corpus.questions[-1], "empty")
        before = memory()
        ours.load(corpus.entries("large", range(size)))
        cold = {str(size): timed(partial(ask, corpus.questions[-2]))}
        ours.await_snapshot("large")  # It counts toward the memory.
        warm = paced_concurrently(ask, corpus.questions[:asked], _RATE)
        in_redis, in_worker = ((after - start) / size for after, start in zip(memory(), before, strict=True))
        estimate = ours.metric("forebay_cache_bytes") / size

        after_write = []
        for number, question in enumerate(corpus.questions[asked : 2 * asked], size):
            ours.client.publish(put := corpus.put("large", number))
            ours.client.wait("large")
            after_write += paced(partial(ask, pin=(put.id,)), [question], _RATE)

        for count in (1000, bench.sized(10_000)):
            ours.load(corpus.entries(f"cold-{count}", range(count)))
            cold[str(count)] = timed(partial(ask, corpus.questions[-3], f"cold-{count}"))
    text = sum(len(corpus.put("large", number).text.encode()) for number in range(size)) / size
    parts = {"redis": in_redis, "worker": in_worker, "text": text, "cache_estimate": estimate}
    return {
        "bytes_per_candidate": round(in_redis + in_worker - text),
        "bytes": {name: round(value) for name, value in parts.items()},
        "cold_space_ms": {name: round(seconds * 1000) for name, seconds in cold.items()},
        "live_100k": summary(warm),
        "live_100k_after_write": summary(after_write),
    }


def small_spaces(bench: Bench) -> Figures:
    corpus, count = bench.corpus, bench.sized(10_000)
    stretches = len(corpus.real) // _SMALL
    with Deployment(bench, cache_bytes=round(_CACHE_BYTES * bench.scale)) as ours:
        ours.add_worker()
        starts = [n // stretches * len(corpus.real) + n % stretches * _SMALL for n in range(count)]
        ours.load(chain(*(corpus.entries(f"small-{n}", range(at, at + _SMALL)) for n, at in enumerate(starts))))
        bundles: list[Bundle] = []
        random = Random(0)

        def ask(question: Question) -> None:
            """Of any space that holds its answer."""
            holders = range(min(question.answer // _SMALL, stretches - 1) % count, count, stretches)
            bundles.append(ours.client.admit(f"small-{random.choice(holders)}", question.text, BUDGET))

        warm_up, asked = corpus.questions[600:], corpus.questions[: bench.sized(100)]
        for question in warm_up[: bench.sized(len(warm_up))]:
            ask(question)
        bundles.clear()
        found = summary(paced_concurrently(ask, asked, _RATE)) | contents(bundles)
        cache = {"cache_limit": round(_CACHE_BYTES * bench.scale), "cached": ours.metric("forebay_cache_bytes")}
        with ours.paused():
            rebuilding = timed(TableWriter(ours.ledger, ours.tables.partition(0), ours.send).rebuild)
        rebuilt = ours.ledger.span(0)[1]
    return {"small_spaces": found | cache | {"spaces": count}, "rebuild_records_a_second": round(rebuilt / rebuilding)}
