"""Topics under a fresh prefix, the processes that serve them, and ways to fill and watch them."""

import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from typing import Any
from urllib.request import ProxyHandler, build_opener
from uuid import uuid4

import psutil

from benchmarks.bench import Bench
from benchmarks.corpus import CHECKOUT
from benchmarks.timing import timed, until
from forebay.client import connect
from forebay.client.stamps import stamped
from forebay.schemas.codec import encode
from forebay.schemas.events import Put
from forebay.schemas.ledger import Entry
from forebay.stack import free_port
from forebay.streams.broker import LATEST, Admin, KafkaSender
from forebay.streams.ledger import Ledger
from forebay.streams.redis_tables import Tables
from forebay.streams.settings import load_settings
from forebay.streams.snapshots import read_head
from forebay.streams.topics import Outgoing, topic_of_source


def record_of(put: Put) -> Outgoing:
    """As the client sends it."""
    return Outgoing(topic_of_source(put.source), put.space.encode(), encode(stamped(put)))


class Deployment(ExitStack):
    def __init__(self, bench: Bench, **settings: Any) -> None:
        super().__init__()
        self._bench = bench
        self.address = f"kafka://{bench.kafka}/bench-{uuid4().hex[:8]}?redis={bench.redis}"
        self.settings = load_settings(self.address)
        # A process that is paused while its backlog is written must keep its partitions.
        settings |= {"session_timeout_seconds": 60}
        # The measurements reuse texts and questions, and each must cost what a new one would.
        settings |= {"embedding_cache_bytes": 0}
        self._environment = os.environ | {f"FOREBAY_{name.upper()}": str(value) for name, value in settings.items()}
        self.processes: list[psutil.Popen] = []
        self.admin = self.enter_context(Admin(self.settings))
        self.admin.create_missing()
        self.sender = self.enter_context(KafkaSender(self.settings))
        self.tables = self.enter_context(closing(Tables(self.settings)))
        self.client = self.enter_context(connect(self.address))
        self.ledger = Ledger(self.admin)
        self._ports: list[int] = []

    def add_worker(self) -> None:
        """One process with all roles. Returns when the workers have shared out the partitions."""
        self._ports.append(port := free_port())
        self._run("forebay.cli", "worker", "--url", self.address, "--health-port", str(port))

        def is_ready() -> bool:
            if not all(map(_is_ready, self._ports)):
                return False
            status = self.client.status()
            has_joined = all(role.workers == len(self._ports) for role in status.roles.values())
            return has_joined and all(each.ready for each in status.partitions)

        until(lambda: self._check_alive() and is_ready(), "the worker")

    def add_bare_faust(self, kind: str) -> None:
        self._run("benchmarks.bare_faust", kind, self._bench.kafka, self.settings.prefix, str(self._bench.folder))

    def send(self, records: Iterable[Outgoing]) -> None:
        left = iter(records)
        while batch := list(islice(left, 2000)):
            self.sender.send(batch)

    def load(self, entries: Iterable[Entry]) -> None:
        """Straight onto the ledger, since their vectors are made already."""
        self.send(map(self.ledger.append, entries))
        self.await_tables(self.written())

    def written(self) -> int:
        return sum(self.admin.offsets([("ledger", n) for n in range(self.ledger.partitions)], LATEST).values())

    def await_tables(self, count: int) -> None:
        """Until Redis holds this many of the ledger's records."""
        partitions = [self.tables.partition(number) for number in range(self.ledger.partitions)]
        until(lambda: self._check_alive() and sum(p.read()[0].cursor for p in partitions) >= count, "the tables")

    def drain_rate(self, records: list[Outgoing], into_redis: bool = True) -> float:
        """Records a second, from a backlog: a producer that ran meanwhile would take one of the cores."""
        total = self.written() + len(records)
        with self.paused():
            self.send(records)
        if into_redis:
            return len(records) / timed(lambda: self.await_tables(total))
        return len(records) / timed(lambda: until(lambda: self._check_alive() and self.written() >= total, "Faust"))

    @contextmanager
    def paused(self) -> Iterator[None]:
        for process in self.processes:
            process.suspend()
        try:
            yield
        finally:
            for process in self.processes:
                process.resume()

    def await_snapshot(self, space: str) -> None:
        partition = self.tables.partition(self.ledger.partition_of(space))
        until(lambda: self._check_alive() and read_head(partition, space), "a snapshot")

    def metric(self, name: str) -> float:
        """Of the first worker."""
        lines = _get(self._ports[0], "/metrics").splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith(f"{name} "))

    def _run(self, module: str, *arguments: str) -> None:
        self._log = self._bench.folder / f"{self.settings.prefix}.log"
        with self._log.open("ab") as log:
            command = [sys.executable, "-m", module, *arguments]
            process = psutil.Popen(command, cwd=CHECKOUT, env=self._environment, stdout=log, stderr=subprocess.STDOUT)
        self.processes.append(process)
        self.callback(process.wait)
        self.callback(lambda: process.kill() if process.poll() is None else None)

    def _check_alive(self) -> bool:
        if any(process.poll() is not None for process in self.processes):
            raise RuntimeError(f"a process exited:\n{self._log.read_text()[-3000:]}")
        return True


def _get(port: int, path: str) -> str:
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}", timeout=5) as response:
        return str(response.read().decode())


def _is_ready(port: int) -> bool:
    try:
        return bool(_get(port, "/ready"))
    except OSError:
        return False
