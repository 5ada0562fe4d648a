"""What one space costs its neighbours: during an import, during a cold load, and in audit reads."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count, islice
from statistics import median
from typing import Any

from kafka.partitioner.default import murmur2

from benchmarks.bench import Bench, Figures
from benchmarks.corpus import BUDGET
from benchmarks.deployment import Deployment, record_of
from benchmarks.timing import paced, summary, timed
from forebay.client import connect
from forebay.core.tables.store import ROWS
from forebay.schemas.events import Put
from forebay.schemas.limits import MAX_DEADLINE_MS

_RATE = 4
_SMALL = 200
_ROUNDS = 3
_CALLS = 40


def neighbours(bench: Bench) -> Figures:
    """A small space puts a passage and asks for a bundle that holds it, while another imports 2,000 passages."""
    corpus, each = bench.corpus, bench.sized(40)
    passages = [number for number, real in enumerate(corpus.real) if real["source"] == "retrieval"]

    def passage(space: str, serial: int) -> Put:
        copy, place = divmod(serial, len(passages))
        return corpus.put(space, passages[place] + (copy + 1) * len(corpus.real))

    with Deployment(bench) as ours:
        ours.add_worker()
        small, importer = islice(_on_one_partition(ours), 2)
        ours.load(corpus.entries(small, range(_SMALL)))

        def step(serial: int) -> None:
            ours.client.publish(put := passage(small, serial))
            ours.client.admit(
                small, corpus.questions[serial % len(passages)].text, BUDGET, pin=[put.id], deadline_ms=MAX_DEADLINE_MS
            )

        for serial in range(each, 3 * each):
            step(serial)
        # The same passages and questions both times. The deployment keeps no embeddings.
        idle = summary(paced(step, range(each), _RATE))
        start, size = ours.written(), bench.sized(2000)
        ours.send(record_of(passage(importer, serial)) for serial in range(size))
        busy = summary(paced(step, range(len(passages), len(passages) + each), _RATE))
        imported = ours.written() - start - 2 * each
    if imported >= size:
        raise RuntimeError("the import ended before the small space's last step, so some steps met no import")
    found = {"idle": idle, "during_import": busy, "imported_meanwhile": imported}
    return {"neighbours": found, "neighbour_slowdown": busy["p50"] / idle["p50"]}


def audit(bench: Bench) -> Figures:
    """`why` in a space whose records lie evenly among other spaces' records, which is the worst case for an index."""
    corpus, sizes = bench.corpus, (bench.sized(10_000), bench.sized(100_000))
    with Deployment(bench) as ours:
        ours.add_worker()
        asked = {}
        for partition, size in enumerate(sizes):
            names = (name for n in count() if ours.ledger.partition_of(name := f"space-{n}") == partition)
            own, *others = islice(names, 21)
            stretch = size // _SMALL
            ours.load(
                entry
                for n in range(_SMALL)
                for entry in (
                    *corpus.entries(own, range(n, n + 1)),
                    *corpus.entries(others[n % len(others)], range(n * stretch, (n + 1) * stretch)),
                )
            )
            question = next(question for question in corpus.questions if question.answer < _SMALL)
            asked[size] = partial(ours.client.why, own, ours.client.admit(own, question.text, BUDGET).request)
        rounds = [{size: timed(why) for size, why in asked.items()} for _ in range(10)][1:]
    found = {size: median(each[size] for each in rounds) for size in sizes}
    return {
        "why_ms": {str(size): round(seconds * 1000) for size, seconds in found.items()},
        "audit_growth": found[sizes[1]] / found[sizes[0]],
    }


