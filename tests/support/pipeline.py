"""Real workers on the test servers, and a client for each back end."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import ProxyHandler, build_opener
from uuid import uuid4

import pytest

from forebay.client import connect
from forebay.stack import free_port
from support.servers import address_of, eventually, settings_for

FOREBAY = [sys.executable, "-m", "forebay.cli"]


class WorkerProcess:
    """`environment` holds settings by name. It is lexical unless it names an encoder, which starts faster."""

    def __init__(self, address, log: Path, *arguments, command=FOREBAY, **environment):
        self.address, self.log, self.port = address, log, free_port()
        self._command = [*command, "worker", "--url", address, "--health-port", str(self.port), *arguments]
        settings = {"partitions": 2, "encoder": "none", **environment}
        self._environment = os.environ | {f"FOREBAY_{name.upper()}": str(value) for name, value in settings.items()}
        self.process = None

    def launch(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, env=self._environment)
        return self

    def start(self):
        self.launch()
        try:
            eventually(lambda: self.process.poll() is not None or self.get("/ready")[0] == 200, "the worker")
            assert self.process.poll() is None, "the worker exited"
        except AssertionError as error:
            self.kill()
            raise AssertionError(f"{error}\n{self.log.read_text()[-3000:]}") from None
        return self

    def get(self, path):
        try:
            with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{self.port}{path}", timeout=5) as response:
                return response.status, response.read().decode()
        except HTTPError as error:
            return error.code, error.read().decode()
        except (URLError, OSError):
            return None, ""

    def health(self):
        return json.loads(self.get("/alive")[1])

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(40)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


@pytest.fixture(scope="session")
def live_settings(kafka_server, redis_server):
    return settings_for(kafka_server, redis_server)


@pytest.fixture(scope="session")
def live_worker(live_settings, tmp_path_factory):
    """One worker with all roles and the default encoder, shared by the whole run."""
    log = tmp_path_factory.mktemp("worker") / "worker.log"
    with WorkerProcess(address_of(live_settings), log, encoder=live_settings.encoder) as worker:
        yield worker


@pytest.fixture(scope="session")
def live_address(live_worker):
    return live_worker.address


@pytest.fixture(scope="session")
def live_client(live_address):
    with connect(live_address) as client:
        yield client


@pytest.fixture(params=["in-process", "file", "live"])
def client(request, tmp_path):
    if request.param == "live":
        yield request.getfixturevalue("live_client")
    else:
        with connect(f"sqlite:///{tmp_path}/forebay.db" if request.param == "file" else None) as local:
            yield local


@pytest.fixture
def space():
    return f"space-{uuid4().hex[:12]}"
