"""Forebay's own members of the stack: a worker and the gateway, each a `forebay` command."""

import os
import sys
from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from forebay.stack.process import LOOPBACK
from forebay.stack.server import Server

_CONNECTION_PREFIXES = ("FOREBAY_KAFKA_", "FOREBAY_REDIS_")
# One broker cannot hold a second replica.
_CLUSTER_SETTINGS = ("FOREBAY_REPLICATION",)


class Service(Server):
    port_option: str
    ready_path: str

    def __init__(self, directory: Path, port: int | None, url: str) -> None:
        super().__init__(directory, port)
        self._url = url
        # It keeps our working directory, for relative paths in settings, but imports nothing from there.
        self.environment = {**without_connection_settings(os.environ), "PYTHONSAFEPATH": "1", "PYTHONUNBUFFERED": "1"}

    def _prepare(self) -> list[str]:
        return [sys.executable, "-m", "forebay.cli", self.name, "--url", self._url, self.port_option, str(self.port)]

    def _answers(self) -> bool:
        # Not urllib, which would send this through the user's proxy.
        with closing(HTTPConnection(LOOPBACK, self.port, timeout=5)) as connection:
            try:
                connection.request("GET", self.ready_path)
                return connection.getresponse().status == 200
            except (OSError, HTTPException):
                return False


class WorkerProcess(Service):
    name = "worker"
    port_option = "--health-port"
    ready_path = "/ready"
    # Its first start downloads the encoder.
    start_seconds = 600


class GatewayProcess(Service):
    name = "gateway"
    port_option = "--port"
    ready_path = "/health"


def without_connection_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """Keep a user's settings for other servers away from the private ones."""
    # Settings are read in any letter case.
    return {
        name: value
        for name, value in environment.items()
        if not name.upper().startswith(_CONNECTION_PREFIXES) and name.upper() not in _CLUSTER_SETTINGS
    }
