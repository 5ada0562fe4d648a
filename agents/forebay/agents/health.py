"""A worker's health, served over HTTP from its own thread, and the watchdog that ends a stuck worker."""

import logging
import os
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from time import monotonic, sleep

import orjson
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from forebay.schemas.errors import SetupError

log = logging.getLogger(__name__)
EXIT_STUCK = 70
_LAGGING_RECORDS = 10_000


@dataclass
class WorkerHealth:
    problem: str | None = "starting"
    lag: dict[str, int] = field(default_factory=dict)
    # When the event loop last ran.
    pulse: float = field(default_factory=monotonic)

    @property
    def state(self) -> str:
        """`alive` does not serve yet, `ready` does, and `lagging` does but is behind."""
        if self.problem:
            return "alive"
        return "lagging" if any(lag > _LAGGING_RECORDS for lag in self.lag.values()) else "ready"


def serve_health(health: WorkerHealth, host: str, port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            statuses = {"/alive": 200, "/ready": 503 if health.problem else 200, "/metrics": 200}
            path = self.path.partition("?")[0]
            report = orjson.dumps({"state": health.state, "problem": health.problem, "lag": health.lag})
            body = generate_latest() if path == "/metrics" else report if path in statuses else b"{}"
            self.send_response(statuses.get(path, 404))
            self.send_header("Content-Type", CONTENT_TYPE_LATEST if path == "/metrics" else "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Probes would fill the log."""

    try:
        server = ThreadingHTTPServer((host, port), Handler)
    except OSError as error:
        raise SetupError(f"cannot serve health on {host}:{port}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, name="forebay-health", daemon=True).start()


def watch_pulse(health: WorkerHealth, limit: float) -> None:
    """Start a thread that exits the process if the event loop has not run for `limit` seconds.

    It counts its own ticks instead of reading a clock, so a process that was suspended is not mistaken for a stuck one.
    """

    def watch() -> None:
        seen, missed = health.pulse, 0
        while missed < limit:
            sleep(1)
            seen, missed = health.pulse, (missed + 1 if health.pulse == seen else 0)
        exit_stuck("the event loop has stopped running")

    threading.Thread(target=watch, name="forebay-watchdog", daemon=True).start()


def exit_stuck(cause: str) -> None:
    log.critical("stuck, so exiting to be restarted: %s", cause)
    os._exit(EXIT_STUCK)