def listings(bench: Bench) -> Figures:
    """`why` and pages of listings in spaces that are in use: each call follows a new candidate and a new answer."""
    corpus, sizes = bench.corpus, (bench.sized(1000), bench.sized(10_000))
    spent: dict[tuple[str, int], list[float]] = defaultdict(list)
    with Deployment(bench) as ours:
        ours.add_worker()
        for size in sizes:
            ours.load(corpus.entries(f"space-{size}", range(size)))
        for number in range(_CALLS):
            for size in sizes:
                space, request = f"space-{size}", f"request-{number}"
                ours.load(corpus.entries(space, range(size + number, size + number + 1)))
                written = ours.written()
                ask = partial(ours.client.admit, space, corpus.questions[number].text, BUDGET, id=request)
                spent["admit", size].append(timed(ask))
                ours.await_tables(written + 1)
                # The call that follows a change pays for fetching it, so each round makes only one.
                name = ("why", "candidates")[number % 2]
                call = (
                    partial(ours.client.why, space, request)
                    if name == "why"
                    else partial(ours.client.candidates, space)
                )
                spent[name, size].append(timed(call))
    # A client's first call reads the whole space, and is given apart.
    usual = {key: median(seconds[1:]) for key, seconds in spent.items()}
    return {
        "listings_ms": {f"{name} {size}": round(seconds * 1000, 1) for (name, size), seconds in usual.items()},
        "first_why_ms": {str(size): round(spent["why", size][0] * 1000) for size in sizes},
        "why_vs_round_trip": max(usual["why", size] / usual["admit", size] for size in sizes),
        "listing_growth": usual["candidates", sizes[1]] / usual["candidates", sizes[0]],
    }


def cold(bench: Bench) -> Figures:
    """The first answer from a space of 100,000, against reading its rows from Redis and doing nothing with them."""
    corpus, size = bench.corpus, bench.sized(100_000)
    # The cache keeps only the space that was asked last, so asking another makes the large one cold again.
    deployment = Deployment(bench, cache_bytes=0, snapshot_rows=bench.sized(5000))
    with deployment as ours, connect(ours.address) as other, ThreadPoolExecutor(1) as pool:
        ours.add_worker()
        ours.load(corpus.entries("large", range(size)))
        ours.load(corpus.entries("small", range(_SMALL // 4)))
        redis: Any = ours.tables.redis
        key = ours.tables.partition(ours.ledger.partition_of("large")).key("large", ROWS)

        def ask_large(number: int) -> None:
            ours.client.admit("large", corpus.questions[number].text, BUDGET, deadline_ms=MAX_DEADLINE_MS)

        def ask_small(number: int) -> None:
            other.admit("small", corpus.questions[number].text, BUDGET)

        def worker_seconds() -> float:
            return float(sum(ours.processes[0].cpu_times()[:2]))

        def read() -> None:
            cursor = None
            while cursor != 0:
                cursor, _ = redis.hscan(key, cursor or 0, count=2000)

        # A space that no worker has ever indexed has no snapshot, and all its rows must be indexed.
        ask_small(0)  # A worker's first request also loads its tokenizer and scorer.
        start = worker_seconds()
        never_indexed = timed(partial(ask_large, _ROUNDS + 1))
        processor = [worker_seconds() - start]
        ours.await_snapshot("large")
        reads, answers, idle = [], [], []
        for number in range(_ROUNDS):
            idle += paced(ask_small, range(20), 20)
            reads.append(timed(read))
            start = worker_seconds()
            answers.append(timed(partial(ask_large, number)))
            processor.append(worker_seconds() - start)
        ask_small(0)
        loading, busy = pool.submit(ask_large, _ROUNDS), list[float]()
        while not loading.done():
            busy += paced(ask_small, range(3), 20)
        loading.result()
    found = {"read_ms": round(median(reads) * 1000), "first_answer_ms": round(median(answers) * 1000)}
    found["never_indexed_ms"] = round(never_indexed * 1000)
    found["never_indexed_cpu_ms"] = round(processor[0] * 1000)
    found["first_answer_cpu_ms"] = round(median(processor[1:]) * 1000)
    return {
        "cold": found | {"neighbour_idle": summary(idle), "neighbour_during_load": summary(busy)},
        "cold_vs_read": median(answers) / median(reads),
        "unindexed_vs_cold": never_indexed / median(answers),
    }


def _on_one_partition(deployment: Deployment) -> Iterator[str]:
    """Spaces that share a partition of the ledger, and of every topic that the client writes to."""
    for number in count():
        name = f"space-{number}"
        if (
            deployment.ledger.partition_of(name)
            == 0
            == (murmur2(name.encode()) & 0x7FFFFFFF) % deployment.ledger.partitions
        ):
            yield name
