"""What every member of the stack shares: a folder, a port, a log and a process."""

import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from time import monotonic, sleep
from typing import Self

from forebay.schemas.errors import SetupError
from forebay.stack.process import LOOPBACK, ProcessId, free_port, is_free, read_from, size_of, tail


class Server(ABC):
    """A child process that serves on loopback. It can be started again, on the same port and data."""

    name: str
    start_seconds: float = 120
    working_directory: Path | None = None
    environment: Mapping[str, str] | None = None

    def __init__(self, directory: Path | str, port: int | None = None) -> None:
        self.directory = Path(directory).absolute()
        self.port = port or free_port()
        self.process: ProcessId | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self._log_offset = 0

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self.port}"

    @property
    def log(self) -> Path:
        return self.directory / f"{self.name}.log"

    @property
    def pid(self) -> int | None:
        """None unless it is running."""
        return self.process.pid if self.process and self.process.is_running() else None

    def start(self) -> None:
        """Return once it answers. If it does not, leave no process and raise SetupError."""
        try:
            self.launch()
            self.wait_until_ready()
        except BaseException:
            self.kill()
            raise

    def launch(self) -> ProcessId:
        """Start the process, unless it is running, without waiting for it."""
        if self.process and self.process.is_running():
            return self.process
        if not is_free(self.port):
            raise SetupError(f"{self.name} cannot listen on {self.address}: the port is taken or not allowed")
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._log_offset = size_of(self.log)
        self._child = self._spawn(self._prepare())
        self.process = ProcessId.of(self._child.pid)
        return self.process

    def wait_until_ready(self) -> None:
        """Return once the server answers. Raises SetupError if it exits, or takes over `start_seconds`."""
        deadline = monotonic() + self.start_seconds
        while self.pid is not None:
            if self._answers():
                return
            if monotonic() > deadline:
                raise self._failure(f"did not answer within {self.start_seconds:.0f} s")
            sleep(0.05)
        raise self._failure(f"exited with status {self._child.wait()}" if self._child else "is not running")

    def stop(self) -> None:
        """Ask the process to end, and wait until it has."""
        if self.process:
            self.process.stop()
        self._reap()

    def kill(self) -> None:
        """End the process at once."""
        if self.process:
            self.process.kill()
        self._reap()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @abstractmethod
    def _prepare(self) -> list[str]:
        """Fetch and write what the process needs, and return its command line."""

    @abstractmethod
    def _answers(self) -> bool:
        """Check once whether the server is ready for clients."""

    def _spawn(self, command: list[str]) -> subprocess.Popen[bytes]:
        # With its own session and none of our pipes, it can outlive us, and Ctrl-C leaves the order of stopping to us.
        with self.log.open("ab") as output:
            try:
                return subprocess.Popen(
                    command,
                    cwd=self.working_directory,
                    env=self.environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            except OSError as error:
                raise SetupError(f"cannot run {self.name}: {error}") from error

    def _reap(self) -> None:
        if self._child:
            # This ends it only if we were interrupted between starting it and noting its id.
            self._child.kill()
            self._child.wait()

    def _log_since_launch(self) -> str:
        return read_from(self.log, self._log_offset)

    def _failure(self, what: str) -> SetupError:
        return SetupError(f"{self.name} {what}. {tail(self.log, self._log_offset)}")
