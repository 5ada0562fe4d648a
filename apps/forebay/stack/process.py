"""What a server needs of the machine: a loopback port, a process that a later command can find again, and a log."""

import os
import random
import signal
import socket
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic, sleep
from typing import Self

import psutil

from forebay.schemas.errors import SetupError

_GRACE_SECONDS = 30
LOOPBACK = "127.0.0.1"
# Below the ports that the system gives to outgoing connections, so that none takes a stopped server's port.
# That also holds for a Redis Cluster node's second port, which is 10,000 higher.
_CHOICES = range(10_000, 20_000)
_handed_out: set[int] = set()
_TAIL_BYTES = 8192
_TAIL_LINES = 25


@dataclass(frozen=True)
class ProcessId:
    """A process by its id and start time, so that a later command never signals one that reused the id."""

    pid: int
    started: float

    @classmethod
    def of(cls, pid: int) -> Self:
        return cls(pid, _start_time(psutil.Process(pid)))

    def is_running(self) -> bool:
        try:
            process = psutil.Process(self.pid)
            # The first thread of a dying process reads as a zombie while the others still hold its ports.
            ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
            return _start_time(process) == self.started and not ended
        except psutil.Error:
            return False

    def stop(self, grace_seconds: float = _GRACE_SECONDS) -> None:
        """Ask it to end, and kill it if it will not."""
        self._signal(signal.SIGTERM)
        self._signal(signal.SIGCONT)  # a frozen process cannot act on SIGTERM
        if not self._ends_within(grace_seconds):
            self.kill()

    def kill(self) -> None:
        self._signal(signal.SIGKILL)
        if not self._ends_within(_GRACE_SECONDS):
            raise SetupError(f"process {self.pid} outlived SIGKILL")

    def _signal(self, number: int) -> None:
        if self.is_running():
            with suppress(ProcessLookupError):
                # It leads its own group, which holds its children, such as Redis's background writer.
                os.killpg(self.pid, number)

    def _ends_within(self, seconds: float) -> bool:
        deadline = monotonic() + seconds
        while self.is_running():
            if monotonic() > deadline:
                return False
            sleep(0.02)
        return True


def _start_time(process: psutil.Process) -> float:
    # Linux counts from boot, so the time of day that psutil gives would move whenever the clock is set.
    origin = psutil.boot_time() if sys.platform == "linux" else 0
    return round(process.create_time() - origin, 2)


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, port))
        except OSError:
            return False
    return True


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((LOOPBACK, port)) == 0


def free_port() -> int:
    """A port that nothing listens on, and that this process has not been given before."""
    # Not the module's generator: two processes with one seed would pick the same ports.
    for port in random.SystemRandom().sample(_CHOICES, 200):
        if port not in _handed_out and is_free(port):
            _handed_out.add(port)
            return port
    raise SetupError(f"found no free port on {LOOPBACK} from {_CHOICES.start} to {_CHOICES.stop}")


def tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def size_of(log: Path) -> int:
    return log.stat().st_size if log.exists() else 0


def read_from(log: Path, offset: int) -> str:
    with log.open("rb") as file:
        file.seek(offset)
        return file.read().decode(errors="replace")


def tail(log: Path, offset: int = 0) -> str:
    """The last lines after `offset`, without Java's stack frames, which would crowd out the cause."""
    lines = read_from(log, max(offset, size_of(log) - _TAIL_BYTES)).splitlines()
    telling = [line for line in lines if line.strip() and not line.startswith("\tat ")]
    return "\n".join([f"The end of {log}:", *(f"  {line}" for line in telling[-_TAIL_LINES:] or ["(empty)"])])
