"""Starts the proxies that are compared, each as a process on a loopback port."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from tempfile import TemporaryDirectory, TemporaryFile

from benchmarks.corpus import CHECKOUT
from benchmarks.timing import until
from forebay.stack import free_port

# Headroom has many dependencies, so it lives in an environment of its own.
HEADROOM = os.environ.get("HEADROOM") or shutil.which("headroom")
# Offline, it sends no telemetry, checks for no update and downloads no compression model.
_HEADROOM_QUIET = {"HEADROOM_OFFLINE": "1", "HEADROOM_TELEMETRY": "off", "HEADROOM_UPDATE_CHECK": "off"}
_HEADROOM_FLAGS = "--no-telemetry --stateless --no-subscription-tracking --no-rate-limit --no-cache"


class Servers(ExitStack):
    """Each method gives its server's URL once it listens."""

    def upstream(self) -> str:
        return self.start([sys.executable, "-m", "benchmarks.bare_proxy", "upstream", "{port}"])

    def bare(self, upstream: str) -> str:
        return self.start([sys.executable, "-m", "benchmarks.bare_proxy", "proxy", "{port}", upstream])

    def forebay(self, upstream: str, budget: int) -> str:
        """Strict, so that a failure cannot pass for a quick step."""
        flags = f"--port {{port}} --upstream {upstream} --budget {budget} --strict --timeout 300 --rate 100000"
        return self.start([sys.executable, "-m", "forebay.cli", "proxy", *flags.split()])

    def headroom(self, upstream: str, mode: str = "cache") -> str:
        flags = f"--host 127.0.0.1 --port {{port}} --openai-api-url {upstream} --anthropic-api-url {upstream}"
        environment = {**_HEADROOM_QUIET, "HOME": self.enter_context(TemporaryDirectory())}
        return self.start([str(HEADROOM), "proxy", "--mode", mode, *f"{flags} {_HEADROOM_FLAGS}".split()], environment)

    def start(self, command: list[str], environment: dict[str, str] | None = None) -> str:
        port, log = free_port(), self.enter_context(TemporaryFile())  # noqa: SIM115
        arguments = [str(port) if word == "{port}" else word for word in command]
        process = subprocess.Popen(
            arguments, cwd=CHECKOUT, env=os.environ | (environment or {}), stdout=log, stderr=log
        )
        self.enter_context(process)
        self.callback(process.terminate)

        def is_listening() -> bool:
            if process.poll() is not None:
                log.seek(0)
                raise RuntimeError(f"{command[0]} stopped: {log.read().decode()[-2000:]}")
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        until(is_listening, command[0])
        return f"http://127.0.0.1:{port}"
