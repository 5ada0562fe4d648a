"""The live round trip, freshness, and the tail under ingest, against a bare Faust echo."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import count
from multiprocessing import get_context
from multiprocessing.synchronize import Event
from queue import SimpleQueue
from time import perf_counter, sleep

from benchmarks.bench import Bench, Figures
from benchmarks.corpus import BUDGET, Corpus, Question
from benchmarks.deployment import Deployment, record_of
from benchmarks.in_process import contents
from benchmarks.throughput import SIZE, SPACES, encoder_rate, load_spaces, puts_for, questions_for, space_of
from benchmarks.timing import paced_concurrently, summary
from forebay.client.stamps import new_id, stamped
from forebay.client.transports.kafka_connection import KafkaConnection
from forebay.schemas.bundle import Bundle
from forebay.schemas.codec import encode
from forebay.schemas.request import Request
from forebay.streams.broker import KafkaSender
from forebay.streams.settings import Settings
from forebay.streams.topics import CORRELATION, Outgoing

_RATE = 20
_ROUNDS = 3


def live(bench: Bench) -> Figures:
    corpus, questions = bench.corpus, questions_for(bench.corpus)
    with Deployment(bench) as ours, _echo(bench) as echo:
        ours.add_worker()
        load_spaces(ours, corpus)
        bundles: dict[str, list[Bundle]] = defaultdict(list)

        def ask(question: Question, policy: str = "default") -> None:
            bundles[policy].append(ours.client.admit(space_of(question.answer), question.text, BUDGET, policy=policy))

        def publish_then_ask(question: Question, is_lengthened: bool) -> None:
            """The real text that answers the question: as it stands, or lengthened as the spaces' candidates are."""
            put = corpus.put(space_of(question.answer), question.answer + len(corpus.real))
            if not is_lengthened:
                put = put.model_copy(update={"text": corpus.real[question.answer]["text"]})
            # The pin makes sure that the bundle holds it; the search runs all the same.
            ours.client.publish(put)
            ours.client.admit(put.space, question.text, BUDGET, pin=[put.id])

        # The broker's compiler needs many records to warm up.
        for call, warm_up in ((echo, questions), (ask, questions[-200:])):
            for question in warm_up[: bench.sized(len(warm_up))]:
                call(question)
        bundles.clear()
        each = bench.sized(120)
        first, second, third = questions[: 2 * each], questions[2 * each : 3 * each], questions[3 * each : 4 * each]
        # A fresh call sends two records, so half as many calls are as many records.
        series: dict[str, tuple[Callable[[Question], object], list[Question], float]] = {
            "echo": (echo, first, _RATE),
            "round_trip": (ask, first, _RATE),
            "fast_round_trip": (partial(ask, policy="fast"), questions[4 * each : 6 * each], _RATE),
            "fresh": (partial(publish_then_ask, is_lengthened=False), second, _RATE / 2),
            "fresh_lengthened": (partial(publish_then_ask, is_lengthened=True), third, _RATE / 2),
        }
        seconds: dict[str, list[float]] = {name: [] for name in series}
        for turn in range(_ROUNDS):
            for name, (call, asked, rate) in series.items():
                seconds[name] += paced_concurrently(call, asked[turn::_ROUNDS], rate)
        found: Figures = {name: summary(taken) for name, taken in seconds.items()}
        found["round_trip"] |= contents(bundles["default"])
        found["fast_round_trip"] |= contents(bundles["fast"])

        puts = puts_for(corpus, bench.sized(800), "ingest")
        bare, capacity = encoder_rate(puts), ours.drain_rate(list(map(record_of, puts)))
        with _ingesting(bench, ours, capacity / 2) as load:
            found["under_ingest"] = summary(paced_concurrently(ask, questions[: bench.sized(600)], _RATE))
    return found | {
        "ingest_with_vectors": {"forebay": round(capacity), "encoder": round(bare), "during_requests": load},
        "round_trip_vs_echo": found["round_trip"]["p50"] / found["echo"]["p50"],
        "fast_round_trip_vs_echo": found["fast_round_trip"]["p50"] / found["echo"]["p50"],
        "fresh_vs_echo": found["fresh"]["p50"] / found["echo"]["p50"],
        "tail_under_ingest": found["under_ingest"]["p99"] / found["under_ingest"]["p50"],
        "ingest_vs_encoder": capacity / bare,
    }


@contextmanager
def _echo(bench: Bench) -> Iterator[Callable[[Question], object]]:
    """The same request, through the producer and reader that Forebay's client uses."""
    with Deployment(bench) as bare, closing(KafkaConnection(bare.settings)) as line:
        bare.add_bare_faust("echo")

        def call(question: Question) -> None:
            request = stamped(Request(id=new_id(), space="s", query=question.text, budget=BUDGET))
            answers: SimpleQueue[bytes] = SimpleQueue()
            stop = line.listen(correlation := new_id().encode(), answers.put)
            key = b"%d" % line.partition
            line.sender.start(Outgoing("requests", key, encode(request), None, [(CORRELATION, correlation)]))
            answers.get(timeout=60)
            stop()

        yield call


@contextmanager
def _ingesting(bench: Bench, ours: Deployment, rate: float) -> Iterator[Figures]:
    """Gives the events a second that were offered and, by the end, that the source agent took."""
    context = get_context("spawn")
    started, stop = context.Event(), context.Event()
    arguments = (Corpus(bench.shared), ours.settings, rate, started, stop)
    producer = context.Process(target=_replace_candidates, args=arguments, daemon=True)
    producer.start()
    started.wait(60)
    sleep(1)
    figures: Figures = {"offered": round(rate)}
    before, start = ours.metric('forebay_records_total{role="source"}'), perf_counter()
    try:
        yield figures
        taken = ours.metric('forebay_records_total{role="source"}') - before
        figures["taken"] = round(taken / (perf_counter() - start))
    finally:
        stop.set()
        producer.join()


def _replace_candidates(corpus: Corpus, settings: Settings, rate: float, started: Event, stop: Event) -> None:
    """New versions, in the very spaces that are asked: each request finds changes, and the spaces keep their size."""
    with KafkaSender(settings) as sender:
        started.set()
        start = perf_counter()
        for serial in count():
            if stop.wait(max(start + serial / rate - perf_counter(), 0)):
                return
            number = serial % SPACES * SIZE + serial // SPACES % SIZE
            sender.start(record_of(corpus.put(space_of(number), number, version=serial + 2)))
